"""Judges every element that one call of a dispatch wrote, given what it read.

The dispatch is first evaluated in its own types, which most elements match exactly. For the rest,
it is evaluated again with each rounding perturbed, until each lies between two of its values. So
every element has a tolerance of its own, and one that no evaluation reaches is wrong.
"""

import math
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ci_tools.judge.evaluator import Evaluator, held
from ci_tools.judge.precision import OWN_TYPES, NarrowSum, Perturbed, Precision, format_of
from ci_tools.judge.values import (
    Buffer,
    EvaluationError,
    OutOfBoundsError,
    Poisoned,
    UndefinedBehaviourError,
    UninitialisedError,
    array_of,
)
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.syntax import UnreadableError, reading
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.tensors.tensor import Array, Tensor
from ci_tools.toolchain.budget import Budget, out_of_time
from ci_tools.util.environment import helper_environment

_LEAST_TELLING = 0.25  # the share of the elements whose tolerance must be able to show an error
_TYPICAL_FROM = 1 << 14  # elements
# Or glibc gives each temporary array's pages back, and faulting them in again is slow.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
}


def check_dispatch(
    dispatch: DistinctDispatch,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    *,
    blames_program: bool = False,
) -> DispatchCheck:
    """Check a call. `operands` are all of the site's, with each scalar as a tensor of rank 0.

    A read out of bounds, or a sum in too narrow a type, is no fault of the generated code. It makes
    the dispatch wrong with `blames_program`, and otherwise unverified.
    """
    record = dispatch.record

    def faulty(reason: str) -> DispatchCheck:
        if not blames_program:
            return unverified(dispatch, reason)
        return DispatchCheck(record.name, "wrong", record.calls, reason, location=record.location)

    try:
        with np.errstate(all="ignore"), reading("its code"):
            compared, narrow_sums = _compare(dispatch, operands, results)
    except OutOfBoundsError as error:
        return faulty(str(error))
    except (EvaluationError, UnreadableError) as error:
        return unverified(dispatch, str(error))
    wrong = next(filter(None, (result.problem() for result in compared)), "")
    elements = sum(result.elements for result in compared)
    if wrong and narrow_sums:
        return faulty(f"{narrow_sums[0]}. Keep it in a wider type: {wrong}")
    if not wrong and any(result.places.size for result in compared):
        return unverified(dispatch, "some of its results should be NaN, where devices differ")
    if not wrong and sum(result.vague for result in compared) > (1 - _LEAST_TELLING) * elements:
        return unverified(dispatch, "its results are NaN, or may be off by as much as their size")
    return DispatchCheck(
        name=record.name,
        verdict="wrong" if wrong else "right",
        calls=record.calls,
        reason=wrong,
        compared=elements,
        elements=elements,
        bound_used=max((result.bound_used for result in compared), default=0.0),
        location=record.location,
    )


def check_in_child(
    dispatch: DistinctDispatch,
    operands: Sequence[Tensor],
    results: Sequence[Tensor],
    budget: Budget,
    folder: Path,
) -> DispatchCheck:
    """Check a call in a process of its own. Sixteen threads would only queue for Python's lock."""
    executable = dispatch.module.by_symbol[dispatch.site.executable]
    alone = replace(
        dispatch.module, operations=(Operation(executable.located, executable.aliases),)
    )
    with (folder / "call").open("wb") as stream:
        pickle.dump((replace(dispatch, module=alone), operands, results), stream, protocol=5)
    environment = helper_environment() | {"OPENBLAS_NUM_THREADS": "1"} | _KEEP_FREED_MEMORY
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    finished = budget.run([sys.executable, "-P", "-m", __name__], folder, environment)
    if finished.timed_out:
        raise out_of_time(budget.seconds, "verifying dispatches")
    if not finished.ok:
        return unverified(dispatch, f"its check failed: {finished.last_line or finished.code}")
    return msgspec.json.decode((folder / "check").read_bytes(), type=DispatchCheck)


def unverified(dispatch: DistinctDispatch, why: str) -> DispatchCheck:
    record = dispatch.record
    return DispatchCheck(record.name, "unverified", record.calls, why, location=record.location)


def _compare(
    dispatch: DistinctDispatch, operands: Sequence[Tensor], results: Sequence[Tensor]
) -> tuple[list["_Result"], list[NarrowSum]]:
    kernel, tied = dispatch.kernel, dispatch.site.tied
    fresh = [result.type for result, tie in zip(results, tied, strict=True) if tie is None]
    appended = iter(range(len(operands), len(operands) + len(fresh)))
    places = [next(appended) if tie is None else tie for tie in tied]

    def evaluated(precision: Precision) -> tuple[list[Buffer], list[NarrowSum]]:
        evaluator = Evaluator(dispatch.module, precision)
        arguments = evaluator.launch(kernel, operands, fresh)
        return [arguments[place] for place in places], evaluator.narrow_sums

    bindings, narrow_sums = evaluated(OWN_TYPES)
    if any(math.isinf(narrow.lost) for narrow in narrow_sums):
        bindings, _ = evaluated(Precision())  # an overflow must not excuse itself
    compared = [_Result(*numbered, bindings.pop(0)) for numbered in enumerate(results)]
    for number in range(Perturbed.COUNT):
        if not any(result.places.size for result in compared):
            break
        with suppress(UndefinedBehaviourError):  # which the perturbation has caused
            for result, binding in zip(compared, evaluated(Perturbed(number))[0], strict=True):
                result.allow(binding)
    return compared, narrow_sums


