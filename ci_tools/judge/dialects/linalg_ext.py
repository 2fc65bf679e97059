"""IREE's `iree_linalg_ext` dialect."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ci_tools.judge import loops
from ci_tools.judge.dialects.scf import leave
from ci_tools.judge.dialects.tensor import filled
from ci_tools.judge.interpreter import Frame, evaluates
from ci_tools.judge.loops import Box, contracted, part
from ci_tools.judge.precision import format_of
from ci_tools.judge.values import (
    Poisoned,
    UndefinedBehaviourError,
    UnspecifiedError,
    UnsupportedError,
    Value,
    alike,
    array_of,
    defined,
    gathered,
    out_of_bounds,
    outside,
    poisoned,
    rearranged,
    selected,
    unsigned,
    wrapped,
)
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import read_type
from ci_tools.model.tensors.tensor import Array

_SCORES_AT_ONCE = 1 << 18

evaluates("iree_linalg_ext.yield")(leave)


def _inputs(frame: Frame, operation: Operation) -> list[Array]:
    return [frame[name] for name, _ in operation.ins]


def _outputs(frame: Frame, operation: Operation) -> list[Value]:
    return [frame.values[name] for name, _ in operation.outs]


def _elements(values: Sequence[tuple[str, str]]) -> list[str]:
    return [read_type(kind).element for _, kind in values]


def _body(frame: Frame, operation: Operation, *arguments: Value) -> Value:
    return frame.apply(operation.regions[0][0], arguments)[0]


@evaluates("iree_linalg_ext.attention")
def _attention(frame: Frame, operation: Operation) -> Array:
    """Take a few rows of queries at a time. A row that is wholly masked gives 0, as in PyTorch."""
    precision, inputs, (output,) = (
        frame.precision,
        _inputs(frame, operation),
        _outputs(frame, operation),
    )
    kinds, (element,) = _elements(operation.ins), _elements(operation.outs)
    nest = loops.nest_of(operation, [*inputs, output])
    result = np.zeros(output.shape, precision.dtype(element))
    if not nest.count:
        return result
    inputs[:4] = map(precision.widened, inputs[:4], kinds)
    query, key, value, scale, *masks, target = (
        defined(loops.spread(operation, array, indexing, nest.sizes))
        for array, indexing in zip([*inputs, result], nest.maps, strict=True)
    )
    features = tuple(loop for loop in nest.reduced if loop in nest.maps[0].used)
    keys = tuple(loop for loop in nest.reduced if loop not in features)
    span = (nest.maps[0].used | nest.maps[1].used) - set(features)
    steps = [format_of(kind).step for kind in kinds[:4]]
    for box in loops.boxes(nest.sizes, [span], _SCORES_AT_ONCE, uncut=keys):
        scaled, values = part(query, box) * scale, part(value, box)
        if not precision.is_perturbed:
            scaled = precision.rounded(scaled, kinds[3])
        scores = contracted(scaled, part(key, box), features)
        body = operation.regions[0][0] if operation.regions else None
        if body:
            scores = defined(frame.apply(body, [scores], loops.positions_in(box))[0])
        reach = np.abs(scores).max(keys, keepdims=True) if precision.is_perturbed else 0.0
        for mask in (part(mask, box) for mask in masks):
            if mask.dtype.kind in "bi":
                scores = np.where(mask, scores, -np.inf)
            else:
                scores = scores + precision.widened(mask, kinds[4])
        top = np.nan_to_num(scores.max(keys, keepdims=True), nan=np.nan, neginf=0)
        weights = scores - top
        np.exp(weights, out=weights)
        total = np.maximum(weights.sum(keys, keepdims=True), 1)
        mixed, slack = contracted(weights, values, keys) / total, None
        if precision.is_perturbed:
            # Kernels round the scaled query and the weights, and drop weights that underflow.
            scatter = (
                np.sqrt(contracted(np.square(weights, out=weights), np.square(values), keys))
                / total
            )
            count = math.prod(nest.sizes[loop] for loop in nest.reduced)
            drift = max(steps[0], steps[3]) * (1 + np.maximum(reach, np.abs(top))) + steps[2]
            drift = drift + (16 + count**0.5) * format_of("f32").step
            dropped = format_of(kinds[2]).least * np.abs(values).sum(keys, keepdims=True) / total
            slack = drift * (scatter + np.abs(mixed) / 2) + dropped / 2
        part(target, box)[...] = precision.rounded(mixed, element, slack)
    return result


def _addressed(
    operation: Operation, indices: Array, slices: Sequence[int], rank: int
) -> tuple[list[Array], int]:
    """Return where each element of a batch of slices lies in a tensor, and the batch's rank."""
    mapped = operation.integers("dimension_map")
    # The last axis of the indices may be left out where each is one number.
    if len(mapped) == 1 and (indices.shape[-1:] != (1,) or indices.ndim + rank - 1 == len(slices)):
        indices = indices[..., None]
    batch = indices.ndim - 1
    within = loops.positions_in(loops.whole(slices))[batch:]
    index = [np.zeros((), "int64")] * (rank - len(within)) + list(within)
    for number, axis in enumerate(mapped):
        start = indices[..., number].reshape(indices.shape[:-1] + (1,) * len(within))
        index[axis] = index[axis] + start.astype("int64")
    return index, batch


