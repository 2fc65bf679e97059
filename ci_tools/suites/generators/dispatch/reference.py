"""The expected result of a dispatch, and how far from it a correct kernel may be."""

from collections.abc import Mapping

import numpy as np

from ci_tools.model.tensors.dtypes import numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.dispatch.description import (
    ELEMENTWISE,
    MASKED_VALUE,
    QUANTUM,
    SHIFT,
    ZERO_POINT,
    Dispatch,
    Step,
)
from ci_tools.suites.generators.dispatch.element_types import FORMATS, TF32_ERROR
from ci_tools.suites.generators.dispatch.inputs import is_exact, whole_numbers
from ci_tools.suites.generators.dispatch.operations import Contraction

_EXP_ERROR = 2.0**-20  # of a fast exp in f32, for small arguments
_SILU_SLOPE = 1.1  # its steepest
_SILU_UNDERFLOW = 2.0**-12  # where exp overflows f16, the quotient is 0 instead of this


def exact_result(dispatch: Dispatch, arguments: Mapping[str, Array]) -> Array:
    operation, numbers = dispatch.operation, whole_numbers(dispatch)
    assert numbers and is_exact(dispatch) and isinstance(operation, Contraction)
    fits = numbers.largest_sum <= FORMATS["f32"].exact_up_to and not dispatch.epilogue
    operands = _operands(dispatch, arguments, "float32" if fits else "float64")
    value = operation.contract(*operands.values())
    for step in dispatch.steps:
        if step.name not in ELEMENTWISE:
            value = value.astype(numpy_dtype(step.source.dtype)).astype("float64")
        value = _apply(dispatch, step, value, arguments.get(step.argument))
    return value.astype(numpy_dtype(operation.types.result))


def bounded_result(
    dispatch: Dispatch, arguments: Mapping[str, Array], tf32: bool
) -> tuple[Array, Array]:
    """The result and its bound, which is zero wherever no arithmetic reaches."""
    operation = dispatch.operation
    operands = _operands(dispatch, arguments, "float64")
    errors = {name: _operand_error(dispatch, name, tf32) for name in operands}
    if isinstance(operation, Contraction) and whole_numbers(dispatch):
        value = operation.contract(*operands.values())
        bound = np.zeros_like(value)
    else:
        value, bound = operation.reference({**arguments, **operands}, errors)
    for step in dispatch.steps:
        argument = arguments.get(step.argument)
        after = _apply(dispatch, step, value, argument)
        value, bound = after, _carry_bound(dispatch, step, value, bound, after, argument, tf32)
    dtype = operation.types.result
    # Both the kernel's result and ours are rounded, perhaps in opposite directions.
    bound += 2 * FORMATS[dtype].rounding(value) * (bound > 0)
    return value.astype(numpy_dtype(dtype)), bound.astype("float32")


def _operands(dispatch: Dispatch, arguments: Mapping[str, Array], dtype: str) -> dict[str, Array]:
    """The operands after their fusions, without rounding."""
    operands = {}
    for name in dispatch.operation.fusable:
        values, fusion = arguments[name].astype(dtype), dispatch.fusions.get(name)
        if fusion == "shift":
            values += SHIFT
        elif fusion == "exp":
            values = np.exp(values)
        elif fusion == "dequantize":
            values = (values - ZERO_POINT) * QUANTUM
        operands[name] = values
    return operands


def _operand_error(dispatch: Dispatch, name: str, tf32: bool) -> float:
    dtype = dispatch.operation.types.operand
    step = FORMATS[dtype].roundoff
    fused = {"shift": step, "exp": 2 * step + _EXP_ERROR}.get(dispatch.fusions.get(name, ""), 0)
    return fused + (TF32_ERROR if tf32 else 0)


def _apply(dispatch: Dispatch, step: Step, value: Array, argument: Array | None) -> Array:
    result: Array
    if argument is not None:
        argument = argument.astype(value.dtype)
        if step.name == "conv3x3":
            return dispatch.second_convolution(step.source).contract(value, argument)
        if step.name != "bias":
            return np.concatenate([argument, value], step.axes[0])
        result = value + argument.reshape(-1, *[1] * (value.ndim - 1 - step.axes[0]))
    elif step.name == "relu":
        result = np.maximum(value, 0)
    elif step.name == "silu":
        result = value * np.exp(-np.logaddexp(0, -value))
    elif step.name == "pad":
        result = np.pad(value, [(1, 1) if i in step.axes else (0, 0) for i in range(value.ndim)])
    elif step.name == "concat_self":
        result = np.concatenate([-value, 2 * value], step.axes[0])
    else:
        result = np.where(_kept(step), value, MASKED_VALUE)
    return result


def _kept(step: Step) -> Array:
    row, column = (np.indices(step.source.shape, sparse=True)[axis] for axis in step.axes)
    kept: Array = column <= row if step.name == "triangle" else row % 3 != column % 3
    return kept


def _carry_bound(
    dispatch: Dispatch,
    step: Step,
    before: Array,
    bound: Array,
    after: Array,
    argument: Array | None,
    tf32: bool,
) -> Array:
    """The bound after a step, given the one before it."""
    dtype = step.source.dtype
    carried: Array
    if step.name in ("triangle", "stripes"):
        carried = np.where(_kept(step), bound, 0)
    elif step.name in ("bias", "relu"):
        carried = bound + FORMATS[dtype].rounding(after)
    elif step.name == "silu":
        # exp multiplies the relative error of its argument by that argument's size.
        growth = np.where(before < 0, -before, 0) + 4
        own = growth * (FORMATS[dtype].rounding(after) + _EXP_ERROR * np.abs(after))
        carried = _SILU_SLOPE * bound + own + _SILU_UNDERFLOW * (dtype == "f16")
    elif step.name == "conv3x3" and argument is not None:
        second = dispatch.second_convolution(step.source)
        carried = second.contract(bound, np.abs(argument))
        carried += second.bound(before, argument, TF32_ERROR if tf32 else 0)
    else:  # values only move, and what joins them is exact
        carried = np.abs(_apply(dispatch, step, bound, None if argument is None else 0 * argument))
    return carried
