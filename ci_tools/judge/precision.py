"""How exactly the evaluator computes with floats. Integers are exact at every precision."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ci_tools.judge.values import described
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import numpy_type, width_of
from ci_tools.model.tensors.tensor import Array

_MOST_LOST = 1 / 64  # the share of a sum that its order of addition may ever excuse


class Format(NamedTuple):
    step: float  # between neighbours, relative to their size: one unit in the last place
    least: float  # what underflow may lose
    most: float


@cache
def format_of(element: str) -> Format:
    if numpy_type(element).isbuiltin == 1:
        facts = np.finfo(numpy_type(element))
    else:
        import ml_dtypes

        facts = ml_dtypes.finfo(numpy_type(element))  # type: ignore[no-untyped-call]
    # Devices flush subnormal numbers to zero, except in the types that have little else.
    least = facts.smallest_normal if facts.nexp > 5 else facts.smallest_subnormal
    return Format(float(facts.eps), float(least), float(facts.max))


class Precision:
    """Computes in f64 and rounds nothing, except to types of 8 bits or fewer.

    A conversion to one of those is quantisation, and so is part of what a program means.
    """

    is_perturbed = False
    has_rounded = False  # until it has, every precision gives the same values
    demotes_literals = False  # from f64 to f32, as the compiler does by default

    def special_for(self, operation: Operation) -> "Precision | None":
        """Return another precision for this operation and all that it holds, if it has one."""
        return None

    def dtype(self, element: str) -> Any:
        """Return the dtype in which results of this type are held."""
        if element.startswith("i"):
            return numpy_type(element)
        return np.dtype("complex128" if element.startswith("c") else "float64")

    def widened(self, array: Array, element: str) -> Array:
        return array.astype(self.dtype(element), copy=False)

    def rounded(self, exact: Any, element: str, slack: Any = None) -> Array:
        """Return an operation's result. `slack` is how far a device's approximation may be off."""
        array, self.has_rounded = np.asarray(exact), True
        if width_of(element) <= 8:
            array = array.astype(numpy_type(element))
        return self.widened(array, element)

    def summed(self, total: Array, squares: Any, count: int, element: str) -> Array:
        """Return a sum of `count` terms. The sum of their `squares` is given only if needed."""
        return self.rounded(total, element)

    def needs_squares(self, element: str) -> bool:
        return self.is_perturbed

    def approximate(self, exact: Array, angle: Array) -> Array:
        """Return a function's value, which is off even near 0, and more for a large `angle`."""
        return exact


class OwnTypes(Precision):
    """Rounds each operation's result to its type. A whole sum is one operation, in f32 or wider."""

    def dtype(self, element: str) -> Any:
        is_narrow = element[0] in "fb" and element != "f64"
        return np.dtype("float32") if is_narrow else numpy_type(element)

    def rounded(self, exact: Any, element: str, slack: Any = None) -> Array:
        return self.widened(np.asarray(exact).astype(numpy_type(element), copy=False), element)


WIDE, OWN_TYPES = Precision(), OwnTypes()


