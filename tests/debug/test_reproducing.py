import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.programs import RIGHT, WRONG, spec_text, suite


def from_elsewhere(command):
    Path("elsewhere").mkdir(exist_ok=True)
    bare = {"PATH": f"{IREE_CI.parent}{os.pathsep}{os.defpath}"}
    return subprocess.run(
        command, shell=True, cwd="elsewhere", env=bare, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_printed_command_fails_the_same_way_from_anywhere(server):
    write("specs/attention_and_matmul_spec_toy_cpu.mlir", spec_text())
    server.add("/e.bin", bytes(16))
    case = RIGHT | {
        "expect": ["4xf32=@https://host.invalid/e.bin"],
        "spec": {"family": "toy", "required": True},
    }
    path = suite(RIGHT, case, path="it's here/suite.yaml").relative_to(Path.cwd())
    first = iree_ci(
        "run", path, "--spec-dir", "specs", "--mirror", f"https://host.invalid={server.url}"
    )
    failed = first.cases["demo/c1"]
    assert failed["stage"] == "compare" and failed["repro"] in first.stdout
    again = from_elsewhere(failed["repro"])
    assert (
        again.returncode == 1 and failed["reason"] in again.stdout and "1 case for" in again.stdout
    )


def test_the_plain_commands_show_it_too():
    for case, code in ((WRONG, 1), (RIGHT, 0)):
        done = from_elsewhere(" && ".join(iree_ci("run", suite(case)).case["commands"]))
        assert done.returncode == code and ("[FAILED]" in done.stdout) == bool(code)


@pytest.mark.slow
def test_repro_from_a_copied_folder_when_the_suite_is_gone():
    write("gone/attention_and_matmul_spec_toy_cpu.mlir", spec_text())
    first = iree_ci(
        "run", suite(RIGHT, WRONG | {"spec": {"family": "toy"}}, path="gone/suite.yaml")
    )
    first.out = Path(shutil.move(first.out, "copied"))
    shutil.rmtree("gone")
    again = iree_ci("repro", "copied", "--out", "again")
    assert (again.code, again.case["reason"]) == (1, first.cases["demo/c1"]["reason"])
    assert again.case["spec"]["matched"] == {"match_live": 1} and "is missing here" in again.stdout
    assert from_elsewhere(again.case["repro"]).returncode == 1


def test_repro_lists_what_differs_and_runs_what_was_recorded(monkeypatch):
    iree_ci("run", suite(RIGHT, WRONG))
    assert "Nothing differs" in iree_ci("repro", "iree-ci-results").stdout
    write("double.mlir", "edited")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "5")
    again = iree_ci("repro", "iree-ci-results/results.json", "demo/c0", "--out", "again")
    assert again.outcomes == {"demo/c0": "pass"}
    assert (
        "double.mlir has changed" in again.stdout
        and "HIP_VISIBLE_DEVICES: was none, is 5" in again.stdout
    )


def test_repro_finds_files_in_a_checkout_at_another_path(monkeypatch):
    iree_ci("run", suite(RIGHT, path="runner/tests/suite.yaml"), "--out", "results")
    shutil.move("runner", "desk")
    monkeypatch.chdir("desk")
    assert iree_ci("repro", "../results", "demo/c0").code == 0


def test_a_spec_that_was_missing_is_missing_again():
    iree_ci("run", suite(RIGHT | {"spec": {"family": "toy", "required": True}}))
    assert iree_ci("repro", "iree-ci-results", "--out", "again").case["stage"] == "spec"


def test_repro_with_bad_input():
    done = iree_ci("run", suite(RIGHT))
    assert iree_ci("repro", done.out).code == 3
    assert iree_ci("repro", done.out, "demo/c9").code == 3
    assert "overwrite" in iree_ci("repro", done.out, "demo/c0", "--out", done.out).stderr
    assert "Upgrade" in iree_ci("repro", write("new.json", '{"format": 99}')).stderr
    assert "not a whole" in iree_ci("repro", write("cut.json", '{"format": 1, "ru')).stderr
    with Path("huge.json").open("wb") as stream:
        stream.truncate(2 << 30)
    assert "limit" in iree_ci("repro", "huge.json").stderr


def test_a_variable_becomes_a_flag(shared_cache):
    words = shlex.split(iree_ci("run", suite(WRONG)).case["repro"])
    assert words[words.index("--cache-dir") + 1] == str(shared_cache)
