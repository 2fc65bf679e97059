"""Measures of a result as a whole, for models whose elements cannot all be close.

Like the comparator, they take a tensor a slice at a time.
"""

import math
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from ci_tools.model.case import Tolerance
from ci_tools.model.results import Comparison, Measure
from ci_tools.model.tensors.dtypes import TensorError, TensorType
from ci_tools.model.tensors.tensor import Array
from ci_tools.util.text import counted

MOST_DECIBELS = 400.0  # stands for the infinite PSNR of equal tensors, which JSON cannot hold
_MOST_USED = 1e30


class Quality:
    """Collects what the measures of a tolerance need, and then judges by them."""

    def __init__(self, tolerance: Tolerance, kind: TensorType) -> None:
        self._tolerance = tolerance
        self._actual, self._expected, self._error = _Norm(), _Norm(), _Norm()
        self._dot = 0.0  # in units of the two sides' largest magnitudes
        self._finite = self._nans = self._stray_infinities = 0
        self._top = _TopK(tolerance.top_k, kind) if tolerance.top_k else None

    def add(self, actual: Array, expected: Array) -> None:
        """Take in the next elements in row-major order, as float64 or complex128."""
        if self._top:
            self._top.add(
                *(np.abs(side) if side.dtype.kind == "c" else side for side in (actual, expected))
            )
        finite = np.isfinite(actual) & np.isfinite(expected)
        if not finite.all():
            # Infinities that match, as those of masked logits do, are left out.
            nans = np.isnan(actual) | np.isnan(expected)
            self._nans += int(np.count_nonzero(nans))
            self._stray_infinities += int(np.count_nonzero(~finite & ~nans & (actual != expected)))
            actual, expected = actual[finite], expected[finite]
        self._finite += actual.size
        got, got_shrink = self._actual.add(actual)
        wanted, wanted_shrink = self._expected.add(expected)
        self._dot = self._dot * got_shrink * wanted_shrink + float(np.vdot(wanted, got).real)
        self._error.add(actual / 2 - expected / 2)  # halved, so that it cannot overflow

    def judge(self, by_element: Comparison) -> Comparison:
        """Return the element-wise comparison, with the verdict that the measures give."""
        tolerance = self._tolerance
        if self._nans or self._stray_infinities:
            return self._unmeasurable(by_element)
        measures = self._measures(by_element)
        every_element = tolerance.has_limits and tolerance.wrong_share is None
        elements_count = tolerance.has_limits or tolerance.wrong_share is not None
        passed = all(measure.passed for measure in measures) and (
            by_element.passed or not every_element
        )
        said = [
            describe(measure) for measure in sorted(measures, key=lambda measure: measure.passed)
        ]
        if every_element and not by_element.passed:
            said.insert(0, by_element.summary)
        else:
            said.append(f"largest error {by_element.max_error:.3g}")
        judged = replace(
            by_element,
            passed=passed,
            summary="; ".join(said),
            measures=measures,
            tolerance_used=max(
                by_element.tolerance_used * every_element, *(measure.used for measure in measures)
            ),
            needed_atol=by_element.needed_atol if every_element else None,
            warnings=by_element.warnings if elements_count else (),
            zeros_would_pass=self._zeros_would_pass(by_element),
        )
        wrong = judged.wrong if elements_count else 0
        return replace(judged, wrong=wrong, worst=(), heat_map=()) if passed else judged

    def _unmeasurable(self, by_element: Comparison) -> Comparison:
        found = (
            counted(self._nans, "NaN")
            if self._nans
            else counted(self._stray_infinities, "unmatched infinity", "unmatched infinities")
        )
        summary = f"{found} in the result or the expected value, which no measure allows"
        summary += "" if by_element.passed else f"; {by_element.summary}"
        return replace(by_element, passed=False, summary=summary, needed_atol=None)

    def _measures(self, by_element: Comparison) -> tuple[Measure, ...]:
        tolerance, measures = self._tolerance, []
        if tolerance.cosine is not None:
            measures.append(_at_least("cosine", self._cosine(), tolerance.cosine))
        if (limit := tolerance.psnr) is not None:
            psnr = self._psnr(self._error, doubled=True)
            used = 10 ** min((limit - psnr) / 20, 30) if self._error.largest else 0.0
            measures.append(Measure("psnr", psnr, limit, psnr >= limit, used))
        if (limit := tolerance.wrong_share) is not None:
            share = by_element.wrong / max(by_element.elements, 1)
            measures.append(Measure("wrong_share", share, limit, share <= limit, _of(share, limit)))
        if self._top:
            measures.append(_at_least("top_k", self._top.agreement, tolerance.top_k_share))
        return tuple(measures)

    def _cosine(self) -> float:
        if not self._error.largest:
            return 1.0
        lengths = math.sqrt(self._actual.squares * self._expected.squares)
        return max(-1.0, min(self._dot / lengths, 1.0)) if lengths else 0.0

    def _psnr(self, noise: "_Norm", *, doubled: bool = False) -> float:
        peak = self._tolerance.peak or self._expected.largest
        if not noise.largest or not peak:
            return -MOST_DECIBELS if noise.largest else MOST_DECIBELS
        mean_square = noise.squares * (4 if doubled else 1) / self._finite
        decibels = 20 * (math.log10(peak) - math.log10(noise.largest)) - 10 * math.log10(
            mean_square
        )
        return max(-MOST_DECIBELS, min(decibels, MOST_DECIBELS))

    def _zeros_would_pass(self, by_element: Comparison) -> bool:
        tolerance = self._tolerance
        if not self._expected.largest or tolerance.cosine is not None or tolerance.top_k:
            return False
        if tolerance.psnr is not None and self._psnr(self._expected) < tolerance.psnr:
            return False
        has_limits = tolerance.has_limits or tolerance.wrong_share is not None
        return by_element.zeros_would_pass or not has_limits


