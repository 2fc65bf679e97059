"""Finds the first wrong call of a case that makes several, and makes that call alone."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from ci_tools.debug.triage.builder import Candidate, Input, as_input
from ci_tools.debug.triage.classify import needed
from ci_tools.debug.triage.oracle import Oracle, Trial, about_one_output
from ci_tools.debug.triage.record import CallRecord
from ci_tools.mlir.parse import Module
from ci_tools.mlir.program import GETTER, with_getter, without_state
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.toolchain.call import ScriptedCall
from ci_tools.toolchain.failure import ToolError


@dataclass(frozen=True)
class WrongCall:
    record: CallRecord
    trial: Trial  # of that call alone, or else of the fewest calls that fail


def first_wrong_call(oracle: Oracle, whole: Trial) -> WrongCall | None:
    """Find the first call after which a result, a named tensor or a global is wrong."""
    case = whole.candidate
    turns = [(at, turn) for at, step in enumerate(case.steps) for turn in range(step.repeat)]
    watched, symbols = _showing_globals(oracle, case)

    @cache
    def fails_after(count: int) -> bool:
        return bool(oracle.attempt(_start_of(watched, count, symbols)).fails)

    if symbols and not fails_after(len(turns)):
        watched, symbols = case, []
        fails_after.cache_clear()
    count = bisect_left(range(1, len(turns) + 1), True, key=fails_after) + 1
    if count > len(turns):
        return None
    at, turn = turns[count - 1]
    step, alone = case.steps[at], None
    with suppress(ToolError, UnreadableError):
        alone = oracle.attempt(_alone(oracle, case, step, _start_of(watched, count - 1, symbols)))
    record = CallRecord(at, step.function or "", turn, fails_alone=alone.fails if alone else None)
    trial = alone if alone and alone.fails else _fewest(oracle, whole, count)
    if found := trial.difference:
        trial = about_one_output(trial.candidate, trial.actual, trial.right, found.output)
    return WrongCall(record, trial)


def _showing_globals(oracle: Oracle, case: Candidate) -> tuple[Candidate, list[str]]:
    with suppress(ToolError, UnreadableError):
        text, symbols = with_getter(Module.parse(oracle.failing.compile_to("input", case.source)))
        if symbols:
            return replace(case, source=oracle.failing.source(text)), symbols
    return case, []


def _start_of(case: Candidate, count: int, symbols: Sequence[str] = ()) -> Candidate:
    """Keep the first `count` turns, and then read the globals of `symbols` as `@symbol`."""
    steps = []
    for step in case.steps:
        if count > 0:
            steps.append(step._replace(repeat=min(step.repeat, count)))
        count -= step.repeat
    if symbols:
        steps.append(ScriptedCall(GETTER, (), tuple(f"@{symbol}" for symbol in symbols)))
    return replace(case, steps=tuple(steps)).reading_all()


def _alone(oracle: Oracle, case: Candidate, step: ScriptedCall, before: Candidate) -> Candidate:
    """Make one turn on what the trusted side holds. Globals become arguments and results."""
    values = dict(case.values)
    if before.steps and before.read:
        outputs = oracle.outputs(before)
        values.update(zip(before.read, outputs[-len(before.read) :], strict=True))
    inputs = [values[name] for name in step.inputs]
    if any(earlier.function == GETTER for earlier in before.steps):
        function = without_state(oracle.failing.read_as_linalg(case.source, step.function))
        if function.loads or function.stores:
            program = function.program
            given: dict[str, Input] = dict(zip(program.arguments, inputs, strict=False))
            given |= {name: values[f"@{symbol}"] for symbol, name in function.loads.items()}
            loads = [
                statement
                for statement in program.statements
                if set(statement.results) & given.keys()
            ]
            outputs_of_it = (*program.results, *program.writes.values(), *function.stores.values())
            program = program.sliced(list(dict.fromkeys(outputs_of_it)), loads)
            inputs = [as_input(given[name], program.types[name]) for name in program.arguments]
            return oracle.candidate(program, inputs)
    call = Candidate(case.source, step.function, tuple(inputs))
    return call.reading_all() if oracle.symptom.is_numeric else call


def _fewest(oracle: Oracle, whole: Trial, count: int) -> Trial:
    """Cut the calls after the first wrong one where that shows, and drops those not needed."""
    start = oracle.attempt(_start_of(whole.candidate, count))
    best = start if start.fails else whole
    case = best.candidate

    def fails_with(kept: Collection[str]) -> bool:
        nonlocal best
        steps = tuple(step for at, step in enumerate(case.steps) if str(at) in kept)
        names = set(case.values)
        for step in steps:
            if not names.issuperset(step.inputs):
                return False
            names.update(step.results)
        trial = oracle.attempt(replace(case, steps=steps).reading_all()) if steps else None
        best = trial if trial and trial.fails else best
        return best is trial

    needed([str(at) for at in range(len(case.steps))], fails_with)
    return best
