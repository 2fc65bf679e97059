"""Simplifies what is nested in a statement: the bodies of loops, branches and generics."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.parse import starts_operation
from ci_tools.triage.ir.program import Program, Statement

_BEFORE_THE_TYPE = re.compile(r" -> | : | to | into ")
_BLOCK_ARGUMENT = re.compile(r"(%[\w$.-]+): (.*)")
_CARRIED = re.compile(r"(?:iter_args|while ?)\((%[^()]*)\)")
_HAS_COMBINER = re.compile(r"reduce|scatter|scan|sort|topk|arg_compare")
_DROPPABLE = re.compile(
    r"(?P<result>%[\w$.-]+):\d+(?P<head> = (?:scf\.for .* iter_args|stablehlo\.while))"
    r"\((?P<pairs>[^()]*)\)(?P<open> -> \(| : )(?P<types>.*?)(?P<rest>\).*| attributes .*|)"
)


@dataclass(frozen=True)
class Bypass:
    """A statement in which one nested operation's result is replaced by an earlier value."""

    text: str
    operation: str
    identity: tuple[str, ...]  # stays the same while other operations go


@dataclass(frozen=True)
class _Nested:
    """An operation in a region. The numbers are of lines in the statement's text."""

    statement: Statement
    start: int
    end: int
    region: range

    @property
    def type(self) -> str:
        """A guess from the last line. Where it is wrong, the compiler refuses the candidate."""
        last = _BEFORE_THE_TYPE.split(self.statement.text.rpartition("\n")[2])[-1]
        return (mlir.split_list(last) or [""])[-1]


def bypasses(
    program: Program, step: Statement, allowed: Callable[[str], bool], *, same_values: bool = False
) -> Iterator[Bypass]:
    """The last operation first, and its longest bypass first. `allowed` is asked about its type.

    With `same_values`, any two right compiles of the result must still agree.
    """
    lines = step.text.split("\n")
    every = _nested_in(lines)
    undefined = {it.results[0] for it in program.statements if it.name == "tensor.empty"}
    undefined |= {it.statement.results[0] for it in every if it.statement.name == "tensor.empty"}
    for nested in reversed(every):
        if len(nested.statement.results) != 1 or not allowed(nested.type):
            continue
        if same_values and _combines(nested, step, every):
            continue
        (result,) = nested.statement.results
        earlier = [it for it in every if it.end <= nested.start and nested.start in it.region]
        for other in _replacements(
            nested, earlier, _types(program, lines[: nested.start], earlier)
        ):
            if other not in undefined and not other.startswith("%out"):
                scope = lines[nested.end : nested.region.stop]
                rest = [mlir.renamed(line, {result: other}) for line in scope]
                kept = [*lines[: nested.start], *rest, *lines[nested.region.stop :]]
                opener = lines[nested.region.start - 1].partition("(")[0]
                yield Bypass(_without_unused(kept), nested.statement.name, (opener, result, other))


def without_carried(program: Program, loop: Statement, index: int) -> Program | None:
    """The program in which one value that the loop carries keeps its initial value throughout.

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
        statements=tuple(replace(it, text=text) if it is loop else it for it in program.statements),
        types={**program.types, **{new: program.types[old] for old, new in moved.items()}},
    )
    return shorter.renamed(moved | {loop.results[index]: initial})


def _combines(nested: _Nested, step: Statement, every: list[_Nested]) -> bool:
    """Whether it combines or orders elements, which the compiler may visit in any order."""
    around = [it.statement for it in every if it.start < nested.start < it.end]
    owner = around[-1] if around else step
    if owner.name == "linalg.generic":
        accumulates = any(name.startswith("%out") for name in nested.statement.uses)
        return accumulates and '"reduction"' in owner.text.partition("\n")[0]
    return bool(_HAS_COMBINER.search(owner.name))


def _replacements(nested: _Nested, earlier: list[_Nested], types: Mapping[str, str]) -> list[str]:
    """The furthest value of its type that it is computed from, and then its own operands."""
    operands = mlir.VALUE.findall(nested.statement.text.partition("\n")[0].partition(" = ")[2])
    ancestors = list(operands)
    for other in reversed(earlier):
        if set(other.statement.results) & set(ancestors):
            ancestors += other.statement.uses
    sources = {name for it in earlier if not it.statement.uses for name in it.statement.results}
    alike = [name for name in ancestors if types.get(name) == nested.type and name not in sources]
    own = [name for name in operands if types.get(name, nested.type) == nested.type]
    furthest = alike[-1:] if len(ancestors) > len(operands) else []
    return list(dict.fromkeys([*furthest, *own]))


def _types(program: Program, before: list[str], earlier: list[_Nested]) -> dict[str, str]:
    types = dict(program.types)
    types |= {it.statement.results[0]: it.type for it in earlier if len(it.statement.results) == 1}
    for line in map(str.strip, before):
        if line.startswith("^") and "(" in line:
            declared = mlir.split_list(line[line.index("(") + 1 : line.rindex(")")])
            types |= {it[1]: it[2] for it in map(_BLOCK_ARGUMENT.match, declared) if it}
        elif found := _CARRIED.search(line):
            pairs = (pair.partition(" = ") for pair in found[1].split(", "))
            types |= {name: types[initial] for name, _, initial in pairs if initial in types}
    return types


def _nested_in(lines: list[str]) -> list[_Nested]:
    """Those that have results, at any depth."""
    depths = [len(line) - len(line.lstrip()) for line in lines] + [0]
    found = []
    for start, line in enumerate(lines):
        if not (depth := depths[start]) or line[depth] != "%":
            continue
        opening = next(at for at in range(start, -1, -1) if depths[at] < depth)
        closing = next(at for at in range(start, len(depths)) if depths[at] < depth)
        following = (at for at in range(start + 1, closing) if starts_operation(lines[at][depth:]))
        end = next(following, closing)
        text = "\n".join(it[depth:] for it in lines[start:end])
        found.append(_Nested(Statement(text), start, end, range(opening + 1, closing)))
    return found


def _without_unused(lines: list[str]) -> str:
    """From the end, so that a chain goes in one sweep. Blank lines keep the numbers right."""
    lines = list(lines)
    for nested in reversed(_nested_in(lines)):
        used = mlir.VALUE.findall("\n".join(lines[nested.end : nested.region.stop]))
        if set(nested.statement.results).isdisjoint(used):
            lines[nested.start : nested.end] = [""] * (nested.end - nested.start)
    return "\n".join(filter(None, lines))
