"""Turns loop nests into NumPy calls on arrays that have an axis for each loop.

An array that does not depend on a loop has length 1 along it. A nest runs one box at a time, so
that its temporary arrays stay small.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from ci_tools.judge.values import (
    UndefinedBehaviourError,
    UnsupportedError,
    Value,
    gathered,
    out_of_bounds,
    outside,
    rearranged,
)
from ci_tools.mlir.affine import AffineMap
from ci_tools.mlir.named_ops import Loops, loops_of
from ci_tools.mlir.parse import Operation
from ci_tools.model.tensors.tensor import Array
from ci_tools.util import cancel

Box = tuple[slice, ...]  # a range of each loop
# Elements in one array. The first fits a core's cache, and the second keeps BLAS efficient.
SMALL_BOX, LARGE_BOX = 1 << 17, 1 << 22
_FEWEST_TERMS = 512  # in a piece of an integer sum, for f32's speed to repay adding the pieces


def whole(sizes: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in sizes)


def positions_in(box: Box) -> tuple[Array, ...]:
    return np.ix_(*(np.arange(side.start, side.stop, side.step) for side in box))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(len(range(side.start, side.stop, side.step or 1)) for side in box)


def part(array: Array, box: Box) -> Array:
    """Return a view of what an array holds for the box."""
    sides = zip(box, array.shape, strict=True)
    return _view(array, (side if size > 1 else slice(None) for side, size in sides))


def _view(array: Array, sides: Iterable[slice]) -> Array:
    return array[tuple(sides)] if array.ndim else array  # indexing would copy a scalar


def part_of(value: Value, box: Box) -> Value:
    return rearranged(partial(part, box=box), value)


def nest_of(operation: Operation, operands: Sequence[Value]) -> Loops:
    """Return a structured operation's loops, having checked that its operands agree on them."""
    if not (nest := loops_of(operation, [value.shape for value in operands])):
        raise UnsupportedError(operation, "has loops whose sizes are unknown")
    for value, indexing in zip(operands, nest.maps, strict=True):
        axes = zip(indexing.plain, value.shape, strict=True)
        if any(loop is not None and nest.sizes[loop] != size for loop, size in axes):
            raise UndefinedBehaviourError(operation, "has operands whose sizes disagree")
    return nest


def spread(operation: Operation, value: Value, indexing: AffineMap, sizes: Sequence[int]) -> Value:
    """Return an operand with an axis for each loop. That is a view, if its map is linear."""
    if not indexing.is_linear:
        index = [np.asarray(at) for at in indexing(positions_in(whole(sizes)))]
        return gathered(operation, value, index)
    loops = range(len(sizes))
    origin = np.array(indexing([0 for _ in loops]), "int64")
    moved = [indexing([int(loop == other) for other in loops]) for loop in loops]
    steps = np.array(moved, "int64").reshape(len(sizes), len(origin)) - origin
    reach = steps * (np.array(sizes, "int64")[:, None] - 1)
    for corner in (origin + np.minimum(reach, 0).sum(0), origin + np.maximum(reach, 0).sum(0)):
        if outside(list(corner), value.shape):
            raise out_of_bounds(operation, "reaches", list(corner), value.shape)
    shape = [size if loop in indexing.used else 1 for loop, size in enumerate(sizes)]

    def view(array: Array) -> Array:
        start = _view(array, (slice(at, None) for at in origin))
        strides = (steps @ np.array(array.strides, "int64")).tolist()
        # as_strided cannot describe the dtypes of ml_dtypes, so it gets their bytes.
        raw = start.view(f"V{array.itemsize}")
        return np.lib.stride_tricks.as_strided(raw, shape, strides).view(array.dtype)

    return rearranged(view, value)


def boxes(
    sizes: Sequence[int],
    spans: Sequence[Collection[int]],
    most: int,
    reduced: Collection[int] = (),
    uncut: Collection[int] = (),
) -> Iterator[Box]:
    """Cut a nest so that no array over one of the `spans` of loops has more than `most` elements.

    Outer loops are cut first, and reduced ones last.
    """
    sides = list(sizes)
    for span in spans:
        for loop in sorted(set(span) - set(uncut), key=lambda loop: (loop in reduced, loop)):
            others = math.prod(sides[other] for other in span if other != loop)
            sides[loop] = max(1, min(sides[loop], most // others))
    ranges = (
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(sizes, sides, strict=True)
    )
    for box in product(*ranges):
        cancel.check()
        yield box


def along(array: Array, loops: Collection[int], box: Box) -> Array:
    """Give an array its full length along these loops, even if it does not depend on them."""
    shape = [size if loop in loops else 1 for loop, size in enumerate(shape_of(box))]
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(shape)))


