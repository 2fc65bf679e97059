"""Studies an error, a crash or a hang: repeats it, and finds a side without it."""

import time
from contextlib import suppress
from dataclasses import replace

from ci_tools.debug.triage.builder import RUNS, Builder, Candidate
from ci_tools.debug.triage.oracle import InitialFailure, Oracle, Trial
from ci_tools.debug.triage.record import Findings
from ci_tools.debug.triage.symptom import Kind, Symptom
from ci_tools.debug.triage.trusted import Trust, other_drivers, trusted_sides
from ci_tools.run.state import CaseState
from ci_tools.toolchain.failure import ToolError, site_of
from ci_tools.util.errors import InfrastructureError

_CLEARLY_SLOWER = 20  # times what another driver takes for the same module
_LONGEST_TRIAL_SECONDS = 120.0  # of a smaller program that may hang
_MOST_EXTRA_SECONDS = 1800.0


def find_tool_failure(
    state: CaseState, failing: Builder, whole: Candidate, trust: Trust, findings: Findings
) -> InitialFailure | None:
    """Repeat the failure with IREE's tools alone. Returns None if they do not fail this time."""
    first = state.trace.failure
    assert first
    failing = patient = replace(failing, way="plain")  # as the report's commands will run it
    timeout, longer, elsewhere = failing.plan.timeout, None, None
    if first.cause == "timeout":
        elsewhere = _seconds_on_another_driver(failing, whole) if state.call else None
        longer = _longer_than(timeout, elsewhere, findings.seconds_left)
        findings.say(f"it ran out of time; trying it for up to {longer:g} s")
        patient = replace(
            failing, compile_seconds=None if state.call else longer, run_seconds=longer
        )
    kind, error, seconds = _first_error(patient, whole, RUNS if state.call else 0)
    if error is None and longer:
        findings.note(
            f"It is only slow, and no bug was shown: given longer than its {timeout:g} s,"
            f" it finished in {seconds:.1f} s. Raise its `timeout`."
        )
        if not state.call:
            findings.update(slowest_passes=patient.passes(whole.source).watch().slowest)
    elif error is None:
        findings.note("IREE's tools, run directly, report no failure.")
    if error is None:
        return None
    symptom = Symptom.of_error(kind, error)
    if symptom.site != site_of(first.as_error()):
        symptom = replace(symptom, site=())  # it moves, as a stack overflow does
    if symptom.is_hang:
        quick = max(2.0, _CLEARLY_SLOWER * elsewhere) if elsewhere else _LONGEST_TRIAL_SECONDS
        failing = failing.within(kind, min(3 * timeout, quick))
    waited = patient.seconds_to(kind) if symptom.is_hang else None
    trial = Trial(whole, True, error=error)
    unhurried = replace(failing, compile_seconds=None, run_seconds=None)
    for side in trusted_sides(unhurried, whole, trust, kind):
        with suppress(ToolError, InfrastructureError):
            if kind == "compile":
                side.side.compile(whole.source)
            else:
                trial = replace(trial, right=side.right(whole))
            why = f"{side.why}, where it does not fail"
            return InitialFailure(Oracle(failing, side, symptom), trial, why, waited=waited)
    return InitialFailure(Oracle(failing, None, symptom), trial, waited=waited)


def _first_error(
    side: Builder, whole: Candidate, runs: int
) -> tuple[Kind, ToolError | None, float]:
    """Compile and run until a tool fails. If none does, time one compile and one run."""
    kind: Kind = "compile"
    started = time.monotonic()
    try:
        compiled = side.compile(whole.source)
        kind = "run"
        if runs:
            side.call(compiled, whole)
        seconds = time.monotonic() - started
        for _ in range(runs - 1):
            side.call(compiled, whole)
    except ToolError as error:
        return kind, error, 0.0
    return kind, None, seconds


def _seconds_on_another_driver(failing: Builder, whole: Candidate) -> float | None:
    for side in other_drivers(failing).values():
        with suppress(ToolError, InfrastructureError):
            compiled = side.compile(whole.source)
            started = time.monotonic()
            side.within("run", side.plan.timeout).call(compiled, whole)
            return time.monotonic() - started
    return None


def _longer_than(timeout: float, elsewhere: float | None, left: float) -> float:
    """Return how long to wait before calling it a hang. It is less if another driver was quick."""
    if elsewhere and _CLEARLY_SLOWER * elsewhere < timeout:
        return min(2 * timeout, timeout + _LONGEST_TRIAL_SECONDS)
    return max(timeout, min(10 * timeout, timeout + _MOST_EXTRA_SECONDS, left / 3))
