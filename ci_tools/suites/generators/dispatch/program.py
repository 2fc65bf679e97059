"""The MLIR of a dispatch: its fused producers, its operation and its epilogue."""

from ci_tools.mlir.write import Function, Node, arithmetic, constant, conversion, row_and_column
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.suites.generators.dispatch.description import (
    MASKED_VALUE,
    QUANTUM,
    SHIFT,
    ZERO_POINT,
    Dispatch,
    Fusion,
    Step,
    dispatch_of,
)
from ci_tools.suites.generators.dispatch.operations import AnyOperation


def mlir_of(
    subject: Dispatch | AnyOperation,
    function: str = "main",
    attributes: str = "",
    preamble: str = "",
) -> str:
    """`attributes` are `name = value` pairs for the root operation, without braces.

    `preamble` comes before the function, and can define the aliases that they use.
    """
    dispatch = dispatch_of(subject)
    operation, body = dispatch.operation, Function()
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


def _fused(body: Function, source: Node, fusion: Fusion | None, dtype: str) -> Node:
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


def _index_test(step: Step) -> list[str]:
    """Lines that define %kept, which is false above the diagonal or on a stripe."""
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
    body: Function, dispatch: Dispatch, step: Step, source: Node, argument: Node | None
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


def _activation(step: Step, dtype: str) -> list[str]:
    if step.name == "relu":
        larger = "arith.maxsi" if is_integer(dtype) else "arith.maximumf"
        return [
            f"%floor = {constant(0, dtype)}",
            f"%r = {larger} %a, %floor : {dtype}",
        ]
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
