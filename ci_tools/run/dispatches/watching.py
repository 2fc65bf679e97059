"""Builds and runs a copy of a module that also returns what its dispatches read and wrote."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ci_tools.mlir import probes
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.parse import resources_in
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.build import Built, chosen_spec, import_source, untuned_job
from ci_tools.run.calling import make_call
from ci_tools.run.dispatch_records import DispatchModule, read_dispatches
from ci_tools.run.dispatches.inventory import Inventory, inventory_of, within_budget
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.flags import without

# What one run may keep on the device and bring back. Each further run costs a compile of the model.
_BYTES_AT_ONCE = 6 << 30
_AHEAD_BELOW_BYTES = 256 << 20  # two compiles of a source full of weights might not fit in memory


@dataclass(frozen=True)
class Seen:
    """One real call of a dispatch. Each scalar operand is a tensor of rank 0."""

    dispatch: DistinctDispatch
    operands: Sequence[Tensor]
    results: Sequence[Tensor]


@dataclass(frozen=True)
class Watched:
    own_results: Sequence[Tensor]  # of the function
    seen: Sequence[Seen]  # without the dispatches that never ran


def obstacle_to_watching(plan: Plan, dispatch: DistinctDispatch) -> str | None:
    if dispatch.module_index < len(plan.modules) - 1:
        return "it is not in the module that the case calls"
    if not dispatch.site.is_observable:
        return "one of its tensors has a type or a layout that only the device knows"
    return None


def with_watching(plan: Plan, built: Built, budget: Budget) -> Built:
    """Add the `watching_modules` to the build."""
    modules = watching_modules(inventory_of(plan, built), budget)
    return replace(built, dispatches=replace(built.dispatches, watching=modules))


def watching_modules(inventory: Inventory, budget: Budget) -> tuple[DispatchModule, ...]:
    """Compile the modules that watch the first call of each distinct dispatch."""
    plan, inventory = inventory.plan, _with_weights(inventory, budget)
    wanted = [
        dispatch for dispatch in inventory.dispatches if not obstacle_to_watching(plan, dispatch)
    ]

    def compiled(batch: Sequence[DistinctDispatch], share: Budget) -> DispatchModule:
        job = inventory.job(_probed(plan, batch).text, batch[0].module_index)
        module = plan.compiler.compile(job, share).artifact
        return DispatchModule(module, tuple(dispatch.record.key for dispatch in batch))

    with _as_ours():
        doing = "compiling a copy that shows its dispatches"
        return tuple(within_budget(plan, doing, compiled, list(batches(wanted)), budget))


def compile_ahead(plan: Plan, recorder: StageRecorder) -> None:
    """Put the `watching_modules` into the cache, without waiting for the case's own compile."""
    source, _ = import_source(plan, plan.modules[-1].module, recorder)
    is_light = source.path.stat().st_size < _AHEAD_BELOW_BYTES
    if is_light and not plan.compiler.has_compiled(job := _last_job(plan, source)):
        dispatches = tuple(_whole_dispatches(plan, job, recorder.budget))
        watching_modules(Inventory(plan, Built((), sources=(source,)), dispatches), recorder.budget)


@contextmanager
def watched(
    inventory: Inventory, module: DispatchModule, call: Call, budget: Budget
) -> Iterator[Watched]:
    """Make the case's call on a watching module. The tensors last until the block ends."""
    plan, by_key = (
        inventory.plan,
        {dispatch.record.key: dispatch for dispatch in inventory.dispatches},
    )
    batch = [by_key[key] for key in module.keys]
    with plan.config.cache.scratch() as folder:
        with _as_ours():
            probed = _probed(plan, batch)
            function = plan.runtime.function(module.artifact, probes.FUNCTION, budget)
            call = replace(call, modules=(*call.modules[:-1], module.artifact), read=())
            if steps := up_to(call, batch[0].function).steps:
                call = replace(call, steps=(*steps[:-1], replace(steps[-1], function=function)))
            results = make_call(plan, replace(call, function=function), budget, folder)
        results = results[len(results) - function.results :]
        yield Watched(results[: probed.own_results], seen_in(probed, batch, results))


