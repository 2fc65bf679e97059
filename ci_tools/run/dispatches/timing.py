"""Times dispatches alone.

Each call launches its dispatch several times, and the cost of a call with no dispatch is taken off.
A build's modules hold up to two dozen dispatches each. The tuner's hold one.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

from ci_tools.mlir.dispatch_programs import (
    FUNCTION,
    IDLE,
    launch_ms,
    timed_function,
    timing_program,
)
from ci_tools.mlir.inventory import DistinctDispatch
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.dispatches import estimated_work
from ci_tools.model.results import Sample
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.build import Built
from ci_tools.run.dispatch_records import DispatchModule
from ci_tools.run.dispatches.inventory import Inventory, inventory_of, within_budget
from ci_tools.run.plan import Plan
from ci_tools.run.sampling import Sampler, Side, sample_of
from ci_tools.run.timing import held_sampler
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call, Function, Invocation
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.toolchain.worker.client import NoWorkerError
from ci_tools.util import cancel
from ci_tools.util.flags import without
from ci_tools.util.workers import Workers

T = TypeVar("T")
_PER_MODULE = 24
_REPEATS = 8
# The estimated work from which one launch is long enough to be timed by itself.
_LONG_ON_CPU, _LONG_ON_GPU = 10**9, 10**12
_EVERY_FUNCTION = Function("", (), 0)
_REPETITIONS = 3
_FLAGS = (f"--benchmark_repetitions={_REPETITIONS}", "--benchmark_min_time=0.005s")
_SAMPLES_ON_CPU, _SAMPLES_ON_GPU = 3, 1
# Starting a worker on a GPU, or its driver's compiling a module, takes far longer than timing it.
_MOST_LOADERS = 8
_ROUND_MS, _TRIAL_MS_ON_CPU = 10.0, 30.0
_CALL_SECONDS, _SECOND_OPINION_SECONDS = 60.0, 8.0


@dataclass
class DispatchTimes:
    """The samples of some dispatches, by the `key` of each one's record."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)  # per launch
    untimed: dict[str, str] = field(default_factory=dict)  # why

    @property
    def ms(self) -> dict[str, float]:
        """Return each one's least time, since a busy machine can only add time."""
        return {
            key: min(sample.fastest_ms for sample in samples)
            for key, samples in self.samples.items()
        }


@dataclass(eq=False)
class TimedDispatches(Side):
    """Some of a module's dispatches. One that fails alone is noted, and spoils no other."""

    module: DispatchModule
    keys: Sequence[str]
    times: DispatchTimes
    limit: Budget | None  # None for a trial of the tuner's, which has its own for each round

    has_parts = True

    @classmethod
    def of(
        cls,
        plan: Plan,
        module: DispatchModule,
        keys: Sequence[str],
        times: DispatchTimes,
        limit: Budget | None = None,
    ) -> Self:
        keys = sorted(keys, key=module.keys.index)  # as the tool reports them
        steps = tuple(Invocation(Function(name, (), 0), ()) for name in _functions(module, keys))
        call = replace(_call_of(plan, module.artifact), steps=steps)
        side = cls(plan, call, module, keys, times, limit)
        side.round_ms = _ROUND_MS if limit or plan.devices else _TRIAL_MS_ON_CPU
        return side

    def budget(self) -> Budget:
        return self.limit or _trial_budget(self.plan, has_failed=bool(self.failure))

    def add_calls(self, parts: Sequence[Sequence[float]]) -> None:
        self._add(self.keys, parts)

    def sample_alone(self, device: str, folder: Path) -> None:
        self._with_tool([key for key in self.keys if key not in self.times.untimed], device, folder)

    def _with_tool(self, keys: Sequence[str], device: str, folder: Path) -> None:
        if not keys:
            return
        names, call = _functions(self.module, keys), _call_of(self.plan, self.module.artifact)
        flags = (*_FLAGS, f"--benchmark_filter=^BM_({'|'.join(names)})/")
        try:
            taken = self.plan.runtime.benchmark(call, device, flags, self.budget(), folder)
            if len(taken) != _REPETITIONS * len(names):
                raise ToolError("crash", "iree-benchmark-module left it out")
        except ToolError as error:
            if error.cause == "timeout" or not self.limit:
                raise
            if len(keys) == 1:
                self.times.untimed[keys[0]] = f"it does not run alone: {error.reason}"
            else:
                for half in _halves(keys):
                    self._with_tool(half, device, folder)
            return
        starts = range(0, len(taken), _REPETITIONS)
        self._add(keys, [taken[at : at + _REPETITIONS] for at in starts])

    def _add(self, keys: Sequence[str], parts: Sequence[Sequence[float]]) -> None:
        *wholes, idle = (sample_of(calls, on_gpu=bool(self.plan.devices)) for calls in parts)
        for key, whole in zip(keys, wholes, strict=True):
            ms = launch_ms(whole.ms, idle.ms, self.module.repeats)
            fastest = launch_ms(whole.fastest_ms, idle.fastest_ms, self.module.repeats)
            self.times.samples.setdefault(key, []).append(Sample(ms, fastest))


