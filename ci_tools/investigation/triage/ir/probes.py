"""Makes a module at the `flow` level return what its dispatches read and wrote.

The dispatches are already formed, so watching a value cannot undo a fusion. Values travel through
globals, which reach into loops, other functions and initialisers alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ci_tools.investigation.triage.ir import text as mlir
from ci_tools.investigation.triage.ir.dispatches import Dispatch, Operand
from ci_tools.investigation.triage.ir.reading import function_named, signature_of
from ci_tools.investigation.triage.ir.text import Module

FUNCTION = "iree_ci_probe"
NEVER_RAN = (1, 1, 1, 1, 1, 1, 7)  # the shape that stands in for the values of an untaken branch
_VIEW = "!hal.buffer_view"


@dataclass(frozen=True)
class Probed:
    text: str
    own_results: int  # then come the values of each dispatch in turn
    probes: int


def with_probes(module: Module, function: str | None, dispatches: Sequence[Dispatch]) -> Probed:
    texts = [operation.text.split("\n") for operation in module.operations]
    count = 0
    for dispatch in dispatches:
        number, row = dispatch.position
        before, after = [], []
        for index, value in enumerate(dispatch.values):
            (before if index < len(dispatch.operands) else after).extend(_keep(value, count))
            count += 1
        texts[number][row] = "\n".join([*before, texts[number][row], *after])
    entry = function_named(module, function)
    arguments, results = signature_of(entry)
    own = [f"%own{index}" for index in range(len(results))]
    marker = f"tensor<{'x'.join(map(str, NEVER_RAN))}xi32>"
    signature = f"({', '.join(arguments.values())}) -> ({', '.join(results)})"
    call = f'util.call @"{entry.symbol}"({", ".join(arguments)}) : {signature}'
    body = [
        f"{', '.join(own)} = {call}" if own else call,
        f"%null = util.null : {_VIEW}",
        "%zero = arith.constant 0 : i32",
        f"%zeros = flow.tensor.splat %zero : {marker}",
        f"%marker = hal.tensor.export %zeros : {marker} -> {_VIEW}",
    ]
    for index in range(count):
        body += [
            f"%kept{index} = util.global.load @probe{index} : {_VIEW}",
            f"%unset{index} = util.cmp.eq %kept{index}, %null : {_VIEW}",
            f"%seen{index} = arith.select %unset{index}, %marker, %kept{index} : {_VIEW}",
        ]
    returned = ", ".join([*results, *[_VIEW] * count])
    names = ", ".join([*own, *(f"%seen{index}" for index in range(count))])
    declared = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    lines = [
        mlir.without_locations(module.header),
        *(f"util.global private mutable @probe{index} : {_VIEW}" for index in range(count)),
        *("\n".join(text) for text in texts),
        f"util.func public @{FUNCTION}({declared}) -> ({returned}) {{",
        *body,
        f"util.return {names} : {returned}",
        "}}",
    ]
    return Probed(mlir.with_resources("\n".join(lines), module.resources), len(results), count)


def _keep(value: Operand, index: int) -> list[str]:
    name, kind, lines = value.name, value.type, []
    if kind == "index":
        lines.append(f"%number{index} = arith.index_cast {name} : index to i64")
        name, kind = f"%number{index}", "i64"
    if value.is_scalar:
        kind = f"tensor<{kind}>"
        lines.append(f"%boxed{index} = flow.tensor.splat {name} : {kind}")
        name = f"%boxed{index}"
    return [
        *lines,
        f"%view{index} = hal.tensor.export {name} : {kind}{value.sizes} -> {_VIEW}",
        f"util.global.store %view{index}, @probe{index} : {_VIEW}",
    ]
