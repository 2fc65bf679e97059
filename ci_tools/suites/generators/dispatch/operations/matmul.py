"""Matmul, with or without a batch."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from msgspec import Meta

from ci_tools.mlir.write import FunctionWriter, Node, arithmetic, conversion
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.element_types import Types, type_named, types_named
from ci_tools.suites.generators.dispatch.operations.base import Contraction, Layout, ProfileDefaults
from ci_tools.util.errors import UsageError

_MNK = {"m": 256, "n": 256, "k": 256}
_SHAPES = (
    (128, 128, 256), (256, 512, 128), (1024, 512, 2048),
    (2560, 2560, 2560), (3456, 1024, 2048), (256, 256, 256),
)  # fmt: skip


class Matmul(Contraction, frozen=True, tag="matmul"):
    """MxK by KxN. A column-major operand is stored transposed: KxM, or NxK."""

    m: int
    n: int
    k: int
    types: Types = Types()
    lhs_layout: Layout = "t"
    rhs_layout: Layout = "t"
    batch: int | None = None
    n_shape: tuple[Annotated[int, Meta(ge=1)], ...] = ()  # N as several dimensions, such as 6x6

    PROFILE: ClassVar = {
        "matmul": ProfileDefaults(_MNK, _SHAPES, "f16,f32"),
        "batch-matmul": ProfileDefaults({"batch": 16, **_MNK}, ((16, 512, 64, 512),), "f16,f32"),
        "split-k": ProfileDefaults(
            {"m": 128, "n": 128, "k": 12288}, ((128, 128, 12288),), "f16,f32"
        ),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_shape and math.prod(self.n_shape) != self.n:
            raise UsageError(f"n_shape {list(self.n_shape)} does not multiply to n, {self.n}.")

    @property
    def name(self) -> str:
        """Return iree-dispatch-profiler's name, plus an accumulator that is not the result's."""
        kind, types = "batch_matmul" if self.batch else "matmul", self.types
        columns = "by".join(map(str, self.n_shape or (self.n,)))
        shape = "x".join(map(str, (*self._batches, self.m, columns, self.k)))
        operands = f"{types.operand}{self.lhs_layout}_{types.operand}{self.rhs_layout}"
        return f"{kind}_{shape}_{operands}_{types.result}t{self._accumulator_suffix}"

    @property
    def operands(self) -> dict[str, TensorType]:
        columns = self.n_shape or (self.n,)
        lhs = (self.m, self.k) if self.lhs_layout == "t" else (self.k, self.m)
        rhs = (self.k, *columns) if self.rhs_layout == "t" else (*columns, self.k)
        return {
            "lhs": TensorType((*self._batches, *lhs), self.types.operand),
            "rhs": TensorType((*self._batches, *rhs), self.types.operand),
        }

    @property
    def result(self) -> TensorType:
        return TensorType((*self._batches, self.m, *(self.n_shape or (self.n,))), self.types.result)

    @property
    def depth(self) -> int:
        return self.k

    @property
    def _batches(self) -> tuple[int, ...]:
        return (self.batch,) if self.batch else ()

    def write(self, function: FunctionWriter, operands: Sequence[Node], attributes: str) -> Node:
        narrow, wide = self.types.operand, self.types.accumulator
        if (self.lhs_layout, self.rhs_layout) == ("t", "t") and len(self.n_shape) < 2:
            op = "batch_matmul" if self.batch else "matmul"
            return function.contraction(op, operands, self.result.shape, wide, attributes)
        # A generic, as releases disagree on how to write a transposed matmul.
        b = "b" if self.batch else ""
        n = "".join(f"n{index}" for index in range(len(self.n_shape))) or "n"
        lhs = "mk" if self.lhs_layout == "t" else "km"
        rhs = f"k{n}" if self.rhs_layout == "t" else f"{n}k"
        widened = [
            f"%wide_{operand} = {conversion(f'%{operand}', narrow, wide)}"
            for operand in "ab"
            if narrow != wide
        ]
        factors = "%wide_a, %wide_b" if widened else "%a, %b"
        lines = [
            *widened,
            f"%product = {arithmetic('mul', wide)} {factors} : {wide}",
            f"%r = {arithmetic('add', wide)} %out, %product : {wide}",
        ]
        indices = f"{b}{lhs},{b}{rhs}->{b}m{n}"
        return function.generic(indices, operands, wide, lines, "sums", attributes)

    def contract(self, first: Array, second: Array) -> Array:
        def matrices(stored: Array, layout: str, rows: int, columns: int) -> Array:
            if layout == "t":
                return stored.reshape(-1, rows, columns)
            return stored.reshape(-1, columns, rows).swapaxes(1, 2)

        lhs = matrices(first, self.lhs_layout, self.m, self.k)
        rhs = matrices(second, self.rhs_layout, self.k, self.n)
        product: Array = lhs @ rhs
        return product.reshape(self.result.shape)

    def as_second_operand(self, terms: Array) -> Array:
        terms = terms.reshape(-1, self.n, self.k)
        return terms.swapaxes(1, 2) if self.rhs_layout == "t" else terms

    def csv_arguments(self) -> tuple[int | str, ...]:
        layouts = (self.types.operand + layout for layout in (self.lhs_layout, self.rhs_layout))
        return (self.batch or 1, self.m, self.n, self.k, *layouts, f"{self.types.result}t")

    @classmethod
    def profile_types(
        cls, target: Target, operand: str, accumulator: str | None, result: str | None
    ) -> Types:
        """Sum f16 in f16 as iree-dispatch-profiler does, except for MFMA, where IREE cannot."""
        if type_named(operand, target) == "f16" and not (accumulator or result):
            accumulator, result = "f32" if target.arch.startswith("gfx9") else "f16", "f16"
        return types_named(target, operand, accumulator, result)
