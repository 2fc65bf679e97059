"""Numbers with a bound on how far a correct kernel's may lie from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ci_tools.tensors.dtypes import NAMES, bits_of, is_integer, numpy_dtype
from ci_tools.tensors.tensor import Array

_EXACT_IN_FLOAT64 = 2.0**53


class UnsupportedError(Exception):
    """The reference cannot compute this. The message says what."""


@dataclass(frozen=True)
class Bounded:
    """Floats are float64 and integers are int64. An error that is not finite means "anything"."""

    value: Any
    error: Any = 0.0  # it broadcasts against the value

    @classmethod
    def exactly(cls, array: Array, dtype: str) -> "Bounded":
        if is_integer(dtype):
            return cls(wrapped(np.asarray(array).astype("int64"), dtype))
        format_of(dtype)
        return cls(np.asarray(array).astype("float64"))

    @property
    def is_exact(self) -> bool:
        return not np.any(self.error)

    @property
    def magnitude(self) -> Any:
        """The most that the absolute value can be."""
        return np.abs(self.value) + self.error

    def rearranged(self, change: Callable[[Array], Array]) -> "Bounded":
        value = np.asarray(self.value)
        if self.is_exact:
            return Bounded(change(value))
        return Bounded(*map(change, np.broadcast_arrays(value, self.error)))

    def through(self, monotone: Callable[[Any], Any]) -> "Bounded":
        """After a function that only rises or only falls."""
        value = monotone(self.value)
        if self.is_exact:
            return Bounded(value)
        ends = (monotone(self.value - self.error), monotone(self.value + self.error))
        error = np.maximum(*(np.abs(end - value) for end in ends))
        return Bounded(value, np.where(self.error == 0, 0.0, error))


@dataclass(frozen=True)
class Format:
    step: float  # between neighbours, relative to their size: one unit in the last place
    least: float  # what underflow may lose
    most: float


@cache
def format_of(dtype: str) -> Format:
    import ml_dtypes

    if dtype not in NAMES or not dtype.startswith(("f", "bf")):
        raise UnsupportedError(f"values of type {dtype}")
    facts = ml_dtypes.finfo(numpy_dtype(dtype))  # type: ignore[no-untyped-call]
    # Devices flush subnormal numbers to zero, except in the types that have little else.
    least = facts.smallest_normal if facts.nexp > 5 else facts.smallest_subnormal
    return Format(float(facts.eps), float(least), float(facts.max))


def rounded(exact: Bounded, dtype: str, steps: float = 1) -> Bounded:
    """Once it is held in that type. A whole step allows for any rounding mode."""
    kind, value, magnitude = format_of(dtype), exact.value, exact.magnitude
    # An exact zero cannot underflow, which matters where a mask multiplies it by a huge number.
    error = exact.error + steps * kind.step * magnitude + kind.least * (magnitude != 0)
    overflows = kind.most * (1 + kind.step / 4)
    if not np.all(magnitude <= overflows):
        certain = np.abs(value) - exact.error > kind.most * (1 + kind.step)
        certain = (certain | np.isinf(value) & np.isfinite(exact.error)) & (bits_of(dtype) > 8)
        value = np.where(certain, np.copysign(np.inf, value), value)
        error = np.where(certain, 0.0, np.where(magnitude > overflows, np.inf, error))
    return Bounded(value, error)


def wrapped(value: Any, dtype: str) -> Any:
    """As a signed integer of that width, except that i1 is 0 or 1."""
    if dtype == "i1":
        return value & 1
    spare = 64 - width_of(dtype)
    return (value << spare) >> spare if spare else value


def width_of(dtype: str) -> int:
    return 64 if dtype == "index" else int(dtype.lstrip("sui"))


def product(left: Bounded, right: Bounded) -> Bounded:
    error = 0.0 if left.is_exact else left.error * right.magnitude
    if not right.is_exact:
        error = error + np.abs(left.value) * right.error
    return Bounded(left.value * right.value, error)


def either(condition: Any, if_true: Bounded, if_false: Bounded) -> Bounded:
    value = np.where(condition, if_true.value, if_false.value)
    if if_true.is_exact and if_false.is_exact:
        return Bounded(value)
    return Bounded(value, np.where(condition, if_true.error, if_false.error))


def summing_error(dtype: str, count: int) -> float:
    """Of a sum of `count` products in any order, as a share of the sum of their magnitudes.

    Each addition loses up to half a step of a partial sum, which on average is half of the whole.
    """
    return 0.0 if is_integer(dtype) else (count / 4 + 2) * format_of(dtype).step


def summed_products(left: Bounded, right: Bounded, axes: int, rank: int, slack: float) -> Bounded:
    """The sum of their product over the first `axes` of `rank` axes. `slack` is `summing_error`."""
    value = contracted(left.value, right.value, axes, rank)
    if not slack and left.is_exact and right.is_exact:
        return Bounded(value)
    size = np.abs(left.value)
    error = contracted(left.error + slack * size, right.magnitude, axes, rank)
    if not right.is_exact:
        error = error + contracted(size, right.error + np.zeros_like(right.value), axes, rank)
    return Bounded(value, error)


def contracted(left: Array, right: Array, axes: int, rank: int) -> Array:
    """As a batched matmul. Both operands span the axes that are summed over."""
    left, right = (it.reshape((1,) * (rank - it.ndim) + it.shape) for it in (left, right))
    shape, summed = np.broadcast_shapes(left.shape, right.shape), list(range(axes))
    batch = [it for it in range(axes, rank) if left.shape[it] == right.shape[it]]
    rows = [it for it in range(axes, rank) if it not in batch and right.shape[it] == 1]
    columns = [it for it in range(axes, rank) if it not in (*batch, *rows)]

    def as_matrices(array: Array, own: list[int], others: list[int]) -> Array:
        sizes = (math.prod(shape[axis] for axis in part) for part in (batch, own, summed))
        return array.transpose(*batch, *own, *summed, *others).reshape(*sizes)

    first, second = as_matrices(left, rows, columns), as_matrices(right, columns, rows)
    is_whole = first.dtype.kind == "i"
    if is_whole and _largest(first) * _largest(second) * first.shape[-1] < _EXACT_IN_FLOAT64:
        first, second = first.astype("float64"), second.astype("float64")  # for BLAS
    result = first @ second.swapaxes(1, 2)
    order = [*batch, *rows, *columns]
    result = result.reshape([shape[axis] for axis in order]).transpose(
        np.argsort(order).astype(int)
    )
    return result.astype("int64") if is_whole else result


def _largest(array: Array) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))
