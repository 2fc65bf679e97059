"""Compares tensors, a slice at a time, so that any size fits in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ci_tools.judge.quality import Quality
from ci_tools.model.case import Tolerance
from ci_tools.model.results import Comparison, Element
from ci_tools.model.tensors.dtypes import is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import Array, Tensor
from ci_tools.model.tensors.values import Allowance, same_elements
from ci_tools.util.text import counted

# (atol, rtol). Narrow floats may be a rounding step or two apart; integers must be equal.
DEFAULT_TOLERANCES = {
    "f64": (1e-9, 1e-9),
    "f32": (1e-4, 1e-4),
    "f16": (1e-3, 2**-9),
    "bf16": (1e-2, 2**-6),
    "f8E4M3FN": (2**-9, 2**-3),
    "f8E4M3FNUZ": (2**-10, 2**-3),
    "f8E5M2": (2**-16, 2**-2),
    "f8E5M2FNUZ": (2**-17, 2**-2),
    "cf64": (1e-4, 1e-4),
    "cf128": (1e-9, 1e-9),
}
SLICE_ELEMENTS = 1 << 18
ENOUGH = 32  # elements, for their errors to stand for those of the others
_WORST_KEPT = 5
_HEAT_MAP_SIDE = 32
_LARGEST = float(np.finfo("float64").max)


def compare(
    actual: Tensor,
    expected: Tensor,
    tolerance: Tolerance | None = None,
    output: int = 0,
    bound: Array | None = None,
) -> Comparison:
    """Compare each element. Nothing is reshaped or converted, so shapes and types must agree.

    `bound` is `tolerance.bound`, loaded.
    """
    if actual.array.shape != expected.array.shape or not same_elements(
        actual.dtype, expected.dtype
    ):
        summary = f"is {actual.type}, but {expected.type} was expected"
        return Comparison(output, False, str(actual.type), summary)
    actual, expected = _as_one_type(actual, expected)
    tolerance = tolerance or Tolerance()
    is_implied = tolerance.atol is None and tolerance.rtol is None
    if is_implied and bound is None:
        atol, rtol = _default_tolerance(expected)
    else:
        atol, rtol = tolerance.atol or 0.0, tolerance.rtol or 0.0
    tally = _Tally(expected, atol, rtol, tolerance.equal_nan)
    quality = Quality(tolerance, actual.type) if tolerance.has_measures else None
    extra = np.zeros(()) if bound is None else bound
    with np.errstate(all="ignore"):
        for got, wanted, allowed in _slices(actual.array, expected.array, extra):
            tally.add(got, wanted, allowed)
            if quality:
                quality.add(_widened(got), _widened(wanted))
    comparison = tally.comparison(output, actual, is_implied=is_implied)
    return quality.judge(comparison) if quality else comparison


def compare_within(
    actual: Tensor, expected: Tensor, allowed: Allowance, *, equal_nan: bool = True, output: int = 0
) -> Comparison:
    """Compare each element, and then each row and slice, where small errors must not add up."""
    tolerance = Tolerance(equal_nan=equal_nan, wrong_share=allowed.wrong_share or None)
    found = compare(actual, expected, tolerance, output, allowed.bound)
    if not found.passed or not 0 < allowed.group_limit < 1:
        return found
    with np.errstate(all="ignore"):
        share = np.abs(_widened(actual.array) - _widened(expected.array)) / allowed.bound
    worst, place = worst_group(share)
    used = worst / allowed.group_limit
    found = replace(found, tolerance_used=max(found.tolerance_used, used))
    if found.zeros_would_pass:  # element by element, but some group may still tell
        of_zeros = worst_group(np.abs(_widened(expected.array)) / allowed.bound)[0]
        found = replace(found, zeros_would_pass=of_zeros <= allowed.group_limit)
    if used <= 1:
        return found
    summary = f"{place} as a whole is off by {used:.2g} times what rounding can explain"
    summary += f"; largest error {found.max_error:.3g}"
    return replace(found, passed=False, summary=summary, needed_atol=_rounded_up(found.max_error))


def relative_distance(actual: Array, expected: Array) -> float:
    """Return the root mean square of their difference, over that of the expected values."""
    if actual.shape != expected.shape:
        return np.inf
    error = size = 0.0
    with np.errstate(all="ignore"):
        for parts in _slices(actual, expected):
            got, wanted = map(_widened, parts)
            finite = np.isfinite(wanted)
            error = math.hypot(error, np.linalg.norm((got - wanted)[finite]))
            size = math.hypot(size, np.linalg.norm(wanted[finite]))
    return error / (size or 1.0) if math.isfinite(error) else np.inf


def group_axes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """List the axes that a row spans, and a slice across each axis, if they hold enough."""
    axes = range(len(shape))
    ways = {tuple(other for other in axes if other != axis) for axis in axes} | {tuple(axes[-1:])}
    return sorted(way for way in ways if math.prod(shape[axis] for axis in way) >= ENOUGH)


def worst_group(values: Array) -> tuple[float, str]:
    """Return the largest root mean square of any row or slice, and its index. With none, 1."""
    squares, found = np.square(np.where(np.isfinite(values), values, 0)), []
    for axes in group_axes(values.shape) if values.size else ():
        means = squares.mean(axes, keepdims=True)
        index = enumerate(np.unravel_index(means.argmax(), means.shape))
        place = ", ".join(":" if axis in axes else str(at) for axis, at in index)
        found.append((math.sqrt(means.max()), f"[{place}]"))
    return max(found, default=(1.0, ""))


def _as_one_type(actual: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Give opaque data the other side's type, and a signless integer the other side's sign."""
    vague = expected.dtype[0] == "*" or (expected.dtype[0] == "i" and actual.dtype[0] != "*")
    dtype = actual.dtype if vague else expected.dtype

    def viewed(tensor: Tensor) -> Tensor:
        wanted = numpy_dtype(dtype).newbyteorder(tensor.array.dtype.byteorder)
        return tensor if tensor.dtype == dtype else Tensor(tensor.array.view(wanted), dtype)

    return viewed(actual), viewed(expected)


