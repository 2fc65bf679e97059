"""Reads what two releases printed for `saved/layers.mlir`, at `--compile-to=input` and `flow`."""

from pathlib import Path

import numpy as np
import pytest

from ci_tools.judge.evaluator import Evaluator
from ci_tools.mlir.host import find_launches
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module
from ci_tools.mlir.types import Type
from ci_tools.model.case import Location
from ci_tools.model.tensors.tensor import Tensor

pytestmark = pytest.mark.parametrize("release", ["3.1", "3.14"])


def saved(phase, release):
    path = Path(__file__).parent / "saved" / f"layers-{phase}-{release}.mlir"
    return Module.parse(path.read_text())


def test_an_operation_gives_its_operands_types_regions_and_location(release):
    found = {inner.name: inner for _, inner in saved("input", release).function("main").walk()}
    loop, matmul, reduce = found["scf.for"], found["linalg.matmul"], found["linalg.reduce"]
    (body,) = loop.regions[0]
    assert (len(loop.operands), len(body.arguments)) == (4, 2)
    assert loop.result_types == (Type("f32", (None, 4), is_tensor=True),)
    assert matmul.ins[0] == (body.arguments[1], "tensor<?x4xf32>")
    assert matmul.outs[0][0] == found["linalg.fill"].results[0]
    assert matmul.location == Location("layers.mlir", 11)
    assert reduce.integers("dimensions") == (0,)
    assert [inner.name for inner in reduce.body] == ["math.absf", "arith.addf", "linalg.yield"]
    assert found["util.global.store"].symbol == "calls"


def test_dispatches_get_their_sizes_and_counts_from_the_arguments(release):
    module = saved("flow", release)
    dispatches = distinct_dispatches(module, find_launches(module, "main", [(5, 4), 3]))
    records = {dispatch.record.op: dispatch.record for dispatch in dispatches}
    matmul, reduction = records["matmul"], records["reduction"]
    assert (reduction.calls, reduction.location.line) == (1, 15)
    assert (matmul.calls, matmul.types) == (3, "f32xf32xf32")


@pytest.mark.parametrize("phase", ["input", "flow"])
def test_each_phase_computes_the_same_and_keeps_its_state(release, phase):
    weights = np.roll(np.diag([1, 2, 3, -1]), 1, axis=1)
    given = np.arange(12, dtype="float32").reshape(3, 4)
    wanted = (given @ weights + 1) @ weights + 1
    evaluator = Evaluator(saved(phase, release))
    for calls in (1, 2):
        result, total = evaluator.call("main", [Tensor.of(given), Tensor.of(np.array(2))]).results
        np.testing.assert_array_equal(result.array, wanted)
        np.testing.assert_array_equal(total.array, calls * np.abs(wanted).sum(0))
