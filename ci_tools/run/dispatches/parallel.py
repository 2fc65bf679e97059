"""Spreads the work on one case's dispatches over the cores."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget, out_of_time
from ci_tools.util import cancel
from ci_tools.util.workers import Workers

T = TypeVar("T")
R = TypeVar("R")


def on_every_core(plan: Plan, doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Shows progress. No thread outlasts it, so that work which has been cut off stays so."""

    def unless_stopped(item: T) -> R:
        cancel.check()
        return work(item)

    results: list[R] = []
    with Workers(plan.config.jobs) as pool:
        plan.config.listener.progressed(plan.case.id, doing, 0, len(items))
        for result in pool.map(unless_stopped, items):
            results.append(result)
            plan.config.listener.progressed(plan.case.id, doing, len(results), len(items))
    return results


def within_budget(
    plan: Plan, doing: str, work: Callable[[T, Budget], R], items: Sequence[T], budget: Budget
) -> list[R]:
    """On every core. The budget is charged the time that passes, not the sum over the cores."""
    started = time.monotonic()

    def with_share(item: T) -> R:
        spent = budget.spent + time.monotonic() - started
        if spent >= budget.seconds:
            raise out_of_time(budget.seconds, doing)
        return work(item, Budget(budget.seconds, spent))

    try:
        return on_every_core(plan, doing, with_share, items)
    finally:
        budget.spent += time.monotonic() - started