def _real(array: Array) -> Array:
    """Give complex numbers a last axis, for their two parts."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


class _Result:
    """The elements of a result that no evaluation has explained yet, with the range of each."""

    def __init__(self, number: int, actual: Tensor, binding: Buffer) -> None:
        # Only the part that the kernel stores counts: other dispatches may be filling the rest.
        is_stored = np.zeros(actual.array.shape, bool)
        for box in binding.stored:
            is_stored[box] = True
        if isinstance(binding.value, Poisoned):
            if not isinstance(binding.value.error, UninitialisedError):
                raise binding.value.error
            is_stored &= ~binding.value.mask
        dtype = OWN_TYPES.dtype(binding.element)
        got = _real(held(actual).astype(dtype, copy=False))
        wanted = array_of(binding.value)
        wanted = _real(wanted if wanted.itemsize > dtype.itemsize else wanted.astype(dtype))
        if got.ndim > is_stored.ndim:
            is_stored = np.stack([is_stored] * 2, -1)
        both_nan = np.isnan(got) & np.isnan(wanted) & is_stored
        self.number, self.shape = number, got.shape
        self.elements = int(np.count_nonzero(is_stored))
        self.vague, self.bound_used = int(np.count_nonzero(both_nan)), 0.0
        self.places = np.flatnonzero((got != wanted) & is_stored & ~both_nan)
        self.got, self.wanted = got.take(self.places), wanted.take(self.places)
        self.low = self.high = self.wanted
        sizes = np.abs(wanted.flat[:: wanted.size // _TYPICAL_FROM | 1].astype("float64"))
        sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
        self.typical = float(np.median(sizes)) if sizes.size else math.inf

    def allow(self, binding: Buffer) -> None:
        """Widen each range to the value that a perturbed evaluation gave, and drop what fits."""
        other = _real(array_of(binding.value)).take(self.places)
        if other.dtype.kind not in "biu":
            other = other.astype("float64", copy=False)
        if isinstance(binding.value, Poisoned) and binding.value.shape == self.shape:
            other = np.where(binding.value.mask.take(self.places), self.wanted, other)
        below = above = other
        if other.dtype.kind == "f":
            # Moves can cancel each other out, even the one that stands for the last rounding.
            is_inexact = np.isfinite(other) & (other != self.wanted)
            margin = np.where(is_inexact, format_of(binding.element).step * np.abs(other) / 2, 0)
            below, above = other - margin, other + margin
        low, high = np.fmin(self.low, below), np.fmax(self.high, above)
        fits = (low <= self.got) & (self.got <= high) | np.isnan(self.got) & np.isnan(other)
        got, wanted, least, most = (
            array[fits].astype("float64") for array in (self.got, self.wanted, low, high)
        )
        bound = np.maximum(most - wanted, wanted - least)
        self.vague += int(np.count_nonzero(~(bound <= np.maximum(self.typical, abs(wanted)) / 2)))
        self.bound_used = np.fmax.reduce(abs(got - wanted) / bound, initial=self.bound_used).item()
        self.places, self.got, self.wanted, self.low, self.high = (
            array[~fits] for array in (self.places, self.got, self.wanted, low, high)
        )

    def problem(self) -> str:
        """Describe the wrong elements by the worst of them. Empty if there are none."""
        is_wrong = ~np.isnan(self.wanted)
        if not is_wrong.any():
            return ""
        error = np.nan_to_num(np.abs(self.got.astype("float64") - self.wanted), nan=np.inf)
        worst = np.where(is_wrong, error, -1).argmax()
        where = ", ".join(map(str, np.unravel_index(self.places[worst], self.shape)))
        got, wanted, low, high = (
            array[worst].item() for array in (self.got, self.wanted, self.low, self.high)
        )
        shown = ".6g" if isinstance(got, float) else "d"
        return (
            f"{np.count_nonzero(is_wrong):,} of {self.elements:,} elements of result {self.number}"
            f" are wrong: [{where}] is {got:{shown}}, not {wanted:{shown}}"
            f" ± {max(high - wanted, wanted - low):.2g}"
        )


if __name__ == "__main__":
    _check = check_dispatch(*pickle.loads(Path("call").read_bytes()), blames_program=True)
    Path("check").write_bytes(msgspec.json.encode(_check))
