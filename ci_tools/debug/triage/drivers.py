"""Runs the failing module on the device's other drivers. One that is right clears the compiler."""

from contextlib import suppress
from dataclasses import replace

from ci_tools.debug.triage.builder import Builder
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.debug.triage.record import DriverOutcome
from ci_tools.debug.triage.reference import other_drivers
from ci_tools.debug.triage.wrong_values import Expectation
from ci_tools.run.state import CaseState
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError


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