def _enabled(masks: Sequence[Array], batch: int, shape: Sequence[int]) -> Array:
    mask = masks[0].reshape(*shape[:batch], *[1] * (len(shape) - batch)) != 0 if masks else True
    return np.broadcast_to(mask, shape)


@evaluates("iree_linalg_ext.gather")
def _gather(frame: Frame, operation: Operation) -> Value:
    (source, indices, *masks), (output,) = _inputs(frame, operation), _outputs(frame, operation)
    index, batch = _addressed(operation, indices, output.shape, source.ndim)
    result = filled(gathered(operation, source, index), output.shape)
    if operation.regions:
        result = _body(frame, operation, result, output)
    return selected(_enabled(masks, batch, output.shape), result, output) if masks else result


def _positions(operation: Operation, index: Sequence[Array], enabled: Array, shape: Any) -> Array:
    """Return the flat positions that are written, having checked that they are in bounds."""
    index = [np.broadcast_to(at, enabled.shape)[enabled] for at in index]
    if np.any(outside(index, shape)):
        raise out_of_bounds(operation, "writes", index, shape)
    return np.asarray(np.ravel_multi_index(index, shape))


def _written(target: Value, positions: Array, updates: Value) -> Value:
    def write(old: Array, new: Array) -> Array:
        result = alike(old, new)[0].copy()
        result.reshape(-1)[positions] = new
        return result

    return rearranged(write, target, updates)


@evaluates("iree_linalg_ext.scatter")
def _scatter(frame: Frame, operation: Operation) -> Value:
    """Update in rounds, each of which takes the first update that is left for each position."""
    (updates, indices, *masks), (result,) = _inputs(frame, operation), _outputs(frame, operation)
    index, batch = _addressed(operation, indices, updates.shape, len(result.shape))
    enabled = _enabled(masks, batch, updates.shape)
    positions, updates = _positions(operation, index, enabled, result.shape), updates[enabled]
    rounds: list[Value] = []
    while positions.size:
        now, first = np.unique(positions, return_index=True)
        old = gathered(operation, result, np.unravel_index(now, result.shape))
        result = _written(result, now, _body(frame, operation, updates[first], old))
        positions, updates = np.delete(positions, first), np.delete(updates, first)
        rounds = [*rounds[:1], result]
    if len(rounds) > 1 and operation.attribute("unique_indices") == "(true)":
        error = UndefinedBehaviourError(operation, "is given an index twice, but needs unique ones")
        return poisoned(result, np.not_equal(*map(array_of, rounds)), error)
    return result


@evaluates("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter")
def _map_store(frame: Frame, operation: Operation) -> Value:
    source, target = frame.operands(operation)
    positions = loops.positions_in(loops.whole(source.shape))
    *index, mask = map(defined, frame.apply(operation.regions[0][0], positions))
    enabled = np.broadcast_to(mask, source.shape)
    updates = rearranged(lambda array: array[enabled], source)
    return _written(target, _positions(operation, index, enabled, target.shape), updates)


