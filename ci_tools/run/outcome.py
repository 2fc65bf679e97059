"""The one place where what happened to a case becomes its outcome."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ci_tools.judge.quality import describe, worst_measures
from ci_tools.model.case import STAGES, ExpectedFailure, Stage
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import GREEN, CaseResult, GoldenCheck, Outcome
from ci_tools.run.comparing import mismatch
from ci_tools.run.goldens import (
    check_goldens,
    describe_excess,
    describe_miss,
    golden_for,
    measure_errors,
)
from ci_tools.run.plan import Plan
from ci_tools.run.state import CaseState
from ci_tools.run.trace import Failure
from ci_tools.toolchain.backends.registry import target_flags_in
from ci_tools.toolchain.failure import ToolError, has_crash_report
from ci_tools.util.errors import CancelledError, CiError
from ci_tools.util.secrets import scrub
from ci_tools.util.text import and_more, counted

_NAMED = 8

_NOT_REACHED = "not run, as --fail-fast stopped the run. `run --resume` does the rest"


class Verdict(NamedTuple):
    outcome: Outcome
    stage: Stage
    reason: str


def result_of(state: CaseState, success: Verdict | None = None) -> CaseResult:
    """Give a case its result. If nothing failed, `success` replaces its verdict and goldens."""
    plan, trace, built, metrics = state.plan, state.trace, state.built, state.metrics
    goldens, gaps = (
        ([], []) if state.has_ended or success else check_goldens(plan, metrics, state.specs)
    )
    stage, failure = _failure_of(state, goldens)
    if state.skipped:
        verdict = Verdict("skip", stage, state.skipped)
    elif failure:
        verdict = _on_failure(state, stage, failure)
    else:
        verdict = success or _on_success(state, goldens)
    doubts = [
        f"{comparison.label}: {text}"
        for comparison in state.comparisons
        for text in comparison.warnings
    ]
    if plan.is_simulated and verdict.outcome == "fail" and stage in ("run", "compare"):
        doubts.append("a simulator can be wrong: `iree-ci doctor --simulate` tries this one")
    specs = state.specs
    return CaseResult(
        plan.case.id,
        *verdict,
        sku=plan.target.sku,
        simulated=plan.is_simulated,
        cause=failure.cause if failure else None,
        failure_reason=failure.reason if failure and failure.reason != verdict.reason else "",
        spec=next((spec for spec in specs if spec.fallback), specs[-1] if specs else None),
        specs=specs if len(specs) > 1 else (),
        metrics=metrics,
        commands=trace.commands,
        target_flags=target_flags_in(trace.commands),
        warnings=tuple(dict.fromkeys((*trace.warnings, *doubts, *gaps))),
        log=failure.log if failure else "",
        location=(failure and failure.location) or plan.case.origin,
        seconds=round(trace.seconds, 3),
        cached=bool(built and built.cached),
        device=trace.device,
        comparisons=state.comparisons,
        goldens=tuple(goldens),
        kernels=built.kernels if built else (),
        timing=state.timing,
        fingerprint=state.fingerprint,
        demands=state.demands,
        files=dict(trace.files),
        case=plan.case,
        outputs=trace.outputs,
        dispatches=built.dispatches.records if built else (),
        dispatch_checks=state.dispatch_checks,
        judge=trace.judgement.judge,
        likely_cause=failure.likely_cause if failure else "",
    )


def not_reached(plan: Plan) -> CaseResult:
    """Skip a case that --fail-fast left undone. The failure that stopped the run keeps that red."""
    state = CaseState.start(plan)
    result = result_of(state, Verdict("skip", "fetch", _NOT_REACHED))
    return result if state.has_ended else replace(result, cause="interrupted")


def after_retry(first: CaseResult, last: CaseResult, attempts: int) -> CaseResult:
    """Call a case flaky if it failed and then did not. Any other keeps its first failure."""
    if last.outcome not in ("pass", "unchecked"):
        return replace(first, attempts=attempts)
    did = "passed" if last.outcome == "pass" else "ran, with nothing to compare,"
    reason = f"{did} on attempt {attempts}, after failing at {first.stage}: {first.reason}"
    return replace(last, outcome="flaky", reason=reason, log=first.log, attempts=attempts)


def after_regression(result: CaseResult, stage: Stage, summaries: Sequence[str]) -> CaseResult:
    """Fail a green case for a regression, which hides no other failure."""
    if result.outcome not in GREEN:
        return result
    reason = f"regression: {'; '.join(summaries)}"
    return replace(result, outcome="fail", cause="regression", stage=stage, reason=reason)


def raise_unless_about_the_case(result: CaseResult) -> None:
    """Raise for an interrupt or a bug of ours, after which no command can study the case."""
    if result.cause == "interrupted":
        raise CancelledError
    if result.cause == "bug":
        raise CiError(f"{result.reason}\n{result.log}")


def unverified_lines(checks: Sequence[DispatchCheck]) -> list[str]:
    """Name the dispatches that were not verified, in one line for each reason."""
    names: dict[str, list[str]] = {}
    for check in checks:
        if check.verdict == "unverified":
            names.setdefault(check.reason, []).append(check.name)
    return [
        f"not verified, as {reason}: {and_more(these[:_NAMED], len(these))}"
        for reason, these in names.items()
    ]


def _failure_of(state: CaseState, goldens: Sequence[GoldenCheck]) -> tuple[Stage, Failure | None]:
    stage, benchmark = state.trace.stage, state.plan.case.benchmark
    if state.trace.failure:
        return stage, state.trace.failure
    wrong = mismatch(
        state.comparisons, state.built.sources if state.built else (), state.trace.judgement
    )
    if error := _with_wrong_dispatch(wrong, state):
        likely = wrong.likely_cause if wrong else ""
        failure = dataclasses.replace(Failure.of(error), likely_cause=likely)
        return stage, _with_whereabouts(failure, state)
    if missed := [check for check in goldens if not check.passed]:
        stage = "benchmark" if missed[0].metric == "time_ms" else "compile"
        return stage, Failure("golden", "; ".join(map(describe_miss, missed)), is_verdict=True)
    needs_golden = state.timing and benchmark and benchmark.needs_golden
    if needs_golden and not golden_for("time_ms", state.plan.case.goldens, state.plan.target):
        problem = (
            f"time_ms is {state.metrics['time_ms']:.4g}, and there is no golden to judge it by"
        )
        return stage, Failure("golden", f"{problem}. `iree-ci accept` records one", is_verdict=True)
    return stage, None


def _with_wrong_dispatch(results: ToolError | None, state: CaseState) -> ToolError | None:
    """Put a wrong dispatch first, since wrong results only follow from it."""
    first, others = _wrong_phrase(state.dispatch_checks)
    if not first:
        right = _verified_phrase(state.dispatch_checks)
        if not (results and right):
            return results
        reason = f"{results.reason}. No dispatch was found wrong: {right}"
        return ToolError(results.cause, reason, results.log, results.location)
    place = next(check.location for check in state.dispatch_checks if check.verdict == "wrong")
    reason = f"{first}. Also {results.reason}" if results else first
    log = "\n".join(filter(None, (others, results.log if results else "")))
    return ToolError("mismatch", reason, log, place)


def _verified_phrase(checks: Sequence[DispatchCheck]) -> str:
    """Say how many dispatches were verified. The text is empty if none was."""
    if not (right := [check for check in checks if check.verdict == "right"]):
        return ""
    calls = sum(check.calls for check in checks)
    share = f"{100 * sum(check.calls for check in right) // calls}% of the calls" if calls else ""
    distinct = counted(len(checks), "distinct dispatch", "distinct dispatches")
    return f"{len(right):,} of {distinct} verified" + (f" ({share})" if share else "")


def _wrong_phrase(checks: Sequence[DispatchCheck]) -> tuple[str, str]:
    """Describe the first wrong dispatch, and the others a line each. Both are empty if none is."""
    wrong = [check for check in checks if check.verdict == "wrong"]
    if not wrong:
        return "", ""
    first, *others = (f"dispatch {check.name} is wrong: {check.reason}" for check in wrong)
    more = f" ({counted(len(others), 'more dispatch is', 'more dispatches are')} wrong)"
    return first + more if others else first, "\n".join(others)


def _with_whereabouts(failure: Failure, state: CaseState) -> Failure:
    """Say in the log where the wrong tensors are, and where the expected ones came from."""
    kept = ", ".join(tensor.path for tensor in state.trace.outputs if tensor.path)
    recorded = state.plan.case.recorded
    lines = (
        failure.log,
        recorded and f"The expected values were recorded with {recorded}.",
        kept and f"What it gave is kept with the results of the job that ran it: {kept}",
    )
    return dataclasses.replace(failure, log="\n".join(filter(None, lines)))


def _on_failure(state: CaseState, stage: Stage, failure: Failure) -> Verdict:
    if not failure.is_verdict:
        return Verdict("error", stage, failure.reason)
    expectations = state.plan.expected_failures
    note = f" ({_why_not_covered(expectations[0], stage, failure)})" if expectations else ""
    errors = [] if state.trace.failure else measure_errors(state.comparisons, state.dispatch_checks)
    for expected in expectations:
        if not _covers(expected, stage, failure):
            continue
        if not (expected.up_to and (excess := describe_excess(expected.up_to, errors))):
            return Verdict("xfail", stage, f"{expected.reason}: {failure.reason}")
        note = f" (its expected failure {excess})"
    return Verdict("fail", stage, failure.reason + note)


def _on_success(state: CaseState, goldens: Sequence[GoldenCheck]) -> Verdict:
    plan, stage, verified = state.plan, state.trace.stage, _verified_phrase(state.dispatch_checks)
    compared = bool(state.comparisons or verified)
    passed = [done for done in STAGES[: STAGES.index(stage) + 1] if done != "compare" or compared]
    for expected in plan.expected_failures:
        # It has passed unexpectedly only if it got through every stage where it might have failed.
        alone = len(expected.stages) == 1
        stages = [name for name in expected.stages if name != "compare" or compared or alone]
        if set(stages) <= set(passed):
            problem = f"expected to fail at {' or '.join(expected.stages)} ({expected.reason})"
            fix = "Remove the expectation, or run `iree-ci accept`"
            return Verdict("xpass", stages[0], f"{problem}, but did not. {fix}")
    matching = counted(len(state.comparisons), "result matches", "results match")
    if plan.case.reference:
        matching += f" {state.trace.judgement.judge}"
    checked = [matching] if state.comparisons else []
    if verified:
        checked.append(verified)
    checked += map(describe, worst_measures(state.comparisons))
    checked += [f"{check.metric} is within its golden" for check in goldens]
    if not plan.runs and not plan.case.compile_only:
        return Verdict("unchecked", stage, "; ".join(["compiled, not run", *checked]))
    if state.trace.flaky:
        return Verdict("flaky", stage, state.trace.flaky)
    if state.trace.gaps:
        return Verdict("unchecked", stage, "; ".join([*checked, *state.trace.gaps]))
    if checked:
        return Verdict("pass", stage, "; ".join([*checked, *_unused(state)]))
    did = "was timed" if state.timing else "ran" if plan.runs else "compiled"
    why = _unused(state) or ["the case has nothing to compare with"]
    return Verdict("unchecked", stage, f"{did}, but {why[0]}")


def _unused(state: CaseState) -> list[str]:
    """Name what the case gives and nothing used. It is no warning, as a default may give it."""
    case = state.plan.case
    if case.compile_only and (case.inputs or case.calls or case.has_expected_values):
        return ["`compile_only` leaves its inputs and expected values unused"]
    named = {tolerance.dtype for tolerance in case.tolerances if tolerance.dtype}
    found = {comparison.type.rpartition("x")[2] for comparison in state.comparisons}
    if case.format == "yaml" and named - found and found - named:
        return [f"the tolerance for {' and '.join(sorted(named - found))} fits no result"]
    return []


def _covers(expected: ExpectedFailure, stage: Stage, failure: Failure) -> bool:
    if stage not in expected.stages:
        return False
    said = f"{failure.reason}\n{failure.log}"  # scrubbed, if it comes from a bundle or the cache
    if expected.match and expected.match not in said and scrub(expected.match) not in said:
        return False
    if failure.cause == "crash":
        # A compiler that dies without a word may never have started.
        return expected.crash and (stage != "compile" or has_crash_report(failure.log))
    is_slow = failure.cause == "golden" and stage == "benchmark"
    return is_slow or failure.cause in ("refused", "mismatch")


def _why_not_covered(expected: ExpectedFailure, stage: Stage, failure: Failure) -> str:
    if stage not in expected.stages:
        return f"it was expected to fail at {' or '.join(expected.stages)}, not at {stage}"
    if failure.cause in ("refused", "mismatch"):
        return f"the expected failure would mention {expected.match!r}"
    return f"its expected failure does not cover this kind of failure: {failure.cause}"
