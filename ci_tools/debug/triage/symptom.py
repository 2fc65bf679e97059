"""Describes a failure, so that reducing a program keeps that failure and not another, or noise."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ci_tools.judge.compare import compare
from ci_tools.mlir.syntax import bare_code
from ci_tools.mlir.types import float_types_in
from ci_tools.model.case import Tolerance
from ci_tools.model.results import Comparison
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.toolchain.failure import ToolError, signature_of, site_of

Kind = Literal["values", "nan", "shape", "compile", "run"]

# How far two right answers may lie apart, by the narrowest type that the program computes in.
_NOISE = {"f8": 0.15, "bf16": 4e-2, "f16": 5e-3, "f32": 1e-4, "f64": 1e-9}
CLEARLY_WRONG = 0.02
_ROUNDS_TO_INTEGERS = re.compile(r"arith\.fpto[su]i|math\.round|[qQ]uantize")
_ROUNDED_SHARE = 0.02
_SAMPLED = 1 << 16


@dataclass(frozen=True)
class Symptom:
    kind: Kind
    signature: str = ""  # a tool's complaint, without what changes from one program to the next
    site: tuple[str, ...] = ()  # of a crash that says nothing else

    @classmethod
    def of_error(cls, kind: Kind, error: ToolError) -> "Symptom":
        return cls(kind, signature_of(error), site_of(error))

    def is_shown_by(self, other: "Symptom") -> bool:
        """Whether the two count as the same failure."""
        is_alike = (self.kind, self.signature) == (other.kind, other.signature)
        return is_alike and self.site in ((), other.site)

    @property
    def is_hang(self) -> bool:
        return self.signature.startswith("timeout")

    @property
    def is_numeric(self) -> bool:
        return self.kind not in ("compile", "run")


@dataclass(frozen=True)
class Difference:
    kind: Kind
    size: float  # the largest error, relative to the element plus a typical element
    output: int


def noise_of(text: str) -> float:
    """The relative error that rounding explains in a program. 0 if it has no floats."""
    return max((_NOISE[name.partition("E")[0]] for name in float_types_in(text)), default=0.0)


def threshold_for(size: float, noise: float) -> float:
    """The error that counts as failing: well below the `size` seen, and if possible over noise."""
    return min(max(noise, min(size / 10, CLEARLY_WRONG)), size / 2)


def difference(
    actual: Sequence[Tensor], trusted: Sequence[Tensor], text: str = "", only: int | None = None
) -> Difference:
    """The largest of any output, or of `only` one. Where `text` rounds, ties are forgiven."""
    if len(actual) != len(trusted):
        return Difference("shape", np.inf, 0)
    has_integers = any(is_integer(it.dtype) for it in trusted)
    rounds = has_integers and bool(_ROUNDS_TO_INTEGERS.search(bare_code(text)))
    found = [
        Difference(*_measure(got, wanted, rounds), index)
        for index, (got, wanted) in enumerate(zip(actual, trusted, strict=True))
        if only in (None, index)
    ]
    return max(found, key=lambda it: it.size, default=Difference("values", 0.0, 0))


def describe(actual: Tensor, trusted: Tensor, threshold: float, output: int) -> Comparison:
    exact = is_integer(trusted.dtype)
    allowed = Tolerance(atol=threshold * _typical(trusted), rtol=threshold)
    return compare(actual, trusted, None if exact else allowed, output)


def _measure(actual: Tensor, trusted: Tensor, rounds: bool) -> tuple[Kind, float]:
    if actual.array.shape != trusted.array.shape or actual.array.itemsize != trusted.array.itemsize:
        return "shape", np.inf
    if is_integer(trusted.dtype):
        got, wanted = actual.array.view(trusted.array.dtype), trusted.array
        differing = got != wanted
        gaps = np.abs(got[differing].astype("float64") - wanted[differing].astype("float64"))
        # A value near a tie may round either way.
        ties = rounds and gaps.size <= _ROUNDED_SHARE * got.size and gaps.max(initial=0) <= 1
        return "values", 0.0 if ties or not gaps.size else 1.0
    wide = "complex128" if trusted.array.dtype.kind == "c" else "float64"
    with np.errstate(all="ignore"):
        got, wanted = actual.array.astype(wide), trusted.array.astype(wide)
        if np.any(~np.isfinite(got) & np.isfinite(wanted)):
            return "nan", np.inf
        if np.any(~np.isfinite(wanted) & (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))):
            return "values", 1.0
        errors = np.abs(got - wanted) / (np.abs(wanted) + _typical(trusted))
        return "values", float(np.max(errors, initial=0, where=np.isfinite(wanted)))


def _typical(tensor: Tensor) -> float:
    """The median magnitude, which one huge element such as a mask's cannot inflate."""
    flat = tensor.array.reshape(-1)
    sample = flat[:: flat.size // _SAMPLED | 1]
    with np.errstate(all="ignore"):
        sizes = np.abs(sample if sample.dtype.kind == "c" else sample.astype("float64"))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 1.0
