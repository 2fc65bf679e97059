"""Writes programs that launch dispatches alone. Compile them with FROM_FLOW.

They hold each dispatch's own executable, under its own name, so its fusions stay as they are and a
tuning spec meets what it meets in the model.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.parse import with_resources
from ci_tools.mlir.types import elements_in

FROM_FLOW = "--compile-from=flow"
FUNCTION = "main"
IDLE = "idle"  # the function that measures what a call costs besides its dispatch
_VIEW = "!hal.buffer_view"
_DIVIDES = re.compile(r"arith\.(?:\w*div|rem)[su]i")
_MOST_OVERHEAD = 0.9  # of a call's time; more can only be noise


def program_alone(dispatch: DistinctDispatch) -> str:
    """Write a program whose FUNCTION launches the dispatch at its site's sizes.

    Only its tensors are arguments. A scalar that the host would compute from data is 1.
    """
    return _module([dispatch], _alone(dispatch))


def trial_program(dispatch: DistinctDispatch) -> str:
    """Join `program_alone` and `timing_program`, so that the kernel timed is the one verified."""
    return _module([dispatch], [*_timing([dispatch]), *_alone(dispatch)])


def may_divide_by_integers(dispatch: DistinctDispatch) -> bool:
    return bool(_DIVIDES.search(dispatch.kernel.text))


def _alone(dispatch: DistinctDispatch) -> list[str]:
    site = dispatch.site
    tensors = [(index, value) for index, value in enumerate(site.operands) if not value.is_scalar]
    lines = [
        f"%operand{index} = hal.tensor.import %view{index} : {_VIEW} -> {dispatch.type_of(value)}"
        for index, value in tensors
    ]
    lines += _launch(dispatch, site.tied)
    results = range(len(site.results))
    for index, result in enumerate(site.results):
        kind = dispatch.type_of(result)
        lines.append(f"%out{index} = hal.tensor.export %result{index} : {kind} -> {_VIEW}")
    views = ", ".join(_VIEW for _ in results)
    lines.append(f"util.return {', '.join(f'%out{index}' for index in results)} : {views}")
    arguments = ", ".join(f"%view{index}: {_VIEW}" for index, _ in tensors)
    header = f"util.func public @{FUNCTION}({arguments}) -> ({views}) {{"
    return [header, *lines, "}"]


def timing_program(dispatches: Sequence[DistinctDispatch]) -> str:
    """Write a program with IDLE, and a function named by `timed_function` for each dispatch.

    Operands and results live in globals, so that a call allocates and copies nothing.
    """
    return _module(dispatches, _timing(dispatches))


def _timing(dispatches: Sequence[DistinctDispatch]) -> list[str]:
    pool = _Buffers()
    lines = []
    for number, dispatch in enumerate(dispatches):
        lines += [f"util.func public @{timed_function(number)}() {{"]
        lines += [*_timed(dispatch, pool), "util.return", "}"]
    spare = pool.take("tensor<1xi32>", "0", Counter(), written=True)
    lines += [
        f"util.func public @{IDLE}() {{",
        f"%view = util.global.load @{spare} : {_VIEW}",
        "%one = arith.constant 1 : i32",
        "%out = flow.tensor.splat %one : tensor<1xi32>",
        f"%in_place = hal.tensor.alias %out : tensor<1xi32> to %view : {_VIEW}",
        "%kept = util.optimization_barrier %in_place : tensor<1xi32>",
        "util.return",
        "}",
    ]
    return [*pool.definitions(), *lines]


def launch_ms(call_ms: float, idle_ms: float, repeats: int) -> float:
    """Return the time of one launch, from those of a timed function and of IDLE."""
    return (call_ms - min(idle_ms, _MOST_OVERHEAD * call_ms)) / repeats


def timed_function(number: int) -> str:
    return f"dispatch{number}"


class _Buffers:
    """Globals that dispatches share, by type and content, to keep the memory near a model's."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str, bool, int], str] = {}

    def take(self, kind: str, content: str, taken: Counter[str], *, written: bool) -> str:
        """Name a global that this dispatch has not `taken`. What some only read, none writes."""
        taken[kind] += 1
        key = (kind, content, written, taken[kind])
        return self._names.setdefault(key, f"buffer{len(self._names)}")

    def definitions(self) -> Iterator[str]:
        """Copy each fill into new memory, since IREE gives equal fills the same."""
        for (kind, content, *_), name in self._names.items():
            yield f"util.global private mutable @{name} : {_VIEW}"
            yield "util.initializer {"
            yield f"%value = arith.constant {_literal(content, _element(kind))}"
            yield f"%filled = flow.tensor.splat %value : {kind}"
            yield f"%shared = util.optimization_barrier %filled : {kind}"
            yield f"%new = flow.tensor.alloca : {kind}"
            yield f"%view = hal.tensor.export %new : {kind} -> {_VIEW}"
            yield f"%copied = hal.tensor.alias %shared : {kind} to %view : {_VIEW}"
            yield f"%kept = util.optimization_barrier %copied : {kind}"
            yield f"util.global.store %view, @{name} : {_VIEW}"
            yield "util.return\n}"


