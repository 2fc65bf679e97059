"""Runs a case, chooses a side to trust, and investigates if it fails: all within one budget."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_tools import __version__
from ci_tools.debug.triage.builder import RUNS, Builder, Candidate, Input
from ci_tools.debug.triage.culprit import CulpritSearch, HiddenFaultSearch
from ci_tools.debug.triage.folder import Folder
from ci_tools.debug.triage.investigation import Investigation
from ci_tools.debug.triage.oracle import InitialFailure
from ci_tools.debug.triage.record import Culprit, Findings, SideRecord, Triage
from ci_tools.debug.triage.symptom import RightOutputs
from ci_tools.debug.triage.tool_failure import find_tool_failure
from ci_tools.debug.triage.trusted import Trust
from ci_tools.debug.triage.wrong_values import find_wrong_values
from ci_tools.model.case import Case
from ci_tools.model.results import CaseResult
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.build import chosen_spec, import_source, is_unreadable
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan, check_tools, plan_case
from ci_tools.run.state import CaseState
from ci_tools.run.trace import StageRecorder, Trace
from ci_tools.toolchain.call import ScriptedCall, Use
from ci_tools.toolchain.pass_log import IMPORT
from ci_tools.toolchain.worker.client import loaded
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError, InfrastructureError, UsageError

_SYNTAX_ERROR = re.compile(r":\d+:\d+\)?: .*(custom op|expected |unknown )")  # MLIR's words
_UNFIT_INPUT = re.compile(r"INVALID_ARGUMENT; [^;]*mismatch;.*hal\.buffer_view\.assert")
_WORKING_SHARE = 0.9  # of the budget. The rest is for stopping tools and writing the report


@dataclass(frozen=True)
class Settings:
    trust: Trust
    budget_seconds: float  # 0 skips the reduction, and sets no limit on the rest
    out: Path
    say: Callable[[str], None]
    started: float = field(default_factory=time.monotonic)  # when the budget began
    is_brief: bool = False  # whether the reduction may stop with much of the budget left


class Triaged(NamedTuple):
    record: Triage
    verdict: CaseResult | None  # the case's own, unless time ran out before there was one


def triage(case: Case, config: Config, settings: Settings) -> Triaged:
    """Triage a case. The findings go into `settings.out` as they come, and on an interrupt."""
    started, plan, folder = settings.started, plan_case(case, config), Folder(settings.out, case)
    seconds = _WORKING_SHARE * settings.budget_seconds or math.inf
    findings = Findings(_blank_record(plan), settings.say, started + seconds)
    investigation, reduces = None, bool(settings.budget_seconds)
    stopped: str | None = "out-of-time"
    with config.cache.scratch() as scratch:
        try:
            with cancel.move_on_after(findings.seconds_left):
                settings.say(f"running {case.id}")
                state, initial = _initial_failure(plan, settings.trust, findings, scratch)
                if findings.record.slowest_passes and plan.runs:
                    # The compile was only slow. Its module is cached now, and may be wrong.
                    state, initial = _initial_failure(plan, settings.trust, findings, scratch)
                if initial:
                    investigation = Investigation(state, initial, findings, folder, started)
                    stopped = investigation.conduct(reduces=reduces, is_brief=settings.is_brief)
                else:
                    stopped = None
        except CancelledError:
            if not investigation:
                raise
            stopped = "interrupted"
        except InfrastructureError as error:  # such as a GPU that the faulty kernel took down
            if not investigation:
                raise
            findings.note(f"The triage could not go on: {error}")
            stopped = "unfinished"
        if investigation:
            return Triaged(investigation.save(stopped), findings.verdict)
    if stopped:
        findings.update(status="not-triaged")
    findings.update(stopped=stopped, seconds=round(time.monotonic() - started, 1))
    return Triaged(folder.save(findings.record), findings.verdict)


def culprit_of(case: Case, config: Config) -> Culprit | None:
    """Return the culprit of a case's wrong values, and do nothing else. None if none is shown.

    It writes no file, and takes a few compiles that stop early. Equal culprits compare equal.
    """
    plan = plan_case(case, config)
    findings = Findings(_blank_record(plan), lambda _: None, math.inf)
    state, result = _first_verdict(plan)
    if result.cause != "mismatch" or _obstacle_to(result, state):
        return None
    with config.cache.scratch() as scratch:
        side, whole = _failing_side(state, scratch)
        initial = find_wrong_values(state, side, whole, Trust(), findings)
        if not (initial and initial.oracle.can_judge_parts):
            return None
        return CulpritSearch(side, initial.trial.candidate, initial.trial.right).find()


def _blank_record(plan: Plan) -> Triage:
    tools, flags = plan.config.toolchain.record(), plan.modules[0].flags
    failing = SideRecord(plan.target.sku, tools, flags, simulated=plan.is_simulated)
    return Triage(
        id=plan.case.id, status="not-triaged", reason="", failing=failing, version=__version__
    )


def _initial_failure(
    plan: Plan, trust: Trust, findings: Findings, scratch: Path
) -> tuple[CaseState, InitialFailure | None]:
    state, result = _first_verdict(plan)
    if result.cause or not findings.record.reason:
        failing = structs.replace(findings.record.failing, spec=result.spec and result.spec.file)
        status = "not-triaged" if result.cause else "does-not-fail"
        findings.update(status=status, reason=result.reason, failing=failing)
        findings.verdict = result
    if result.cause and (obstacle := _obstacle_to(result, state)):
        findings.note(obstacle)
        return state, None
    # A case that passes may still be wrong, if only the compiler judged it, or nothing did.
    is_unjudged = plan.case.reference == "cpu" or not result.comparisons
    if not (result.cause or (is_unjudged and plan.runs and len(plan.modules) == 1)):
        return state, None
    side, whole = _failing_side(state, scratch)
    plan.config.listener.working(plan.case.id, "triage")
    if state.built and state.built.fault_in_forming and not state.comparisons:
        exact = side.evaluation(whole).run(side.module_at(IMPORT, whole.source)).outputs
        findings.update(culprit=HiddenFaultSearch(side, whole, RightOutputs(exact)).find())
        findings.note("Rounding hides it on the device, so it is not reduced.")
        return state, None
    findings.say("choosing the trusted side")
    find = find_wrong_values if result.cause in (None, "mismatch") else find_tool_failure
    initial = find(state, side, whole, trust, findings)
    if initial and not result.cause:
        findings.update(reason="it disagrees with the trusted side")
    return state, initial


def _first_verdict(plan: Plan) -> tuple[CaseState, CaseResult]:
    """Run the case as `iree-ci run` would. One that passes is tried again, as it may be flaky."""
    case = plan.case
    if plan.skip:
        raise UsageError(f"{case.id} is skipped on {plan.target.sku}: {plan.skip}. Try --sku.")
    check_tools([plan])
    for _ in range(RUNS):
        state = Pipeline().checked(plan)
        cancel.check()
        if (result := result_of(state)).cause:
            break
    raise_unless_about_the_case(result)
    if state.skipped:
        raise UsageError(f"{case.id} is {state.skipped}.")
    if result.outcome == "error":
        raise InfrastructureError(result.reason)
    return state, result


def _obstacle_to(result: CaseResult, state: CaseState) -> str | None:
    """Say why there is nothing to take apart, if that is so."""
    spec = state.plan.modules[0].spec
    if result.cause == "golden":
        return "It misses a golden, and no value is wrong. `iree-ci bisect` finds what changed."
    if result.cause == "setup" or result.stage in ("fetch", "import"):
        return f"It fails at {result.stage}, for a reason that lies outside the compiled program."
    if result.stage == "spec" and not (spec and spec.file and Path(spec.file).is_file()):
        return "Its spec is missing."
    if result.cause == "spec" and _SYNTAX_ERROR.search(result.log):
        return "Its spec does not parse."
    if result.stage == "compile" and is_unreadable(state.plan, state.trace.failure):
        return (
            "No pass of the compiler ran: this release cannot read the file; export it again."
            " It was written for another release, or is not valid MLIR."
        )
    if result.stage == "run" and _UNFIT_INPUT.search(result.log):
        return (
            "The compiled function refuses an input's type or shape. Correct the case's inputs,"
            " minding any flag that demotes or promotes types."
        )
    if len(state.plan.modules) > 1:
        return "It has several modules. Triage a case that holds only the suspect one."
    return None


def _failing_side(state: CaseState, scratch: Path) -> tuple[Builder, Candidate]:
    plan, resolve, call = state.plan, state.plan.config.resolve, state.call
    case = plan.case
    source, weights = import_source(plan, plan.modules[0].module, StageRecorder(plan, Trace()))
    if plan.runs:
        weights += tuple((archive.scope, resolve(archive.file)) for archive in case.weights)
    side = Builder(plan, source, chosen_spec(plan, plan.modules[0]), weights, scratch)

    if call is None:  # it never got as far as running
        return side, Candidate(source, case.sequence[-1].function, ())
    given = {name: _as_input(loaded(text)) for name, text in call.arguments_by_name().items()}
    if not call.steps:
        return side, Candidate(source, call.function.name, tuple(given.values()))
    steps = []
    for place, step in enumerate(call.steps):
        names = (
            item.name if isinstance(item, Use) else call.name_of_input(place, index)
            for index, item in enumerate(step.inputs)
        )
        steps.append(ScriptedCall(step.function.name, tuple(names), step.results, step.repeat))
    return side, Candidate(source, call.function.name, (), steps=tuple(steps), values=given)


def _as_input(item: Loaded) -> Input:
    is_text = item.primitive or (item.argument or "").startswith("&")  # a buffer with no view
    return item.tensor if item.tensor and not is_text else str(item.argument)