@dataclass
class DispatchTimer:
    """The modules that time dispatches of one build, and what they have shown."""

    plan: Plan
    modules: Sequence[DispatchModule]
    times: DispatchTimes

    def module_of(self, key: str | None) -> DispatchModule | None:
        holding = (module for module in self.modules if key in module.keys)
        return None if key in self.times.untimed else next(holding, None)


@dataclass(frozen=True)
class DeviceRunner:
    """Runs and times modules of one dispatch on a held device. One that fails raises ToolError."""

    plan: Plan
    sampler: Sampler

    def time(self, module: DispatchModule) -> float:
        """Time one launch briefly, in milliseconds."""
        side = self.side(module)
        self.sampler.take(side, 1)
        return side.times.ms[module.keys[0]]

    def side(self, module: DispatchModule) -> TimedDispatches:
        self.sampler.worker_failure = None  # which was another candidate's
        return TimedDispatches.of(self.plan, module, module.keys, DispatchTimes())

    def run(
        self, module: Artifact, dispatch: DistinctDispatch, inputs: Sequence[str], folder: Path
    ) -> list[Tensor]:
        """Run the dispatch once, and return its results, which are backed by files in `folder`.

        It tries the worker first. IREE's own tool has the last word on what fails there.
        """
        plan, device, has_failed = self.plan, self.sampler.device, False
        function = Function(FUNCTION, ("ref",) * len(inputs), len(dispatch.site.results))
        call = _call_of(plan, module, function, inputs)
        try:
            if not plan.config.options.no_worker:
                return plan.worker_on(device).run(call, _trial_budget(plan), folder).results
        except NoWorkerError:
            pass
        except ToolError as error:
            if error.cause == "timeout":
                raise
            has_failed = True
        with self.sampler.timing_lock:
            budget = _trial_budget(plan, has_failed=has_failed)
            return plan.runtime.run(call, device, budget, folder)


def _trial_budget(plan: Plan, *, has_failed: bool = False) -> Budget:
    """Return a candidate's limit. The tools can hang on a GPU's fault that a worker has met."""
    seconds = plan.config.options.timeout or _CALL_SECONDS
    return Budget(min(seconds, _SECOND_OPINION_SECONDS) if has_failed else seconds)


