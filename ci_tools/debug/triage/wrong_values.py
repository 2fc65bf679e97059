"""Starts the study of wrong values: picks the output to follow, and finds a side that is right."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ci_tools.debug.triage.builder import RUNS, Builder, Candidate
from ci_tools.debug.triage.oracle import InitialFailure, Oracle, Trial, about_one_output
from ci_tools.debug.triage.record import DriverOutcome, Findings
from ci_tools.debug.triage.symptom import RightOutputs, Symptom, typed_like
from ci_tools.debug.triage.trusted import (
    Trust,
    Trusted,
    TrustedCompile,
    other_drivers,
    trusted_sides,
)
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.results import Comparison
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Allowance, Loaded
from ci_tools.run.comparing import compare_outputs, may_write_in_place
from ci_tools.run.reference import expected_values
from ci_tools.run.state import CaseState
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError


@dataclass(frozen=True)
class _Expectation:
    """What the case expects of the outputs of `whole`, which reads all that is to be compared."""

    state: CaseState
    whole: Candidate
    results: Sequence[Loaded] = ()
    values: Mapping[str, Loaded] | None = None

    @classmethod
    def of(cls, state: CaseState, side: Builder, whole: Candidate) -> "_Expectation":
        plan = state.plan
        assert state.built and state.call
        given = expected_values(
            plan, state.built, state.call, plan.config.resolve, Budget(plan.timeout)
        )
        if given.written is None and (given.values or any(one.tensor for one in given.results)):
            return cls(state, replace(whole, read=tuple(given.values)), given.results, given.values)
        # The case names no argument to check, so all are read back if any may be written.
        try:
            written = side.written_by(whole)
        except ToolError:
            written = None
        if written is None or not (written or given.written or may_write_in_place(whole.source)):
            return cls(state, whole, given.results)
        values = {
            name: given.values.get(name) or Loaded(value, None)
            for name, value in whole.given.items()
            if isinstance(value, Tensor)
        }
        named = (name for step in whole.steps for name in step.results)
        values |= {name: given.values[name] for name in named if name in given.values}
        checked = values if given.written is not None else None
        return cls(state, replace(whole, read=tuple(values)), given.results, checked)

    @property
    def exists(self) -> bool:
        return bool(self.values) or any(result.tensor for result in self.results)

    def first_miss(self, outputs: Sequence[Tensor]) -> Comparison | None:
        """Return the first comparison that the case's own tolerances reject."""
        plan, call, count = self.state.plan, self.state.call, len(outputs) - len(self.whole.read)
        assert call
        got = Outputs([*outputs[:count]], dict(zip(self.whole.read, outputs[count:], strict=True)))
        try:
            found = compare_outputs(
                plan.case, call, got, self.results, self.values or {}, plan.config.resolve
            )
        except ToolError as error:
            return Comparison(0, False, "", error.reason)
        return next((comparison for comparison in found if not comparison.passed), None)

    def evaluated(self, actual: Sequence[Tensor]) -> RightOutputs | None:
        """Return the evaluator's outputs if they judged the case, which spares evaluating again."""
        judgement, allowances = self.state.trace.judgement, [one.allowance for one in self.results]
        if len(allowances) != len(actual) or not all(allowances) or judgement.is_import_wrong:
            return None
        return RightOutputs([one.tensor for one in self.results if one.tensor], allowances)

    def trial(self, actual: Sequence[Tensor], miss: Comparison) -> Trial:
        """Hold the case against its own values, where half of the error seen counts as failing."""
        count = len(actual) - len(self.whole.read)
        items = [*self.results, *[None] * (count - len(self.results))]
        items += map((self.values or {}).get, self.whole.read)
        tensors = [
            typed_like(item.tensor, own) if item and item.tensor else own
            for item, own in zip(items, actual, strict=False)
        ]
        right = RightOutputs(tensors, [Allowance(np.asarray(miss.max_error / 2))] * len(tensors))
        return about_one_output(self.whole, actual, right, miss.output)


