"""Starts the study of wrong values: picks the output to follow, and finds a side that is right."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ci_tools.debug.triage.builder import Builder, Candidate
from ci_tools.debug.triage.classify import RUNS
from ci_tools.debug.triage.intake import Opening
from ci_tools.debug.triage.oracle import Oracle, Trial, about_one_output
from ci_tools.debug.triage.record import DriverOutcome, Findings
from ci_tools.debug.triage.reference import Stepwise, Trust, candidates, is_small, other_drivers
from ci_tools.debug.triage.symptom import (
    CLEARLY_WRONG,
    Symptom,
    difference,
    noise_of,
    threshold_for,
)
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.comparing import compare_outputs, may_write_in_place, mismatch
from ci_tools.run.judged import Expected
from ci_tools.run.reference import expected_values
from ci_tools.run.state import CaseState
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError


@dataclass(frozen=True)
class Expectation:
    """What the case expects of the outputs of `whole`, which reads all that is to be compared."""

    state: CaseState
    whole: Candidate
    results: Sequence[Loaded]
    values: Mapping[str, Loaded]

    @classmethod
    def of(cls, state: CaseState, side: Builder, whole: Candidate) -> "Expectation":
        plan = state.plan
        assert state.built and state.call
        given = expected_values(
            plan, state.built, state.call, plan.config.resolve, Budget(plan.timeout)
        )
        if given.written is None and (given.values or any(it.tensor for it in given.results)):
            return cls(state, replace(whole, read=tuple(given.values)), given.results, given.values)
        return cls._watching(state, side, whole, given)

    @classmethod
    def _watching(
        cls, state: CaseState, side: Builder, whole: Candidate, given: Expected
    ) -> "Expectation":
        """For a case that names no argument to check: reads all back, if any may be written."""
        try:
            written = side.written_by(whole)
        except ToolError:
            written = None
        if written is None or not (written or given.written or may_write_in_place(whole.source)):
            return cls(state, whole, given.results, {})
        tensors = {name: it for name, it in whole.given.items() if isinstance(it, Tensor)}
        values = {name: given.values.get(name) or Loaded(it, None) for name, it in tensors.items()}
        named = (name for step in whole.steps for name in step.results)
        values |= {name: given.values[name] for name in named if name in given.values}
        checked = values if given.written is not None else {}
        return cls(state, replace(whole, read=tuple(values)), given.results, checked)

    @cached_property
    def exists(self) -> bool:
        return bool(self.values) or any(it.tensor for it in self.results)

    def without_values(self) -> "Expectation":
        return replace(self, results=(), values={})

    def first_miss(self, outputs: Sequence[Tensor]) -> tuple[int, str] | None:
        """The first output that the case's own tolerances reject, and why."""
        plan, count = self.state.plan, len(outputs) - len(self.whole.read)
        assert self.state.call
        got = Outputs(
            list(outputs[:count]), dict(zip(self.whole.read, outputs[count:], strict=True))
        )
        try:
            found = compare_outputs(
                plan.case, self.state.call, got, self.results, self.values, plan.config.resolve
            )
        except ToolError as error:
            return 0, error.reason
        wrong = mismatch(found)
        first = next((it.output for it in found if not it.passed), 0)
        return (first, wrong.reason.partition(";")[0]) if wrong else None

    def tensors(self, like: Sequence[Tensor]) -> list[Tensor]:
        """An expected value for each output. Where there is none, it is that of `like`."""
        count = len(like) - len(self.whole.read)
        items = [*self.results, *[None] * (count - len(self.results))]
        items += [self.values.get(name) for name in self.whole.read]
        return [_typed(item, own) for item, own in zip(items, like, strict=False)]


