"""Simplifies a function: its steps, its sizes, its branches, its loops and its generics."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.parse import Block, Module, Operation
from ci_tools.mlir.program import Program
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import float_types_in, sizes_of

_BEFORE_THE_TYPE = re.compile(r" -> | : | to | into ")
_BLOCK_ARGUMENT = re.compile(r"(%[\w$.-]+): (.*)")
_CARRIED = re.compile(r"(?:iter_args|while ?)\((%[^()]*)\)")
_HAS_COMBINER = re.compile(r"reduce|scatter|scan|sort|topk|arg_compare")
_DROPPABLE = re.compile(
    r"(?P<result>%[\w$.-]+):\d+(?P<head> = (?:scf\.for .* iter_args|stablehlo\.while))"
    r"\((?P<pairs>[^()]*)\)(?P<open> -> \(| : )(?P<types>.*?)(?P<rest>\).*| attributes .*|)"
)
_CONTROL_FLOW = re.compile(r"\bs?cf\.(?:if|for|while|index_switch|br|cond_br|switch) ")
# For iree-opt. It folds nothing, since a folding could be where the fault lies.
TO_BLOCKS = (
    "--pass-pipeline=builtin.module(inline{default-pipeline=},util.func(iree-top-level-scf-to-cfg))"
)
_WIDEST_WINDOW = 7
# Other sizes or indices could send these out of bounds, where any result is allowed.
_INDEXED = re.compile(
    r"tensor\.extract |[gG]ather|[sS]catter|embedding|aten\.index|dynamic_\w*slice"
)
_WHILE = re.compile(r"\.while\b|prim\.Loop")
_MOST_PATHS = 4
_MOST_VISITS = 4  # of the average block
_GENERIC = re.compile(
    r"(?P<result>%\w+) = linalg\.generic \{indexing_maps = \[(?P<maps>.*)\], iterator_types = "
    r"\[[^\]]*\]\} ins\((?P<inputs>[^:]*) : (?P<types>.*)\) outs\(.*\) \{\n"
    r"\^bb0\((?P<scalars>.*)\):\n"
    r" +(?P<value>%\w+) = (?P<name>(?:arith|math)\.\w+) (?P<operands>%[\w%, ]+) : \w+\n"
    r" +linalg\.yield (?P=value) : \w+\n"
    r"\} -> (?P<type>.*)"
)


@dataclass(frozen=True)
class Bypass:
    """A statement in which one nested operation's result is replaced by an earlier value."""

    text: str
    operation: str
    identity: tuple[str, ...]  # stays the same while other operations go


def _type_of(operation: Operation) -> str:
    """Guess its result's type. Where that is wrong, the compiler refuses the candidate."""
    last = _BEFORE_THE_TYPE.split(operation.text.rpartition("\n")[2])[-1]
    return (mlir.split_list(last) or [""])[-1]


def bypasses(
    program: Program, step: Operation, allowed: Callable[[str], bool], *, same_values: bool = False
) -> Iterator[Bypass]:
    """Yield programs that skip an operation whose type is `allowed`, the last one first.

    With `same_values`, any two right compiles of the result must still agree.
    """
    lines = step.text.split("\n")
    placed = _nested_in(lines)
    every = [operation for _, operation in placed]
    undefined = {
        statement.results[0] for statement in program.statements if statement.name == "tensor.empty"
    }
    undefined |= {operation.results[0] for operation in every if operation.name == "tensor.empty"}
    for block, nested in reversed(placed):
        if len(nested.results) != 1 or not allowed(_type_of(nested)):
            continue
        if same_values and _combines(nested, step, every):
            continue
        (result,) = nested.results
        earlier = [
            other
            for around, other in placed
            if other.end <= nested.line and nested.line in around.lines
        ]
        for other in _replacements(nested, earlier, _types(program, lines[: nested.line], earlier)):
            if other not in undefined and not other.startswith("%out"):
                scope = lines[nested.end : block.lines.stop]
                rest = [mlir.renamed(line, {result: other}) for line in scope]
                kept = [*lines[: nested.line], *rest, *lines[block.lines.stop :]]
                opener = lines[block.lines.start - 1].partition("(")[0]
                yield Bypass(_without_unused(kept), nested.name, (opener, result, other))


