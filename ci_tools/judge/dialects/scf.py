"""The `scf` and `cf` dialects. In the body of a loop nest, each position may take its own path."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ci_tools.judge.dialects.tensor import inserted, window_of
from ci_tools.judge.interpreter import Exit, Frame, evaluates
from ci_tools.judge.values import UndefinedBehaviourError, array_of, defined, selected, tainted
from ci_tools.mlir.parse import Operation, Region
from ci_tools.model.tensors.tensor import Array


@evaluates("scf.yield", "scf.condition")
def leave(frame: Frame, operation: Operation) -> Exit:
    """End a region, and give the operands to its owner."""
    return Exit(frame.operands(operation))


def _where(
    frame: Frame, taken: Array, region: Region, arguments: Sequence[Any], others: Sequence[Any]
) -> Sequence[Any]:
    """Return what the region yields at the positions that take it, and `others` elsewhere."""
    if taken.all():
        return frame.run(region, arguments)
    yielded = replace(frame, active=frame.active & taken).run(region, arguments)
    return [selected(taken, *pair) for pair in zip(yielded, others, strict=True)]


@evaluates("scf.if")
def _if(frame: Frame, operation: Operation) -> Sequence[Any]:
    (condition,) = frame.operands(operation)
    taken = defined(condition) if frame.positions is None else array_of(condition)
    results: Sequence[Any] = []
    if len(operation.regions) > 1 and not taken.all():
        results = replace(frame, active=frame.active & ~taken).run(operation.regions[1])
    if taken.any():
        results = _where(frame, taken, operation.regions[0], (), results)
    if taken is condition:
        return results
    return [tainted(result, [condition]) for result in results]


@evaluates("scf.for")
def _for(frame: Frame, operation: Operation) -> Sequence[Any]:
    index, stop, step = (frame[name] for name in operation.operands[:3])
    if np.any(step <= 0):
        raise UndefinedBehaviourError(operation, "has a step that is not positive")
    carried: Sequence[Any] = frame.operands(operation)[3:]
    dtype, index = index.dtype, index.astype("int64")
    while (taken := np.asarray(index < stop)).any():
        arguments = [np.asarray(index, dtype), *carried]
        carried = _where(frame, taken, operation.regions[0], arguments, carried)
        index = index + step
    return carried


@evaluates("scf.while")
def _while(frame: Frame, operation: Operation) -> Sequence[Any]:
    before, after = operation.regions
    carried: Sequence[Any] = frame.operands(operation)
    while True:
        condition, *passed = frame.run(before, carried)
        if not (taken := defined(condition)).any():
            return passed
        carried = _where(frame, taken, after, passed, carried)


@evaluates("scf.index_switch")
def _switch(frame: Frame, operation: Operation) -> Sequence[Any]:
    (flag,) = frame.integers(operation.operands)
    number = operation.cases.index(flag) if flag in operation.cases else -1
    return frame.run(operation.regions[number])


@evaluates("scf.execute_region")
def _execute(frame: Frame, operation: Operation) -> Sequence[Any]:
    return frame.run(operation.regions[0])


@evaluates("scf.forall")
def _forall(frame: Frame, operation: Operation) -> Sequence[Any]:
    count = len(operation.results)
    shared = frame.operands(operation)[len(operation.operands) - count :]
    bounds = operation.tuples[1:4] if "step" in operation.words else operation.tuples[1:2]
    ranges = [range(*limits) for limits in zip(*map(frame.integers, bounds), strict=True)]
    for position in product(*ranges):
        frame.run(operation.regions[0], [*map(np.asarray, position), *shared])
        names = operation.regions[0][0].arguments[len(ranges) :]
        shared = [frame.values[name] for name in names]
    return shared


@evaluates("scf.forall.in_parallel")
def _in_parallel(frame: Frame, operation: Operation) -> None:
    """Insert each of its operations' slices into one of the loop's shared tensors."""
    for insertion in operation.body:
        source, target = frame.operands(insertion)[:2]
        window = window_of(frame, insertion, target.shape)
        frame.values[insertion.operands[1]] = inserted(source, target, window)


@evaluates("cf.br", "cf.cond_br", "cf.switch")
def _branch(frame: Frame, operation: Operation) -> Exit:
    number = 0
    if operation.name != "cf.br":
        (flag,) = frame.integers(operation.operands[:1])
        if operation.name == "cf.cond_br":
            number = 0 if flag else 1
        elif flag in operation.cases:
            number = 1 + operation.cases.index(flag)  # the default comes first
    label, passed = operation.successors[number]
    return Exit([frame.values[name] for name in passed], label)


@evaluates("cf.assert")
def _assert(frame: Frame, operation: Operation) -> None:
    if np.any(~frame[operation.operands[0]] & frame.active):
        raise UndefinedBehaviourError(operation, f"fails: {operation.strings[0]}")
