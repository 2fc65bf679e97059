"""The distinct dispatches of a built case, and ways to compile programs of them side by side."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from ci_tools.mlir.dispatch_programs import FROM_FLOW
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.run.build import Built, chosen_spec, untuned_job
from ci_tools.run.dispatch_records import read_dispatches
from ci_tools.run.plan import Plan
from ci_tools.run.spec_proof import configured_ir
from ci_tools.toolchain.budget import Budget, out_of_time
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel
from ci_tools.util.files import key_of
from ci_tools.util.flags import name_of, without
from ci_tools.util.workers import Workers

_SUBSTITUTES = "--iree-hal-substitute-executable-"

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Inventory:
    plan: Plan
    built: Built
    dispatches: tuple[DistinctDispatch, ...]  # in the order in which they first run

    def untuned_job(self, program: str, module_index: int, *flags: str) -> CompileJob:
        """Return a job for a program at the `flow` phase, with that module's flags and these."""
        job = untuned_job(self.plan, self._stored(program), module_index)
        added = (FROM_FLOW, *flags)
        kept = (flag for flag in job.flags if not flag.startswith(_SUBSTITUTES))
        return replace(job, flags=(*without(tuple(kept), *map(name_of, added)), *added))

    def is_substituted(self, dispatch: DistinctDispatch) -> bool:
        """Return whether a flag replaces the dispatch's code.

        Such code has the module's memory layout built in, so it fits no other program.
        """
        name = re.compile(rf"(?:^|_){re.escape(dispatch.site.executable)}(?:[=._]|$)")
        for flag in self.plan.modules[dispatch.module_index].flags:
            option, _, value = flag.partition("=")
            if option.startswith(_SUBSTITUTES):
                files = Path(value).glob("*") if option.endswith("-from") else ()
                if any(map(name.search, (value, *(file.name for file in files)))):
                    return True
        return False

    def job(self, program: str, module_index: int, *flags: str) -> CompileJob:
        """Return that job with the module's spec, so each dispatch is configured as in the case."""
        job = self.untuned_job(program, module_index, *flags)
        spec = chosen_spec(self.plan, self.plan.modules[module_index])
        return spec.applied_to(job) if spec else job

    def _stored(self, program: str) -> Artifact:
        entry = self.plan.config.cache.ensure(
            "programs",
            key_of("program", program),
            lambda to: (to / "flow.mlir").write_text(program),
        )
        return Artifact.in_entry(entry, "flow.mlir")


def inventory_of(plan: Plan, built: Built) -> Inventory:
    """Read a build's distinct dispatches. Each gets the `record` that the case's result has."""
    recorded = {record.key: record for record in built.dispatches.records}
    found = [
        replace(dispatch, record=recorded.get(dispatch.record.key, dispatch.record))
        for index in range(len(built.modules))
        for dispatch in _of_module(plan, built.dispatches.flows, index)
    ]
    return Inventory(plan, built, tuple(found))


def configured_dispatch(plan: Plan, job: CompileJob) -> str:
    """Return the `configured_ir` of a program of one dispatch, which is small enough to cache."""
    return plan.config.cache.ensure(
        "proofs",
        plan.compiler.key(job, "configured"),
        lambda _: configured_ir(job, plan.compiler, Budget(plan.timeout)),
    ).facts(str)


def _of_module(plan: Plan, flows: Sequence[Artifact | None], index: int) -> list[DistinctDispatch]:
    if not (flow := flows[index] if flows else None):
        if plan.config.bundle:
            raise ToolError("setup", "the bundle does not list its dispatches. Make it again")
        problem = "the compiler printed no dispatches"
        raise ToolError("setup", f"{problem}. Leave out flags that print IR or skip phases")
    try:
        text = flow.path.read_text(errors="replace")
        return read_dispatches(plan, index, text, plan.config.resolve)
    except UnreadableError as error:
        raise ToolError("setup", f"its dispatches cannot be read: {error}") from error


def on_every_core(plan: Plan, doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map `work` over the items in parallel, and show progress.

    No thread outlasts the call, so that work which has been cut off stays so.
    """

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
    """Work on every core, and charge the budget the time that passes, not the cores' sum."""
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