def open_wrong_values(
    state: CaseState, failing: Builder, whole: Candidate, trust: Trust, findings: Findings
) -> Opening | None:
    """None where nothing shows it to be wrong."""
    wanted = Expectation.of(state, failing, whole)
    whole = wanted.whole
    noise = noise_of(whole.source.path.read_text(errors="replace")) or noise_of(" f32")
    sides = list(candidates(failing, trust, "values"))
    stepwise = [it for it in sides if isinstance(it[1], Stepwise) and is_small(failing)]
    # A write in place tends to be wrong in every compile of the whole, the reference included.
    arbiter = stepwise[0][1] if stepwise and may_write_in_place(whole.source) else None
    if wanted.exists and all(it.passed for it in state.comparisons):
        # Only a dispatch is wrong, or the reference is in doubt.
        wanted = wanted.without_values()
        noise = noise if state.has_ended else max(noise, CLEARLY_WRONG)
    elif state.plan.case.reference == "cpu" and arbiter and _misses(wanted, arbiter):
        findings.note("The CPU reference differs from its operations run one at a time.")
        wanted = wanted.without_values()
    for _ in range(RUNS):
        actual = failing.outputs(whole)
        if (miss := wanted.first_miss(actual)) or not wanted.exists:
            break
    if wanted.exists and not miss:
        findings.note(f"Run {RUNS} more times, it gave the expected values.")
        return None
    if not any(it.array.size for it in actual):
        findings.note("It returns nothing and writes no argument, so no values were compared.")
        return None
    focus = miss[0] if miss else None
    if not miss:  # one operation at a time is too slow for a large case that may well be right
        whole_sides = [it for it in sides if not isinstance(it[1], Stepwise)]
        sides = [*stepwise, *whole_sides] if arbiter else [*whole_sides, *stepwise]
    for why, side in sides:
        try:
            trusted = side.outputs(whole)
        except (ToolError, InfrastructureError) as error:
            findings.note(f"Not trusted: {why}, which fails: {error}")
            continue
        found = difference(actual, trusted, only=focus)
        if not miss and found.size <= noise:
            findings.note(_agreement(actual, why))
            if side is arbiter:
                return None  # another side that differs would be the wrong one
        elif complaint := wanted.first_miss(trusted):
            how = "in the same way" if found.size <= noise else f"too: {complaint[1]}"
            findings.note(f"Not trusted: {why}, which is wrong {how}.")
        elif found.size:
            # The trusted side's own distance from the truth shows how far right answers scatter.
            scatter = difference(trusted, wanted.tensors(trusted)).size
            threshold = threshold_for(found.size, max(noise, 2 * scatter if scatter < 1 else 0))
            oracle = Oracle(failing, side, Symptom(found.kind), threshold)
            trial = about_one_output(whole, actual, trusted, found.output)
            checked = "gives the expected values" if miss else "could not be checked"
            shared = bool(miss) and isinstance(side, Stepwise)
            own = about_one_output(whole, actual, wanted.tensors(actual), found.output)
            return Opening(oracle, trial, f"{why}; it {checked}", own if shared else None)
    if focus is None:
        return None
    return _against_own_values(failing, wanted, actual, focus, noise, findings)


def _against_own_values(
    failing: Builder,
    wanted: Expectation,
    actual: Sequence[Tensor],
    focus: int,
    noise: float,
    findings: Findings,
) -> Opening | None:
    """With no trusted side, only the case's expected values say that output `focus` is wrong."""
    whole = wanted.whole
    if _is_an_input_handed_back(failing, whole, actual, focus):
        findings.note("That result is an input, handed back unchanged as the source says.")
        findings.update(status="no-trusted-side")
        return None
    trial = about_one_output(whole, actual, wanted.tensors(actual), focus)
    assert trial.difference
    threshold = threshold_for(trial.difference.size, noise)
    oracle = Oracle(failing, None, Symptom(trial.difference.kind), threshold, trial.trusted)
    return Opening(oracle, trial)


def _misses(wanted: Expectation, side: Builder) -> bool:
    with suppress(ToolError):
        return wanted.first_miss(side.outputs(wanted.whole)) is not None
    return False


def _agreement(outputs: Sequence[Tensor], why: str) -> str:
    if all((it.array != it.array).all() for it in outputs):
        return f"It gives nothing but NaN, and so does {why}."
    return f"It agrees with {why}."


def _is_an_input_handed_back(
    side: Builder, whole: Candidate, actual: Sequence[Tensor], output: int
) -> bool:
    """Whether the source returns that input unchanged, which proves the expected value wrong."""
    with suppress(ToolError, UnreadableError, ValueError, IndexError):
        program = side.read(whole.source, whole.function)
        given = whole.inputs[program.arguments.index(program.results[output])]
        is_same = isinstance(given, Tensor) and np.array_equal(given.array, actual[output].array)
        return is_same and not program.writes
    return False


def _typed(item: Loaded | None, own: Tensor) -> Tensor:
    if not (item and item.tensor):
        return own
    if item.primitive:  # a bare number has no type of its own
        return Tensor(item.tensor.array.astype(own.array.dtype), own.dtype)
    return item.tensor


def outcomes_by_driver(state: CaseState, oracle: Oracle, case: Trial) -> dict[str, DriverOutcome]:
    """The case's own driver is last. Empty where there is no other."""
    if oracle.symptom.is_numeric and oracle.failing.plan.target.is_gpu:
        return {}  # its other modes are little used, and one that fails could cost the device
    outcomes = {}
    for name, side in other_drivers(oracle.failing).items():
        with suppress(InfrastructureError):
            if outcome := _outcome(state, oracle, side, case):
                outcomes[name] = outcome
    return outcomes | {oracle.failing.plan.driver: _failure(case.error)} if outcomes else {}


def _outcome(state: CaseState, oracle: Oracle, side: Builder, case: Trial) -> DriverOutcome | None:
    """None where this runtime does not know the driver's flag."""
    if oracle.symptom.is_numeric:
        trial = oracle.against(side).attempt(case.candidate)
        if trial.difference:
            return "is wrong" if trial.difference.size > oracle.threshold else "is right"
        return None if trial.error and trial.error.cause == "setup" else _failure(trial.error)
    try:
        side.outputs(case.candidate)
    except ToolError as error:
        return None if error.cause == "setup" else _failure(error)
    with suppress(ToolError):  # as a reference may
        side = replace(side, way="usual")
        if (wanted := Expectation.of(state, side, case.candidate)).exists:
            return "is wrong" if wanted.first_miss(side.outputs(wanted.whole)) else "is right"
    return "finishes"


def _failure(error: ToolError | None) -> DriverOutcome:
    if error is None:
        return "is wrong"
    return "hangs" if error.cause == "timeout" else "fails"
