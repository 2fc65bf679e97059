"""Describes a failure, so that reducing a program keeps that failure and not another, or noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ci_tools.judge.compare import compare, compare_within
from ci_tools.model.results import Comparison
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Allowance
from ci_tools.toolchain.failure import ToolError, signature_of, site_of

Kind = Literal["values", "nan", "shape", "compile", "run"]


@dataclass(frozen=True)
class Symptom:
    kind: Kind
    signature: str = ""  # a tool's complaint, without what changes from one program to the next
    site: tuple[str, ...] = ()  # of a crash that says nothing else

    @classmethod
    def of_error(cls, kind: Kind, error: ToolError) -> "Symptom":
        return cls(kind, signature_of(error), site_of(error))

    def is_shown_by(self, other: "Symptom") -> bool:
        """Tell whether the two count as the same failure."""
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
    comparison: Comparison

    @property
    def output(self) -> int:
        return self.comparison.output


@dataclass(frozen=True)
class RightOutputs:
    """What a program should give. An output with no allowance gets its type's default tolerance."""

    tensors: Sequence[Tensor] = ()
    allowances: Sequence[Allowance | None] = ()

    def allowance(self, output: int) -> Allowance | None:
        return self.allowances[output] if output < len(self.allowances) else None

    def selected(self, outputs: Sequence[int]) -> "RightOutputs":
        return RightOutputs([self.tensors[at] for at in outputs], [*map(self.allowance, outputs)])

    def difference(self, actual: Sequence[Tensor], only: int | None = None) -> Difference | None:
        """Describe the first output that is wrong, or `only` that one. None if all are right."""
        if len(actual) != len(self.tensors):
            summary = f"there are {len(actual)} results, and {len(self.tensors)} were expected"
            return Difference("shape", Comparison(0, False, "", summary))
        for output in range(len(actual)) if only is None else [only]:
            got, wanted = actual[output], typed_like(self.tensors[output], actual[output])
            if allowed := self.allowance(output):
                found = compare_within(got, wanted, allowed, output=output)
            else:
                found = compare(got, wanted, output=output)
            if got.type != wanted.type:
                return Difference("shape", found)
            if not found.passed and not 0 < found.shared_nans == found.wrong:
                return Difference(
                    "nan" if found.non_finite and found.needed_atol is None else "values", found
                )
        return None


def typed_like(right: Tensor, actual: Tensor) -> Tensor:
    """Give a right value the element type of the actual one, since judges use their own."""
    if is_integer(right.dtype) != is_integer(actual.dtype):
        return right
    with np.errstate(all="ignore"):
        return Tensor(right.array.astype(actual.array.dtype, copy=False), actual.dtype)
