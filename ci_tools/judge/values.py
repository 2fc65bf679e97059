"""The values that the evaluator passes between operations, their sources, and what stops it.

A tensor is an array, and a scalar is an array of rank 0. Integers are signed, in the least dtype
that fits, and i1 is bool. A float may be held in any dtype that is at least as wide as its type.
No array changes once an operation has returned it.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.mlir.constants import ParameterName, from_bytes
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import Type, numpy_type, width_of
from ci_tools.model.tensors.archives import NamedTensors, read_irpa
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.tensor import Array


def described(operation: Operation) -> str:
    """Name an operation, with its place in the source where that is known."""
    place = operation.location
    return f"{operation.name} at {place.file}:{place.line}" if place else operation.name


class EvaluationError(Exception):
    """The program has no value. The message names the operation, its location and the cause."""

    def __init__(self, operation: Operation, problem: str) -> None:
        super().__init__(operation, problem)
        self.operation, self.problem = operation, problem

    def __str__(self) -> str:
        return f"{described(self.operation)} {self.problem}"


class UnsupportedError(EvaluationError):
    """The evaluator does not know this operation, or this form of it."""


class UndefinedBehaviourError(EvaluationError):
    """On these inputs, the program does something for which MLIR defines no result."""


class OutOfBoundsError(UndefinedBehaviourError):
    """An index lies outside its tensor."""


class UnspecifiedError(UndefinedBehaviourError):
    """Several results would be right. That is no fault, but none can be expected."""


class UninitialisedError(UndefinedBehaviourError):
    """An element that nothing has written is used."""


@dataclass(frozen=True)
class Poisoned:
    """An array of which some elements have no value.

    That is an error only once they are used, since a program may overwrite them or select others.
    """

    array: Array
    mask: Array  # true where there is no value
    error: UndefinedBehaviourError

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


Value = Array | Poisoned


@dataclass
class Buffer:
    """Storage that can be written: a buffer view, or one of a dispatch's bindings."""

    value: Value
    element: str
    stored: list[tuple[slice, ...]] = field(default_factory=list)  # the parts that were written


def uninitialised(operation: Operation, shape: Sequence[int], element: str) -> Value:
    zeros = np.broadcast_to(np.zeros((), numpy_type(element)), shape)
    error = UninitialisedError(operation, "has elements that are used before they are written")
    return Poisoned(zeros, np.broadcast_to(True, shape), error) if zeros.size else zeros


def poisoned(value: Any, mask: Any, error: UndefinedBehaviourError) -> Value:
    """Return the value, with no value wherever the mask is true."""
    if not np.any(mask):
        return value if isinstance(value, Poisoned) else np.asarray(value)
    if isinstance(value, Poisoned):
        mask, error = mask | value.mask, _gravest([error, value.error])
    array, mask = np.broadcast_arrays(array_of(value), mask)
    return Poisoned(array, mask, error)


def defined(value: Value) -> Array:
    """Return the array, or raise the error that left some of it without a value."""
    if isinstance(value, Poisoned):
        raise value.error
    return value


def array_of(value: Value) -> Array:
    return value.array if isinstance(value, Poisoned) else value


def mask_of(value: Value) -> Array:
    return value.mask if isinstance(value, Poisoned) else np.broadcast_to(False, value.shape)


def rearranged(move: Callable[..., Any], *values: Value) -> Value:
    """Apply a function that only moves elements. Those that have no value move with the rest."""
    result = np.asarray(move(*map(array_of, values)))
    if errors := [value.error for value in values if isinstance(value, Poisoned)]:
        return poisoned(result, move(*map(mask_of, values)), _gravest(errors))
    return result


def tainted(result: Any, operands: Sequence[Value]) -> Value:
    """Return an elementwise result, with no value wherever one of its operands has none."""
    value: Value = result if isinstance(result, Poisoned) else np.asarray(result)
    for operand in operands:
        if isinstance(operand, Poisoned):
            value = poisoned(value, operand.mask, operand.error)
    return value


def selected(condition: Value, if_true: Value, if_false: Value) -> Value:
    def choose(first: Array, second: Array) -> Array:
        return np.where(array_of(condition), *alike(first, second))

    return tainted(rearranged(choose, if_true, if_false), [condition])


