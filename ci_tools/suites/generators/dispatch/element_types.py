"""The element types that a dispatch can have, their rounding errors, and lists of sizes."""

import math
import re
from dataclasses import dataclass

from ci_tools.model.case import Frozen
from ci_tools.model.target import Target
from ci_tools.model.tensors.tensor import Array
from ci_tools.util.errors import UsageError, suggest

MOST_SIZES = 10_000
LARGEST_SIZE = 1 << 31
_ITEM = re.compile(r"(\d{1,12})(?::(\d{1,12})(?::(\d{1,12}))?)?", re.ASCII)


@dataclass(frozen=True)
class NumberFormat:
    digits: int  # binary digits of the significand, or of an integer's magnitude
    smallest: float = 0.0  # the least positive number

    @property
    def roundoff(self) -> float:
        """Return the largest relative error of rounding to nearest."""
        return 2.0**-self.digits

    @property
    def exact_up_to(self) -> int:
        """Return the limit under which whole numbers are exact. In a float type, so is it."""
        return 1 << self.digits

    def rounding(self, values: Array) -> Array:
        """Return the largest absolute error of rounding each value."""
        error: Array = self.roundoff * abs(values) + self.smallest
        return error


FORMATS = {
    "f32": NumberFormat(24, 2**-126),  # GPUs may flush the subnormals of f32 and bf16
    "f16": NumberFormat(11, 2**-24),
    "bf16": NumberFormat(8, 2**-126),
    "f8E4M3FN": NumberFormat(4, 2**-9),
    "f8E4M3FNUZ": NumberFormat(4, 2**-10),
    "f8E5M2": NumberFormat(3, 2**-16),
    "f8E5M2FNUZ": NumberFormat(3, 2**-17),
    "i8": NumberFormat(7),
    "i32": NumberFormat(31),
}
# NVIDIA's matrix units may cut f32 operands to TF32, which keeps 11 digits and does not round.
TF32_ERROR = 2.0**-10
# Rounding errors are as likely up as down, so n of them grow as the root of n, times this.
DEVIATIONS = 4
_FLOAT_RESULTS = ("f32", "f16", "bf16")
_SPELLINGS = {name.lower(): name for name in FORMATS} | {"s8": "i8", "int8": "i8", "s32": "i32"}
_SPELLINGS |= {"fp32": "f32", "fp16": "f16"}
_FNUZ_ARCHS = ("gfx942",)


class Types(Frozen, frozen=True):
    """Operands are multiplied and summed in the accumulator, which is then cast to the result."""

    operand: str = "f32"
    accumulator: str = "f32"
    result: str = "f32"

    def __post_init__(self) -> None:
        if self.operand not in FORMATS or self.operand == "i32":
            known = suggest(self.operand, FORMATS.keys() - {"i32"})
            raise UsageError(f"operands cannot be {self.operand}. {known}")
        narrow = (self.operand,) if self.operand in ("f16", "bf16") else ()
        sums = ("i32",) if self.operand == "i8" else ("f32", *narrow)
        if self.accumulator not in sums:
            problem = f"{self.operand} cannot be summed in {self.accumulator}"
            raise UsageError(f"{problem}. Make the accumulator {' or '.join(sums)}.")
        results = {"i32": ("i32", "f32"), "f32": _FLOAT_RESULTS}.get(self.accumulator, narrow)
        if self.result not in results:
            problem = f"a sum in {self.accumulator} cannot give {self.result}"
            raise UsageError(f"{problem}. Make the result {' or '.join(results)}.")


def summing_error(depth: int, accumulator: str) -> float:
    """Return the error of a sum of `depth` products, relative to the sum of their magnitudes."""
    # Matrix units may truncate where others round, which doubles the error of a step.
    return 2 * FORMATS[accumulator].roundoff * min(depth + 1, DEVIATIONS * math.sqrt(depth))


def type_named(name: str, target: Target) -> str:
    """Return a type's usual name. `fp8` is the E4M3 flavour of the target's matrix units."""
    plain = name.strip().lower()
    if plain in ("fp8", "f8"):
        return "f8E4M3FNUZ" if target.arch in _FNUZ_ARCHS else "f8E4M3FN"
    if plain not in _SPELLINGS:
        raise UsageError(f"unknown element type {name!r}. {suggest(name, [*FORMATS, 'fp8'])}")
    return _SPELLINGS[plain]


def types_named(
    target: Target, operand: str, accumulator: str | None = None, result: str | None = None
) -> Types:
    """Return the types. By default sums are in f32 or i32, and the result has their type."""
    operand = type_named(operand, target)
    accumulator = type_named(accumulator or ("i32" if operand == "i8" else "f32"), target)
    return Types(operand, accumulator, type_named(result or accumulator, target))


def least_size(key: str) -> int:
    return {"padding": 0, "slices": 2}.get(key, 1)


def parse_sizes(text: str, least: int = 1) -> tuple[int, ...]:
    """Read numbers and `start:end[:step]` ranges, end exclusive, in order and without repeats."""
    sizes: dict[int, None] = {}
    items = [
        item for item in re.split(r"[,\s]+", ":".join(map(str.strip, text.split(":")))) if item
    ]
    if not items:
        raise UsageError("the list of sizes is empty. Write it like 768,512:1024:128.")
    count = 0
    for item in items:
        span = _span(item, least)
        if (count := count + len(span)) > MOST_SIZES:
            problem = f"{text[:60]!r} is more than {MOST_SIZES:,} sizes"
            raise UsageError(f"{problem}. Take a longer step, or a shorter range.")
        sizes.update(dict.fromkeys(span))
    return tuple(sizes)


def _span(item: str, least: int) -> range:
    if not (found := _ITEM.fullmatch(item)):
        problem = f"{item[:60]!r} is not a size or a range"
        raise UsageError(
            f"{problem}. Write whole numbers and start:end:step, like 768,512:1024:128."
        )
    start, step = int(found[1]), int(found[3] or 1)
    if not step:
        raise UsageError(f"{item} has a step of 0. Make it at least 1.")
    span = range(start, int(found[2] or start + 1), step)
    if not span:
        raise UsageError(f"{item} is empty, as a range stops before its end. Raise the end.")
    if start < least or span[-1] > LARGEST_SIZE:
        raise UsageError(f"{item} is out of range. Sizes go from {least} to {LARGEST_SIZE:,}.")
    return span
