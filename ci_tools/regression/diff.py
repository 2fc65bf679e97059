"""Compares the dispatches of two stored runs, case by case."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_tools.model.changes import BaselineOptions, Change
from ci_tools.model.dispatches import DispatchChange
from ci_tools.model.results import CaseResult, Results
from ci_tools.regression.base_build import BaseBuild, BaseBuilds
from ci_tools.regression.dispatch_changes import Side, recorded_changes, timed_changes
from ci_tools.regression.in_turns import compare_in_turns
from ci_tools.regression.slowdown import METRIC
from ci_tools.run.config import Config
from ci_tools.run.timing import TimedCall, held_sampler
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError


@dataclass(frozen=True)
class StoredRun:
    results: Results
    folder: Path


@dataclass(frozen=True)
class CaseDiff:
    base: CaseResult
    head: CaseResult
    dispatches: tuple[DispatchChange, ...]  # the costliest first
    time: Change | None  # of the whole call, if the two sides were compared

    @property
    def cost_ms(self) -> float:
        return sum(dispatch.cost_ms or 0 for dispatch in self.dispatches)


def shared_cases(base: Results, head: Results) -> Iterator[tuple[CaseResult, CaseResult]]:
    earlier = {(case.label, case.id): case for case in base.cases}
    return (
        (earlier[case.label, case.id], case)
        for case in head.cases
        if (case.label, case.id) in earlier
    )


def diff_runs(base: StoredRun, head: StoredRun, config: Config, *, timed: bool) -> list[CaseDiff]:
    """Return the cases whose dispatches differ, the costliest first. `timed` lets it run them."""
    found = []
    for before, after in shared_cases(base.results, head.results):
        changes, time = recorded_changes(before, after), None
        is_other_code = before.fingerprint != after.fingerprint and len(after.dispatches) > 1
        has_run = before.fingerprint and after.fingerprint and not after.simulated
        if measured := _as_timed_by_the_run(changes, before, after):
            changes, time = measured, after.versus.change(METRIC) if after.versus else None
        elif timed and has_run and (changes or is_other_code):
            old, new = _build_of(base, before, config), _build_of(head, after, config)
            changes = timed_changes(Side.of(before, old), Side.of(after, new))
            time = _whole_call(old, new) if changes and before.timing and after.timing else None
        if changes:
            found.append(CaseDiff(before, after, changes, time))
    return sorted(found, key=lambda diff: -diff.cost_ms)


def _as_timed_by_the_run(
    changes: tuple[DispatchChange, ...], base: CaseResult, head: CaseResult
) -> tuple[DispatchChange, ...]:
    """Return what head's own run found, if this base is the one that it was compared with."""
    kept = head.versus.dispatches if head.versus else ()
    is_its_base = head.versus and head.versus.base_fingerprint == base.fingerprint
    is_whole = len(kept) >= len(changes) and any(change.cost_ms is not None for change in kept)
    return kept if is_its_base and is_whole else ()


def _whole_call(base: BaseBuild | str, head: BaseBuild | str) -> Change | None:
    """Time the sides in turns, since the machine's speed has moved between their own runs."""
    if isinstance(base, str) or isinstance(head, str):
        return None
    sides = TimedCall(base.plan, base.call), TimedCall(head.plan, head.call)
    try:
        with held_sampler(head.plan) as sampler:
            return compare_in_turns(sampler, *sides, BaselineOptions())
    except (ToolError, InfrastructureError) as error:
        head.plan.config.listener.notice(f"{head.plan.case.id}: timing it failed: {error}")
        return None


def _build_of(run: StoredRun, result: CaseResult, config: Config) -> BaseBuild | str:
    """Bring the result's build back on this machine, or say why that cannot be done."""
    options = BaselineOptions(baseline=str(run.folder))
    builds = BaseBuilds(config.varied(sku=result.sku), options, advises_options=False)
    found: BaseBuild | str = "it has no case"
    if result.case:
        found = builds.find(run.results.run_of(result), result, result.case, same_machine=False)
    if isinstance(found, str):
        config.listener.notice(f"{result.id} of {run.folder} is not timed, as {found}")
    return found
