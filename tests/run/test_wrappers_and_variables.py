"""--run-wrapper, --env and a suite's `env`."""

import shlex
from pathlib import Path

import pytest

from tests.support.cli import iree_ci, write
from tests.support.toolchains import build_tree

SQUARE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def suite(extra="", defaults=""):
    write("square.mlir", SQUARE)
    case = f"{{id: a, source: square.mlir, inputs: [4xf32=3], {extra or 'expect: [4xf32=9]'}}}"
    return write("s.yaml", f"defaults: {{{defaults}}}\ncases:\n  - {case}\n")


def spy(says):
    """A wrapper, named by a relative path. Returns a function that takes the lines it wrote."""
    log = Path("spy.log").absolute()
    write("spy.sh", f'#!/bin/sh\necho "{says}" >> {log}\nexec "$@"\n').chmod(0o755)

    def seen():
        lines = log.read_text().splitlines()
        log.unlink()
        return set(lines)

    return seen


def test_they_reach_the_run_and_are_replayed_elsewhere(monkeypatch, tmp_path):
    seen = spy("$HSA_A $HSA_B $HSA_C $HSA_D $HSA_E")
    monkeypatch.setenv("HSA_C", "mine")
    monkeypatch.setenv("HSA_E", "not passed")
    path = suite("expect: [4xf32=8], env: {HSA_B: 2, HSA_C: case}", "env: {HSA_A: 1, HSA_B: 1}")
    done = iree_ci("run", path, "--run-wrapper=./spy.sh", "--env=HSA_C", "--env=HSA_D=a b")
    assert seen() == {"1 2 mine a b "}
    assert done.results["run"]["environment"]["HSA_C"] == "${HSA_C}"
    assert "mine" not in str(done.results)
    assert f"'HSA_D=a b' {tmp_path}/spy.sh iree-run-module" in done.case["commands"][-1]

    monkeypatch.chdir(write("elsewhere/x", "").parent)
    assert iree_ci(*shlex.split(done.case["repro"])[1:]).code == 1
    assert seen() == {"1 2 mine a b "}
    monkeypatch.delenv("HSA_C")
    again = iree_ci("repro", done.out, "--env=HSA_D=other")
    assert seen() == {"1 2 case other "}
    assert "HSA_C: was passed by name, and is not set here" in again.text
    assert "HSA_D: was a b, is other" in again.text


@pytest.mark.slow
def test_the_wrapper_times_too_and_leaves_the_reference_alone(own_cache):
    seen = spy("$(basename $1) $(echo $@ | grep -o 'module=[^ ]*')")
    path = suite("reference: cpu, benchmark: {samples: 1}")
    assert iree_ci("run", path, "--run-wrapper", "./spy.sh").case["outcome"] == "pass"
    calls = [line.split() for line in seen()]
    assert "iree-benchmark-module" in {tool for tool, *_ in calls}
    assert len({module for _, *modules in calls for module in modules}) == 1


def test_the_compiler_gets_all_but_a_gpu_runtimes_settings():
    tools = build_tree("tools", iree_compile='[ -z "$BREAK$HSA_XNACK" ] && exec "$REAL" "$@"')
    run = ("run", suite(), "--toolchain", tools)
    assert iree_ci(*run, "--env=HSA_XNACK=1").case["outcome"] == "pass"
    assert iree_ci(*run, "--env=BREAK=1").case["stage"] == "compile"


def test_a_secret_is_passed_and_never_written(monkeypatch):
    seen = spy("$HSA_TOKEN $HSA_MAX_TOKENS")
    monkeypatch.setenv("HSA_TOKEN", "hunter2")
    given = ("--env=HSA_TOKEN", "--env=HSA_MAX_TOKENS=3", "--run-wrapper=./spy.sh")
    done = iree_ci("run", suite("expect: [4xf32=8]"), *given)
    assert seen() == {"hunter2 3"}
    written = [path.read_bytes() for path in done.out.rglob("*") if path.is_file()]
    assert b"hunter2" not in b"".join([done.text.encode(), *written])


@pytest.mark.parametrize(
    ("option", "env", "code", "said"),
    [
        ("--env=1A=2", "", 2, "cannot name a variable"),
        ("--env=NOT_SET_ANYWHERE", "", 2, "is not set"),
        ("--env=HF_TOKEN=abc", "", 2, "looks like a secret"),
        ("--run-wrapper='a", "", 2, "No closing quotation"),
        ("--run-wrapper=A=1 nice", "", 2, "--env A=1"),
        ("--run-wrapper=no-such-wrapper", "", 4, "no-such-wrapper is not a program"),
        ("-j1", "HIP_VISIBLE_DEVICES: 1", 2, "s.yaml:1: HIP_VISIBLE_DEVICES would move"),
        ("-j1", "a b: 1", 2, "s.yaml:1: 'a b' cannot be set"),
    ],
)
def test_bad_ones_are_explained(option, env, code, said):
    done = iree_ci("run", suite(defaults=f"env: {{{env}}}"), option)
    assert (done.code, said in done.text) == (code, True), done.text