def without_carried(program: Program, loop: Operation, index: int) -> Program | None:
    """Return the program in which one value that the loop carries keeps its initial value.

    None if this is no such loop, or if its end depends on that value.
    """
    first, *body = loop.text.split("\n")
    if not (found := _DROPPABLE.fullmatch(first)) or len(loop.results) < 2:
        return None
    pairs, types = mlir.split_list(found["pairs"]), mlir.split_list(found["types"])
    carried, initial = pairs[index].split(" = ")
    condition, is_while, _ = "\n".join(body).partition("\n} do {")
    if is_while and carried in mlir.VALUE.findall(condition):
        return None

    def others(items: list[str]) -> str:
        return ", ".join(items[:index] + items[index + 1 :])

    terminator, _, yielded = body[-2].partition(" : ")[0].strip().partition(" ")
    body[-2] = f"  {terminator} {others(mlir.split_list(yielded))} : {others(types)}"
    first = f"{found['result']}:{len(pairs) - 1}{found['head']}({others(pairs)})"
    first += f"{found['open']}{others(types)}{found['rest']}"
    text = _without_unused([first, *(mlir.renamed(line, {carried: initial}) for line in body)])
    moved = dict(zip(loop.results[index + 1 :], loop.results[index:], strict=False))
    shorter = replace(
        program,
        statements=tuple(
            other.rewritten(text) if other is loop else other for other in program.statements
        ),
        types={**program.types, **{new: program.types[old] for old, new in moved.items()}},
    )
    return shorter.renamed(moved | {loop.results[index]: initial})


def _combines(nested: Operation, step: Operation, every: list[Operation]) -> bool:
    """Tell whether it combines or orders elements, which the compiler may visit in any order."""
    around = [operation for operation in every if operation.line < nested.line < operation.end]
    owner = around[-1] if around else step
    if owner.name == "linalg.generic":
        accumulates = any(name.startswith("%out") for name in nested.uses)
        return accumulates and '"reduction"' in owner.text.partition("\n")[0]
    return bool(_HAS_COMBINER.search(owner.name))


def _replacements(
    nested: Operation, earlier: list[Operation], types: Mapping[str, str]
) -> list[str]:
    """List the furthest value of its type that it is computed from, then its own operands."""
    operands = mlir.VALUE.findall(nested.text.partition("\n")[0].partition(" = ")[2])
    ancestors = list(operands)
    for other in reversed(earlier):
        if set(other.results) & set(ancestors):
            ancestors += other.uses
    sources = {name for operation in earlier if not operation.uses for name in operation.results}
    alike = [
        name for name in ancestors if types.get(name) == _type_of(nested) and name not in sources
    ]
    own = [name for name in operands if types.get(name, _type_of(nested)) == _type_of(nested)]
    furthest = alike[-1:] if len(ancestors) > len(operands) else []
    return list(dict.fromkeys([*furthest, *own]))


def _types(program: Program, before: list[str], earlier: list[Operation]) -> dict[str, str]:
    types = dict(program.types)
    types |= {
        operation.results[0]: _type_of(operation)
        for operation in earlier
        if len(operation.results) == 1
    }
    for line in map(str.strip, before):
        if line.startswith("^") and "(" in line:
            declared = mlir.split_list(line[line.index("(") + 1 : line.rindex(")")])
            types |= {found[1]: found[2] for found in map(_BLOCK_ARGUMENT.match, declared) if found}
        elif found := _CARRIED.search(line):
            pairs = (pair.partition(" = ") for pair in found[1].split(", "))
            types |= {name: types[initial] for name, _, initial in pairs if initial in types}
    return types


def _nested_in(lines: list[str]) -> list[tuple[Block, Operation]]:
    """Return the operations that have results, at any depth, each with its block."""
    nested = Operation("\n".join(lines)).walk()
    return [(block, operation) for block, operation in nested if operation.results]


def _without_unused(lines: list[str]) -> str:
    """Drop unused operations, from the end. Blank lines keep the line numbers right."""
    lines = list(lines)
    for block, nested in reversed(_nested_in(lines)):
        used = mlir.VALUE.findall("\n".join(lines[nested.end : block.lines.stop]))
        if set(nested.results).isdisjoint(used):
            lines[nested.line : nested.end] = [""] * (nested.end - nested.line)
    return "\n".join(filter(None, lines))


def has_control_flow(text: str) -> bool:
    return bool(_CONTROL_FLOW.search(mlir.bare_code(text)))


def straight_modules(module: Module, name: str | None) -> Iterator[str]:
    """Yield a module without branches for each of a few paths through the function.

    Each enters every loop once, and prefers branches not yet taken. It need not be the path that
    the inputs take, since triage keeps it only if it still shows the failure.
    """
    function = module.implementation(name)
    header, *_, footer = function.located.split("\n")
    blocks = {block.label: block for region in function.regions for block in region}
    taken: Counter[tuple[str, int]] = Counter()
    for _ in range(_MOST_PATHS if len(blocks) > 1 else 0):
        known = len(taken)
        body = mlir.indented("\n".join(_walk(blocks, taken)))
        if len(taken) == known:
            return
        straight = Operation(f"{header}\n{body}\n{footer}")
        operations = tuple(
            straight if operation is function else operation for operation in module.operations
        )
        yield replace(module, operations=operations).printed()