def _timed(dispatch: DistinctDispatch, pool: _Buffers) -> Iterator[str]:
    """Yield the body of a timed function.

    Each result is written into an operand, which the kernel cannot tell from a new tensor.
    """
    site, taken = dispatch.site, Counter[str]()
    fresh = [result for result, tie in zip(site.results, site.tied, strict=True) if tie is None]
    appended = iter(range(len(site.operands), len(site.operands) + len(fresh)))
    ties = [next(appended) if tie is None else tie for tie in site.tied]
    # An integer may be an index, for which 0 is safe, or a divisor, for which it is not.
    integer = "1" if may_divide_by_integers(dispatch) else "0"
    for index, value in enumerate([*site.operands, *fresh]):
        if not value.is_scalar:
            kind = dispatch.type_of(value)
            content = integer if _element(kind).startswith("i") else "1"
            name = pool.take(kind, content, taken, written=index in ties)
            yield f"%view{index} = util.global.load @{name} : {_VIEW}"
            yield f"%operand{index} = hal.tensor.import %view{index} : {_VIEW} -> {kind}"
    yield from _launch(dispatch, ties)
    for index, (result, tie) in enumerate(zip(site.results, ties, strict=True)):
        kind = dispatch.type_of(result)
        yield f"%in_place{index} = hal.tensor.alias %result{index} : {kind} to %view{tie} : {_VIEW}"
        yield f"%kept{index} = util.optimization_barrier %in_place{index} : {kind}"


def _launch(dispatch: DistinctDispatch, ties: Sequence[int | None]) -> Iterator[str]:
    """Define %resultN from the tensors %operandN. Ties past the site's operands add operands."""
    site, known = dispatch.site, dispatch.integers
    for index, name in enumerate(site.workload):
        yield f"%workload{index} = arith.constant {known[name]} : index"
    for index, value in enumerate(site.operands):
        if value.is_scalar:
            literal = _literal(str(known.get(value.name, 1)), value.type)
            yield f"%scalar{index} = arith.constant {literal}"
            # The model's kernel does not know the value either.
            yield f"%operand{index} = util.optimization_barrier %scalar{index} : {value.type}"
    kinds = [dispatch.type_of(value) for value in site.operands]
    returned = []
    for result, tie in zip(site.results, ties, strict=True):
        kind = dispatch.type_of(result)
        if tie is not None and tie >= len(site.operands):
            kinds.append(kind)
        returned.append(kind if tie is None else f"%operand{tie} as {kind}")
    results = ", ".join(f"%result{index}" for index in range(len(returned)))
    operands = ", ".join(f"%operand{index}" for index in range(len(kinds)))
    workload = ", ".join(f"%workload{index}" for index in range(len(site.workload)))
    callee = f'@"{site.executable}"::@"{site.name}"{f"[{workload}]" if workload else ""}'
    signature = f"({', '.join(kinds)}) -> ({', '.join(returned)})"
    yield f"{results} = flow.dispatch {callee}({operands}) : {signature}"


def _module(dispatches: Sequence[DistinctDispatch], lines: Sequence[str]) -> str:
    module = dispatches[0].module
    wanted = {dispatch.site.executable for dispatch in dispatches}
    kept = (
        operation
        for operation in module.operations
        if operation.symbol in wanted or _is_device(operation.located)
    )
    code = [
        mlir.without_locations(module.header),
        *(operation.text for operation in kept),
        *lines,
        "}",
    ]
    return with_resources("\n".join(code), module.resources)


def _is_device(text: str) -> bool:
    return text.startswith("util.global") and "!hal.device" in text


def _element(kind: str) -> str:
    if not (found := elements_in(kind)):
        raise mlir.UnreadableError(f"an operand of type {kind} cannot be made")
    return found[0]


def _literal(number: str, kind: str) -> str:
    if kind == "i1":
        return "false" if number == "0" else "true"
    return f"{number}{'' if kind.startswith('i') else '.0'} : {kind}"
