"""Follows the host's code through one call, with no device, to count its launches and its memory.

Sizes and loop bounds follow from the arguments. What depends on a tensor's content stays unknown.

The runtime's statistics would not do: one driver leaves out temporary buffers, another counts its
pools, and none counts weights that it maps.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.dispatches import Dispatch, find_dispatches
from ci_tools.mlir.parse import Module, Operation, Region

Argument = tuple[int, ...] | int | None  # a tensor's shape, a number, or unknown
Integers = Mapping[str, int]  # the values that are known, by name

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda left, right: left << min(max(right, 0), 64),
    "divsi": lambda left, right: abs(left) // abs(right) * (1 if left * right >= 0 else -1),
    "remsi": lambda left, right: abs(left) % abs(right) * (1 if left >= 0 else -1),
    "remui": operator.mod,
    "align": lambda size, step: -(-size // step) * step,
    "select": lambda condition, left, right: left if condition else right,
    **dict.fromkeys(("divui", "floordivsi"), operator.floordiv),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda left, right: -(-left // right)),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("minsi", "minui"), min),
}
_UNCHANGED = re.compile(
    r"arith\.(?:index_cast(?:ui)?|ext[su]i|trunci)|util\.(?:assume\.int|optimization_barrier)"
    r"|\w+\.dispatch\.workload\.ordinal"
)
_DEEPEST_CALL = 32

# A constant that the device may map has an allocation too, for when it cannot.
_TAKES = re.compile(r'= stream\.(?:resource\.alloca?|tensor\.import)\b|^(?:"[^"]*"|%\S+?)(?:::|\[)')
_FREES = "= stream.resource.dealloca "
_SIZE = re.compile(r"!stream\.resource<\w+>\{(%[\w$.#-]+)\}")
_LEFT_OUT = re.compile(r"^( *)(?:\S+ = )?stream\.(?:executable|cmd\.execute) .*\{$")
_MODULE = re.compile(r"^module\b", re.MULTILINE)
_LOCATION = re.compile(r" loc\(.*")


@dataclass(frozen=True)
class Launch:
    """One place that launches a dispatch. In a loop, the integers are those of the first turn."""

    dispatch: Dispatch
    integers: Integers
    count: int  # per call of the function; 0 where it runs when the module is loaded
    is_counted: bool  # False where the data decides how often it runs
    function: str | None  # the one that was called from outside


@dataclass(frozen=True)
class _Scope:
    """What is known where an operation runs. `count` and `is_counted` are as for a launch."""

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


_Walk = Iterator[tuple[Operation, _Scope]]  # the operations without regions, as they run


@mlir.reading("the host's code")
def find_launches(
    module: Module, function: str | None, arguments: Sequence[Argument] = ()
) -> list[Launch]:
    """List the launches in the order in which they run, starting with the initialisers'."""
    dispatches = {dispatch.position: dispatch for dispatch in find_dispatches(module, function)}
    launches = []
    for operation, scope in chain(_initialisers(module), _entry(module, function, arguments)):
        if dispatch := dispatches.get((scope.function, operation.line)):
            known = _passed(operation.uses, operation.uses, scope.integers)
            launches.append(Launch(dispatch, known, scope.count, scope.is_counted, function))
    return launches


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
    loading = _usage(_initialisers(module))
    running = [_usage(_entry(module, *call)) for call in calls]
    if loading is None or None in running:
        return None
    return max([loading[0], *(loading[1] + usage[0] for usage in running if usage)])


def integers_defined_by(operation: Operation, known: Integers) -> dict[str, int]:
    """Return the results of one operation, as far as `known` decides them."""
    if _UNCHANGED.fullmatch(operation.name):
        return _passed(operation.results, operation.operands, known)
    if not operation.name.startswith(("arith.", "affine.", "util.align")):
        return {}
    try:
        value = _computed(operation, [known[name] for name in operation.operands])
    except (KeyError, ZeroDivisionError):
        return {}
    return {} if value is None else {operation.results[0]: value}


