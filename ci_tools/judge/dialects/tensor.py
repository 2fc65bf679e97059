"""The `tensor` dialect."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ci_tools.judge.interpreter import Exit, Frame, evaluates
from ci_tools.judge.loops import Box, positions_in, shape_of, whole
from ci_tools.judge.values import (
    UndefinedBehaviourError,
    Value,
    alike,
    array_of,
    gathered,
    out_of_bounds,
    outside,
    rearranged,
    tainted,
    uninitialised,
)
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import Type
from ci_tools.model.tensors.tensor import Array


def sizes_of(frame: Frame, kind: Type, dynamic: Sequence[str] = ()) -> list[int]:
    """Return a type's shape. Its dynamic sizes are those given, or else those that it names."""
    rest = frame.integers(dynamic or kind.sizes)[::-1]
    return [rest.pop() if size is None else size for size in kind.shape]


def reshaped(operation: Operation, value: Value, shape: Sequence[int]) -> Value:
    if math.prod(shape) != math.prod(value.shape) or min(shape, default=0) < 0:
        raise UndefinedBehaviourError(operation, f"reshapes {list(value.shape)} to {list(shape)}")
    return rearranged(lambda array: array.reshape(shape), value)


def window(
    operation: Operation,
    shape: Sequence[int],
    offsets: Sequence[int],
    sizes: Sequence[int],
    strides: Sequence[int] = (),
) -> Box:
    """Return a slice for each axis, having checked that they lie inside the shape."""
    if min(sizes, default=0) < 0:
        raise UndefinedBehaviourError(operation, f"has a negative size, in {list(sizes)}")
    if 0 in sizes:
        return whole(sizes)
    axes = list(zip(offsets, sizes, strides or [1] * len(sizes), strict=True))
    last = [offset + (size - 1) * stride for offset, size, stride in axes]
    for corner in (offsets, last):
        if outside(corner, shape):
            raise out_of_bounds(operation, "reaches", corner, shape)
    # Counting from the end lets a slice that runs backwards include element 0.
    return tuple(
        slice(offset, end + 1, stride)
        if stride > 0
        else slice(offset - size, end - size - 1, stride)
        for (offset, _, stride), end, size in zip(axes, last, shape, strict=True)
    )


def window_of(frame: Frame, operation: Operation, shape: Sequence[int]) -> Box:
    """Return the window that an operation gives as lists of offsets, sizes and strides."""
    return window(operation, shape, *map(frame.integers, operation.lists[:3]))


def extracted(source: Value, box: Box, kind: Type) -> Value:
    """Return a window of the source, without the axes of length 1 that its type drops."""
    sizes = list(shape_of(box))
    shape: list[int] = []
    for wanted in kind.shape:
        spare = len(sizes) - (len(kind.shape) - len(shape))
        while spare and sizes[0] == 1 and wanted != 1:
            sizes, spare = sizes[1:], spare - 1
        shape.append(sizes.pop(0))
    return rearranged(lambda array: array[box].reshape(shape), source)


def inserted(source: Value, target: Value, box: Box) -> Value:
    def insert(new: Array, old: Array) -> Array:
        if shape_of(box) == old.shape and all((side.step or 1) > 0 for side in box):
            return new.reshape(old.shape)
        result = old.astype(old.dtype if old.itemsize >= new.itemsize else new.dtype, order="C")
        result[box] = new.reshape(shape_of(box))
        return result

    return rearranged(insert, source, target)


def filled(value: Value, shape: Sequence[int]) -> Value:
    return rearranged(lambda array: np.broadcast_to(array, shape), value)


@evaluates("tensor.yield")
def _yield(frame: Frame, operation: Operation) -> Exit:
    return Exit(frame.operands(operation))


@evaluates("tensor.empty", "flow.tensor.empty", "flow.tensor.alloca", "ub.poison")
def _empty(frame: Frame, operation: Operation) -> Value:
    kind = operation.types[-1]
    if min(shape := sizes_of(frame, kind, operation.operands), default=0) < 0:
        raise UndefinedBehaviourError(operation, f"has a negative size, in {shape}")
    return uninitialised(operation, shape, kind.element)


@evaluates("tensor.splat", "flow.tensor.splat")
def _splat(frame: Frame, operation: Operation) -> Value:
    shape = sizes_of(frame, operation.types[-1], operation.operands[1:])
    return filled(frame.operands(operation)[0], shape)


