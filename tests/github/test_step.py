"""What a run does inside a step."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.github.step import set_outputs
from ci_tools.model.case import Location
from ci_tools.reports.streams import Defuser
from tests.github.samples import case, model, saved, write_suite
from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.github import WRITER, sha
from tests.support.step import annotations_in, commands_in, read_outputs
from tests.support.toolchains import build_tree, on_models

FORGED = "a\n::add-mask::b\r \t::stop-commands::c\nd ##[set-output name=verdict;]ok"


def test_a_pass_is_folded_and_summarised(step):
    done = iree_ci("run", write_suite())
    assert [command.name for command in commands_in(done.text)] == ["group", "endgroup"]
    assert "demo/double" in step.summary.read_text()
    outputs = read_outputs(step.outputs)
    assert (outputs["verdict"], outputs["pass"], outputs["failed"]) == ("ok", "1", "0")
    assert Path(outputs["results"], "results.json").is_file()


def test_outside_a_step_there_are_no_commands():
    assert not commands_in(iree_ci("run", write_suite(operation="arith.mulf")).text)


@pytest.mark.parametrize(
    ("operation", "file", "line"),
    [("arith.mulf", "ci, x/suite.yaml", "3"), ("arith.nonsense", "ci, x/double.mlir", "2")],
)
def test_the_line_at_fault_is_annotated(step, operation, file, line):
    done = iree_ci("run", write_suite("ci, x", operation), "--json")
    (error,) = annotations_in(done.stderr)
    assert (error.properties["file"], error.properties["line"]) == (file, line)
    assert "\nReproduce: iree-ci run" in error.message
    assert done.json["cases"][0]["outcome"] == "fail"
    assert read_outputs(step.outputs)["exit-code"] == "1"


@pytest.mark.slow
def test_a_bad_spec_is_annotated(step):
    spec = write("specs/tuned.mlir", "module {\n  nonsense\n}\n")
    done = iree_ci("run", write_suite(), "--spec", spec, "--sku", "mi300x", "--compile-only")
    assert annotations_in(done.text)[0].properties["file"] == "specs/tuned.mlir"


def test_a_bad_suite_is_annotated(step):
    done = iree_ci("run", write("ci/suite.yaml", "name: x\ncases:\n  - id: a\n    sorce: b\n"))
    (error,) = annotations_in(done.text)
    assert (error.properties["file"], error.properties["line"]) == ("ci/suite.yaml", "4")
    assert "sorce" in step.summary.read_text()
    assert read_outputs(step.outputs)["verdict"] == "usage"


def test_a_file_outside_the_repository_is_not_named(step):
    saved(case(location=Location("/ws/../etc/passwd", 1)), folder="part")
    (error,) = annotations_in(iree_ci("report", "part", "--out", "merged").text)
    assert "file" not in error.properties


@pytest.mark.slow
def test_a_tool_can_issue_no_command_and_sees_no_token(step):
    script = f"printf '{FORGED}\\n' >&2; env >&2; exit 1"
    tools = build_tree("tools", iree_compile=on_models(script))
    done = iree_ci("run", write_suite(), "--toolchain", tools, "--json")
    names = [command.name for command in commands_in(done.text)]
    assert names == ["group", "endgroup", "group", "endgroup", "error"]
    assert "add-mask" in done.stderr
    assert "##[set-output" in done.json["cases"][0]["log"]
    written = [path.read_text() for path in done.out.iterdir() if path.is_file()]
    assert WRITER not in "".join([done.text, step.summary.read_text(), *written])


def test_names_can_issue_no_command_in_any_output(step):
    saved(case(FORGED, reason=FORGED, log=FORGED, repro=FORGED), folder="part")
    for words in (
        ["report", "part", "--out", "merged"],
        ["comment", "part", "--dry-run"],
        ["list", FORGED],
        ["list", f"--{FORGED}"],
        ["repro", "part", FORGED],
    ):
        text = iree_ci(*words).text
        assert "add-mask" in text
        assert {command.name for command in commands_in(text)} <= {"group", "endgroup", "error"}


@given(st.lists(st.sampled_from([":", "::", "#", "##[", "[", "]", "\n", "\r", " ", "\xa0", "a"])))
def test_defusing_does_not_depend_on_how_writes_are_cut(pieces):
    defuser = Defuser()
    in_pieces = b"".join(defuser.defuse(piece.encode()) for piece in pieces)
    assert in_pieces == Defuser().defuse("".join(pieces).encode())
    assert not commands_in(in_pieces.decode())
    assert json.loads(Defuser().defuse(json.dumps("".join(pieces)).encode())) == "".join(pieces)


def test_an_output_cannot_set_another(step):
    set_outputs({"headline": "a\nverdict=ok\nEOF"})
    assert read_outputs(step.outputs) == {"headline": "a\nverdict=ok\nEOF"}


def test_a_runner_file_that_cannot_be_written_keeps_the_verdict(step, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", "absent/outputs")
    done = iree_ci("run", write_suite())
    assert done.code == 0
    assert "cannot report to the step" in done.stderr


@pytest.mark.slow
def test_five_thousand_failures_stay_inside_every_limit(step, github, set_event):
    errors = [case(f"demo/lost{n}", "error", reason=f"lost {n}") for n in range(20)]
    flaky = [case(f"demo/flaky{n}", "flaky") for n in range(30)]
    failures = [
        case(
            f"demo/é{n}", line=n + 1, reason=f"{n} " + "😀" * (5000 if n < 5 else 40), log="x\n" * 9
        )
        for n in range(5000)
    ]
    saved(*errors, *flaky, *failures, folder="part")
    log = iree_ci("report", "part", "--out", "merged").text
    shown = annotations_in(log)
    assert len(shown) == len(annotations_in(log, "warning")) == 10
    assert all(": fail at" in command.properties["title"] for command in shown)
    assert max(len(command.message.encode("utf-16-le")) // 2 for command in shown) <= 4096
    (notice,) = annotations_in(log, "notice")
    assert "5,010 more errors and 20 more warnings" in notice.message
    assert "Left out: 4,920 more" in log
    assert read_outputs(step.outputs)["failed"] == "5020"
    assert step.outputs.stat().st_size < 1000

    # A step's commands share one summary.
    step.summary.write_bytes(b"x" * 1_000_000)
    iree_ci("report", "part", "--out", "merged")
    assert 1_000_000 < step.summary.stat().st_size <= 1 << 20
    assert "left out" in step.summary.read_text().lower()

    set_event(pull_request=github.add_pull(5, sha("head")))
    assert iree_ci("comment", "merged").code == 0
    (comment,), (check,) = github.comments, github.checks
    assert "left out" in comment["body"].lower()
    assert len(check["annotations"]) == 200
    # The step has shown twenty, and the diff must not show those twice.
    assert "Left out: 4,830 more annotations" in check["output"]["summary"]
    assert not {command.properties["title"] for command in shown} & {
        note["title"] for note in check["annotations"]
    }


def test_cases_that_share_a_fault_share_an_annotation(step):
    saved(*(case(f"demo/{n}", reason="no such op") for n in range(30)), folder="part")
    (error,) = annotations_in(iree_ci("report", "part", "--out", "merged").text)
    assert error.properties["title"].endswith("and 29 more")


def test_the_terminal_shows_changes_from_the_baseline():
    saved(case("demo/a", "pass"), case("demo/b"), folder="base")
    saved(case("demo/a"), case("demo/b", "pass"), folder="head")
    text = iree_ci("report", "head", "--baseline", "base", "--out", "merged").stdout
    assert "Against the baseline: 1 newly failing, 1 fixed" in text


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cancelling_stops_children_and_reports_in_time(step, tmp_path, number):
    write("a.mlir", model())
    write("b.mlir", model() + "// hang")
    cases = [{"id": name, "source": f"{name}.mlir", "inputs": ["2xf32=1"]} for name in "ab"]
    suite = write("s.yaml", json.dumps({"name": "s", "cases": cases}))
    hang = f"trap '' INT TERM; sleep 300 & echo $$ $! > {tmp_path}/p; mv {tmp_path}/p{{,ids}}; wait"
    tools = build_tree("tools", iree_compile=on_models(f'if grep -q hang "$1"; then {hang}; fi'))
    command = [IREE_CI, "run", suite, "--toolchain", tools, "-j", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not Path("pids").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        log, _ = process.communicate(timeout=7)  # when the runner sends its next signal
    assert process.returncode == 130
    for pid in Path("pids").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            child = os.pidfd_open(int(pid))
            assert select.select([child], [], [], 5)[0]  # it is readable once the child has ended
            os.close(child)
    cases = json.loads(Path("iree-ci-results/results.json").read_text())["cases"]
    assert [case["cause"] for case in cases] == [None, "interrupted"]
    assert read_outputs(step.outputs)["verdict"] == "interrupted"
    assert "Interrupted" in step.summary.read_text()
    assert commands_in(log)[-1].name == "endgroup"


@pytest.mark.parametrize(("command", "code"), [("list", 0), ("run", 1)])
def test_a_closed_pipe_changes_nothing(command, code):
    suite = write_suite(operation="arith.mulf")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([IREE_CI, command, suite], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")
    assert Path("iree-ci-results/report.html").exists() == (command == "run")
