"""Follows the host's code through one call, with no device, to count its launches and its memory.

Sizes and loop bounds follow from the arguments. What depends on a tensor's content stays unknown.

The runtime's statistics would not do: one driver leaves out temporary buffers, another counts its
pools, and none counts weights that it maps.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.dispatches import Dispatch, find_dispatches
from ci_tools.mlir.integers import Integers, integers_defined_by
from ci_tools.mlir.parse import Module

Argument = tuple[int, ...] | int | None  # a tensor's shape, a number, or unknown

_DIM = re.compile(r"(\S+) = hal\.buffer_view\.dim<(\S+) .*\[(\d+)\]")
_CALL = re.compile(rf"\b(?:util|func)\.call {mlir.SYMBOL.pattern}\(([^)]*)\)")
_FOR = re.compile(r"\bscf\.for (?:unsigned )?\S+ = (\S+) to (\S+) step (\S+)")
_IF = re.compile(r"\bscf\.if (\S+)")
_CARRIED = re.compile(rf"({mlir.VALUE.pattern}) = ({mlir.VALUE.pattern})")
_CONDITION = "of the latest scf.if"  # kept among the integers, for its else
_DEEPEST_CALL = 32

# A constant that the device may map has an allocation too, for when it cannot.
_TAKES = re.compile(r'= stream\.(?:resource\.alloca?|tensor\.import)\b|^(?:"[^"]*"|%\S+?)(?:::|\[)')
_FREES = "= stream.resource.dealloca "
_SIZE = re.compile(r"!stream\.resource<\w+>\{(%[\w$.#-]+)\}")
_LEFT_OUT = re.compile(r"^( *)(?:\S+ = )?stream\.(?:executable|cmd\.execute) .*\{$")
_MODULE = re.compile(r"^module\b", re.MULTILINE)
_LOCATION = re.compile(r" loc\(.*")


class Visit(NamedTuple):
    """A line that runs. In a loop, the integers are those of the first turn."""

    position: tuple[int, int]  # the index of a top-level operation, and of a line in it
    text: str
    integers: Integers
    times: int  # per call of the function; 0 where it runs when the module is loaded
    is_counted: bool  # False where the data decides how often it runs


@dataclass(frozen=True)
class _Scope:
    function: int  # its index among the module's operations
    count: int
    is_counted: bool = True
    depth: int = 0
    integers: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def nested(self, times: int | None) -> "_Scope":
        count = self.count * (1 if times is None else times)
        is_counted = self.is_counted and times is not None
        return replace(self, count=count, is_counted=is_counted, integers=dict(self.integers))


def walk_initialisers(module: Module) -> Iterator[Visit]:
    for number, operation in enumerate(module.operations):
        if operation.located.startswith("util.initializer"):
            yield from _body(module, _Scope(number, 0))


def walk_function(
    module: Module, function: str | None, arguments: Sequence[Argument]
) -> Iterator[Visit]:
    entry = module.operations.index(module.function(function))
    return _call(module, entry, arguments, _Scope(entry, 1))


def _call(
    module: Module, number: int, arguments: Sequence[Argument], caller: _Scope
) -> Iterator[Visit]:
    given = list(zip(module.operations[number].signature()[0], arguments, strict=False))
    integers = {name: value for name, value in given if isinstance(value, int)}
    shapes = {name: value for name, value in given if isinstance(value, tuple)}
    depth = caller.depth + 1
    return _body(module, _Scope(number, caller.count, caller.is_counted, depth, integers, shapes))


def _body(module: Module, scope: _Scope) -> Iterator[Visit]:
    rows = module.operations[scope.function].text.split("\n")
    if any(row.lstrip().startswith("cf.") for row in rows):
        scope = scope.nested(None)
    return _region(module, rows, range(1, len(rows) - 1), scope)


def _region(module: Module, rows: Sequence[str], span: range, scope: _Scope) -> Iterator[Visit]:
    row, integers = span.start, scope.integers
    while row < span.stop:
        text = rows[row].strip()
        if text.endswith("{"):
            first, row = row, _end_of_region(rows, row)
            yield from _control(module, rows, range(first, row), scope)
            continue
        yield Visit((scope.function, row), text, integers, scope.count, scope.is_counted)
        if (called := _CALL.search(text)) and scope.depth < _DEEPEST_CALL:
            names = mlir.split_list(called[2])
            arguments = [integers.get(name, scope.shapes.get(name)) for name in names]
            number = [operation.symbol for operation in module.operations].index(
                called[1].strip('"')
            )
            yield from _call(module, number, arguments, scope)
        elif size := _DIM.match(text):
            if int(size[3]) < len(shape := scope.shapes.get(size[2], ())):
                integers[size[1]] = shape[int(size[3])]
        else:
            while " util.assume.int" in text and " : " not in text:  # it may span rows
                row += 1
                text += f" {rows[row].strip()}"
            integers.update(integers_defined_by(text, integers))
        row += 1


def _control(module: Module, rows: Sequence[str], span: range, scope: _Scope) -> Iterator[Visit]:
    """One region. Its first row opens it, and may close the region before."""
    header, integers = rows[span.start].strip(), scope.integers
    times = None
    if loop := _FOR.search(header):
        start, stop, step = (integers.get(name) for name in loop.groups())
        if start is not None and stop is not None and step:
            times = len(range(start, stop, step))
    elif branch := _IF.search(header):
        integers.pop(_CONDITION, None)
        if branch[1] in integers:
            times = integers[_CONDITION] = int(bool(integers[branch[1]]))
    elif header.startswith("} else") and _CONDITION in integers:
        times = 1 - integers[_CONDITION]
    if times != 0:
        inner = scope.nested(times)
        carried = _CARRIED.findall(header)
        inner.integers.update(
            {name: integers[value] for name, value in carried if value in integers}
        )
        yield from _region(module, rows, span[1:], inner)


def _end_of_region(rows: Sequence[str], first: int) -> int:
    indent = len(rows[first]) - len(rows[first].lstrip())
    later = range(first + 1, len(rows))
    return next(row for row in later if rows[row].startswith(f"{' ' * indent}}}"))


def reads_input_sizes(printed: str) -> bool:
    """Return whether the module asks its arguments for their sizes, as a dynamic one does."""
    return "hal.buffer_view.dim" in printed


def host_code(printed: str) -> str:
    """Strip a module at the `stream` phase of its kernels, commands, aliases and locations."""
    kept, closer = [], None
    start = _MODULE.search(printed)  # after the aliases, which may span lines
    for line in printed[start.start() if start else 0 :].partition("\n{-#\n")[0].split("\n"):
        if closer:
            closer = None if line.startswith(closer) else closer
        elif region := _LEFT_OUT.match(line):
            closer = f"{region[1]}}}"
        elif not line.startswith(("#", "//")):
            has_arguments = line.endswith("{") or line.lstrip().startswith("^")
            kept.append(mlir.without_locations(line) if has_arguments else _LOCATION.sub("", line))
    return "\n".join(kept)


@mlir.reading("the host's code")
def peak_bytes(host: str, calls: Iterable[tuple[str | None, Sequence[Argument]]]) -> int | None:
    """Add weights and state to the most that any call holds. Return None if data decides a size."""
    module = Module.parse(host)
    loading = _usage(walk_initialisers(module))
    running = [_usage(walk_function(module, *call)) for call in calls]
    if loading is None or None in running:
        return None
    return max([loading[0], *(loading[1] + usage[0] for usage in running if usage)])


def _usage(visits: Iterable[Visit]) -> tuple[int, int] | None:
    """Return the most bytes that are live at once, and those that are left at the end."""
    peak = live = 0
    for visit in visits:
        sign = -1 if _FREES in visit.text else 1 if _TAKES.search(visit.text) else 0
        for name in _SIZE.findall(visit.text) if sign else ():
            if name not in visit.integers:
                return None
            live += sign * visit.integers[name]
        peak = max(peak, live)
    return peak, live


@dataclass(frozen=True)
class Launch:
    """One place that launches a dispatch. In a loop, the integers are those of the first turn."""

    dispatch: Dispatch
    integers: Integers
    count: int  # per call of the function; 0 where it runs when the module is loaded
    is_counted: bool  # False where the data decides how often it runs
    function: str | None  # the one that was called from outside


@mlir.reading("the host's code")
def find_launches(
    module: Module, function: str | None, arguments: Sequence[Argument] = ()
) -> list[Launch]:
    """List the launches in the order in which they run, starting with the initialisers'."""
    dispatches = {dispatch.position: dispatch for dispatch in find_dispatches(module, function)}
    launches = []
    for visit in chain(walk_initialisers(module), walk_function(module, function, arguments)):
        if dispatch := dispatches.get(visit.position):
            names = mlir.VALUE.findall(visit.text)
            known = {name: visit.integers[name] for name in names if name in visit.integers}
            launches.append(Launch(dispatch, known, visit.times, visit.is_counted, function))
    return launches