def on_every_device(
    plan: Plan, doing: str, work: Callable[[DeviceRunner, T], None], items: Sequence[T]
) -> None:
    """Share the items, in order, among the SKU's devices."""
    waiting: queue.SimpleQueue[tuple[int, T]] = queue.SimpleQueue()
    for numbered in enumerate(items, 1):
        waiting.put(numbered)
    devices = min(len(plan.devices) or 1, len(items))
    if not devices:
        return
    loaders = 1
    if plan.devices:
        loaders = max(1, min(_MOST_LOADERS, plan.config.jobs // devices, len(items)))
    compiles_ahead = loaders > 1 and backend_of(plan.target).compiles_on_load

    def serve(sampler: Sampler) -> None:
        with sampler:
            while True:
                cancel.check()
                try:
                    number, item = waiting.get_nowait()
                except queue.Empty:
                    return
                work(DeviceRunner(plan, sampler), item)
                plan.config.listener.progressed(plan.case.id, doing, number, len(items))

    def hold_a_device(_: int) -> None:
        with held_sampler(plan) as held, Workers(loaders) as threads:
            lock = threading.Lock()
            samplers = [
                Sampler(held.device, held.folder, lock, compiles_ahead) for _ in range(loaders)
            ]
            list(threads.map(serve, samplers))

    with Workers(devices) as holders:
        list(holders.map(hold_a_device, range(devices)))


def time_dispatches(inventory: Inventory, budget: Budget) -> DispatchTimes:
    """Time each of the build's distinct dispatches."""
    timer = timer_for(inventory, budget)
    rows = [(dispatch.record.key,) for dispatch in inventory.dispatches]
    time_in_turns([timer], rows, samples_for(inventory.plan), budget)
    return timer.times


def samples_for(plan: Plan) -> int:
    return plan.config.options.samples or (_SAMPLES_ON_GPU if plan.devices else _SAMPLES_ON_CPU)


def time_in_turns(
    timers: Sequence[DispatchTimer | None],
    rows: Iterable[Sequence[str | None]],
    rounds: int,
    budget: Budget,
) -> None:
    """Give dispatches more samples. A row has a key for each timer, and those take turns."""
    batches: dict[tuple[DispatchModule | None, ...], list[Sequence[str | None]]] = {}
    for row in rows:
        modules = [
            timer.module_of(key) if timer else None for timer, key in zip(timers, row, strict=True)
        ]
        if any(modules):
            batches.setdefault(tuple(modules), []).append(row)
    if not batches:
        return
    plan = next(timer.plan for timer in timers if timer)
    progressed = partial(plan.config.listener.progressed, plan.case.id, "timing dispatches")
    with held_sampler(plan) as sampler:
        for done, (holding, batch) in enumerate(batches.items()):
            progressed(done, len(batches))
            sides = [
                TimedDispatches.of(timer.plan, module, [*filter(None, keys)], timer.times, budget)
                for timer, module, *keys in zip(timers, holding, *batch, strict=True)
                if timer and module
            ]
            sampler.worker_failure = None
            if len(sides) == 1:
                sampler.take(sides[0], rounds)
            else:
                list(islice(sampler.rounds(*sides), rounds))
    progressed(len(batches), len(batches))


def timer_for(
    inventory: Inventory, budget: Budget, dispatches: Sequence[DistinctDispatch] | None = None
) -> DispatchTimer:
    """Compile the dispatches for timing, or take them from the bundle."""
    plan = inventory.plan
    chosen = inventory.dispatches if dispatches is None else dispatches
    unsized = "its sizes depend on data, or on inputs that the case does not give"
    untimed = {dispatch.record.key: unsized for dispatch in chosen if not dispatch.is_sized}
    replaced = "a flag substitutes its code, which fits only the whole module"
    untimed |= {
        dispatch.record.key: replaced for dispatch in chosen if inventory.is_substituted(dispatch)
    }
    if plan.is_prebuilt:
        modules = list(inventory.built.dispatches.timing)
        held = {key for module in modules for key in module.keys}
        absent = "the bundle does not hold it alone"
        untimed = {
            dispatch.record.key: absent for dispatch in chosen if dispatch.record.key not in held
        } | untimed
    else:
        groups = list(
            _groups(plan, [dispatch for dispatch in chosen if dispatch.record.key not in untimed])
        )
        made = within_budget(
            plan,
            "compiling dispatches",
            lambda group, share: _compiled(inventory, group, share),
            groups,
            budget,
        )
        modules = [module for compiled, _ in made for module in compiled]
        untimed |= {key: why for _, failed in made for key, why in failed.items()}
    return DispatchTimer(plan, modules, DispatchTimes(untimed=untimed))


def with_timing(plan: Plan, built: Built, budget: Budget) -> Built:
    """Add the modules that time the build's dispatches. A lone dispatch takes the case's time."""
    if len(built.dispatches.records) < 2 or plan.case.compile_only:
        return built
    try:
        timer = timer_for(inventory_of(plan, built), Budget(budget.seconds))
    except ToolError:  # which is no verdict on the case
        return built
    return replace(built, dispatches=replace(built.dispatches, timing=tuple(timer.modules)))


def _functions(module: DispatchModule, keys: Sequence[str]) -> list[str]:
    return [*(timed_function(module.keys.index(key)) for key in keys), IDLE]


def _call_of(
    plan: Plan, module: Artifact, function: Function = _EVERY_FUNCTION, inputs: Sequence[str] = ()
) -> Call:
    return Call((module,), function, (), tuple(inputs), without(plan.case.run_flags, "--device"))


def _repeats(plan: Plan, dispatch: DistinctDispatch) -> int:
    long = _LONG_ON_GPU if plan.target.is_gpu else _LONG_ON_CPU
    return 1 if estimated_work(dispatch.record) >= long else _REPEATS


def _groups(
    plan: Plan, dispatches: Sequence[DistinctDispatch]
) -> Iterator[Sequence[DistinctDispatch]]:
    """Yield dispatches that can share a module, dealt out so that each gets some large ones."""
    alike: dict[tuple[int, int], list[DistinctDispatch]] = {}
    for dispatch in sorted(dispatches, key=lambda dispatch: -estimated_work(dispatch.record)):
        alike.setdefault((dispatch.module_index, _repeats(plan, dispatch)), []).append(dispatch)
    for group in alike.values():
        count = -(-len(group) // _PER_MODULE)
        yield from (group[start::count] for start in range(count))


def _compiled(
    inventory: Inventory, group: Sequence[DistinctDispatch], budget: Budget
) -> tuple[list[DispatchModule], Mapping[str, str]]:
    """Return the modules, and why any dispatch is in none. One that fails spoils no other."""
    repeats = _repeats(inventory.plan, group[0])
    try:
        flag = f"{REPEAT_FLAG}={repeats}"
        job = inventory.job(timing_program(group), group[0].module_index, flag)
        compiled = inventory.plan.compiler.compile(job, budget)
    except (ToolError, UnreadableError) as error:
        if isinstance(error, ToolError) and error.cause == "timeout":
            raise
        if len(group) == 1:
            why = error.reason if isinstance(error, ToolError) else str(error)
            return [], {group[0].record.key: f"it does not compile alone: {why}"}
        first, second = (_compiled(inventory, half, budget) for half in _halves(group))
        return first[0] + second[0], {**first[1], **second[1]}
    # Such as where the spec of an earlier build has since been edited.
    unlike = {
        dispatch.record.key: "the compiler gives it other tiles now, or alone"
        for dispatch in group
        if (alone := compiled.facts.configurations.get(dispatch.name))
        and dispatch.record.tiles not in ("", alone.tiles)
    }
    keys = tuple(dispatch.record.key for dispatch in group)
    return [DispatchModule(compiled.artifact, keys, repeats)], unlike


def _halves(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
