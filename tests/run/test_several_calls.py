"""Cases of several calls, arguments that are written in place, and the asynchronous ABI."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ci_tools.model.case import Case, CaseCall, Value
from ci_tools.regression.base_bundle import _call_of
from ci_tools.toolchain.worker.client import DeviceWorker, NoWorkerError
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, RIGHT, suite
from tests.support.toolchains import build_tree, real_tool

IN_PLACE, ASYNC = CASES / "in_place", CASES / "async_abi"
APPEND = {"source": str(IN_PLACE / "inplace.mlir"), "weights": {"model": str(IN_PLACE / "w.irpa")}}
GIVEN = [f"@{IN_PLACE}/cache.npy", "2xi64=4 1", f"@{IN_PLACE}/x.npy"]
KEPT = APPEND | {"values": {"cache": GIVEN[0]}, "inputs": [{"use": "cache"}, *GIVEN[1:]]}
AFTER = {"expect_values": {"cache": f"@{IN_PLACE}/cache_after.npy"}}
STATEFUL = {"source": str(IN_PLACE / "stateful.mlir")}
PUSH = {"function": "push", "inputs": ["4xf32=2"]}
LOOP = {
    "source": "double.mlir",
    "values": {"x": "4xf32=1 2 3 4"},
    "calls": [{"inputs": [{"use": "x"}], "results": ["x"], "repeat": 3}],
    "expect_values": {"x": "4xf32=8 16 24 32"},
}

CACHE = """
func.func @start(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @step(%cache: !torch.tensor<[4],f32>) {
  %one = torch.constant.int 1
  %old = torch.copy.to_vtensor %cache : !torch.vtensor<[4],f32>
  %new = torch.aten.add.Scalar %old, %one, %one : !torch.vtensor<[4],f32>, !torch.int, !torch.int -> !torch.vtensor<[4],f32>
  torch.overwrite.tensor.contents %new overwrites %cache : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  return
}
"""
CACHE_IN_PYTHON = """
class Model:
    def start(self, x): return 2 * x
    def step(self, x): """


def read(value):
    return {"function": "read", "expect": [f"4xf32={value}"]}


def without_the_write():
    lines = (IN_PLACE / "inplace.mlir").read_text().splitlines()
    return write("dropped.mlir", "\n".join(line for line in lines if "overwrite" not in line))


def plain_commands_of(case):
    path = os.pathsep.join(
        [str(real_tool("iree-compile").parent), str(Path(sys.executable).parent), os.defpath]
    )
    script = "\n".join(["set -e", *case["commands"]])
    return subprocess.run(
        ["bash", "-c", script], env={"PATH": path}, capture_output=True, text=True
    )


@pytest.mark.slow
def test_an_argument_that_is_written_in_place_is_checked_or_warned_of():
    path = suite(
        KEPT | AFTER,
        KEPT | AFTER | {"source": str(without_the_write())},
        APPEND | {"inputs": GIVEN, "reference": "none"},
        APPEND | {"inputs": GIVEN, "reference": "cpu"},
        APPEND | {"inputs": GIVEN},
    )
    done = iree_ci("run", path)
    right, dropped, unchecked, *judged = done.cases.values()

    assert (right["outcome"], right["warnings"]) == ("pass", [])
    assert dropped["outcome"] == "fail" and dropped["reason"].startswith("cache after the call")
    assert "<<'END'" in dropped["commands"][-1] and "<<'END'" not in done.text
    assert "a Python script, which is under this case in report.html" in done.text
    assert unchecked["outcome"] == "unchecked"
    assert "input 0 is written in place, and nothing checks it" in unchecked["warnings"][0]
    for case in judged:
        assert (case["outcome"], case["warnings"]) == ("pass", [])
        assert [found["name"] for found in case["comparisons"]] == ["input 0 after the call"]


@pytest.mark.slow
def test_a_write_that_the_compiler_loses_differs_from_the_reference():
    swap = f'case "$*" in model.*=host*) shift; set -- {without_the_write()} "$@";; esac'
    tools = build_tree("tree", iree_compile=f'{swap}\nexec "$REAL" "$@"')
    path = suite(APPEND | {"inputs": GIVEN, "reference": "cpu"})
    case = iree_ci("run", path, "--toolchain", tools).case

    assert (case["outcome"], case["comparisons"][0]["wrong"]) == ("fail", 8)


@pytest.mark.slow
def test_a_result_that_a_later_call_writes_in_place_is_compared_too():
    write("cache.mlir", CACHE)
    write("right.py", CACHE_IN_PYTHON + "x += 1")
    write("idle.py", CACHE_IN_PYTHON + "pass")
    calls = [
        {"function": "start", "inputs": ["4xf32=1"], "results": ["cache"]},
        {"function": "step", "inputs": [{"use": "cache"}], "repeat": 2},
    ]
    case = {"source": "cache.mlir", "calls": calls}
    references = ("none", "cpu", {"python": "right.py:Model"}, {"python": "idle.py:Model"})
    path = suite(*(case | {"reference": reference} for reference in references))
    unchecked, on_cpu, right, idle = iree_ci("run", path).cases.values()

    assert "cache is written in place, and nothing checks it" in unchecked["warnings"][0]
    assert on_cpu["reason"].startswith("2 results match the compiler itself")
    assert right["reason"] == "2 results match the Python reference right.py:Model"
    assert idle["outcome"] == "fail" and idle["reason"].startswith("cache after the calls")


@pytest.mark.slow
def test_a_reference_that_could_not_watch_its_arguments_is_made_again(own_cache, monkeypatch):
    def unable(*_arguments, **_options):
        raise NoWorkerError("it cannot start")

    path = suite(APPEND | {"inputs": GIVEN, "reference": "cpu"})
    with monkeypatch.context() as broken:
        broken.setattr(DeviceWorker, "run", unable)
        assert iree_ci("run", path).case["outcome"] == "unchecked"

    assert iree_ci("run", path).case["outcome"] == "pass"


def test_globals_last_through_a_case_and_no_further():
    path = suite(
        STATEFUL | {"calls": [PUSH, read(2), PUSH | {"repeat": 4}, read(10)]},
        STATEFUL | {"calls": [read(0)]},
        STATEFUL | {"calls": [PUSH, read(2), PUSH, read(2)]},
        STATEFUL
        | {
            "calls": [PUSH | {"inputs": [{"random": "4xf32"}]}, {"function": "read"}],
            "reference": "cpu",
        },
    )
    cases = list(iree_ci("run", path, "-j1").cases.values())

    assert [case["outcome"] for case in cases] == ["pass", "pass", "fail", "pass"]
    assert cases[2]["reason"].startswith("result 0 of call 3 (read)")


@pytest.mark.slow
def test_a_loop_is_timed_bundled_and_reproduced():
    wrong = LOOP | {"expect_values": {"x": "4xf32=8 16 24 33"}}
    assert (
        iree_ci("bundle", suite(LOOP | {"benchmark": {"samples": 2}}, wrong), "--out", "b.zip").code
        == 0
    )
    done = iree_ci("run", "--bundle", "b.zip")
    timed, failed = done.cases.values()

    assert timed["outcome"] == "pass" and len(timed["timing"]["samples_ms"]) == 2
    assert failed["outcome"] == "fail" and failed["fingerprint"] != timed["fingerprint"]
    assert iree_ci("repro", done.out, "--out", "again").case["reason"] == failed["reason"]


def test_a_time_golden_for_zeros_is_not_held_against_other_values():
    golden = {"value": 1e-9, "measured_with": {"inputs": "zeros"}}
    timed = {"benchmark": {"samples": 1}, "goldens": {"time_ms": golden}}
    case = iree_ci("run", suite(LOOP | timed)).case

    assert case["outcome"] == "pass" and "on inputs of zeros" in case["warnings"][0]


def test_a_base_is_bundled_for_other_calls_or_values_but_not_for_other_expectations():
    def timed(value="4xf32=1", **call):
        return _call_of(Case("c", (), calls=(CaseCall(**call),), values={"x": Value(value)}))

    assert timed() == timed(expect=(Value("1"),))
    assert len({timed(), timed(repeat=2), timed("8xf32=1")}) == 3


@pytest.mark.slow
def test_the_plain_reproducer_is_a_script_that_gives_our_verdict():
    only_async = {
        "source": str(ASYNC / "only_async.mlir"),
        "inputs": ["2x128x34x34xf32=1", "61x128x3x3xf32=1"],
    }
    path = suite(
        KEPT | AFTER,
        LOOP | {"expect_values": {"x": "4xf32=0"}},
        only_async | {"expect": ["2x61x32x32xf32=1152"]},
    )
    cases = iree_ci("run", path).cases.values()
    ran = [plain_commands_of(case) for case in cases]

    assert [case["outcome"] for case in cases] == ["pass", "fail", "pass"]
    assert [process.returncode for process in ran] == [0, 1, 0], [process.stderr for process in ran]
    assert "Not equal to tolerance" in ran[1].stderr


@pytest.mark.slow
def test_the_script_passes_buffers_bare_numbers_and_empty_tensors():
    arguments = "%b: !hal.buffer {iree.abi.output = 0 : index}, %x: tensor<0x3xf32>, %n: f32"
    body = "%y = arith.constant dense<1.0> : tensor<2xf32>\nreturn %y, %n : tensor<2xf32>, f32"
    write("odd.mlir", f"func.func @odd({arguments}) -> (tensor<2xf32>, f32) {{ {body} }}")
    call = {"inputs": ["&2xf32", "0x3xf32", "2"], "expect": ["2xf32=1", "2"]}
    ran = plain_commands_of(iree_ci("run", suite({"source": "odd.mlir", "calls": [call]})).case)

    assert ran.returncode == 0 and "check('result 0" in ran.args[-1], ran.stderr


@pytest.mark.parametrize("options", [(), ("--no-worker",)])
def test_the_external_execution_model(options):
    case = {"source": str(ASYNC / "tiny.mlir"), "flags": ["--iree-execution-model=async-external"]}
    case |= {"inputs": ["4xf32=1"], "expect": ["4xf32=2"], "benchmark": {"samples": 1}}

    assert iree_ci("run", suite(case), *options).case["outcome"] == "pass"


def test_without_bindings_several_calls_are_an_error_and_no_expected_failure():
    tools = build_tree("tree", iree_run_module='exec "$REAL" "$@"')
    path = suite(
        LOOP | {"xfail": {"stage": "run", "reason": "known"}},
        APPEND | {"inputs": GIVEN, "reference": "none"},
    )
    done = iree_ci("run", path, "--toolchain", tools)

    assert done.code == 4 and "no Python bindings" in done.cases["demo/c0"]["reason"]
    assert "only the device worker can check" in done.cases["demo/c1"]["warnings"][0]


def test_a_written_argument_that_cannot_be_compared_with_the_reference_is_no_pass():
    path = suite(APPEND | {"inputs": GIVEN, "reference": "cpu"})
    case = iree_ci("run", path, "--no-worker").case

    assert case["outcome"] == "unchecked" and "only the device worker can check" in case["reason"]
    assert iree_ci("run", path).case["outcome"] == "pass"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"calls": [{"inputs": [{"use": "y"}]}]}, "'y' is in neither"),
        ({"expect_values": {"xx": "4xf32=0"}}, "Did you mean 'x'"),
        ({"inputs": RIGHT["inputs"]}, "has no `inputs` of its own"),
        ({"values": {"x": "5"}}, "must be one tensor"),
        ({"calls": [{"expect": [{"use": "x"}]}]}, "`use` goes in `inputs`"),
        ({"calls": [{"results": ["x", "x"]}]}, "twice"),
        ({"reference": "cpu"}, "Keep one"),
    ],
)
def test_mistakes_name_their_line(keys, message):
    done = iree_ci("list", suite(LOOP | keys))

    assert done.code == 2 and message in done.stderr and "suite.yaml:" in done.stderr