def find_wrong_values(
    state: CaseState, failing: Builder, whole: Candidate, trust: Trust, findings: Findings
) -> InitialFailure | None:
    """Return the case with a side that shows it to be wrong, or None if nothing does."""
    wanted, case = _Expectation.of(state, failing, whole), state.plan.case
    whole = wanted.whole
    # Only a dispatch is wrong, or the reference is the compiler itself.
    if case.reference == "cpu" or all(comparison.passed for comparison in state.comparisons):
        wanted = _Expectation(state, whole)
    for _ in range(RUNS):
        actual = failing.outputs(whole)
        if (miss := wanted.first_miss(actual)) or not wanted.exists:
            break
    else:
        findings.note(f"Run {RUNS} more times, it gave the expected values.")
        return None
    if not any(tensor.array.size for tensor in actual):
        findings.note("It returns nothing and writes no argument, so no values were compared.")
        return None
    own, is_judged = wanted.trial(actual, miss) if miss else None, False
    for side in trusted_sides(failing, whole, trust, "values"):
        if is_judged and isinstance(side, TrustedCompile):
            break  # it would only repeat an independent judge, or be wrong itself
        try:
            right = (type(side) is Trusted and wanted.evaluated(actual)) or side.right(whole)
        except (ToolError, InfrastructureError) as error:
            findings.note(f"Not trusted: {side.why}, which fails: {error}")
            continue
        found = right.difference(actual, only=miss.output if miss else None)
        is_judged |= not (miss or isinstance(side, TrustedCompile))
        if complaint := wanted.first_miss([*map(typed_like, right.tensors, actual)]):
            how = f"too: {complaint.summary}" if found else "in the same way"
            findings.note(f"Not trusted: {side.why}, which is wrong {how}.")
        elif found:
            trial = about_one_output(whole, actual, right, found.output)
            shown = None if case.reference == "auto" else own  # a judge cannot confirm itself
            why = f"{side.why}, which gives the expected values" if shown else side.why
            return InitialFailure(Oracle(failing, side, Symptom(found.kind)), trial, why, shown)
        elif own:
            findings.note("It is within what rounding explains, but misses its own tolerance.")
            return _against_own_values(failing, own, side)
        else:
            findings.note(f"It agrees with {side.why}.")
    if own and miss and _is_an_input_handed_back(failing, whole, actual, miss.output):
        findings.note("That result is an input, handed back unchanged as the source says.")
        findings.update(status="no-trusted-side")
        return None
    return _against_own_values(failing, own, None) if own else None


def _against_own_values(failing: Builder, trial: Trial, side: Trusted | None) -> InitialFailure:
    symptom = Symptom(trial.difference.kind if trial.difference else "values")
    why = f"{side.why}, which gives the expected values" if side else ""
    return InitialFailure(Oracle(failing, side, symptom, trial.right), trial, why)


def _is_an_input_handed_back(
    side: Builder, whole: Candidate, actual: Sequence[Tensor], output: int
) -> bool:
    """Tell whether the source returns an input unchanged, which proves the expected value wrong."""
    with suppress(ToolError, UnreadableError, ValueError, IndexError):
        program = side.read(whole.source, whole.function)
        given = whole.inputs[program.arguments.index(program.results[output])]
        is_same = isinstance(given, Tensor) and np.array_equal(given.array, actual[output].array)
        return is_same and not program.writes
    return False


def outcomes_by_driver(state: CaseState, oracle: Oracle, case: Trial) -> dict[str, DriverOutcome]:
    """Run the case's module on each other driver. Its own comes last, if there is another."""
    if oracle.symptom.is_numeric and oracle.failing.plan.target.is_gpu:
        return {}  # its other modes are little used, and one that fails could cost the device
    outcomes = {}
    for name, side in other_drivers(oracle.failing).items():
        with suppress(InfrastructureError):
            if outcome := _outcome(state, oracle, side, case):
                outcomes[name] = outcome
    return outcomes | {oracle.failing.plan.driver: _failure(case.error)} if outcomes else {}


def _outcome(state: CaseState, oracle: Oracle, side: Builder, case: Trial) -> DriverOutcome | None:
    """Say how the case fares on a driver. None if this runtime does not know its flag."""
    if oracle.symptom.is_numeric:
        trial = oracle.against(side).attempt(case.candidate)
        if not trial.error:
            return "is wrong" if trial.difference else "is right"
        return None if trial.error.cause == "setup" else _failure(trial.error)
    try:
        side.outputs(case.candidate)
    except ToolError as error:
        return None if error.cause == "setup" else _failure(error)
    with suppress(ToolError):  # as a reference may
        side = replace(side, way="usual")
        if (wanted := _Expectation.of(state, side, case.candidate)).exists:
            return "is wrong" if wanted.first_miss(side.outputs(wanted.whole)) else "is right"
    return "finishes"


def _failure(error: ToolError | None) -> DriverOutcome:
    if error is None:
        return "is wrong"
    return "hangs" if error.cause == "timeout" else "fails"
