"""What an operation provides, and what matmul and convolution share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, get_origin

import numpy as np
from msgspec import structs

from ci_tools.mlir.write import FunctionWriter, Node
from ci_tools.model.case import Frozen
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.element_types import (
    Types,
    least_size,
    summing_error,
    types_named,
)
from ci_tools.util.errors import UsageError

Layout = Literal["t", "n"]  # row-major and column-major, as iree-dispatch-profiler writes them
Random = np.random.Generator


@dataclass(frozen=True)
class ProfileDefaults:
    """What a subcommand of `iree-ci profile` generates where options are left out."""

    sizes: dict[str, int]  # for a size that is left out while others are given
    shapes: tuple[tuple[int, ...], ...]  # when no size is given, in the order of `sizes`
    dtypes: str = "f16"


class DispatchOperation(Frozen, frozen=True):
    """A subclass's tag is its `op` in a suite, and its fields are its keys there.

    Whole-number fields are sizes, and those without a default make up `shapes`. A `Literal`
    field takes a list of words. Every subclass also has the field `types`.
    """

    PROFILE: ClassVar[Mapping[str, ProfileDefaults]] = {}  # by subcommand

    if TYPE_CHECKING:  # a field here would come before each subclass's sizes

        @property
        def types(self) -> Types: ...

    @property
    def name(self) -> str:
        """Return a name for case ids, which must tell apart any two operations that differ."""
        raise NotImplementedError

    @property
    def operands(self) -> dict[str, TensorType]:
        """Return each operand's type as it is stored, by name and in the arguments' order."""
        raise NotImplementedError

    @property
    def result(self) -> TensorType:
        raise NotImplementedError

    @property
    def flops(self) -> int:
        raise NotImplementedError

    def write(self, function: FunctionWriter, operands: Sequence[Node], attributes: str) -> Node:
        """Add its MLIR to the function, with `attributes` on the root operation."""
        raise NotImplementedError

    def reference(
        self, operands: Mapping[str, Array], errors: Mapping[str, float]
    ) -> tuple[Array, Array]:
        """Return the result in f64, and how far from it each element of a correct kernel's may be.

        `errors` holds the relative error that each of the `fusable` operands already has.
        """
        raise NotImplementedError

    def csv_arguments(self) -> tuple[int | str, ...]:
        """Return the batch_count, m, n, k, lhs, rhs and result columns of `profile`'s CSV file."""
        return ("N/A",) * 7

    def draw(self, random: Random, name: str, kind: TensorType, fusion: str | None) -> Array:
        """Draw random values for an operand, as they are before its fusion."""
        if kind.dtype == "i8":
            return random_integers(random, kind, 3)
        return random_reals(random, kind.shape, 1).astype(numpy_dtype(kind.dtype))

    @property
    def fusable(self) -> list[str]:
        """Return the operands that a producer may be fused into."""
        return list(self.operands)

    @property
    def result_axes(self) -> tuple[int, int, int]:
        """Return the axes of the result that epilogues treat as rows, columns and channels."""
        last = len(self.result.shape) - 1
        return last - 1, last, last

    @property
    def bytes(self) -> int:
        """Return the traffic of reading each operand once, and writing the result once."""
        return sum(kind.byte_count for kind in (*self.operands.values(), self.result))

    @classmethod
    def types_for(
        cls, target: Target, operand: str, accumulator: str | None, result: str | None
    ) -> Types:
        """Fill in the types that a suite leaves out."""
        return types_named(target, operand, accumulator, result)

    @classmethod
    def profile_types(
        cls, target: Target, operand: str, accumulator: str | None, result: str | None
    ) -> Types:
        """Fill in the types that a `profile` command leaves out."""
        return cls.types_for(target, operand, accumulator, result)

    @classmethod
    def op(cls) -> str:
        return str(cls.__struct_config__.tag)

    @classmethod
    def size_keys(cls) -> list[str]:
        return [field.name for field in structs.fields(cls) if field.type in (int, int | None)]

    @classmethod
    def word_keys(cls) -> list[str]:
        return [field.name for field in structs.fields(cls) if get_origin(field.type) is Literal]

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            size, least = getattr(self, name), least_size(name)
            if isinstance(size, int) and size < least:
                raise UsageError(f"{name} is {size}. Make it at least {least}.")


class Contraction(DispatchOperation, frozen=True):
    """Sums of products of two operands. On small whole numbers it is checked exactly."""

    @property
    def depth(self) -> int:
        """Return how many products each element of the result sums."""
        raise NotImplementedError

    def contract(self, first: Array, second: Array) -> Array:
        """Return the result, computed in the type of the arrays given."""
        raise NotImplementedError

    def as_second_operand(self, terms: Array) -> Array:
        """Lay out an array with one row of `depth` values per sum as the second operand."""
        raise NotImplementedError

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.depth

    def reference(
        self, operands: Mapping[str, Array], errors: Mapping[str, float]
    ) -> tuple[Array, Array]:
        first, second = (operands[name] for name in self.operands)
        return self.contract(first, second), self.bound(first, second, sum(errors.values()))

    def bound(self, first: Array, second: Array, operand_error: float) -> Array:
        relative = operand_error + summing_error(self.depth, self.types.accumulator)
        return relative * self.contract(np.abs(first), np.abs(second))

    @property
    def _accumulator_suffix(self) -> str:
        types = self.types
        return f"_acc_{types.accumulator}" if types.accumulator != types.result else ""


def random_reals(random: Random, shape: tuple[int, ...], magnitude: float) -> Array:
    return (random.random(shape, dtype="float32") * 2 - 1) * magnitude


def random_integers(random: Random, kind: TensorType, magnitude: int) -> Array:
    # Looking values up is several times as fast as converting to a narrow float.
    table = np.arange(-magnitude, magnitude + 1).astype(numpy_dtype(kind.dtype))
    values: Array = table[random.integers(0, table.size, kind.shape, dtype="uint8")]
    return values
