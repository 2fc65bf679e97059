"""Draws a dispatch's inputs: where possible, whole numbers so small that no sum rounds."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.description import SHIFT, ZERO_POINT, Dispatch
from ci_tools.suites.generators.dispatch.element_types import FORMATS, summing_error
from ci_tools.suites.generators.dispatch.operations import Contraction
from ci_tools.suites.generators.dispatch.operations.base import random_integers
from ci_tools.util.errors import UsageError

_EXTRA_MAGNITUDE = 7  # of a bias, or of a tensor that is concatenated
_OFFSETS = {"shift": SHIFT, "dequantize": -ZERO_POINT}
_TF32_EXACT_UP_TO = 1 << 11
_LARGEST_F16 = 65504


@dataclass(frozen=True)
class WholeNumbers:
    """Both operands lie in -magnitude..magnitude, and no partial sum goes beyond `largest_sum`."""

    magnitude: int
    terms: int  # nonzero products per sum; the rest of the second operand is set to zero
    largest_sum: int


def draw(dispatch: Dispatch, name: str) -> Array:
    """Draw an argument from a random stream of its own, so that swapped operands cannot pass."""
    random = np.random.default_rng([dispatch.seed, zlib.crc32(name.encode())])
    operation, kind = dispatch.operation, dispatch.arguments[name]
    if name not in operation.operands:
        return random_integers(random, kind, 1 if name.startswith("next") else _EXTRA_MAGNITUDE)
    if not (isinstance(operation, Contraction) and (numbers := whole_numbers(dispatch))):
        return operation.draw(random, name, kind, dispatch.fusions.get(name))
    values = random_integers(random, kind, numbers.magnitude)
    if numbers.terms < operation.depth and name == list(operation.operands)[1]:
        # Each sum keeps `terms` products, at places of its own.
        sums = (kind.size // operation.depth, operation.depth)
        pattern = np.broadcast_to(np.arange(operation.depth) < numbers.terms, sums)
        kept = operation.as_second_operand(random.permuted(pattern, axis=1))
        values[~kept.reshape(kind.shape)] = 0
    return values


def whole_numbers(dispatch: Dispatch) -> WholeNumbers | None:
    """Return the range of inputs for an exact check, or None where there is none."""
    operation = dispatch.operation
    if not isinstance(operation, Contraction) or dispatch.data == "real":
        return None
    if "exp" in dispatch.fusions.values():
        return None
    offsets, room = _offsets(dispatch), _room(dispatch, operation)
    widest = {"i8": 127 - max(offsets), "f32": 7}.get(operation.types.operand, 3)
    for magnitude in range(widest, 0, -1):
        largest = math.prod(magnitude + offset for offset in offsets) * operation.depth
        if largest <= room:
            return WholeNumbers(magnitude, operation.depth, largest)
    terms = room // (1 + offsets[0])
    return WholeNumbers(1, terms, room) if terms > 0 and not offsets[1] else None


def is_exact(dispatch: Dispatch) -> bool:
    """Return whether every correct kernel gives the same bits."""
    rounds = "silu" in dispatch.epilogue or dispatch.epilogue.count("conv3x3") > 1
    return not rounds and whole_numbers(dispatch) is not None


def require_checkable(dispatch: Dispatch) -> None:
    """Refuse a dispatch whose bound would be as large as its results, and so check nothing."""
    operation = dispatch.operation
    if not isinstance(operation, Contraction) or whole_numbers(dispatch):
        return
    depth, accumulator = operation.depth, operation.types.accumulator
    loose = accumulator == "i32" or summing_error(depth, accumulator) * math.sqrt(depth) > 0.25
    typical_sum = depth * math.prod(_offsets(dispatch))
    if loose or (operation.types.result == "f16" and typical_sum > _LARGEST_F16 // 2):
        problem = f"{dispatch.name} cannot be checked: {depth:,} such products are too many"
        fix = "Use wider types, a shorter sum, or whole numbers with nothing fused"
        raise UsageError(f"{problem} for {accumulator if loose else 'f16'}. {fix}.")


def _offsets(dispatch: Dispatch) -> list[int]:
    """Return how far each operand's fusion moves it, counted in its smallest steps."""
    return [_OFFSETS.get(dispatch.fusions.get(name, ""), 0) for name in dispatch.operation.operands]


def _room(dispatch: Dispatch, operation: Contraction) -> int:
    """Return how large a sum may be, for it and all that follows it to be exact."""
    accumulator = operation.types.accumulator
    room = FORMATS[accumulator].exact_up_to - (accumulator == "i32")
    for step in dispatch.steps:
        if step.name == "conv3x3":  # whose filter is -1, 0 or 1
            depth = dispatch.second_convolution(step.source).depth
            room = min(_TF32_EXACT_UP_TO, FORMATS["f32"].exact_up_to // depth)
    # A result that overflows would match whatever the sum was.
    if largest := {"f16": _LARGEST_F16, "i32": room}.get(operation.types.result):
        room = min(room, largest >> dispatch.epilogue.count("concat_self"))
    # Dequantised operands count in halves, so a bias takes up to four times the room.
    return room - 4 * _EXTRA_MAGNITUDE * dispatch.epilogue.count("bias")