def _walk(blocks: Mapping[str, Block], taken: Counter[tuple[str, int]]) -> Iterator[str]:
    label = next(iter(blocks))
    names: dict[str, str] = {}
    visited = set()
    for turn in range(_MOST_VISITS * len(blocks)):
        *operations, last = blocks[label].operations
        for operation in operations:
            for result in operation.results if label in visited else ():
                for old in (result, result.partition("#")[0]):
                    names[old] = f"%turn{turn}_{old[1:]}"
            yield mlir.renamed(operation.located, names)
        visited.add(label)
        successors = Operation(mlir.renamed(last.text, names)).successors
        if not successors:
            yield mlir.renamed(last.located, names)
            return
        edge = min(((label, index) for index in range(len(successors))), key=taken.__getitem__)
        taken[edge] += 1
        label, passed = successors[edge[1]]
        names.update(zip(blocks[label].arguments, passed, strict=True))
    raise UnreadableError("no short path leads through its branches")


def in_one_line(text: str) -> str | None:
    """Write a linalg.generic of one scalar operation as that operation on tensors.

    Return None where it broadcasts, permutes, converts, or reads more than its inputs.
    """
    if not (found := _GENERIC.fullmatch(text)):
        return None
    scalars, inputs = (mlir.VALUE.findall(found[part]) for part in ("scalars", "inputs"))
    tensors = dict(zip(scalars, inputs, strict=False))
    if (
        len(set(mlir.split_list(found["maps"]))) > 1
        or set(mlir.split_list(found["types"])) != {found["type"]}
        or not tensors.keys() >= set(mlir.VALUE.findall(found["operands"]))
    ):
        return None
    operands = mlir.renamed(found["operands"], tensors)
    return f"{found['result']} = {found['name']} {operands} : {found['type']}"


def sizes_in(program: Program) -> list[int]:
    """List the sizes of its tensors, the largest first."""
    names = [
        *program.arguments,
        *(name for statement in program.statements for name in statement.results),
    ]
    sizes = {size for name in names for size in sizes_of(program.types[name])}
    return sorted((size for size in sizes if size and size > 1), reverse=True)


def size_changes(size: int, present: Sequence[int]) -> Iterator[dict[int, int]]:
    """Yield ways to shrink a size, the boldest first: alone, and with those that follow it."""
    if size not in present:
        return
    for smaller in sorted({1, 2, size // 16, size // 4, size // 2} - {0, size}):
        alone = {size: smaller}
        # A reshape multiplies, a window or a pad adds, and a stride does both.
        products = {other: other // size * smaller for other in present if other % size == 0}
        windows = {
            other: other - size + smaller for other in present if 0 <= other - size < _WIDEST_WINDOW
        }
        strided = {
            other: other - 2 * (size - smaller)
            for other in present
            if 0 <= other - 2 * size < _WIDEST_WINDOW
        }
        sums = {other: other - size + smaller for other in present if other - size in present}
        tried = []
        for change in (alone, products, windows, alone | strided, alone | sums):
            if change not in tried:
                tried.append(change)
                yield change


def name_of_size(program: Program, size: int) -> str:
    """Call a size M, N or K, if the program has one matrix product that settles it."""
    products = [step for step in program.ops if step.name.endswith(("matmul", ".mm", "MatMul"))]
    if len(products) == 1 and "indexing_maps" not in products[0].text:
        left = sizes_of(program.types[products[0].uses[0]])
        result = sizes_of(program.types[products[0].results[0]])
        sizes = zip("MNK", [*result[-2:], *left[-1:]], strict=False)
        if len(result) > 1 and (names := [name for name, length in sizes if length == size]):
            return " and ".join(names)
    return "a dimension"


def without(program: Program, step: Operation) -> Iterator[Program]:
    """Yield the ways to drop a step: cut the program there, or pass an operand on in its place."""
    if set(step.results) & set(program.results):
        yield program.without_last([step])
        return
    yield program.sliced(program.results, [step])
    computed = {
        *program.arguments,
        *(name for operation in program.ops for name in operation.results),
    }
    for name in step.uses if len(step.results) == 1 else ():
        if name in computed and program.types[name] == program.types[step.results[0]]:
            yield program.renamed({step.results[0]: name})


def is_indexed(text: str) -> bool:
    """Tell whether code reads or writes at places that its data chooses."""
    return bool(_INDEXED.search(mlir.bare_code(text)))


def may_change(step: Operation) -> Callable[[str], bool]:
    """Tell by type which of its values can differ, with no index astray and no endless loop."""
    indexed, repeats = is_indexed(step.text), _WHILE.search(mlir.bare_code(step.text))
    return lambda kind: bool(
        (not indexed or float_types_in(kind)) and (not repeats or sizes_of(kind))
    )


def is_dynamic(kind: str) -> bool:
    return kind.startswith("tensor<") and "?" in kind
