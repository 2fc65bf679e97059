"""Triage of cases that make several calls, write an argument in place, or take fences."""

from pathlib import Path

import pytest

from tests.support import faults
from tests.support.triage import CASES, follow_the_report, report, suite, triage

V, HELD = "!torch.vtensor<[6,4],f32>", "!torch.tensor<[6,4],f32>"
# IREE 3.14 reverses the rows within their own storage, and so reads some that it has written.
REVERSE = f"""
    func.func @reverse(%cache: {HELD}, %x: {V}) {{
      %zero = torch.constant.int 0
      %axes = torch.prim.ListConstruct %zero : (!torch.int) -> !torch.list<int>
      %old = torch.copy.to_vtensor %cache : {V}
      %gain = torch.aten.abs %x : {V} -> {V}
      %flipped = torch.aten.flip %old, %axes : {V}, !torch.list<int> -> {V}
      %new = torch.aten.mul.Tensor %flipped, %gain : {V}, {V} -> {V}
      torch.overwrite.tensor.contents %new overwrites %cache : {V}, {HELD}
      return
    }}
"""
ROWS = "6x4xf32=" + " ".join(str(row) for row in range(6) for _ in range(4))
REVERSED = "6x4xf32=" + " ".join(str(5 - row) for row in range(6) for _ in range(4))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_real_miscompile_of_a_write_in_place_is_cut_out_of_its_calls():
    calls = [{"inputs": [{"use": "cache"}, "6x4xf32=-1"], "repeat": 3}]
    values = {"values": {"cache": ROWS}, "expect_values": {"cache": REVERSED}}
    found = triage(suite(REVERSE, calls=calls, **values), "--budget", 0)

    assert found["call"] == {"index": 0, "function": "reverse", "turn": 0, "fails_alone": True}
    assert found["status"] == "reduced"
    assert "overwrites %input0" in Path("out/repro.mlir").read_text()
    assert "Mismatched elements" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_write_in_place_is_compared_even_where_the_reference_shares_the_fault():
    found = triage(suite(REVERSE, inputs=[ROWS, "6x4xf32=-1"], reference="cpu"), "--budget", 0)

    assert "the NumPy evaluator" in found["trusted"]["why"]
    assert found["reproducer"]["comparison"]["name"].endswith("afterwards")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_call_that_spoils_a_global_is_found_before_the_one_that_reads_it():
    source = (CASES / "in_place/stateful.mlir").read_text()
    calls = [
        {"function": "read"},
        {"function": "push", "inputs": ["4xf32=2"], "repeat": 2},
        {"function": "read", "expect": ["4xf32=4"]},
    ]
    tools = faults.corrupting_toolchain("tools", "addf", "addf", "subf")
    found = triage(suite(source, calls=calls), "--toolchain", tools, "--budget", 0)

    assert found["call"] == {"index": 1, "function": "push", "turn": 0, "fails_alone": True}
    assert found["dispatch"]["name"].startswith("push_dispatch")
    assert "global" not in Path("out/repro.mlir").read_text()
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
def test_sides_that_compared_nothing_do_not_agree():
    source = (CASES / "in_place/stateful.mlir").read_text()
    found = triage(suite(source, function="push", inputs=["4xf32=2"]), code=0)

    assert found["notes"] == [
        "It returns nothing and writes no argument, so no values were compared."
    ]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_wrong_dispatch_behind_fences_is_found():
    source = (CASES / "async_abi/tiny.mlir").read_text()
    flags = ["--iree-execution-model=async-external"]
    case = suite(source, flags=flags, inputs=["4xf32=1"], expect=["4xf32=2"])
    tools = faults.corrupting_toolchain("tools", "addf", "addf", "subf")
    found = triage(case, "--toolchain", tools, "--budget", 0)

    assert (found["status"], found["dispatch"]["found_by"]) == ("reduced", "replay")
    assert "could not be watched" not in report()
    assert "[FAILED]" in follow_the_report()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_function_with_only_an_asynchronous_form_is_reduced():
    source = (CASES / "async_abi/only_async.mlir").read_text()
    for size, smaller in {"128": "1", "61": "1", "34x34": "3x3", "32x32": "1x1"}.items():
        source = source.replace(size, smaller)
    case = suite(source, inputs=["2x1x3x3xf32=1", "1x1x3x3xf32=2"], expect=["2x1x1x1xf32=18"])
    tools = faults.corrupting_toolchain("tools", "mulf", "mulf", "addf")
    found = triage(case, "--toolchain", tools, "--budget", 0)

    assert found["status"] == "reduced"
    assert "fence" not in Path("out/repro.mlir").read_text()
    assert "[FAILED]" in follow_the_report()