def contracted(left: Array, right: Array, summed: Sequence[int]) -> Array:
    """Sum the products over axes that both operands span, as one batched matmul."""
    shape = np.broadcast_shapes(left.shape, right.shape)
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    batch = [axis for axis in kept if left.shape[axis] == right.shape[axis]]
    rows = [axis for axis in kept if axis not in batch and right.shape[axis] == 1]
    columns = [axis for axis in kept if axis not in (*batch, *rows)]
    dtype, terms = np.result_type(left, right), math.prod(shape[axis] for axis in summed)
    at_once = terms
    if is_whole := dtype.kind == "i":
        # BLAS has no integers, but floats are exact as long as no partial sum can outgrow them.
        largest = max(_largest(left) * _largest(right), 1)
        if (in_f32 := 2**24 // largest) >= min(terms, _FEWEST_TERMS) and in_f32:
            dtype, at_once = np.dtype("float32"), in_f32
        else:
            dtype = np.dtype("float64" if largest * terms < 2**53 else "int64")

    def matrices(array: Array, own: list[int], others: list[int]) -> Array:
        count, length, depth = (math.prod(shape[a] for a in axes) for axes in (batch, own, summed))
        # Copying is fastest if the axis that is innermost in memory stays innermost.
        long = [axis for axis in (*own, *summed) if shape[axis] > 1]
        if min(long, key=lambda axis: (abs(array.strides[axis]), -shape[axis]), default=0) in own:
            turned = array.transpose(*batch, *summed, *own, *others)
            return np.ascontiguousarray(turned, dtype).reshape(count, depth, length).swapaxes(1, 2)
        turned = array.transpose(*batch, *own, *summed, *others)
        return np.ascontiguousarray(turned, dtype).reshape(count, length, depth)

    wide, tall = matrices(left, rows, columns), matrices(right, columns, rows).swapaxes(1, 2)
    result = wide[..., :at_once] @ tall[:, :at_once]
    if is_whole:
        result = result.astype("int64")
        for start in range(at_once, terms, at_once):
            piece = slice(start, start + at_once)
            result += (wide[..., piece] @ tall[:, piece]).astype("int64")
    order = [*batch, *rows, *columns, *summed]
    result = result.reshape([1 if axis in summed else shape[axis] for axis in order])
    return result.transpose(np.argsort(order))


def _largest(whole_numbers: Array) -> int:
    return max(int(whole_numbers.max()), -int(whole_numbers.min()))


def fold_in_order(
    sizes: Sequence[int],
    reduced: Sequence[int],
    carried: Sequence[Array],
    step: Callable[[Box, Sequence[Array]], Sequence[Array]],
) -> None:
    """Update the `carried` arrays in place, by one `step` for each position of the reduced loops.

    Most steps of a search such as an argmax change nothing. So many are tried at once from the
    same state, and the fold goes on after the first that changes it.
    """
    *outer, inner = reduced
    others = tuple(loop for loop in range(len(sizes)) if loop != inner)
    can_skip = all(array.shape[inner] == 1 for array in carried)
    parallel = math.prod(size for loop, size in enumerate(sizes) if loop not in reduced)
    widest = max(1, SMALL_BOX // parallel) if can_skip else 1
    sides = list(whole(sizes))
    for position in product(*(range(sizes[loop]) for loop in outer)):
        for loop, at in zip(outer, position, strict=True):
            sides[loop] = slice(at, at + 1)
        start, width = 0, 1
        while start < sizes[inner]:
            sides[inner] = slice(start, min(start + width, sizes[inner]))
            box = tuple(sides)
            before = [part(array, box) for array in carried]
            after = [np.broadcast_to(array, shape_of(box)) for array in step(box, before)]
            changes = (np.any(new != old, others) for new, old in zip(after, before, strict=True))
            changed = reduce(np.logical_or, changes)
            taken = int(changed.argmax()) if changed.any() else len(changed) - 1
            latest = [new.take([taken], inner) for new in after]
            for old, new in zip(before, latest, strict=True):
                old[...] = new
            start, width = start + taken + 1, min(widest, 2 * taken + 2)
