"""Makes a module at the `flow` level return what its dispatches read and wrote.

The dispatches are already formed, so watching a value cannot undo a fusion. Values travel through
globals, which reach into loops, other functions and initialisers alike.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.dispatches import Dispatch, Operand
from ci_tools.mlir.parse import ASYNC, Module, Operation, with_resources
from ci_tools.mlir.types import sizes_of
from ci_tools.model.tensors.tensor import Tensor

FUNCTION = "iree_ci_probe"
NEVER_RAN = (1, 1, 1, 1, 1, 1, 7)  # the shape that stands in for the values of an untaken branch
_VIEW = "!hal.buffer_view"
# In one function, the compiler would move the loads of the probes above their stores.
_APART = "attributes {inlining_policy = #util.inline.never}"
_FENCED = ' attributes {iree.reflection = {iree.abi.model = "coarse-fences"}}'
_WRITES_INTO = re.compile(r"(?:flow\.dispatch @|flow\.tensor\.update ).* -> (.*)")
_HAS_LOOP = re.compile(r" (?:scf\.for|scf\.while|cf\.br) ")
_VIEW_OF = re.compile(
    r"(%[\w$.-]+) = (?:flow\.tensor\.(?:reshape|bitcast|clone|barrier|transfer)"
    r"|util\.optimization_barrier)"
    r" (%[\w$.#-]+)"
)
_EMPTY = re.compile(r"%(\w+) = flow\.tensor\.empty : (tensor<(?:[\d?]+x)*(i\d+|b?f\d\w*)>)")


@dataclass(frozen=True)
class Probed:
    """A module whose function also returns the operands and results of some dispatches."""

    text: str
    own_results: int  # then come the values of each dispatch in turn
    copied: frozenset[int]  # values that come back in the first half of a larger tensor

    def values(self, results: Sequence[Tensor]) -> Iterator[Tensor]:
        for index, value in enumerate(results[self.own_results :]):
            doubled = index in self.copied and value.array.shape != NEVER_RAN
            yield Tensor(value.array[0, ...], value.dtype) if doubled else value


def with_probes(
    module: Module,
    function: str | None,
    dispatches: Sequence[Dispatch],
    public: Collection[str] = (),
) -> Probed:
    """Other functions stay callable only if they are named in `public`."""
    texts = [_with_zeros(operation.text).split("\n") for operation in module.operations]
    numbers = {dispatch.position[0] for dispatch in dispatches}
    overwritten = {number: _overwritten_in(module.operations[number].text) for number in numbers}
    count, copied = 0, set()
    for dispatch in dispatches:
        number, row = dispatch.position
        before: list[str] = []
        after: list[str] = []
        for index, value in enumerate(dispatch.values):
            if copy := value.name in overwritten[number] and not value.is_scalar:
                copied.add(count)
            kept = before if index < len(dispatch.operands) else after
            kept += _keep(value, count, copy=copy)
            count += 1
        texts[number][row] = "\n".join([*before, texts[number][row], *after])
    entry = module.function(function)
    for operation, rows in zip(module.operations, texts, strict=True):
        # A public function would be compiled a second time, for callers that never come. But old
        # releases cannot compile an asynchronous one that is private, and so known to get no fence.
        is_kept = (operation.symbol or "").removesuffix(ASYNC) in public
        if operation.symbol != f"{entry.symbol}{ASYNC}" and not is_kept:
            rows[0] = re.sub(r"^util\.func public", "util.func private", rows[0])
    lines = [
        mlir.without_locations(module.header),
        *(f"util.global private mutable @probe{index} : {_VIEW}" for index in range(count)),
        *("\n".join(rows) for rows in texts),
        *_collector(count),
        *_caller(entry, count),
        "}",
    ]
    text = with_resources("\n".join(lines), module.resources)
    return Probed(text, len(entry.signature()[1]), frozenset(copied))


def _caller(entry: Operation, count: int) -> list[str]:
    arguments, results = entry.signature()
    own = [f"%own{index}" for index in range(len(results))]
    seen = [f"%seen{index}" for index in range(count)]
    declared = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    signature = f"({', '.join(arguments.values())}) -> ({', '.join(results)})"
    call = f"({', '.join(arguments)}) : {signature}"
    returned = ", ".join([*results, *[_VIEW] * count])
    assigned = f"{', '.join(own)} = " if own else ""
    fenced = _FENCED if [*arguments.values()][-2:] == ["!hal.fence"] * 2 else ""
    return [
        f"util.func private @iree_ci_enter({declared}) -> ({', '.join(results)}) {_APART} {{",
        f'{assigned}util.call @"{entry.symbol}"{call}',
        f"util.return {', '.join(own)} : {', '.join(results)}" if own else "util.return",
        "}",
        f"util.func public @{FUNCTION}({declared}) -> ({returned}){fenced} {{",
        f"{assigned}util.call @iree_ci_enter{call}",
        f"{', '.join(seen)} = util.call @iree_ci_collect() : () -> ({', '.join([_VIEW] * count)})",
        f"util.return {', '.join([*own, *seen])} : {returned}",
        "}",
    ]


def _collector(count: int) -> list[str]:
    marker = f"tensor<{'x'.join(map(str, NEVER_RAN))}xi32>"
    views = ", ".join([_VIEW] * count)
    lines = [
        f"util.func private @iree_ci_collect() -> ({views}) {_APART} {{",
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
    return [
        *lines,
        f"util.return {', '.join(f'%seen{position}' for position in range(count))} : {views}",
        "}",
    ]


def _with_zeros(text: str) -> str:
    """Zeroes empty tensors, so that a part that no dispatch writes does not look like a fault."""

    def zeros(found: re.Match[str]) -> str:
        name, kind, element = found.groups()
        zero = f"%zero_of_{name} = arith.constant {'0' if element[0] == 'i' else '0.0'} : {element}"
        return f"{zero} %{name} = flow.tensor.splat %zero_of_{name} : {kind}"

    return _EMPTY.sub(zeros, text)


def _overwritten_in(text: str) -> set[str]:
    """List the values whose storage is later written or freed, by this name or through a view."""
    if _HAS_LOOP.search(text):  # which frees what it carries, even if that has been exported
        return set(mlir.VALUE.findall(text))
    names = set(mlir.VALUE.findall(" ".join(_WRITES_INTO.findall(text))))
    for view, source in reversed(_VIEW_OF.findall(text)):
        if view in names:
            names.add(source)
    return names


def _keep(value: Operand, index: int, *, copy: bool) -> list[str]:
    name, kind, sizes, lines = value.name, value.type, value.sizes, []
    if kind == "index":
        lines.append(f"%number{index} = arith.index_cast {name} : index to i64")
        name, kind = f"%number{index}", "i64"
    if value.is_scalar:
        kind = f"tensor<{kind}>"
        lines.append(f"%boxed{index} = flow.tensor.splat {name} : {kind}")
        name = f"%boxed{index}"
    elif copy:
        # The compiler removes a clone, but not a copy into the first half of a larger tensor.
        half, both = (kind.replace("<", f"<{count}x") for count in (1, 2))
        origin = ", ".join([f"%origin{index}"] * (len(sizes_of(kind)) + 1))
        lines += [
            f"%origin{index} = arith.constant 0 : index",
            f"%half{index} = flow.tensor.reshape {name} : {kind}{sizes} -> {half}{sizes}",
            f"%room{index} = flow.tensor.empty : {both}{sizes}",
            f"%copy{index} = flow.tensor.update %half{index}, %room{index}[{origin}]"
            f" : {half}{sizes} -> %room{index} as {both}{sizes}",
        ]
        name, kind = f"%copy{index}", both
    return [
        *lines,
        f"%view{index} = hal.tensor.export {name} : {kind}{sizes} -> {_VIEW}",
        f"util.global.store %view{index}, @probe{index} : {_VIEW}",
    ]