def _default_tolerance(expected: Tensor) -> tuple[float, float]:
    """Return atol and rtol. The first shrinks with small data, which it would swallow whole."""
    atol, rtol = DEFAULT_TOLERANCES.get(expected.dtype, (0.0, 0.0))
    largest = 0.0
    for (part,) in _slices(expected.array) if atol else ():
        size = np.abs(_widened(part))
        largest = max(largest, float(size.max(initial=0, where=np.isfinite(size))))
        if largest >= 1:
            return atol, rtol
    return atol * (largest or 1), rtol


def _slices(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Yield matching runs of elements in row-major order, whatever each array's layout."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for parts in np.nditer(arrays, flags, order="C", buffersize=SLICE_ELEMENTS):
        yield parts if isinstance(parts, tuple) else (parts,)


def _widened(array: Array) -> Array:
    return array.astype("complex128" if array.dtype.kind == "c" else "float64")


class _Tally:
    def __init__(self, expected: Tensor, atol: float, rtol: float, equal_nan: bool) -> None:
        self.shape = expected.array.shape
        self.exact_integers = is_integer(expected.dtype) or expected.dtype[0] == "*"
        self.atol, self.rtol, self.equal_nan = atol, rtol, equal_nan
        self.seen = self.wrong = self.nans = self.finite = self.shared_nans = 0
        self.expected_non_finite = 0
        self.beyond_tolerance = 0  # wrong elements that involve a NaN or an infinity
        self.max_error = self.error_sum = self.needed_atol = self.used = self.bound = 0.0
        self.zeros_pass, self.expects_nonzero = True, False
        self.worst: list[tuple[float, int]] = []  # (-error, flat index)
        self.nan_box: list[tuple[int, int]] = []
        self.width = self.shape[-1] if self.shape else 1
        self.height = math.prod(self.shape[:-1])
        self.grid = (min(self.height, _HEAT_MAP_SIDE), min(self.width, _HEAT_MAP_SIDE))
        self.heat = np.zeros(math.prod(self.grid))
        self.values: dict[int, tuple[str, str]] = {}

    def add(self, got: Array, wanted: Array, bound: Array) -> None:
        actual, expected = _widened(got), _widened(wanted)
        if self.exact_integers and got.dtype.itemsize == 8:  # beyond what a double holds
            gap = np.maximum(got, wanted).astype("uint64") - np.minimum(got, wanted).astype(
                "uint64"
            )
            error = gap.astype("float64")
        else:
            error = np.abs(actual - expected)
        size = np.abs(expected)
        relative = self.rtol * size + bound
        allowed = relative + self.atol
        self.bound = max(self.bound, float(bound.max()))
        finite = np.isfinite(actual) & np.isfinite(expected)
        good = error <= allowed
        if not finite.all():
            same = actual == expected
            both_nan = np.isnan(actual) & np.isnan(expected)
            if self.equal_nan:
                same |= both_nan
            else:
                self.shared_nans += int(np.count_nonzero(both_nan))
            good = np.where(finite, good, same)
            error = np.where(finite, error, 0)
            self.beyond_tolerance += int(np.count_nonzero(~good & ~finite))
            self.expected_non_finite += int(np.count_nonzero(~np.isfinite(expected)))
            self._note_nans(np.flatnonzero(np.isnan(actual) & ~good))
        self.finite += int(np.count_nonzero(finite))
        self.max_error = max(self.max_error, float(error.max()))
        self.error_sum += float(error.sum())
        self.used = max(self.used, float((error / allowed).max(initial=0, where=allowed > 0)))
        if self.zeros_pass:
            self.zeros_pass = bool(np.all((size <= allowed) & np.isfinite(size)))
            self.expects_nonzero |= bool(size.any())
        if not good.all():
            needed = np.where(finite, error - relative, 0)
            short = finite & (needed + relative < error)  # by the rounding of that subtraction
            needed = np.where(short, np.nextafter(needed, np.inf), needed).max(initial=0)
            self.needed_atol = max(self.needed_atol, float(needed))
            self._note_wrong(np.flatnonzero(~good), np.where(finite, error, np.inf), got, wanted)
        self.seen += got.size

    def _note_wrong(self, where: Array, error: Array, got: Array, wanted: Array) -> None:
        self.wrong += where.size
        errors = error[where]
        kept = min(_WORST_KEPT, where.size)
        cutoff = np.partition(errors, -kept)[-kept]
        for index in [*where[errors > cutoff], *where[errors == cutoff][:kept]]:
            self.worst.append((-float(error[index]), self.seen + int(index)))
            self.values[self.seen + int(index)] = (_shown(got[index]), _shown(wanted[index]))
        self.worst = sorted(self.worst)[:_WORST_KEPT]
        self.values = {index: self.values[index] for _, index in self.worst}
        rows, columns = np.divmod(where + self.seen, self.width)
        cells = rows * self.grid[0] // self.height * self.grid[1]
        cells += columns * self.grid[1] // self.width
        self.heat += np.bincount(cells, minlength=self.heat.size)

    def _note_nans(self, where: Array) -> None:
        self.nans += where.size
        if where.size and self.shape:
            axes = np.unravel_index(where + self.seen, self.shape)
            box = [(int(axis.min()), int(axis.max())) for axis in axes]
            self.nan_box = [
                (min(old[0], new[0]), max(old[1], new[1]))
                for old, new in zip(self.nan_box or box, box, strict=True)
            ]

    def comparison(self, output: int, actual: Tensor, *, is_implied: bool) -> Comparison:
        """Return the verdict. An atol in a suite replaces all of a tolerance that `is_implied`."""
        worst = tuple(
            Element(tuple(map(int, np.unravel_index(index, self.shape))), *self.values[index])
            for _, index in self.worst
        )
        mean_error = min(self.error_sum / max(self.finite, 1), _LARGEST)
        needed = None
        if self.wrong and not self.beyond_tolerance:
            needed = _rounded_up(self.max_error if is_implied else self.needed_atol)
        return Comparison(
            output=output,
            passed=not self.wrong,
            type=str(actual.type),
            summary=self._summary(worst, mean_error, needed),
            elements=self.seen,
            wrong=self.wrong,
            atol=self.atol,
            rtol=self.rtol,
            bound=min(self.bound, _LARGEST),
            max_error=min(self.max_error, _LARGEST),
            mean_error=mean_error,
            needed_atol=needed,
            tolerance_used=min(self.used, _LARGEST),
            worst=worst,
            nans=self.nans,
            nan_box=tuple(self.nan_box),
            heat_map=self._heat_map() if self.wrong else (),
            warnings=self._warnings(),
            non_finite=self.seen - self.finite,
            shared_nans=self.shared_nans,
            zeros_would_pass=self.zeros_pass and self.expects_nonzero,
        )

    def _summary(self, worst: tuple[Element, ...], mean_error: float, needed: float | None) -> str:
        left_out = self.seen - self.finite
        largest = "largest error among finite elements" if left_out else "largest error"
        if not self.wrong:
            told = ["matches"]
            if left_out:
                told.append(f"{left_out:,} of {self.seen:,} elements are NaN or infinite")
            if self.finite or not left_out:
                told.append(f"{largest} {self.max_error:.3g}")
            return ", ".join(told)
        if self.wrong == self.shared_nans:
            return (
                f"{self.wrong:,} of {self.seen:,} elements are NaN on both sides, which checks "
                "nothing. Give inputs and weights that keep it finite, or, if NaN is right, "
                "`tolerance: {equal_nan: true}`"
            )
        parts = [f"{self.wrong:,} of {self.seen:,} elements are wrong"]
        if self.nans:
            box = ", ".join(f"{a}" if a == b else f"{a}..{b}" for a, b in self.nan_box)
            parts.append(f"{counted(self.nans, 'NaN')} within [{box}]")
        if self.max_error:
            parts.append(f"{largest} {self.max_error:.6g}, mean {mean_error:.3g}")
        listed = (
            f"{list(bad.index)} is {bad.actual}, expected {bad.expected}" for bad in worst[:3]
        )
        parts.append(f"worst: {'; '.join(listed)}")
        allowed = self._allowance()
        if needed is None:
            parts.append(f"no tolerance would cover NaN or infinity ({allowed})")
        else:
            parts.append(f"would need atol {_shortest(needed)} (has {allowed})")
        return "; ".join(parts)

    def _allowance(self) -> str:
        parts = []
        if self.atol or self.rtol or not self.bound:
            parts.append(f"atol {self.atol:.3g}, rtol {self.rtol:.3g}")
        if self.bound:
            parts.append(f"a computed bound up to {self.bound:.3g}")
        return ", plus ".join(parts)

    def _heat_map(self) -> tuple[tuple[float, ...], ...]:
        def spans(length: int, cells: int) -> Array:
            return np.diff(-(-np.arange(cells + 1) * length // cells))

        sizes = np.outer(spans(self.height, self.grid[0]), spans(self.width, self.grid[1]))
        # Rounded up, so that one wrong element in a large cell still shows.
        shares = np.ceil(self.heat.reshape(self.grid) / sizes * 100) / 100
        return tuple(map(tuple, shares.tolist()))

    def _warnings(self) -> tuple[str, ...]:
        if self.seen and self.expected_non_finite == self.seen:
            return ("every expected element is NaN or infinite, so the values prove little",)
        return ()


def _shown(element: Any) -> str:
    """Spell a value with enough digits to tell any two values of the type apart."""
    if element.dtype.kind in "biuc" or element.dtype.itemsize >= 4:
        return str(element)
    return f"{float(element):.6g}"


def _rounded_up(number: float) -> float:
    """Round up to three digits that are enough when pasted into a suite."""
    nearest = float(f"{number:.3g}")
    return min(nearest if nearest >= number else float(f"{number * 1.005:.3g}"), _LARGEST)


def _shortest(number: float) -> str:
    return f"{number:.3g}" if number < _LARGEST else repr(number)
