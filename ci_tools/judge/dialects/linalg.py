"""The `linalg` dialect. A named operation runs as the `linalg.generic` that it stands for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ci_tools.judge import loops
from ci_tools.judge.dialects.math import approximated
from ci_tools.judge.dialects.scf import leave
from ci_tools.judge.dialects.tensor import filled, inserted
from ci_tools.judge.interpreter import OPERATIONS, Frame, evaluates
from ci_tools.judge.loops import LARGE_BOX, SMALL_BOX, Box, part
from ci_tools.judge.precision import NarrowSum, format_of, may_be_narrow, narrow_sum
from ci_tools.judge.values import (
    Poisoned,
    UnsupportedError,
    Value,
    array_of,
    defined,
    mask_of,
    poisoned,
    rearranged,
    uninitialised,
    wrapped,
)
from ci_tools.mlir.named_ops import body_of
from ci_tools.mlir.parse import Block, Operation
from ci_tools.mlir.types import read_type
from ci_tools.model.tensors.tensor import Array

_SUMS = ("arith.addf", "arith.addi", "complex.add")
_PRODUCTS = ("arith.mulf", "arith.muli", "complex.mul")
# The reductions whose order does not matter. A product of floats takes one rounding at a time.
_COMBINERS: dict[str, Any] = {
    **dict.fromkeys(_SUMS, np.add),
    **dict.fromkeys(("arith.maximumf", "arith.maxsi"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minsi"), np.minimum),
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
_ON_TRUTHS = ("arith.andi", "arith.ori", "arith.xori")

evaluates("linalg.yield")(leave)


@evaluates("linalg.index", "iree_linalg_ext.index")
def _index(frame: Frame, operation: Operation) -> Array:
    return (frame.positions or ())[int(operation.words[0])]


@evaluates("linalg.generic")
def _generic(frame: Frame, operation: Operation) -> Sequence[Value]:
    return _Nest(frame, operation).results()


class _Nest:
    """One run of a structured operation."""

    def __init__(self, frame: Frame, operation: Operation) -> None:
        self.frame, self.operation, self.body = frame, operation, body_of(operation)
        operands = [frame.values[name] for name, _ in (*operation.ins, *operation.outs)]
        nest = loops.nest_of(operation, operands)
        count = len(operation.ins)
        self.operands, self.maps = operands, nest.maps
        self.sizes, self.reduced = nest.sizes, nest.reduced
        self.starts, self.result_maps = operands[count:], nest.maps[count:]
        self.carried = self.body.arguments[count:]
        self.elements = [read_type(kind).element for _, kind in operation.outs]
        self.views: dict[str, Value] = {}

    def results(self) -> Sequence[Value]:
        if 0 in self.sizes:
            return self.starts
        if not all(indexing.is_linear for indexing in self.result_maps):
            raise UnsupportedError(
                self.operation, "writes to positions that it must divide to find"
            )
        for name, value, indexing in zip(
            self.body.arguments, self.operands, self.maps, strict=False
        ):
            if name in self.body.uses:
                self.views[name] = loops.spread(self.operation, value, indexing, self.sizes)
        if not self.reduced:
            return self._in_parallel()
        combiners = [self._combiner(number) for number in range(len(self.starts))]
        if all(combiners):
            return [
                self._reduced(number, *found) for number, found in enumerate(combiners) if found
            ]
        return self._in_order()

    def _apply(self, body: Block, box: Box, carried: Sequence[Array] = ()) -> Sequence[Value]:
        given: dict[str, Value] = dict(zip(self.carried, carried, strict=False))
        for name in (self.views.keys() & body.uses) - given.keys():
            given[name] = loops.part_of(self.views[name], box)
        arguments = [given.get(name) for name in body.arguments]
        return self.frame.apply(body, arguments, loops.positions_in(box))

    def _target(self, number: int, array: Array) -> Array:
        """Return a view through which a result is written."""
        return defined(loops.spread(self.operation, array, self.result_maps[number], self.sizes))

    def _copy_of_start(self, number: int) -> Array:
        dtype = self.frame.precision.dtype(self.elements[number])
        return array_of(self.starts[number]).astype(dtype, order="C")

    def _covers(self, number: int) -> bool:
        used = self.result_maps[number].used
        return math.prod(self.sizes[loop] for loop in used) == math.prod(self.starts[number].shape)

    def _in_parallel(self) -> list[Value]:
        results, targets, masks, errors = [], [], {}, {}
        for number, start in enumerate(self.starts):
            if self._covers(number):
                dtype = self.frame.precision.dtype(self.elements[number])
                results.append(np.empty(start.shape, dtype))
            else:
                results.append(self._copy_of_start(number))
                if isinstance(start, Poisoned):
                    masks[number], errors[number] = start.mask.copy(), start.error
            targets.append(self._target(number, results[number]))
        for box in loops.boxes(self.sizes, [range(len(self.sizes))], SMALL_BOX):
            for number, value in enumerate(self._apply(self.body, box)):
                part(targets[number], box)[...] = array_of(value)
                if isinstance(value, Poisoned) and number not in masks:
                    masks[number], errors[number] = (
                        np.zeros(results[number].shape, bool),
                        value.error,
                    )
                if number in masks:
                    part(self._target(number, masks[number]), box)[...] = mask_of(value)
        return [
            poisoned(result, masks[number], errors[number]) if number in masks else result
            for number, result in enumerate(results)
        ]

    def _in_order(self) -> list[Array]:
        for number, name in enumerate(self.carried):
            if name in self.body.uses or not self._covers(number):
                defined(self.starts[number])
        results = [self._copy_of_start(number) for number in range(len(self.starts))]

        def step(box: Box, carried: Sequence[Array]) -> list[Array]:
            return [defined(value) for value in self._apply(self.body, box, carried)]

        targets = [self._target(number, result) for number, result in enumerate(results)]
        loops.fold_in_order(self.sizes, self.reduced, targets, step)
        return results

    def _combiner(self, number: int) -> tuple[str, str] | None:
        """Return the operation and the term, if a result only ever combines itself with a term."""
        last = self.body.definitions.get(self.body.operations[-1].operands[number])
        known = _ON_TRUTHS if self.elements[number] == "i1" else _COMBINERS
        if not last or last.name not in known or self.result_maps[number].used & set(self.reduced):
            return None
        terms = [name for name in last.operands if name != self.carried[number]]
        if len(terms) != 1 or not self.body.computing(terms).uses.isdisjoint(self.carried):
            return None
        return last.name, terms[0]

    def _reduced(self, number: int, combiner: str, term: str) -> Array:
        defined(self.starts[number])
        precision, element = self.frame.precision, self.elements[number]
        result = self._copy_of_start(number)
        total, combine = self._target(number, result), _COMBINERS[combiner]
        is_inexact = combiner in _SUMS and not element.startswith("i")
        needs_squares = is_inexact and precision.needs_squares(element)
        squares = np.square(np.abs(total)) if needs_squares else None
        factors = self._factors(term) if combiner in _SUMS else ()
        body = self.body.computing(factors or [term])
        spans = [*map(self._span, factors), self.result_maps[number].used]
        if not factors:
            spans = [frozenset(range(len(self.sizes)))]
        for box in loops.boxes(
            self.sizes, spans, LARGE_BOX if factors else SMALL_BOX, self.reduced
        ):
            arrays = [self._terms(value, element, box) for value in self._apply(body, box)]
            combine(part(total, box), self._combined(combine, arrays), out=part(total, box))
            if squares is not None:
                squared = [np.square(np.abs(array)) for array in arrays]
                part(squares, box)[...] += self._combined(np.add, squared)
        if is_inexact:
            count = math.prod(self.sizes[loop] for loop in self.reduced)
            if not precision.is_perturbed and may_be_narrow(count, element):
                _note_narrow_sum(self.frame, self.operation, self._sample(term), total, element)
            total[...] = precision.summed(total, squares, count, element)
        return wrapped(result, element) if element.startswith("i") else result

    def _terms(self, value: Value, element: str, box: Box) -> Array:
        return loops.along(self.frame.precision.widened(defined(value), element), self.reduced, box)

    def _combined(self, combine: Any, arrays: Sequence[Array]) -> Any:
        """Reduce terms, or the products of two factors."""
        if len(arrays) == 1:
            return combine.reduce(arrays[0], self.reduced, arrays[0].dtype, keepdims=True)
        return loops.contracted(arrays[0], arrays[1], self.reduced).astype(arrays[0].dtype)

    def _factors(self, term: str) -> Sequence[str]:
        """Return the two factors of a term, if summing their products is a matmul."""
        made = self.body.definitions.get(term)
        if made and made.name == "arith.extf":
            made = self.body.definitions.get(made.operands[0])
            if made and self.frame.precision.is_perturbed:
                # The products are never formed, so the sum must allow for their rounding.
                self.frame.precision.rounded(math.pi, made.types[-1].element)
        if not made or made.name not in _PRODUCTS or len(set(map(self._span, made.operands))) < 2:
            return ()
        return made.operands

    def _span(self, name: str) -> frozenset[int]:
        """Return the loops on which a value of the body depends, and the reduced ones."""
        body, span = self.body.computing([name]), set(self.reduced)
        for argument, indexing in zip(body.arguments, self.maps, strict=False):
            if argument in body.uses:
                span |= indexing.used
        indices = (inner for inner in body.operations if inner.name == "linalg.index")
        return frozenset(span.union(int(index.words[0]) for index in indices))

    def _sample(self, term: str) -> Array:
        """Return all the terms of a few sums, a row for each."""
        count = math.prod(self.sizes[loop] for loop in self.reduced)
        room, sides = max(1, SMALL_BOX // count), list(loops.whole(self.sizes))
        for loop in sorted(set(range(len(sides))) - set(self.reduced), reverse=True):
            step = -(-self.sizes[loop] // min(room, 8))
            sides[loop] = slice(step // 2, self.sizes[loop], step)
            room //= loops.shape_of((sides[loop],))[0]
        box = tuple(sides)
        (terms,) = self._apply(self.body.computing([term]), box)
        spanning = np.broadcast_to(defined(terms), loops.shape_of(box))
        return np.moveaxis(spanning, self.reduced, range(-len(self.reduced), 0)).reshape(-1, count)


def _note_narrow_sum(
    frame: Frame, operation: Operation, sample: Array, totals: Array, element: str
) -> None:
    found = narrow_sum(operation, sample, element)
    if np.any(np.isfinite(totals) & (np.abs(totals) > format_of(element).most)):
        found = NarrowSum(operation, element, sample.shape[1], math.inf)
    if found:
        frame.state.narrow_sums.setdefault(operation, found)


@evaluates("linalg.fill")
def _fill(frame: Frame, operation: Operation) -> Any:
    value, target = frame.operands(operation)
    source, result = (read_type(kind).element for _, kind in (*operation.ins, *operation.outs))
    if source != result:
        return OPERATIONS["linalg.generic"](frame, operation)
    return filled(value, target.shape)


@evaluates("linalg.transpose")
def _transpose(frame: Frame, operation: Operation) -> Value:
    order = operation.integers("permutation")
    return rearranged(lambda array: array.transpose(order), frame.operands(operation)[0])


@evaluates("linalg.broadcast")
def _broadcast(frame: Frame, operation: Operation) -> Value:
    (source, target), added = frame.operands(operation), operation.integers("dimensions")
    return filled(rearranged(lambda array: np.expand_dims(array, added), source), target.shape)


@evaluates("linalg.softmax")
def _softmax(frame: Frame, operation: Operation) -> Array:
    precision, element = frame.precision, read_type(operation.outs[0][1]).element
    source, (axis,) = frame[operation.operands[0]], operation.integers("dimension")
    result, count = np.empty(source.shape, precision.dtype(element)), source.shape[axis]
    if not result.size:
        return result
    for box in loops.boxes(source.shape, [range(source.ndim)], SMALL_BOX, uncut=[axis]):
        scores = precision.widened(source[box], element)
        scores = precision.rounded(scores - scores.max(axis, keepdims=True), element)
        powers = approximated(precision, "exp", element, scores)
        total = powers.sum(axis, keepdims=True)
        is_first = not any(side.start for side in box)
        if is_first and not precision.is_perturbed and may_be_narrow(count, element):
            rows = np.moveaxis(powers, axis, -1).reshape(-1, count)
            _note_narrow_sum(frame, operation, rows, total, element)
        # No term is negative, so none cancels another, and their scatter plays no part.
        total = precision.summed(total, 0.0, count, element)
        result[box] = precision.rounded(powers / total, element, slack=0.0)
    return result


def _tiling(operation: Operation, packed: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return a packed tensor's axes in the plain one's order, and that one's padded shape."""
    tiled = operation.integers("inner_dims_pos")
    rank = len(packed) - len(tiled)
    outer = operation.integers("outer_dims_perm") or range(rank)
    groups = [[outer.index(axis)] for axis in range(rank)]
    for number, axis in enumerate(tiled):
        groups[axis].append(rank + number)
    padded = [math.prod(packed[axis] for axis in group) for group in groups]
    return [axis for group in groups for axis in group], padded


@evaluates("linalg.pack", "tensor.pack")
def _pack(frame: Frame, operation: Operation) -> Value:
    source, *rest = frame.operands(operation)
    has_padding = "padding_value" in operation.words
    shape = rest[1 if has_padding else 0].shape
    order, padded = _tiling(operation, shape)
    empty = uninitialised(operation, padded, operation.types[0].element)
    whole = inserted(
        source, filled(rest[0], padded) if has_padding else empty, loops.whole(source.shape)
    )
    split = [shape[axis] for axis in order]
    return rearranged(lambda array: array.reshape(split).transpose(np.argsort(order)), whole)


@evaluates("linalg.unpack", "tensor.unpack")
def _unpack(frame: Frame, operation: Operation) -> Value:
    source, target = frame.operands(operation)[0], frame.operands(operation)[-1]
    (order, padded), box = _tiling(operation, source.shape), loops.whole(target.shape)
    return rearranged(lambda array: array.transpose(order).reshape(padded)[box], source)
