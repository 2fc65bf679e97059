"""Finds the dispatches of a module compiled to the `flow` phase, and extracts one to run alone."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.parse import Module, Operation, reachable, with_resources
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import element_of, sizes_of, with_shape
from ci_tools.model.tensors.tensor import Tensor

_CALL = re.compile(
    rf" *%.* = flow\.dispatch {mlir.SYMBOL.pattern}::{mlir.SYMBOL.pattern}(?:\[([^\]]*)\])?"
    r"\(([^)]*)\)(?: \{.*\})? : (\(.*)"
)
_BINDING = re.compile(r"!\w+\.dispatch\.tensor<(\w+):(.*)>")
_WINDOW = r"offsets = (\[.*?\]), sizes = (\[.*?\]), strides = (\[.*?\])"
_LOAD = re.compile(rf"(\S+) = \w+\.dispatch\.tensor\.load (\S+), {_WINDOW} : .* -> (.*)")
_STORE = re.compile(rf"\w+\.dispatch\.tensor\.store (\S+), (\S+), {_WINDOW} : (.*?) -> ")
_SAME = re.compile(r"(\S+) = \w+\.dispatch\.(?:workload\.ordinal|tie_shape) (%[\w$.#-]+)")
_SCALAR = re.compile(r"index|i1|i8|i16|i32|i64|f16|bf16|f32|f64")


@dataclass(frozen=True)
class Operand:
    """A value that a dispatch takes or returns."""

    name: str
    type: str
    sizes: str = ""  # the dynamic ones, as in {%0, %1}

    @property
    def is_scalar(self) -> bool:
        return bool(_SCALAR.fullmatch(self.type))


@dataclass(frozen=True)
class Dispatch:
    """One `flow.dispatch`. Those with the same code share an executable, and so a name."""

    index: int
    executable: str
    name: str
    operands: tuple[Operand, ...]
    results: tuple[Operand, ...]
    tied: tuple[int | None, ...]  # for each result, the operand whose storage it takes over
    position: tuple[int, int]  # the index of a top-level operation, and of a line in it
    places: frozenset[str]  # its source locations
    workload: tuple[str, ...] = ()  # the values from which its number of workgroups follows

    @property
    def values(self) -> tuple[Operand, ...]:
        return (*self.operands, *self.results)

    @property
    def is_observable(self) -> bool:
        """Say whether all its values can be read. Only the target knows an encoding's layout."""
        return all(value.is_scalar or element_of(value.type) for value in self.values)

    @property
    def elements(self) -> int:
        return sum(math.prod(size or 1 for size in sizes_of(value.type)) for value in self.values)


@mlir.reading("a call")
def find_dispatches(module: Module, function: str | None) -> list[Dispatch]:
    """List the dispatches of the function, its callees and its initialisers, in textual order."""
    entry = module.function(function).symbol or ""
    used = {id(operation) for operation in reachable(module.operations, {entry})}
    found: list[Dispatch] = []
    for number, operation in enumerate(module.operations):
        if id(operation) in used and not operation.located.startswith("flow.executable"):
            found += _calls(module, number, len(found))
    return found


@mlir.reading("an executable")
def kernel_of(module: Module, dispatch: Dispatch) -> Operation:
    """Return the function, inside the executable, that the dispatch runs."""
    for inner in module.by_symbol[dispatch.executable].body:
        for function in inner.body if inner.located.startswith("builtin.module") else ():
            if function.symbol == dispatch.name:
                return function
    raise UnreadableError(f"{dispatch.name} has no source")


