"""Signals, --resume and --retries."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.cli import iree_ci, start, write
from tests.support.processes import is_alive, pids_in, wait_until
from tests.support.programs import DOUBLE, RIGHT, WRONG, spec_text, suite
from tests.support.toolchains import build_tree

# The signal that each stage gets in an ordinary test run.
SIGNALS_BY_STAGE = {
    "fetch": signal.SIGINT,
    "spec": None,  # which hangs in the same tool as "compile"
    "compile": signal.SIGKILL,
    "run": signal.SIGINT,
    "benchmark": signal.SIGTERM,
}


def journalled():
    path = Path("iree-ci-results/journal.jsonl")
    return len(path.read_text().splitlines()) - 1 if path.exists() else 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "number"),
    [
        pytest.param(stage, number, marks=() if number == usual else pytest.mark.exhaustive)
        for stage, usual in SIGNALS_BY_STAGE.items()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
    ],
)
def test_a_signal_loses_nothing_and_resume_does_the_rest(tmp_path, server, stage, number):
    def hanging(when, mark):
        hang = f'sleep 300 & echo $$ $! > "{tmp_path}/pids"; wait' if when == stage else ":"
        return f'case "$*" in {mark}) [ -e "{tmp_path}/go" ] || {{ {hang}; }} ;; esac\n'

    log = f'echo "$*" >> "{tmp_path}/calls"\nexec "$REAL" "$@"'
    compiling = hanging("spec", "*--compile-to*") + hanging("compile", "*spec.mlir*module.vmfb*")
    tools = build_tree(
        "tree",
        # A script is a new compiler, with nothing cached, so there is one only where it must hang.
        **({"iree_compile": compiling + log} if stage in ("spec", "compile") else {}),
        iree_run_module=hanging("run", "*--input=4xf32=@*") + log,
        iree_benchmark_module=hanging("benchmark", "*") + log,
    )
    if stage == "fetch":
        server.faults = [
            lambda request: (
                request.serve(cut_after=5),
                write(tmp_path / "pids", ""),
                server.closing.wait(),
            )
        ]
    write("spec.mlir", spec_text())
    second = {"source": "double.mlir", "spec": {"file": "spec.mlir"}, "benchmark": {"samples": 1}}
    second |= {"inputs": [f"4xf32=@{server.add('/x.bin', bytes(16))}"], "expect": ["4xf32"]}
    command = ("run", suite(RIGHT, second), "--toolchain", tools, "-j", 2)
    write("iree-ci-results/junit.xml", "an earlier run's green")

    job = start(*command)
    wait_until(lambda: Path("pids").exists() and journalled() == 1)
    job.send_signal(number)
    output = job.communicate(timeout=60)[0]
    wait_until(lambda: not any(map(is_alive, pids_in("pids"))))
    if number == signal.SIGKILL:
        assert not Path("iree-ci-results/junit.xml").exists()
    else:
        cases = json.loads(Path("iree-ci-results/results.json").read_text())["cases"]
        assert job.returncode == 130 and "Traceback" not in output
        assert [(case["outcome"], case["stage"]) for case in cases] == [
            ("pass", "compare"),
            ("error", stage),
        ]

    write("go", "")
    write("calls", "")
    resumed = iree_ci(*command, "--resume")
    assert resumed.outcomes == {"demo/c0": "pass", "demo/c1": "pass"}
    assert "1 2 3 4" not in Path("calls").read_text()


def test_resume_redoes_what_has_changed():
    path = suite(RIGHT)
    iree_ci("run", path)
    write("double.mlir", DOUBLE.replace("addf", "mulf"))
    assert iree_ci("run", path, "--resume").case["outcome"] == "fail"
    assert "other tools, options" in iree_ci("run", path, "--resume", "--compile-only").stderr


def test_retries_report_a_case_that_passes_only_sometimes_as_flaky(tmp_path):
    once = f'case "$*" in *double*) mkdir "{tmp_path}/failed" && kill -SEGV $$ ;; esac; exec "$REAL" "$@"'
    tools = build_tree("tree", iree_run_module=once)
    done = iree_ci("run", suite(RIGHT, WRONG), "--retries", 2, "-j", 1, "--toolchain", tools)
    assert [(case["outcome"], case["attempts"]) for case in done.results["cases"]] == [
        ("flaky", 2),
        ("fail", 3),
    ]
    assert "SIGSEGV" in done.cases["demo/c0"]["reason"]


@pytest.mark.slow
def test_a_kill_during_a_retry_does_not_forget_the_failure(tmp_path):
    script = f"""cd "{tmp_path}"; case "$*" in *double*)
mkdir failed && kill -SEGV $$
mkdir hung && sleep 300 ;; esac; exec "$REAL" "$@" """
    tools = build_tree("tree", iree_run_module=script)
    command = ("run", suite(RIGHT), "--retries", 1, "--toolchain", tools)
    job = start(*command)
    wait_until(Path("hung").exists)
    job.kill()
    job.communicate()
    case = iree_ci(*command, "--resume").case
    assert case["outcome"] == "fail" and "SIGSEGV" in case["reason"]