class Perturbed(Precision):
    """Moves each inexact result by a little more than a correct device might.

    Several such evaluations span what each element of a result may be, also where a rounding or a
    comparison could go either way. Numbers 2n and 2n + 1 make opposite moves.
    Each instance serves one evaluation.
    """

    is_perturbed = True
    COUNT = 16

    def __init__(self, number: int) -> None:
        self._pair, self._sign = number // 2, -1 if number % 2 else 1
        self._random = np.random.default_rng(self._pair)
        self._coarsest = 0.0  # the step of the narrowest type in which a result has been inexact

    def rounded(self, exact: Any, element: str, slack: Any = None) -> Array:
        array = self.widened(np.asarray(exact), element)
        is_quantised = width_of(element) <= 8
        kind = format_of("f16" if is_quantised else element)
        size = np.abs(array)
        error = kind.step * size + kind.least
        if slack is not None:
            error = np.where(size + slack == 0, 0.0, error + slack)
        elif array.dtype.kind == "f" and element != "f64":
            error = error * _is_inexact(array, size, format_of(element))
        if kind.step > self._coarsest and np.any(error):
            self._coarsest = kind.step
        array = self._moved(array, error)
        if is_quantised:
            return super().rounded(array, element)
        if array.dtype.kind == "f" and np.fmax.reduce(size, None, initial=0) > kind.most / 2:
            return np.where(np.abs(array) > kind.most, array * np.inf, array)
        return array

    def summed(self, total: Array, squares: Any, count: int, element: str) -> Array:
        """Allow for any order of addition, but not for a type that is too narrow for the sum."""
        kind, scatter = format_of(element), np.sqrt(squares)
        share = min(_worst_loss(count, element), _excused_loss(element))
        error = share * (np.abs(total) + 4 * scatter) + 2 * self._coarsest * scatter
        return self._moved(total, error + count * kind.least * (scatter != 0))

    def _moved(self, array: Array, error: Any) -> Array:
        """Move all elements together in the first pairs, and each by itself in the last."""
        shape = array.shape if self._pair >= self.COUNT // 2 - 2 else ()
        draw = self._random.uniform(-1.5, 1.5, shape) if self._pair else 1.0
        move = self._sign * (draw + np.sign(draw)) * error
        if array.dtype.kind == "c":
            move = move * (1 + 1j)
        is_finite = np.isfinite(move)
        return np.asarray(array + (move if is_finite.all() else np.where(is_finite, move, 0)))


def _is_inexact(array: Array, size: Array, kind: Format) -> Any:
    """Say where numbers in f64 have more bits than a type keeps, or may underflow in it."""
    dropped_bits = int(kind.step * 2**52) - 1
    return (array.view("int64") & dropped_bits != 0) | (size < kind.least / kind.step) & (size > 0)


@dataclass(frozen=True)
class NarrowSum:
    """A sum that its own type cannot hold, on the inputs that it was given."""

    operation: Operation
    element: str
    terms: int
    lost: float  # the error of adding them in order, as a share of the sum; infinite on overflow

    @property
    def explains(self) -> float:
        """Return how many times its tolerance a result may be off, for this sum to be the cause."""
        return 20 * self.lost / format_of(self.element).step if self.lost < 1 else 1e300

    def __str__(self) -> str:
        effect = f"loses {self.lost:.1%} of it" if np.isfinite(self.lost) else "overflows"
        kept = f"keeps a sum of {self.terms:,} terms in {self.element}"
        return f"{described(self.operation)} {kept}, which {effect}"


def may_be_narrow(count: int, element: str) -> bool:
    return element[0] in "fb" and _worst_loss(count, element) > _excused_loss(element)


def narrow_sum(operation: Operation, terms: Array, element: str) -> NarrowSum | None:
    """Add each row of terms in order and in their own type, to see whether that type is enough."""
    terms = terms[np.isfinite(terms).all(1)].astype("float64")
    in_order = np.add.accumulate(terms.astype(numpy_type(element)), 1)[:, -1].astype("float64")
    exact = terms.sum(1)
    size = np.linalg.norm(np.maximum(np.abs(exact), np.linalg.norm(terms, axis=1)))
    lost = float(np.linalg.norm(in_order - exact) / (size or 1.0))
    # A sum that gets no allowance must be named, even if the sample happens to lose a little less.
    if lost <= _excused_loss(element) / (4 if usual_loss(terms.shape[1], element) else 8):
        return None
    return NarrowSum(operation, element, terms.shape[1], lost)


def usual_loss(count: int, element: str) -> float:
    """Return the share of a sum that adding in order loses, or 0 if its type is too narrow."""
    loss = count**0.5 / 8 * format_of(element).step
    return loss if loss <= _excused_loss(element) / 4 else 0.0


def _worst_loss(count: int, element: str) -> float:
    """Return the most that is lost: half a step of each partial sum, on average half the whole."""
    return (count / 4 + 1) * format_of(element).step


def _excused_loss(element: str) -> float:
    return max(_MOST_LOST, 4 * format_of(element).step)