def alike(*arrays: Array) -> list[Array]:
    """Bring arrays of one element type to one dtype."""
    dtype = max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
    return [array.astype(dtype, copy=False) for array in arrays]


def _gravest(errors: Sequence[UndefinedBehaviourError]) -> UndefinedBehaviourError:
    return min(errors, key=lambda error: isinstance(error, UninitialisedError))


def outside(index: Sequence[Any], shape: Sequence[int]) -> Any:
    """Return where positions, given as an array for each axis, lie outside a shape."""
    axes = ((at < 0) | (at >= size) for at, size in zip(index, shape, strict=True))
    return reduce(np.logical_or, axes, np.False_)


def gathered(operation: Operation, source: Value, index: Sequence[Array]) -> Value:
    """Read elements. Those whose positions lie outside the source have no value."""
    is_outside = outside(index, source.shape)
    if not np.any(is_outside):
        return rearranged(lambda array: array[tuple(index)], source)
    inside = tuple(np.where(is_outside, 0, at) for at in index)
    if 0 in source.shape:
        source = np.zeros([1] * len(index), array_of(source).dtype)
    error = out_of_bounds(operation, "reads", index, source.shape)
    return poisoned(rearranged(lambda array: array[inside], source), is_outside, error)


def out_of_bounds(
    operation: Operation, verb: str, index: Sequence[Any], shape: Sequence[int]
) -> OutOfBoundsError:
    is_outside, *axes = np.broadcast_arrays(outside(index, shape), *index)
    first = [int(axis.flat[is_outside.argmax()]) for axis in axes]
    size = "x".join(map(str, shape))
    return OutOfBoundsError(operation, f"{verb} out of bounds, at {first} of {size} elements")


def wrapped(whole: Any, element: str) -> Array:
    """Return the low bits of integers, as that type holds them."""
    whole = np.asarray(whole)
    if element == "i1":
        return whole if whole.dtype == bool else np.asarray(whole & 1).astype(bool)
    held: Array = whole.astype(numpy_type(element), copy=False)
    spare = 8 * held.itemsize - width_of(element)
    return np.asarray((held << spare) >> spare) if spare else held


def signed(whole: Array) -> Array:
    """Return integers to compute with. As a signed number, an i1 that is true is -1."""
    return np.asarray(-whole.astype("int8")) if whole.dtype == bool else whole


def unsigned(whole: Array, element: str) -> Array:
    bits = whole.astype(f"uint{8 * whole.itemsize}")
    width = width_of(element)
    return bits if width == 8 * bits.itemsize else np.asarray(bits & (2**width - 1))


class Parameters:
    """The files of weights, each with its scope. A file is opened when it is first needed."""

    def __init__(self, files: Sequence[tuple[str | None, Path]] = ()) -> None:
        self._files = files
        self._opened: dict[Path, NamedTensors | dict[str, Array]] = {}

    def read(self, parameter: ParameterName, kind: Type) -> Array | None:
        """Return a parameter as the type that the program gives it, or None if no file has it."""
        for scope, path in self._files:
            if (scope or "") != parameter.scope:
                continue
            try:
                if (raw := self._bytes(path, parameter.key)) is not None:
                    if raw.ndim == 2:  # a splat, of which one element is enough
                        size = numpy_type(kind.element).itemsize
                        raw = np.resize(raw[0], size) if raw.shape[1] <= size else raw.ravel()
                    return from_bytes(raw, kind)
            except (ValueError, struct.error) as error:
                problem = f"{parameter.key} cannot be read from {path.name} ({error})"
                raise TensorError(f"{problem}. Give a whole .irpa or .safetensors file.") from error
        return None

    def _bytes(self, path: Path, key: str) -> Array | None:
        if path not in self._opened:
            is_named = path.suffix == ".safetensors"
            self._opened[path] = NamedTensors(path, path.name) if is_named else read_irpa(path)
        opened = self._opened[path]
        if isinstance(opened, dict):
            return opened.get(key)
        return opened.read(key).array.reshape(-1).view("uint8") if key in opened.names else None
