"""Writes a dispatch's MLIR and expected result. Stored results name these recipes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ci_tools.mlir.write import (
    FunctionWriter,
    Node,
    arithmetic,
    constant,
    conversion,
    row_and_column,
)
from ci_tools.model.tensors.dtypes import TensorType, is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import Array, Tensor, read_raw, write_raw
from ci_tools.suites.generators.dispatch.description import (
    ELEMENTWISE,
    MASKED_VALUE,
    QUANTUM,
    SHIFT,
    ZERO_POINT,
    Dispatch,
    EpilogueStep,
    Fusion,
)
from ci_tools.suites.generators.dispatch.element_types import FORMATS, TF32_ERROR
from ci_tools.suites.generators.dispatch.inputs import draw, is_exact, whole_numbers
from ci_tools.suites.generators.dispatch.operations import Contraction

_EXP_ERROR = 2.0**-20  # of a fast exp in f32, for small arguments
_SILU_SLOPE = 1.1  # its steepest
_SILU_UNDERFLOW = 2.0**-12  # where exp overflows f16, the quotient is 0 instead of this


def mlir_of(
    dispatch: Dispatch, function: str = "main", attributes: str = "", preamble: str = ""
) -> str:
    """Return the program. `attributes` are `name = value` pairs for its root operation.

    `preamble` comes before the function, and can define the aliases that they use.
    """
    operation, body = dispatch.operation, FunctionWriter()
    arguments = {name: body.argument(name, kind) for name, kind in dispatch.arguments.items()}
    operands = [
        _fused(body, arguments[name], dispatch.fusions.get(name), kind.dtype)
        for name, kind in operation.operands.items()
    ]
    value = operation.write(body, operands, attributes)
    for step in dispatch.steps:
        source = body.cast(value, step.source.dtype)
        value = _epilogue(body, dispatch, step, source, arguments.get(step.argument))
    value = body.cast(value, operation.types.result)
    if dispatch.force_fusion:
        value = body.as_one_dispatch(value)
    return "\n".join([f"// {dispatch.name}", *preamble.splitlines(), body.text(function, value)])


def _fused(body: FunctionWriter, source: Node, fusion: Fusion | None, dtype: str) -> Node:
    if fusion is None:
        return source
    lines = {
        "shift": [
            f"%shift = {constant(SHIFT, dtype)}",
            f"%r = {arithmetic('add', dtype)} %a, %shift : {dtype}",
        ],
        "exp": [f"%r = math.exp %a : {dtype}"],
        "dequantize": [
            f"%zero_point = {constant(ZERO_POINT, dtype)}",
            f"%quantum = {constant(QUANTUM, dtype)}",
            f"%stored = {conversion('%a', 'i8', dtype)}",
            f"%steps = arith.subf %stored, %zero_point : {dtype}",
            f"%r = arith.mulf %steps, %quantum : {dtype}",
        ],
    }[fusion]
    return body.elementwise(source, dtype, lines, f"{fusion}_{source.name[1:]}")


def _index_test(step: EpilogueStep) -> list[str]:
    """Return lines that define %kept, which is false above the diagonal or on a stripe."""
    lines = row_and_column(*step.axes)
    if step.name == "triangle":
        return [*lines, "%kept = arith.cmpi ule, %column, %row : index"]
    # A period of three, since every tile size is a multiple of two and would hide a lost offset.
    return [
        *lines,
        "%period = arith.constant 3 : index",
        "%row_phase = arith.remui %row, %period : index",
        "%column_phase = arith.remui %column, %period : index",
        "%kept = arith.cmpi ne, %row_phase, %column_phase : index",
    ]


def _epilogue(
    body: FunctionWriter,
    dispatch: Dispatch,
    step: EpilogueStep,
    source: Node,
    argument: Node | None,
) -> Node:
    dtype = source.dtype
    if step.name == "pad":
        return body.pad(source, step.axes, 1, 1)
    if step.name == "concat_self":
        # The first part is computed from the second, an order that IREE 3.4 mixed up.
        twice = f"{arithmetic('add', dtype)} {source.name}, {source.name} : $T"
        doubled = body.emit(twice, source.shape, dtype, "doubled")
        back = f"{arithmetic('sub', dtype)} {source.name}, {doubled.name} : $T"
        return body.concat(body.emit(back, source.shape, dtype, "negated"), doubled, step.axes[0])
    if argument is None:
        return body.elementwise(source, dtype, _activation(step, dtype), step.name)
    if step.name == "bias":
        line = f"%r = {arithmetic('add', dtype)} %a, %b : {dtype}"
        axes = "".join(f"d{axis}" for axis in range(len(source.shape)))
        indices = f"{axes},d{step.axes[0]}->{axes}"
        return body.generic(indices, [source, argument], dtype, [line], "biased")
    if step.name == "conv3x3":
        return dispatch.second_convolution(step.source).write(body, [source, argument], "")
    return body.concat(argument, source, step.axes[0])


def _activation(step: EpilogueStep, dtype: str) -> list[str]:
    if step.name == "relu":
        larger = "arith.maxsi" if is_integer(dtype) else "arith.maximumf"
        return [f"%floor = {constant(0, dtype)}", f"%r = {larger} %a, %floor : {dtype}"]
    if step.name == "silu":
        return [
            f"%one = {constant(1, dtype)}",
            f"%negated = arith.negf %a : {dtype}",
            f"%decay = math.exp %negated : {dtype}",
            f"%divisor = arith.addf %decay, %one : {dtype}",
            f"%r = arith.divf %a, %divisor : {dtype}",
        ]
    return [
        *_index_test(step),
        f"%masked = {constant(MASKED_VALUE, dtype)}",
        f"%r = arith.select %kept, %a, %masked : {dtype}",
    ]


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
    """Return the result and its bound, which is zero wherever no arithmetic reaches."""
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
    """Return the operands after their fusions, without rounding."""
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


def _apply(dispatch: Dispatch, step: EpilogueStep, value: Array, argument: Array | None) -> Array:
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


def _kept(step: EpilogueStep) -> Array:
    row, column = (np.indices(step.source.shape, sparse=True)[axis] for axis in step.axes)
    kept: Array = column <= row if step.name == "triangle" else row % 3 != column % 3
    return kept


def _carry_bound(
    dispatch: Dispatch,
    step: EpilogueStep,
    before: Array,
    bound: Array,
    after: Array,
    argument: Array | None,
    tf32: bool,
) -> Array:
    """Return the bound after a step, given the one before it."""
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
        carried = _SILU_SLOPE * bound + own + (_SILU_UNDERFLOW if dtype == "f16" else 0)
    elif step.name == "conv3x3" and argument is not None:
        second = dispatch.second_convolution(step.source)
        carried = second.contract(bound, np.abs(argument))
        carried += second.bound(before, argument, TF32_ERROR if tf32 else 0)
    else:  # values only move, and what joins them is exact
        carried = np.abs(_apply(dispatch, step, bound, None if argument is None else 0 * argument))
    return carried


def write_program(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    text = mlir_of(_dispatch(params), params["function"], params["attributes"], params["preamble"])
    path.write_text(text, encoding="utf-8")


def write_argument(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    write_raw(Tensor.of(draw(_dispatch(params), params["argument"])), path)


def write_exact(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    dispatch = _dispatch(params)
    write_raw(Tensor.of(exact_result(dispatch, _arguments(dispatch, needs))), path)


def write_bounded(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    """Write the result and then its bound, which come from one computation."""
    dispatch = _dispatch(params)
    with path.open("wb") as stream:
        for array in bounded_result(dispatch, _arguments(dispatch, needs), params["tf32"]):
            stream.write(np.ascontiguousarray(array).view("uint8").data)


def write_part(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    write_raw(read_raw(needs[0], TensorType.parse(params["type"]), params["offset"]), path)


def _dispatch(params: dict[str, Any]) -> Dispatch:
    return msgspec.convert(params["dispatch"], Dispatch)


def _arguments(dispatch: Dispatch, paths: Sequence[Path]) -> dict[str, Array]:
    return {
        name: read_raw(path, kind).array
        for (name, kind), path in zip(dispatch.arguments.items(), paths, strict=True)
    }


RECIPES = {
    "program": write_program,
    "argument": write_argument,
    "exact": write_exact,
    "bounded": write_bounded,
    "part": write_part,
}
