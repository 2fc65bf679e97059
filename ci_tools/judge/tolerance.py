"""Derives how far a correct result may lie from the exact one.

A program is evaluated in f64, and again with the rounding errors of its own types. The difference
is its noise, and a result may be off by a multiple of the noise around each of its elements.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ci_tools.judge.compare import DEFAULT_TOLERANCES, ENOUGH, group_axes, worst_group
from ci_tools.judge.precision import OwnTypes, format_of, usual_loss
from ci_tools.mlir.parse import Module
from ci_tools.mlir.types import numpy_type, width_of
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Array, Tensor
from ci_tools.model.tensors.values import Allowance

NOISE_FACTOR = 3
_SPARE_BITS = 4  # of an f32, which stand for a device's approximations and fused operations
_QUANTISING = ("math.round", "math.roundeven")
# How far two correct runs may lie apart, as a share of a result's root mean square.
_APART, _APART_IN_16_BITS, _ANY_FINITE = 1e-3, 0.05, 1e30
# After these, the least difference between two correct runs can grow to any size.
_AMPLIFIES_NOISE = re.compile(r"fpto[su]i|round|floor|ceil|sort|topk|arg_compare|f8E")


class Noisy(OwnTypes):
    """Rounds as the program's types do, and a little worse in f32. Exact values stay exact.

    With a `direction` of 1 or -1, each inexact value is also pushed up or down. The two directions
    make opposite moves, so one of them crosses any rounding boundary that a device might cross.

    These errors are of a typical size. `Perturbed` makes the worst ones, which suits one dispatch,
    but would outgrow the values within a few layers of a model.
    """

    def __init__(self, direction: int = 0) -> None:
        self._direction = direction
        self.is_perturbed = bool(direction)

    def rounded(self, exact: Any, element: str, slack: Any = None) -> Array:
        if element in ("f64", "cf64", "cf128") or width_of(element) <= 8:
            return super().rounded(exact, element)
        array = np.asarray(exact, "float32")
        if self._direction:
            step = format_of(element).step * (2**_SPARE_BITS if element == "f32" else 0.5)
            is_inexact = True if element == "f32" else array.astype(numpy_type(element)) != array
            array = self._pushed(array, step * np.abs(array) * is_inexact)
        elif element == "f32":
            coarse = (array.view("uint32") + 2 ** (_SPARE_BITS - 1)) >> _SPARE_BITS << _SPARE_BITS
            # Whole numbers may be counts or indices. NaN and the largest floats compare so too.
            array = np.where(np.abs(array - np.rint(array)) > 0, coarse.view("float32"), array)
        return super().rounded(array, element)

    def summed(self, total: Array, squares: Any, count: int, element: str) -> Array:
        """Add the error of summing in any order, which grows with the terms, not the sum."""
        if total.dtype != "float32":
            return self.rounded(total, element)
        scatter = np.sqrt(squares) + np.abs(total) if self._direction else _typical(total)
        error = format_of("f32").step * np.sqrt(count) / 2 * scatter
        if width_of(element) == 16:  # so each partial sum may be rounded to 16 bits
            reach = np.maximum(np.sqrt(squares), np.abs(total))
            error = error + 1.5 * usual_loss(count, element) * reach
        return self.rounded(self._pushed(total, error), element)

    def needs_squares(self, element: str) -> bool:
        return self.is_perturbed or width_of(element) == 16

    def approximate(self, exact: Array, angle: Array) -> Array:
        if exact.dtype != "float32":
            return exact
        return self._pushed(exact, format_of("f32").step * (1 + np.abs(angle) / 2))

    def _pushed(self, array: Array, error: Any) -> Array:
        """Move values by one of their own bits, so that equal values stay equal."""
        bits = array.view("uint32")
        sign = np.where((bits >> 5 ^ bits >> 14) & 1, np.float32(1), np.float32(-1))
        moved = array + (self._direction or 1) * sign * error
        # A value that leaves its low bits unused was computed exactly.
        return np.where((bits & 0xFF != 0) & np.isfinite(moved), moved, array).astype("float32")


def _typical(array: Array) -> float:
    """Return the median magnitude of a sample, which a mask's huge values cannot inflate."""
    sample = np.abs(array.flat[:: array.size // 1024 | 1])
    return float(np.nan_to_num(np.median(sample))) if sample.size else 0.0


def noisy_precisions(module: Module, results: Collection[Tensor]) -> list[Noisy]:
    """Return one, or also both directions where it could miss by luck what a device may do."""
    is_few = any(is_integer(result.dtype) or result.array.size < ENOUGH for result in results)
    directions = (0, 1, -1) if is_few or count_quantisations(module) else (0,)
    return [Noisy(direction) for direction in directions]


def count_quantisations(module: Module) -> int:
    """Count the operations that round to whole numbers, or to floats of 8 bits or fewer."""
    return sum(
        operation.name in _QUANTISING
        or (operation.name == "arith.truncf" and width_of(operation.types[-1].element) <= 8)
        for function in module.operations
        for _, operation in function.walk()
    )


def allowance_for(exact: Tensor, noisy: Sequence[Tensor]) -> Allowance:
    """Return what a result may differ by, given its exact value and its noisy ones."""
    with np.errstate(all="ignore"):
        noise = np.zeros(exact.array.shape, "float64")
        for sample in noisy:
            if sample.array.shape == exact.array.shape:  # rounding can change what a mask selects
                noise = np.fmax(noise, _gaps(sample, exact))
        if is_integer(exact.dtype):
            return _for_integers(exact.array, noise)
        # An overflow in the program's own types is a fault to show, and widens nothing.
        return _for_floats(exact, np.where(np.isfinite(noise), noise, 0))


def distance_allowed(operations_and_types: str) -> float:
    """Return the `relative_distance` that two correct runs of a program with these may have."""
    if _AMPLIFIES_NOISE.search(operations_and_types):
        return _ANY_FINITE
    return _APART_IN_16_BITS if re.search("f16|truncf", operations_and_types) else _APART


def _gaps(sample: Tensor, exact: Tensor) -> Array:
    if is_integer(exact.dtype):
        gap = np.abs(sample.array.astype("float64") - exact.array)
        return np.where(sample.array == exact.array, 0, np.maximum(gap, 1))
    return np.asarray(np.abs(sample.array - exact.array))


def _for_integers(exact: Array, noise: Array) -> Allowance:
    largest = float(noise.max(initial=0))
    if not largest:
        return Allowance(np.zeros(()))
    if 16 * largest <= float(exact.max()) - float(exact.min()):  # quantised data
        # Any element may flip, but not as many as a wrong rounding or zero point would move.
        limit = worst_group(NOISE_FACTOR * noise / (2 * largest))[0]
        return Allowance(np.asarray(2 * largest), group_limit=limit)
    # Choices, such as token ids: near a tie either may win, and nowhere else.
    undecided = noise > 0
    share = np.count_nonzero(undecided) // 2 / exact.size
    return Allowance(np.where(undecided, largest, 0), min(share, 0.05))


def _for_floats(exact: Tensor, noise: Array) -> Allowance:
    size = np.abs(exact.array)
    size = np.where(np.isfinite(size), size, 0)
    if not size.any():
        return Allowance(np.asarray(NOISE_FACTOR * noise))
    least, rtol = DEFAULT_TOLERANCES.get(exact.dtype, DEFAULT_TOLERANCES["f32"])
    floor = min(least, DEFAULT_TOLERANCES["f32"][0])
    share = noise.max() / size.max()
    local_noise, local_size = noise.max(), min(size.max(), 1)
    for group_noise, group_size in _groups(noise, size):
        # A group's own noise is a smaller sample, and so gets a wider margin.
        local_noise = np.minimum(local_noise, np.maximum(2 * group_noise, share * group_size))
        local_size = np.minimum(local_size, group_size)
    underflow = format_of(exact.dtype).least if exact.dtype[0] != "c" else 0.0
    rounding = rtol * size + floor * local_size + underflow
    bound = np.asarray(NOISE_FACTOR * local_noise + rounding)
    return Allowance(bound, group_limit=worst_group((NOISE_FACTOR * noise + rounding) / bound)[0])


def _groups(noise: Array, size: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the largest noise and magnitude in each element's group, for each way to group them.

    The groups are rows, slices across each axis, and the elements that are not much larger. So a
    quiet row or channel is never judged by the noise of a loud one, nor any value by a mask's.
    """
    for axes in group_axes(size.shape):
        yield noise.max(axes, keepdims=True), size.max(axes, keepdims=True)
    octave = np.frexp(np.maximum(size, np.finfo("float32").tiny))[1]
    octave -= octave.min()
    loudest, largest = np.zeros((2, octave.max() + 1))
    np.maximum.at(loudest, octave.ravel(), noise.ravel())
    np.maximum.at(largest, octave.ravel(), size.ravel())
    counts = np.bincount(octave.ravel(), size.ravel() > 0).cumsum()
    fewest = min(ENOUGH, counts[-1] / 4)
    top = np.minimum(np.maximum(octave + 6, np.searchsorted(counts, fewest) + 6), octave.max())
    yield np.maximum.accumulate(loudest)[top], np.maximum.accumulate(largest)[top]
