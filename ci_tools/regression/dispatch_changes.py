"""Says which dispatches differ between two builds of a case, and times those that do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from ci_tools.model.dispatches import DispatchChange, DispatchRecord
from ci_tools.model.results import CaseResult
from ci_tools.regression.dispatch_matching import Pair, costliest_first, pair_dispatches
from ci_tools.run.build import Built
from ci_tools.run.dispatches.inventory import inventory_of
from ci_tools.run.dispatches.timing import (
    DispatchTimer,
    DispatchTimes,
    time_in_turns,
    timer_for,
)
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import InfrastructureError

_SAMPLES = 3
# A dispatch that reads the same on both sides is named only if its time has clearly moved: by this
# factor, in samples that were taken twice, and by this share of the time of all that were timed.
_CLEAR_FACTOR, _CLEAR_SHARE = 1.25, 0.01
_OTHER_BINARY = "code: the same operations and tiles, but its time has changed"


@dataclass(frozen=True)
class Side:
    """One of the two runs of a case. Without its build, its dispatches cannot be timed."""

    result: CaseResult
    plan: Plan | None = None
    built: Built | None = None


def pairs_of(base: CaseResult, head: CaseResult) -> list[Pair]:
    """Empty if either has no record of its dispatches."""
    if not (base.dispatches and head.dispatches):
        return []
    return pair_dispatches(base.dispatches, head.dispatches, base.kernels, head.kernels)


def recorded_changes(base: CaseResult, head: CaseResult) -> tuple[DispatchChange, ...]:
    """From the two results alone, so with no times."""
    return costliest_first((it for it in pairs_of(base, head) if it.differs), {}, {})


def timed_changes(base: Side, head: Side) -> tuple[DispatchChange, ...]:
    """Times the dispatches that differ, base and head in turns on one device.

    With another compiler or other flags, it also times those that read the same.
    """
    pairs = pairs_of(base.result, head.result)
    differing = [it for it in pairs if it.differs]
    may_have_moved = len(pairs) > 1 and not _is_built_alike(base, head)
    alike = [it for it in pairs if may_have_moved and not it.differs]
    if not (head.plan and (differing or alike)):
        return costliest_first(differing, {}, {})
    budget, timers = Budget(head.plan.timeout), []
    try:
        timers.append(_timer(base, [it.base for it in (*differing, *alike)], budget))
        alike = alike if timers[0] else []
        timers.append(_timer(head, [it.head for it in (*differing, *alike)], budget))
        present = [it for it in timers if it]
        time_in_turns(present, _SAMPLES, budget)
        if alike := _moved(alike, timers):
            keys = {side.key for it in (*differing, *alike) for side in (it.base, it.head) if side}
            time_in_turns([replace(it, wanted=keys) for it in present], 2 * _SAMPLES, budget)
            differing += [replace(it, details=(_OTHER_BINARY,)) for it in _moved(alike, timers)]
    except (ToolError, InfrastructureError) as error:  # the verdict stands without an explanation
        head.plan.config.listener.notice(f"{head.result.id}: timing its dispatches failed: {error}")
        return costliest_first(differing, {}, {})
    return costliest_first(differing, *(it.times.ms if it else {} for it in timers))


def _is_built_alike(base: Side, head: Side) -> bool:
    """Whether equal dispatches must have given equal binaries."""

    def recipe(plan: Plan) -> object:
        tools, modules = plan.config.toolchain.record(), plan.modules
        files = [sorted(it.module.flag_files) for it in modules]
        compiler = plan.config.options.bundle or tools.compiler_sha256
        return compiler, tools.runtime_sha256, [it.flags for it in modules], files

    if base.result.fingerprint and base.result.fingerprint == head.result.fingerprint:
        return True
    return not (base.plan and head.plan) or recipe(base.plan) == recipe(head.plan)


def _timer(
    side: Side, records: Sequence[DispatchRecord | None], budget: Budget
) -> DispatchTimer | None:
    plan, built = side.plan, side.built
    if not (plan and built and any(built.dispatches.flows)):
        return None
    if not (plan.config.bundle or plan.config.toolchain.find("iree-compile")):
        return None
    recorded = replace(built.dispatches, records=side.result.dispatches)
    inventory = inventory_of(plan, replace(built, dispatches=recorded))
    keys = {it.key for it in records if it}
    return timer_for(
        inventory, budget, [it for it in inventory.dispatches if it.record.key in keys]
    )


def _moved(pairs: Sequence[Pair], timers: Sequence[DispatchTimer | None]) -> list[Pair]:
    base, head = (it.times if it else DispatchTimes() for it in timers)
    timed = [
        (pair, base.samples_ms[pair.base.key], head.samples_ms[pair.head.key], pair.head.calls)
        for pair in pairs
        if pair.base and pair.head
        if pair.base.key in base.samples_ms and pair.head.key in head.samples_ms
    ]
    least = _CLEAR_SHARE * sum(min(before) * calls for _, before, _, calls in timed)
    return [
        pair
        for pair, before, after, calls in timed
        if _is_clearly_above(after, before) or _is_clearly_above(before, after)
        if abs(min(after) - min(before)) * calls > least
    ]


def _is_clearly_above(slow: Sequence[float], fast: Sequence[float]) -> bool:
    return min(slow) > _CLEAR_FACTOR * median(fast)
