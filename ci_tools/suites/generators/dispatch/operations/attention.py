"""Scaled dot-product attention.

Its error bound is statistical, as a worst case over thousands of keys would exceed the result.
V is drawn independently of the scores, so the errors of the weights add up as random ones do.
"""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np

from ci_tools.mlir.write import FunctionWriter, Node, row_and_column
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.element_types import (
    DEVIATIONS,
    FORMATS,
    Types,
    summing_error,
    type_named,
    types_named,
)
from ci_tools.suites.generators.dispatch.operations.base import (
    DispatchOperation,
    Layout,
    ProfileDefaults,
    Random,
    random_reals,
)
from ci_tools.util.errors import UsageError

Mask = Literal["none", "causal", "boolean", "additive", "empty_row"]
_MASKED_SHARE = 0.4
_SCORES_AT_ONCE = 1 << 18
_EXP2_ERROR = 2.0**-18  # of a fast exp2, whose argument is itself rounded


class Attention(DispatchOperation, frozen=True, tag="attention"):
    """softmax(Q K' / sqrt(head) + mask) V. Without `heads`, `batch` counts those too."""

    batch: int
    queries: int
    keys: int
    head: int
    types: Types = Types()
    mask: Mask = "none"
    value_layout: Layout = "t"  # column-major V is stored as head x keys
    heads: int | None = None  # an axis of their own, as in a model from PyTorch

    PROFILE: ClassVar = {
        "attention": ProfileDefaults(
            {"batch": 1, "queries": 1024, "keys": 1024, "head": 64},
            ((20, 4096, 4096, 64), (40, 1024, 1024, 64), (20, 4096, 64, 64), (40, 1024, 64, 64)),
        )
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.types.accumulator != "f32":
            problem = f"attention sums in f32, not {self.types.accumulator}"
            raise UsageError(f"{problem}. Use a float type, and leave the accumulator out.")

    @property
    def _outer(self) -> tuple[int, ...]:
        return (self.batch, self.heads) if self.heads else (self.batch,)

    @property
    def name(self) -> str:
        shape = "x".join(map(str, (*self._outer, self.queries, self.keys, self.head)))
        layout = "_vn" if self.value_layout == "n" else ""
        mask = "" if self.mask == "none" else f"_{self.mask}"
        return f"attention_{shape}_{self.types.operand}_{self.types.result}{layout}{mask}"

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.head)

    @property
    def scale_type(self) -> str:
        return "f32" if self.types.operand.startswith("f8") else self.types.operand

    @property
    def operands(self) -> dict[str, TensorType]:
        """Return the operands. A causal mask is none, as it is computed from the indices."""
        value = (self.keys, self.head) if self.value_layout == "t" else (self.head, self.keys)
        operands = {
            "query": TensorType((*self._outer, self.queries, self.head), self.types.operand),
            "key": TensorType((*self._outer, self.keys, self.head), self.types.operand),
            "value": TensorType((*self._outer, *value), self.types.operand),
        }
        if self.mask not in ("none", "causal"):
            dtype = "i1" if self.mask == "boolean" else self.scale_type
            operands["mask"] = TensorType((*self._outer, self.queries, self.keys), dtype)
        return operands

    @property
    def result(self) -> TensorType:
        """Put heads back beside each other, as a model does, or IREE merges them with the batch."""
        shape = (self.batch, self.queries, *self._outer[1:], self.head)
        return TensorType(shape, self.types.result)

    @property
    def flops(self) -> int:
        """Return the operations of its two matmuls."""
        return 4 * self.result.size * self.keys

    @property
    def fusable(self) -> list[str]:
        return ["query", "key", "value"]

    @classmethod
    def types_for(
        cls, target: Target, operand: str, accumulator: str | None, result: str | None
    ) -> Types:
        """Give the result the operands' type, or f16 for fp8."""
        stored = type_named(operand, target)
        usual = "f16" if stored.startswith("f8") else None if stored == "i8" else stored
        return types_named(target, operand, accumulator, result or usual)

    def csv_arguments(self) -> tuple[int | str, ...]:
        """Return the columns of its second matmul."""
        layouts = (self.types.operand + layout for layout in ("t", self.value_layout))
        count = math.prod(self._outer)
        return (count, self.queries, self.head, self.keys, *layouts, f"{self.types.result}t")

    def write(self, function: FunctionWriter, operands: Sequence[Node], attributes: str) -> Node:
        outer = "bh"[: (rank := len(self._outer))]
        if self.mask == "causal":
            lines = [*row_and_column(rank, rank + 1), "%r = arith.cmpi ule, %column, %row : index"]
            sizes = dict(zip(f"{outer}mk", (*self._outer, self.queries, self.keys), strict=True))
            operands = [
                *operands,
                function.generic(f"->{outer}mk", [], "i1", lines, "causal", **sizes),
            ]
        scale = function.scalar(self.scale, self.scale_type, "scale")
        output = function.empty((*self._outer, self.queries, self.head), self.result.dtype)
        maps = ["bmk1", "bk2k1", "bk2n" if self.value_layout == "t" else "bnk2", "", "bmk2"]
        maps = [term.replace("b", outer) for term in (*maps[: len(operands) + 1], "bmn")]
        indexing = function.indexing_maps(f"{outer}mnk1k2", maps)
        names, types = (
            [operand.name for operand in operands],
            [operand.type for operand in operands],
        )
        names.insert(3, scale)
        types.insert(3, self.scale_type)
        # The generic form, as the custom one differs between releases.
        lines = [
            f'"iree_linalg_ext.attention"({", ".join(names)}, {output.name}) <{{{indexing}}}> ({{',
            "^bb0(%score: f32):",
            "  iree_linalg_ext.yield %score : f32",
            "})" + (f" {{{attributes}}}" if attributes else ""),
            f"    : ({', '.join(types)}, {output.type}) -> {output.type}",
        ]
        attended = function.emit("\n".join(lines), output.shape, output.dtype, "attended")
        if not self.heads:
            return attended
        return function.generic("bhmn->bmhn", [attended], output.dtype, [], "merged")

    def draw(self, random: Random, name: str, kind: TensorType, fusion: str | None) -> Array:
        if name == "mask":
            return self._draw_mask(random, kind)
        values = self._draw_operand(random, name)
        values /= 2 if fusion == "exp" else 1
        values = np.rint(values * 2) if kind.dtype == "i8" else values
        return values.astype(numpy_dtype(kind.dtype))

    def _draw_operand(self, random: Random, name: str) -> Array:
        """Draw values for which one unmasked key of tile padding visibly changes the result.

        A quarter of the head pulls every real score well under the zero that padding scores. Every
        other column of V lies far from the zero that padding holds.
        """
        rows = self.queries if name == "query" else self.keys
        values = random_reals(random, (*self._outer, rows, self.head), 1 if name == "value" else 2)
        if name == "value":
            values[..., ::2] += 2
            return values if self.value_layout == "t" else values.swapaxes(-2, -1)
        opposed = values[..., : (self.head + 3) // 4]
        opposed[...] = (1.5 + opposed / 4) * (1 if name == "query" else -1)
        return values

    def _draw_mask(self, random: Random, kind: TensorType) -> Array:
        """Draw a mask in which every row keeps a key, except the middle one of `empty_row`."""
        kept = random.random(kind.shape, dtype="float32") >= _MASKED_SHARE
        sure = random.integers(0, self.keys, (*kind.shape[:-1], 1))
        np.put_along_axis(kept, sure, True, axis=-1)
        if self.mask == "boolean":
            return kept
        if self.mask == "empty_row":
            kept[..., self.queries // 2, :] = False
        return np.where(kept, random_reals(random, kind.shape, 1), -np.inf).astype(
            numpy_dtype(kind.dtype)
        )

    def reference(
        self, operands: Mapping[str, Array], errors: Mapping[str, float]
    ) -> tuple[Array, Array]:
        result, bound = np.empty((2, *self._outer, self.queries, self.head))
        step = max(1, _SCORES_AT_ONCE // self.keys)
        for batch in np.ndindex(self._outer):
            query, key, value = (operands[name][batch].astype("float64") for name in errors)
            head = _Head(self, key, value if self.value_layout == "t" else value.T, errors)
            for start in range(0, self.queries, step):
                rows = np.arange(start, min(start + step, self.queries))
                mask = self._added_mask(operands, batch, rows)
                result[batch][rows], bound[batch][rows] = head.attend(query[rows], mask)
        if self.heads:
            result, bound = result.swapaxes(1, 2), bound.swapaxes(1, 2)
        # The result is rounded to its own type before any epilogue.
        return result, bound + FORMATS[self.types.result].rounding(result)

    def _added_mask(
        self, operands: Mapping[str, Array], batch: tuple[int, ...], rows: Array
    ) -> Array | float:
        if self.mask == "none":
            return 0.0
        if self.mask == "causal":
            return np.where(np.arange(self.keys) <= rows[:, None], 0, -np.inf)
        mask: Array = operands["mask"][batch][rows]
        return np.where(mask, 0, -np.inf) if self.mask == "boolean" else mask.astype("float64")


class _Head:
    """The keys and values of one head, which `attend` applies to a block of queries."""

    def __init__(
        self, attention: Attention, key: Array, value: Array, errors: Mapping[str, float]
    ) -> None:
        self._attention, self._errors = attention, errors
        # Softmax ignores what all keys share, and so it ignores any error in that part.
        self._centred = (key - key.mean(axis=0)).T
        # Kernels scale Q, and a mask, by log2(e) before they multiply, in the type of the scale.
        self._scaling = 3 * FORMATS[attention.scale_type].roundoff
        self._score_variance = np.square(
            (self._scaling / 3 + errors["query"]) * self._centred
        ) + np.square((errors["key"] + summing_error(attention.head, "f32")) * key.T)
        self._value = value
        self._moments = np.hstack([np.square(value), value, np.ones((attention.keys, 1))])

    def attend(self, query: Array, mask: Array | float) -> tuple[Array, Array]:
        narrow = FORMATS[self._attention.types.operand]
        query = query * self._attention.scale
        scores = query @ self._centred + mask
        top = scores.max(axis=1, keepdims=True)
        weights = np.exp(scores - np.where(np.isfinite(top), top, 0))
        # The weights are cut to the operands' type for the second matmul, where the least vanish.
        lost = np.minimum(weights, narrow.smallest / 2)
        total = np.maximum(weights.sum(axis=1, keepdims=True), 1)  # a row with no key gives zeros
        result = weights @ self._value / total

        drift = np.square(query) @ self._score_variance
        drift += np.square(self._scaling * np.where(weights > 0, scores, 0)) + _EXP2_ERROR**2
        moved = self._spread(np.square(weights) * drift, result)
        cut = narrow.roundoff + 2 * self._errors["value"]
        rounded = np.square(cut * weights + lost) @ self._moments[:, : self._attention.head]
        steady = summing_error(self._attention.keys, "f32") * weights
        steady += np.where(weights <= lost, lost, 0)
        error = DEVIATIONS * np.sqrt(moved + rounded) + steady @ np.abs(self._value)
        return result, error / total + self._errors["value"] * np.abs(result)

    def _spread(self, variances: Array, result: Array) -> Array:
        """Return the sum over the keys of variance * (value - result)^2."""
        head = self._attention.head
        squares, values, ones = np.split(variances @ self._moments, [head, 2 * head], axis=1)
        spread: Array = np.maximum(squares - 2 * result * values + np.square(result) * ones, 0)
        return spread