@evaluates("iree_linalg_ext.map_load", "iree_linalg_ext.map_gather")
def _map_load(frame: Frame, operation: Operation) -> Value:
    source, target = frame.operands(operation)
    positions = loops.positions_in(loops.whole(target.shape))
    *yielded, padding = frame.apply(operation.regions[0][0], positions)
    index = [defined(at) for at in yielded]
    is_outside = np.asarray(outside(index, source.shape))
    return filled(selected(is_outside, padding, gathered(operation, source, index)), target.shape)


def _order(frame: Frame, operation: Operation, keys: Sequence[Array], axis: int) -> Array:
    """Return the stable order along an axis that the operation's comparator gives.

    A bitonic network needs only (log n)² passes, each of which compares whole arrays.
    """
    keys = [np.moveaxis(key, axis, -1) for key in keys]
    length = keys[0].shape[-1]
    places = np.arange(length)
    order = np.broadcast_to(places, keys[0].shape).copy()

    def precedes(first: Array, second: Array) -> Array:
        pairs = (np.take_along_axis(key, side, -1) for key in keys for side in (first, second))
        return defined(_body(frame, operation, *pairs))

    for level in range((length - 1).bit_length()):
        for flip in (2 ** (level + 1) - 1, *(2**lower for lower in reversed(range(level)))):
            low = places[(places < places ^ flip) & (places ^ flip < length)]
            left, right = order[..., low], order[..., low ^ flip]
            forward, backward = precedes(left, right), precedes(right, left)
            stays = np.where(forward == backward, left < right, forward)
            order[..., low] = np.where(stays, left, right)
            order[..., low ^ flip] = np.where(stays, right, left)
    return np.moveaxis(order, -1, axis)


@evaluates("iree_linalg_ext.sort")
def _sort(frame: Frame, operation: Operation) -> list[Value]:
    """IREE's sort is not stable, so what travels with equal keys has no defined place."""
    (axis,) = operation.integers("dimension")
    arrays = [np.moveaxis(frame[name], axis, -1) for name, _ in operation.ins or operation.outs]
    order = _order(frame, operation, arrays, -1)
    arrays = [np.take_along_axis(array, order, -1) for array in arrays]
    pairs = [(array[..., :-1], array[..., 1:]) for array in arrays]
    forward = _body(frame, operation, *(side for pair in pairs for side in pair))
    backward = _body(frame, operation, *(side for pair in pairs for side in pair[::-1]))
    is_tied = np.zeros(order.shape, bool)  # with the element before
    is_tied[..., 1:] = defined(forward) == defined(backward)
    runs = np.cumsum(~is_tied).reshape(order.shape)
    error = UnspecifiedError(operation, "may put elements with equal keys in any order")
    results = []
    for array, (left, right) in zip(arrays, pairs, strict=True):
        is_open = np.isin(runs, runs[..., 1:][is_tied[..., 1:] & (left != right)])
        results.append(
            poisoned(np.moveaxis(array, -1, axis), np.moveaxis(is_open, -1, axis), error)
        )
    return results