@mlir.reading("a dispatch")
def standalone(module: Module, dispatch: Dispatch, seen: Sequence[Tensor], symbol: str) -> str:
    """Write a program whose function `symbol` computes the dispatch from its tensor operands.

    `seen` holds the operands and results of one real call, which fix the sizes and the scalars.
    """
    kernel = kernel_of(module, dispatch)
    count = len(dispatch.operands)
    untied = [seen[count + index] for index, tie in enumerate(dispatch.tied) if tie is None]
    parameters = kernel.signature()[0]
    if len(parameters) != count + len(untied):
        raise UnreadableError(f"the arguments of {dispatch.name} do not fit its call")
    arguments, lines, types, static = [], [], {}, {}
    for index, (name, value) in enumerate(zip(parameters, [*seen[:count], *untied], strict=True)):
        if not (binding := _BINDING.fullmatch(parameters[name])):
            lines.append(f"{name} = arith.constant {_literal(value, parameters[name])}")
            continue
        types[name], static[name] = binding[2], with_shape(binding[2], value.array.shape)
        if index < count:
            arguments.append(f"%given{index}: {static[name]}")
        else:
            lines.append(f"%given{index} = tensor.empty() : {static[name]}")
        lines.append(f"{name} = tensor.cast %given{index} : {static[name]} to {types[name]}")
    latest = {name: name for name in types}
    lines += _on_tensors(kernel.body[:-1], types, latest)
    fresh = iter(list(parameters)[count:])
    written = [next(fresh) if tie is None else list(parameters)[tie] for tie in dispatch.tied]
    for index, name in enumerate(written):
        lines.append(f"%made{index} = tensor.cast {latest[name]} : {types[name]} to {static[name]}")
    returned = ", ".join(static[name] for name in written)
    lines.append(
        f"return {', '.join(f'%made{index}' for index in range(len(written)))} : {returned}"
    )
    body = mlir.indented("\n".join(lines))
    code = f"func.func @{symbol}({', '.join(arguments)}) -> ({returned}) {{\n{body}\n}}"
    return with_resources(code, module.resources)


def _on_tensors(
    body: Sequence[Operation], types: Mapping[str, str], latest: dict[str, str]
) -> Iterator[str]:
    """Rewrite loads and stores as tensor slices. `latest` tracks each binding's last value."""
    same: dict[str, str] = {}
    for number, operation in enumerate(body):
        text = mlir.renamed(operation.text, same)
        if found := _SAME.match(text):
            same[found[1]] = found[2]
        elif found := _LOAD.match(text):
            name, source, *window, kind = found.groups()
            sliced = f"{latest[source]}{' '.join(window)} : {types[source]} to {kind}"
            yield f"{name} = tensor.extract_slice {sliced}"
        elif found := _STORE.match(text):
            name, target, *window, kind = found.groups()
            into = f"{latest[target]}{' '.join(window)} : {kind} into {types[target]}"
            latest[target] = f"%stored{number}"
            yield f"{latest[target]} = tensor.insert_slice {name} into {into}"
        else:
            yield text


def _literal(value: Tensor, kind: str) -> str:
    if kind == "i1":
        return "true" if value.array.item() else "false"
    if kind.startswith("i"):
        return f"{int(value.array.item())} : {kind}"
    return f"0x{value.array.tobytes()[::-1].hex()} : {kind}"


def _calls(module: Module, number: int, first: int) -> Iterator[Dispatch]:
    for row, line in enumerate(module.operations[number].located.split("\n")):
        found = _CALL.match(mlir.without_locations(line)) if " flow.dispatch @" in line else None
        if not found:
            continue
        taken, given = map(mlir.type_list, mlir.split_list(found[5], "->"))
        names = mlir.split_list(found[4])
        operands = [_operand(name, kind) for name, kind in zip(names, taken, strict=True)]
        results, tied = [], []
        for name, kind in zip(mlir.results_of(line.strip()), given, strict=True):
            tie = mlir.VALUE.match(kind)
            tied.append(names.index(tie[0]) if tie else None)
            if tie:
                rest = kind[tie.end() :]
                own = operands[names.index(tie[0])].type + rest
                kind = rest.removeprefix(" as ") if rest.startswith(" as ") else own
            results.append(_operand(name, kind))
        executable, entry = (symbol.strip('"') for symbol in found.group(1, 2))
        values = (tuple(operands), tuple(results), tuple(tied))
        where = ((number, row), module.places(line))
        yield Dispatch(
            first, executable, entry, *values, *where, (*mlir.split_list(found[3] or ""),)
        )
        first += 1


def _operand(name: str, kind: str) -> Operand:
    plain, brace, sizes = kind.partition("{%")
    return Operand(name, plain, brace + sizes)