def worst_measures(comparisons: Iterable[Comparison]) -> list[Measure]:
    """Return the worst measure of each kind."""
    measures = [measure for comparison in comparisons for measure in comparison.measures]
    measures.sort(
        key=lambda measure: measure.value if measure.name == "wrong_share" else -measure.value
    )
    return sorted(
        {measure.name: measure for measure in measures}.values(), key=lambda measure: measure.name
    )


def describe(measure: Measure) -> str:
    """Spell a measure, as in `psnr 41 dB (at least 35; 50% of the allowed error)`."""
    side = "at most" if measure.name == "wrong_share" else "at least"
    value = f"{measure.value:.7g}" if measure.name == "cosine" else f"{measure.value:.4g}"
    if not measure.passed and float(value) == measure.limit:
        value = repr(measure.value)
    value += " dB" if measure.name == "psnr" else ""
    if not measure.passed:
        return f"{measure.name} is {value}, and must be {side} {measure.limit:.10g}"
    room = f"{measure.used:.0%} of the allowed error"
    return f"{measure.name} {value} ({side} {measure.limit:.10g}; {room})"


def _at_least(name: str, value: float, limit: float) -> Measure:
    """Hold a measure whose best value is 1 to its limit."""
    return Measure(name, value, limit, value >= limit, _of(1 - value, 1 - limit))


def _of(error: float, allowed: float) -> float:
    return min(error / allowed, _MOST_USED) if allowed else _MOST_USED if error else 0.0


class _Norm:
    """A sum of squares in units of the largest magnitude, so it neither overflows nor vanishes."""

    def __init__(self) -> None:
        self.largest = self.squares = 0.0

    def add(self, values: Array) -> tuple[Array, float]:
        """Return the values in the present unit, and the factor that converts earlier ones."""
        largest = max(self.largest, float(np.abs(values).max(initial=0)))
        scaled, shrink = values / (largest or 1), self.largest / (largest or 1)
        self.largest = largest
        self.squares = self.squares * shrink**2 + float(np.vdot(scaled, scaled).real)
        return scaled, shrink


class _TopK:
    """Counts how many of each row's k largest elements are among the expected k largest.

    Expected values that tie may stand for each other. Actual ones that tie are ranked against the
    result, so that a constant cannot agree by luck.
    """

    def __init__(self, k: int, kind: TensorType) -> None:
        self._k, self._width = k, kind.shape[-1] if kind.shape else 1
        if self._width <= k:
            problem = f"top_k {k} cannot fail on {kind}, whose last axis has only {self._width}"
            raise TensorError(f"{problem}. Lower it, or say with `output` which result it is for.")
        self._agreed = self._picked = 0
        self._open = np.empty((2, 0))  # of an unfinished row, the pairs that can still matter
        self._open_length = 0

    @property
    def agreement(self) -> float:
        return self._agreed / self._picked if self._picked else 1.0

    def add(self, actual: Array, expected: Array) -> None:
        pairs = np.stack((actual, expected))
        head = min(-self._open_length % self._width, actual.size)
        tail = actual.size - (actual.size - head) % self._width
        self._extend_open_row(pairs[:, :head])
        self._count(*pairs[:, head:tail].reshape(2, -1, self._width))
        self._extend_open_row(pairs[:, tail:])

    def _extend_open_row(self, pairs: Array) -> None:
        self._open_length += pairs.shape[1]
        actual, expected = pairs = np.concatenate((self._open, pairs), axis=1)
        kept = np.union1d(self._picks(actual, expected), np.argsort(expected)[-self._k :])
        self._open = pairs[:, kept]
        if self._open_length == self._width:
            self._count(*self._open[:, None])
            self._open, self._open_length = np.empty((2, 0)), 0

    def _picks(self, actual: Array, expected: Array) -> Array:
        return np.lexsort((-expected, actual))[..., -self._k :]

    def _count(self, actual: Array, expected: Array) -> None:
        k = self._k
        cutoff = np.partition(expected, -k)[:, -k, None]
        picked = np.take_along_axis(expected, self._picks(actual, expected), axis=1)
        places_at_cutoff = k - (expected > cutoff).sum(axis=1)
        tied = np.minimum((picked == cutoff).sum(axis=1), places_at_cutoff)
        self._agreed += int((picked > cutoff).sum() + tied.sum())
        self._picked += picked.size