def _usage(walk: _Walk) -> tuple[int, int] | None:
    """Return the most bytes that are live at once, and those that are left at the end."""
    peak = live = 0
    for operation, scope in walk:
        text = operation.located
        sign = -1 if _FREES in text else 1 if _TAKES.search(text) else 0
        for name in _SIZE.findall(text) if sign else ():
            if name not in scope.integers:
                return None
            live += sign * scope.integers[name]
        peak = max(peak, live)
    return peak, live


def _initialisers(module: Module) -> _Walk:
    for number, operation in enumerate(module.operations):
        if operation.name == "util.initializer":
            yield from _body(module, _Scope(number, 0))


def _entry(module: Module, function: str | None, arguments: Sequence[Argument]) -> _Walk:
    return _call(module, module.function(function), arguments, _Scope(0, 1))


def _call(
    module: Module, callee: Operation, arguments: Sequence[Argument], caller: _Scope
) -> _Walk:
    given = list(zip(callee.signature()[0], arguments, strict=False))
    integers = {name: value for name, value in given if isinstance(value, int)}
    shapes = {name: value for name, value in given if isinstance(value, tuple)}
    number, depth = module.operations.index(callee), caller.depth + 1
    return _body(module, _Scope(number, caller.count, caller.is_counted, depth, integers, shapes))


def _body(module: Module, scope: _Scope) -> _Walk:
    function = module.operations[scope.function]
    for region in function.regions:
        yield from _region(module, region[:1], scope)
        yield from _region(module, region[1:], scope.nested(None))  # which branches lead to


def _region(module: Module, region: Region, scope: _Scope) -> _Walk:
    integers = scope.integers
    for operation in chain.from_iterable(block.operations for block in region):
        if operation.regions:
            yield from _control(module, operation, scope)
            continue
        yield operation, scope
        if operation.name in ("util.call", "func.call") and scope.depth < _DEEPEST_CALL:
            arguments = [integers.get(name, scope.shapes.get(name)) for name in operation.operands]
            yield from _call(module, module.by_symbol[operation.symbol], arguments, scope)
        elif operation.name == "hal.buffer_view.dim":
            shape, axis = scope.shapes.get(operation.operands[0], ()), int(operation.lists[0][0])
            if axis < len(shape):
                integers[operation.results[0]] = shape[axis]
        else:
            integers.update(integers_defined_by(operation, integers))


def _control(module: Module, operation: Operation, scope: _Scope) -> _Walk:
    """Walk each region of a loop or a branch that may run, once."""
    known = [scope.integers.get(name) for name in operation.operands]
    for index, region in enumerate(operation.regions):
        times = None
        if operation.name == "scf.for":
            start, stop, step = known[:3]
            if start is not None and stop is not None and step:
                times = len(range(start, stop, step))
        elif operation.name == "scf.if" and known[0] is not None:
            times = int(bool(known[0]) == (index == 0))
        if times == 0:
            continue
        inner = scope.nested(times)
        if index == 0 and operation.name in ("scf.for", "scf.while"):
            first = list(operation.operands)
            if operation.name == "scf.for":
                del first[1:3]  # the upper bound and the step, which no argument starts from
            inner.integers.update(_passed(region[0].arguments, first, scope.integers))
        yield from _region(module, region, inner)
        if operation.name == "scf.if" and operation.results and times == 1:
            yielded = region[-1].operations[-1].operands
            scope.integers.update(_passed(operation.results, yielded, inner.integers))


def _passed(names: Sequence[str], sources: Sequence[str], known: Integers) -> dict[str, int]:
    """Give each name the value of its source, where that is known."""
    pairs = zip(names, sources, strict=False)
    return {name: known[source] for name, source in pairs if source in known}


def _computed(operation: Operation, operands: list[int]) -> int | None:
    short = operation.name.partition(".")[2]
    if short == "constant":
        if not operation.types:
            return int("true" in operation.words)
        kind = operation.types[0]
        is_integer = kind.element.startswith("i") and not kind.is_tensor
        return int(operation.words[-1]) if is_integer else None
    if short == "cmpi":
        return int(getattr(operator, operation.words[0][-2:])(*operands))
    if short in ("apply", "min", "max"):
        return int((max if short == "max" else min)(operation.maps[0](operands)))
    return _ARITHMETIC[short](*operands) if short in _ARITHMETIC else None