@evaluates("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
def _top_k(frame: Frame, operation: Operation) -> list[Array]:
    arrays, outputs = _inputs(frame, operation), _outputs(frame, operation)
    (axis,) = operation.integers("dimension")
    is_first_form = operation.name.endswith("topk")
    if not is_first_form and "is_sorted" not in operation.words:
        raise UnsupportedError(operation, "leaves the order of its results open")
    if len(arrays) < len(outputs):
        places = loops.positions_in(loops.whole(arrays[0].shape))[axis]
        arrays.append(
            wrapped(np.broadcast_to(places, arrays[0].shape), _elements(operation.outs)[1])
        )
    if is_first_form and not any(isinstance(output, Poisoned) for output in outputs):
        pairs = zip(arrays, map(defined, outputs), strict=True)  # what they hold competes too
        arrays = [np.concatenate(alike(*pair), axis) for pair in pairs]
    best = _order(frame, operation, arrays[:1], axis).take(range(outputs[0].shape[axis]), axis)
    return [np.take_along_axis(array, best, axis) for array in arrays]


@evaluates("iree_linalg_ext.arg_compare")
def _arg_compare(frame: Frame, operation: Operation) -> list[Array]:
    (values, *given), (axis,) = _inputs(frame, operation), operation.integers("dimension")
    base = sum(frame.integers([name for name, _ in operation.typed_values("index_base")]))
    indices = given[0] if given else loops.positions_in(loops.whole(values.shape))[axis] + base
    candidates = (values, np.broadcast_to(indices, values.shape))
    starts = zip(_outputs(frame, operation), candidates, _elements(operation.outs), strict=True)
    results = [
        np.array(array.take(0, axis) if isinstance(start, Poisoned) else start).astype(
            frame.precision.dtype(element)
        )
        for start, array, element in starts
    ]

    def step(box: Box, best: Sequence[Array]) -> list[Array]:
        wins = _body(frame, operation, values[box], best[0])
        pairs = zip(candidates, best, strict=True)
        return [defined(selected(wins, array[box], old)) for array, old in pairs]

    if values.size:
        carried = [np.expand_dims(result, axis) for result in results]
        loops.fold_in_order(values.shape, [axis], carried, step)
    return results


@evaluates("iree_linalg_ext.scan")
def _scan(frame: Frame, operation: Operation) -> list[Value]:
    (source,), (output, total) = _inputs(frame, operation), _outputs(frame, operation)
    (axis,), element = operation.integers("dimension"), _elements(operation.outs)[0]
    if not source.size:
        return [output, total]
    terms = np.moveaxis(source, axis, 0)
    if operation.attribute("inclusive") == "(false)":
        terms = np.concatenate(alike(defined(total)[None], terms[:-1]))
    result = terms.astype(frame.precision.dtype(element))
    for at in range(1, len(result)):
        total = _body(frame, operation, result[at - 1, ...], result[at, ...])
        result[at] = defined(total)
    return [np.moveaxis(result, 0, axis), total]


@evaluates("iree_linalg_ext.fft")
def _fft(frame: Frame, operation: Operation) -> list[Array]:
    """Compute one stage of butterflies along the last axis."""
    precision, element = frame.precision, _elements(operation.outs)[0]
    stage, *coefficients = _inputs(frame, operation)
    real, imaginary = (defined(value).astype("float64") for value in _outputs(frame, operation))
    half = 2 ** (int(stage) - 1)
    twiddles = np.exp(-1j * np.pi * np.arange(half) / half)
    if coefficients:
        twiddles = coefficients[0].astype("float64") + 1j * coefficients[1].astype("float64")
    pairs = (real + 1j * imaginary).reshape(-1, 2, half)
    kept, turned = pairs[:, :1], pairs[:, 1:] * twiddles
    result = np.concatenate([kept + turned, kept - turned], 1).reshape(real.shape)
    slack = 4 * format_of(element).step * np.abs(turned).repeat(2, 1).reshape(real.shape)
    return [precision.rounded(side, element, slack) for side in (result.real, result.imag)]


@evaluates("iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine")
def _affine(frame: Frame, operation: Operation) -> Array:
    """Convert between floats and integers with a scale and a zero point, in the scale's type."""
    precision, flags = frame.precision, operation.words
    inputs, (output,) = _inputs(frame, operation), _outputs(frame, operation)
    kinds, (element,) = _elements(operation.ins), _elements(operation.outs)
    nest = loops.nest_of(operation, [*inputs, output])
    result = np.empty(output.shape, precision.dtype(element))
    if not result.size:
        return result
    if "input_unsigned" in flags:
        inputs[0] = unsigned(inputs[0], kinds[0])
    if "zp_unsigned" in flags:
        inputs[2] = unsigned(inputs[2], kinds[2])
    *views, target = (
        defined(loops.spread(operation, array, indexing, nest.sizes))
        for array, indexing in zip([*inputs, result], nest.maps, strict=True)
    )
    for box in loops.boxes(nest.sizes, [range(len(nest.sizes))], loops.SMALL_BOX):
        source, scale, *zero = (part(view, box).astype("float64") for view in views)
        if element.startswith("i"):
            steps = np.rint(precision.rounded(source / scale, kinds[1], slack=0.0)) + sum(zero)
            (least,), (most,) = operation.integers("quant_min"), operation.integers("quant_max")
            value = wrapped(np.fmin(np.fmax(steps, least), most).astype("int64"), element)
        else:
            steps = precision.rounded(source - sum(zero), kinds[1])
            value = precision.rounded(steps * scale, element)
        part(target, box)[...] = value
    return result