@evaluates("tensor.from_elements")
def _from_elements(frame: Frame, operation: Operation) -> Value:
    shape = sizes_of(frame, operation.types[-1])
    if not operation.operands:
        return uninitialised(operation, shape, operation.types[-1].element)
    elements = frame.operands(operation)
    return rearranged(lambda *arrays: np.stack(alike(*arrays)).reshape(shape), *elements)


@evaluates("tensor.generate")
def _generate(frame: Frame, operation: Operation) -> Value:
    return _generated(frame, operation, sizes_of(frame, operation.types[-1], operation.operands))


def _generated(frame: Frame, operation: Operation, shape: Sequence[int]) -> Value:
    return filled(frame.apply(operation.regions[0][0], positions_in(whole(shape)))[0], shape)


@evaluates("tensor.dim")
def _dim(frame: Frame, operation: Operation) -> Value:
    shape = np.array(frame.operands(operation)[0].shape, "int64")
    return gathered(operation, shape, [frame[operation.operands[1]]])


@evaluates("tensor.rank")
def _rank(frame: Frame, operation: Operation) -> Array:
    return np.asarray(len(frame.operands(operation)[0].shape))


@evaluates("tensor.cast")
def _cast(frame: Frame, operation: Operation) -> Any:
    (value,), shape = frame.operands(operation), operation.types[-1].shape
    if any(size not in (None, real) for size, real in zip(shape, value.shape, strict=False)):
        raise UndefinedBehaviourError(operation, f"casts {list(value.shape)} to other sizes")
    return value


@evaluates("tensor.collapse_shape")
def _collapse(frame: Frame, operation: Operation) -> Value:
    (value,), groups = frame.operands(operation), map(frame.integers, operation.lists)
    shape = [math.prod(value.shape[axis] for axis in group) for group in groups if group]
    return reshaped(operation, value, shape)


@evaluates("tensor.expand_shape")
def _expand(frame: Frame, operation: Operation) -> Value:
    return reshaped(operation, frame.operands(operation)[0], frame.integers(operation.lists[-1]))


@evaluates("tensor.reshape")
def _reshape(frame: Frame, operation: Operation) -> Value:
    return reshaped(operation, frame.operands(operation)[0], frame[operation.operands[1]].tolist())


@evaluates("tensor.extract", "flow.tensor.load")
def _extract(frame: Frame, operation: Operation) -> Value:
    source, *index = frame.operands(operation)
    return tainted(gathered(operation, source, [array_of(at) for at in index]), index)


@evaluates("tensor.insert", "flow.tensor.store")
def _insert(frame: Frame, operation: Operation) -> Value:
    element, target = frame.operands(operation)[:2]
    index = frame.integers(operation.operands[2:])
    return inserted(element, target, window(operation, target.shape, index, [1] * len(index)))


@evaluates("tensor.extract_slice")
def _extract_slice(frame: Frame, operation: Operation) -> Value:
    source = frame.operands(operation)[0]
    return extracted(source, window_of(frame, operation, source.shape), operation.types[-1])


@evaluates("tensor.insert_slice")
def _insert_slice(frame: Frame, operation: Operation) -> Value:
    source, target = frame.operands(operation)[:2]
    box = window_of(frame, operation, target.shape)
    return inserted(reshaped(operation, source, shape_of(box)), target, box)


@evaluates("tensor.concat")
def _concat(frame: Frame, operation: Operation) -> Value:
    (axis,), parts = operation.integers("dim"), frame.operands(operation)
    return rearranged(lambda *arrays: np.concatenate(alike(*arrays), axis), *parts)


@evaluates("tensor.pad")
def _pad(frame: Frame, operation: Operation) -> Value:
    """Padding that is negative cuts elements off."""
    source, (low, high) = frame.operands(operation)[0], map(frame.integers, operation.lists[:2])
    axes = list(zip(low, source.shape, high, strict=True))
    shape = [sum(axis) for axis in axes]
    kept = tuple(slice(max(-before, 0), size + min(after, 0)) for before, size, after in axes)
    box = window(operation, shape, [max(before, 0) for before in low], shape_of(kept))
    source = rearranged(lambda array: array[kept], source)
    return inserted(source, _generated(frame, operation, shape), box)