def seen_in(
    probed: probes.Probed, batch: Sequence[DistinctDispatch], results: Sequence[Tensor]
) -> list[Seen]:
    """Share out the results of a watching function among those of its dispatches that ran."""
    values, seen = probed.values(results), []
    for dispatch in batch:
        count = len(dispatch.site.operands)
        own = [next(values) for _ in dispatch.site.values]
        if all(value.array.shape != probes.NEVER_RAN for value in own):
            seen.append(Seen(dispatch, own[:count], own[count:]))
    return seen


def up_to(call: Call, function: str | None) -> Call:
    """Cut a sequence of calls off after the first of that function."""
    names = [step.function.name for step in call.steps]
    end = names.index(function) + 1 if function in names else None
    return replace(call, steps=call.steps[:end], read=())


@contextmanager
def _as_ours() -> Iterator[None]:
    """Report a failure of our copy as one of setup, since it says nothing of the case's module."""
    try:
        yield
    except UnreadableError as error:
        raise ToolError("setup", f"its dispatches cannot be watched: {error}") from error
    except ToolError as error:
        if error.cause == "timeout":
            raise
        problem = f"its dispatches cannot be watched: {error.reason}"
        raise ToolError("setup", f"{problem}. Leave out `verify`", error.log) from error


def _probed(plan: Plan, batch: Sequence[DistinctDispatch]) -> probes.Probed:
    called = {call.function for call in plan.case.calls if call.function}
    sites = [dispatch.site for dispatch in batch]
    return probes.with_probes(batch[0].module, batch[0].function, sites, called)


def _with_weights(inventory: Inventory, budget: Budget) -> Inventory:
    """Print the IR again if it uses large constants, which the recorded IR lacks."""
    plan, index = inventory.plan, len(inventory.plan.modules) - 1
    last = [dispatch.module for dispatch in inventory.dispatches if dispatch.module_index == index]
    used = (
        name for module in last[:1] for op in module.operations for name in resources_in(op.located)
    )
    if all(name in last[0].resources for name in used):
        return inventory
    whole = _whole_dispatches(plan, _last_job(plan, inventory.built.sources[-1]), budget)
    keys = {dispatch.record.key for dispatch in inventory.dispatches}
    return replace(
        inventory, dispatches=tuple(dispatch for dispatch in whole if dispatch.record.key in keys)
    )


def _last_job(plan: Plan, source: Artifact) -> CompileJob:
    job, spec = untuned_job(plan, source, -1), chosen_spec(plan, plan.modules[-1])
    return spec.applied_to(job) if spec else job


def _whole_dispatches(plan: Plan, job: CompileJob, budget: Budget) -> list[DistinctDispatch]:
    """Compile the last module as far as its dispatches, and read them with all their constants."""
    # The module's own compile verifies this IR, which takes a third of the time.
    job = replace(job, flags=(*without(job.flags, "--verify"), "--verify=false"))
    flow = plan.compiler.flow(job, budget, with_weights=True).path.read_text()
    with _as_ours():
        return read_dispatches(plan, len(plan.modules) - 1, flow, plan.config.resolve)


def batches(dispatches: Sequence[DistinctDispatch]) -> Iterator[list[DistinctDispatch]]:
    """Group the dispatches of each function by as many as one run can bring back."""
    batch: list[DistinctDispatch] = []
    size = 0
    for dispatch in dispatches:
        more = dispatch.record.bytes or 0
        if batch and (size + more > _BYTES_AT_ONCE or dispatch.function != batch[0].function):
            yield batch
            batch, size = [], 0
        batch.append(dispatch)
        size += more
    if batch:
        yield batch
