"""The course of a triage: run the case, choose the two sides, and investigate if it fails."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ci_tools import __version__
from ci_tools.debug.triage import intake
from ci_tools.debug.triage.folder import Folder
from ci_tools.debug.triage.investigation import Investigation
from ci_tools.debug.triage.record import Findings, SideRecord, Triage
from ci_tools.debug.triage.reference import Trust
from ci_tools.debug.triage.tool_failure import open_tool_failure
from ci_tools.debug.triage.wrong_values import open_wrong_values
from ci_tools.model.case import Case
from ci_tools.model.results import CaseResult
from ci_tools.run.config import Config
from ci_tools.run.state import CaseState


@dataclass(frozen=True)
class Settings:
    trust: Trust
    budget_seconds: float
    out: Path
    say: Callable[[str], None]


def triage(case: Case, config: Config, settings: Settings) -> Triage:
    """Writes its findings into `settings.out` as it goes, and when it is interrupted."""
    started = time.monotonic()
    folder = Folder(settings.out, case)
    settings.say(f"running {case.id}")
    state, result = intake.first_verdict(case, config)
    record = _triage_failure(state, result, settings, folder, started)
    if record.slowest_passes and not record.reproducer and state.plan.runs:
        # The compile was only slow. Its module is in the cache now, and may have a real fault.
        state, result = intake.first_verdict(case, config)
        if result.cause and state.call:
            return _triage_failure(state, result, settings, folder, started)
    return record


def _triage_failure(
    state: CaseState, result: CaseResult, settings: Settings, folder: Folder, started: float
) -> Triage:
    plan = state.plan
    case, config = plan.case, plan.config
    spec = result.spec.file if result.spec else None
    record = Triage(
        id=case.id,
        status="not-triaged" if result.cause else "does-not-fail",
        reason=result.reason,
        failing=SideRecord(
            plan.target.sku,
            config.toolchain.record(),
            plan.modules[0].flags,
            spec,
            simulated=plan.is_simulated,
        ),
        version=__version__,
    )
    findings = Findings(record, settings.say, settings.budget_seconds)
    # A case can still disagree with a trusted side if nothing is expected of it, or if it was
    # only compared with another CPU compile by the same compiler.
    against_itself = case.reference == "cpu" and not plan.target.is_gpu
    uncompared = plan.runs and (against_itself or not result.comparisons) and len(plan.modules) == 1
    if result.cause and (obstacle := intake.obstacle_to(result, state)):
        findings.note(obstacle)
    elif result.cause or uncompared:
        with config.cache.scratch() as scratch:
            side, whole = intake.failing_side(state, scratch)
            config.listener.working(case.id, "triage")
            settings.say("choosing the trusted side")
            opener = open_wrong_values if result.cause in (None, "mismatch") else open_tool_failure
            if opening := opener(state, side, whole, settings.trust, findings):
                if not result.cause:
                    findings.update(reason="it disagrees with the trusted side")
                return Investigation(state, opening, findings, folder, started).conduct()
    findings.update(seconds=round(time.monotonic() - started, 1))
    return folder.save(findings.record)
