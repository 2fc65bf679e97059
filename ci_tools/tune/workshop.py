"""Compiles a dispatch alone with a candidate, through the very matcher that would be shipped."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ci_tools.cache.artifacts import Artifact
from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.programs import program_alone, trial_program
from ci_tools.dispatches.work import estimated_work
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.profile.root_op import RootOp, read_reductions, read_root_op
from ci_tools.profile.spec_text import spec_text
from ci_tools.run.dispatches.inventory import Inventory, configured_dispatch
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.plan import Plan
from ci_tools.specs.prove import Spec, stored_spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.compiler import CompileJob, ModuleFacts
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG, STAGES_FLAG
from ci_tools.tune.candidates import Candidate
from ci_tools.tune.subjects import Subject, Trial

Order = tuple[Subject, Trial, DistinctDispatch]

# The estimated work that one call should hold, so that the call itself costs little.
_WORK_ON_CPU, _WORK_ON_GPU = 10**8, 10**11
_MOST_REPEATS = 8
# A candidate may take this long to compile, or this many times as long as the default.
_COMPILE_SECONDS, _COMPILE_FACTOR = 12.0, 10


class RejectedError(Exception):
    """A candidate is out. The message says why."""


class Supplier(Protocol):
    def module(
        self, subject: Subject, candidate: Candidate | None, of: DistinctDispatch
    ) -> Artifact:
        """The `trial_program` of a dispatch, compiled. Raises RejectedError."""


class Workshop(Supplier):
    def __init__(self, inventory: Inventory) -> None:
        self._plan = replace(inventory.plan, crowded=True)
        self._inventory = replace(inventory, plan=self._plan)
        self._at_start: dict[str, ModuleFacts] = {}  # by dispatch key

    def root_ops(self, dispatch: DistinctDispatch, spec: Spec | None = None) -> list[RootOp]:
        """With the compiler's own configuration, or with the one that `spec` gives them.

        Only reductions come several to a dispatch, as in a softmax.
        """
        plan, shape = self._plan, dispatch.record.shape.split("x")
        try:
            job = self._job_alone(dispatch)
            configured = configured_dispatch(plan, spec.applied_to(job) if spec else job)
            if dispatch.record.op in ("reduction", "softmax"):
                return read_reductions(configured)
            op = read_root_op(
                configured,
                has_stages_flag=STAGES_FLAG in plan.config.toolchain.known_flags,
                real_sizes=[int(it) for it in shape if it.isdecimal()],
            )
        except (ToolError, UnreadableError):
            return []
        return [op] if op else []

    def matchers_fired(self, dispatch: DistinctDispatch, spec: Spec) -> list[str]:
        """Raises ToolError where the spec does not load."""
        plan = self._plan
        counts = spec.prove(self._job_alone(dispatch), plan.compiler, Budget(plan.timeout))
        return [name for name, count in counts.items() if count]

    def module(
        self, subject: Subject, candidate: Candidate | None, of: DistinctDispatch
    ) -> Artifact:
        plan, before = self._plan, self._at_start.get(of.record.key, ModuleFacts())
        flag, seconds = f"{REPEAT_FLAG}={repeats_of(plan, of)}", plan.timeout
        cache = plan.config.cache
        try:
            if candidate:
                text = spec_text({subject.matcher_name: subject.matcher(candidate)}, plan.target)
                job = self._inventory.untuned_job(trial_program(of), of.module_index, flag)
                job = Spec(stored_spec(cache, text).path, cache).applied_to(job)
                seconds = min(seconds, max(_COMPILE_SECONDS, _COMPILE_FACTOR * before.seconds))
            else:
                job = self._inventory.job(trial_program(of), of.module_index, flag)
            compiled = plan.compiler.compile(job, Budget(seconds))
        except (ToolError, UnreadableError) as error:
            said = error.reason if isinstance(error, ToolError) else str(error)
            raise RejectedError(f"does not compile: {said[:300]}") from error
        if candidate is None:
            self._at_start[of.record.key] = compiled.facts
        elif (spills := _spills(compiled.facts)) > _spills(before):
            raise RejectedError(f"spills: {spills} registers")
        return compiled.artifact

    def _job_alone(self, dispatch: DistinctDispatch) -> CompileJob:
        return self._inventory.untuned_job(program_alone(dispatch), dispatch.module_index)


def supply(plan: Plan, supplier: Supplier, orders: Sequence[Order], doing: str) -> None:
    """Gives each trial its module for that dispatch, or the reason why it is out."""

    def make(order: Order) -> None:
        subject, trial, dispatch = order
        key = dispatch.record.key
        if trial.rejected or key in trial.modules:
            return
        try:
            trial.modules[key] = supplier.module(subject, trial.candidate, dispatch)
        except RejectedError as error:
            trial.rejected = str(error)

    on_every_core(plan, doing, make, orders)


def repeats_of(plan: Plan, dispatch: DistinctDispatch) -> int:
    """Launches in one call. One that works in place would give other results if repeated."""
    if any(tie is not None for tie in dispatch.site.tied):
        return 1
    enough = _WORK_ON_GPU if plan.target.is_gpu else _WORK_ON_CPU
    return max(1, min(_MOST_REPEATS, enough // max(estimated_work(dispatch.record), 1)))


def _spills(facts: ModuleFacts) -> int:
    return sum(it.spills for it in facts.kernels)
