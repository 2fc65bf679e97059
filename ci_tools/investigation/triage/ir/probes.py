"""Makes a module at the `flow` level return what its dispatches read and wrote.

The dispatches are already formed, so watching a value cannot undo a fusion. Values travel through
globals, which reach into loops, other functions and initialisers alike.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ci_tools.investigation.triage.ir import text as mlir
from ci_tools.investigation.triage.ir.dispatches import Dispatch, Operand
from ci_tools.investigation.triage.ir.reading import function_named, signature_of
from ci_tools.investigation.triage.ir.text import Module, Operation

FUNCTION = "iree_ci_probe"
NEVER_RAN = (1, 1, 1, 1, 1, 1, 7)  # the shape that stands in for the values of an untaken branch
_VIEW = "!hal.buffer_view"
_EMPTY = re.compile(r"%(\w+) = flow\.tensor\.empty : (tensor<(?:[\d?]+x)*(i\d+|b?f\d\w*)>)")


@dataclass(frozen=True)
class Probed:
    text: str
    own_results: int  # then come the values of each dispatch in turn


def with_probes(module: Module, function: str | None, dispatches: Sequence[Dispatch]) -> Probed:
    texts = [operation.text.split("\n") for operation in module.operations]
    count = 0
    for dispatch in dispatches:
        number, row = dispatch.position
        before: list[str] = []
        after: list[str] = []
        for index, value in enumerate(dispatch.values):
            (before if index < len(dispatch.operands) else after).extend(_keep(value, count))
            count += 1
        texts[number][row] = "\n".join([*before, texts[number][row], *after])
    lines = [
        mlir.without_locations(module.header),
        *(f"util.global private mutable @probe{index} : {_VIEW}" for index in range(count)),
        *(_with_zeros("\n".join(text)) for text in texts),
        *_collector(count),
        *_caller(entry := function_named(module, function), count),
        "}",
    ]
    text = mlir.with_resources("\n".join(lines), module.resources)
    return Probed(text, len(signature_of(entry)[1]))


def _caller(entry: Operation, count: int) -> list[str]:
    arguments, results = signature_of(entry)
    own = [f"%own{index}" for index in range(len(results))]
    seen = [f"%seen{index}" for index in range(count)]
    declared = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    signature = f"({', '.join(arguments.values())}) -> ({', '.join(results)})"
    call = f'util.call @"{entry.symbol}"({", ".join(arguments)}) : {signature}'
    returned = ", ".join([*results, *[_VIEW] * count])
    return [
        f"util.func public @{FUNCTION}({declared}) -> ({returned}) {{",
        f"{', '.join(own)} = {call}" if own else call,
        f"{', '.join(seen)} = util.call @iree_ci_collect() : () -> ({', '.join([_VIEW] * count)})",
        f"util.return {', '.join([*own, *seen])} : {returned}",
        "}",
    ]


def _collector(count: int) -> list[str]:
    """Never inlined, or the compiler would move its loads above the stores in a loop."""
    marker = f"tensor<{'x'.join(map(str, NEVER_RAN))}xi32>"
    views = ", ".join([_VIEW] * count)
    lines = [
        f"util.func private @iree_ci_collect() -> ({views})",
        "attributes {inlining_policy = #util.inline.never} {",
        f"%null = util.null : {_VIEW}",
        "%zero = arith.constant 0 : i32",
        f"%zeros = flow.tensor.splat %zero : {marker}",
        f"%marker = hal.tensor.export %zeros : {marker} -> {_VIEW}",
    ]
    for index in range(count):
        lines += [
            f"%kept{index} = util.global.load @probe{index} : {_VIEW}",
            f"%unset{index} = util.cmp.eq %kept{index}, %null : {_VIEW}",
            f"%seen{index} = arith.select %unset{index}, %marker, %kept{index} : {_VIEW}",
        ]
    return [*lines, f"util.return {', '.join(f'%seen{it}' for it in range(count))} : {views}", "}"]


def _with_zeros(text: str) -> str:
    """A dispatch may fill only part of an empty tensor, and the rest must not look like a fault."""

    def zeros(found: re.Match[str]) -> str:
        name, kind, element = found.groups()
        zero = f"%zero_of_{name} = arith.constant {'0' if element[0] == 'i' else '0.0'} : {element}"
        return f"{zero}\n%{name} = flow.tensor.splat %zero_of_{name} : {kind}"

    return _EMPTY.sub(zeros, text)


def _keep(value: Operand, index: int) -> list[str]:
    name, kind, lines = value.name, value.type, []
    if kind == "index":
        lines.append(f"%number{index} = arith.index_cast {name} : index to i64")
        name, kind = f"%number{index}", "i64"
    if value.is_scalar:
        kind = f"tensor<{kind}>"
        lines.append(f"%boxed{index} = flow.tensor.splat {name} : {kind}")
        name = f"%boxed{index}"
    else:
        # A later dispatch may write into the same storage. The barrier keeps the copy a copy.
        lines.append(f"%copy{index} = flow.tensor.clone {name} : {kind}{value.sizes}")
        lines.append(f"%held{index} = util.optimization_barrier %copy{index} : {kind}")
        name = f"%held{index}"
    return [
        *lines,
        f"%view{index} = hal.tensor.export {name} : {kind}{value.sizes} -> {_VIEW}",
        f"util.global.store %view{index}, @probe{index} : {_VIEW}",
    ]
