"""Times dispatches alone, with few processes.

Each call launches its dispatch several times, and the cost of a call with no dispatch is taken off.
`DispatchTimer` times a build: one module holds up to two dozen dispatches, and one process times
them all. `DeviceRunner` times the tuner's many modules of one dispatch, in workers that are kept.
"""

import queue
import statistics
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ci_tools.mlir.dispatch_programs import (
    FUNCTION,
    IDLE,
    launch_ms,
    timed_function,
    timing_program,
)
from ci_tools.mlir.inventory import DistinctDispatch, estimated_work
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.build import Built
from ci_tools.run.dispatch_records import DispatchModule
from ci_tools.run.dispatches.inventory import Inventory, inventory_of, within_budget
from ci_tools.run.plan import Plan
from ci_tools.run.timing import Stopwatch, stopwatch
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call, Function, Invocation
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.toolchain.worker.client import DeviceWorker, NoWorkerError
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
# A GPU's driver compiles each module as it loads it, which takes far longer than timing it.
_MOST_LOADERS = 8
_BRIEF_MS_ON_CPU, _BRIEF_MS_ON_GPU = 30.0, 8.0
_CALL_SECONDS, _SECOND_OPINION_SECONDS = 60.0, 8.0


@dataclass
class DispatchTimes:
    """The samples of some dispatches, by the `key` of each one's record."""

    samples_ms: dict[str, list[float]] = field(default_factory=dict)  # per launch; one a process
    untimed: dict[str, str] = field(default_factory=dict)  # why

    @property
    def ms(self) -> dict[str, float]:
        """Return each one's least sample, since a busy machine can only add time."""
        return {key: min(samples) for key, samples in self.samples_ms.items()}


@dataclass
class DispatchTimer:
    """Compiled dispatches of one build, which gain a sample with each turn on the device."""

    plan: Plan
    modules: Sequence[DispatchModule]
    wanted: Collection[str]
    times: DispatchTimes

    def sample(self, watch: Stopwatch, budget: Budget) -> None:
        listener, case = self.plan.config.listener, self.plan.case
        for done, module in enumerate(self.modules):
            listener.progressed(case.id, "timing dispatches", done, len(self.modules))
            keys = [
                key for key in module.keys if key in self.wanted and key not in self.times.untimed
            ]
            self._sample(module, keys, watch, budget)
        listener.progressed(case.id, "timing dispatches", len(self.modules), len(self.modules))

    def _sample(
        self, module: DispatchModule, keys: Sequence[str], watch: Stopwatch, budget: Budget
    ) -> None:
        if not keys:
            return
        device = watch.device if self.plan.devices else self.plan.driver
        try:
            launches = _time_with_tool(self.plan, module, keys, device, budget, watch.folder)
        except ToolError as error:
            if error.cause == "timeout":
                raise
            if len(keys) == 1:
                self.times.untimed[keys[0]] = f"it does not run alone: {error.reason}"
            else:
                for half in _halves(keys):
                    self._sample(module, half, watch, budget)
            return
        for key, ms in zip(keys, launches, strict=True):
            self.times.samples_ms.setdefault(key, []).append(ms)


@dataclass(frozen=True)
class DeviceRunner:
    """Runs and times modules of one dispatch on a held device. One that fails raises ToolError."""

    plan: Plan
    device: str
    folder: Path
    tool_lock: threading.Lock = field(default_factory=threading.Lock)

    def time(self, module: DispatchModule) -> float:
        """Time one launch briefly, in milliseconds."""
        plan, folder = self.plan, self.folder
        steps = [Invocation(Function(name, (), 0), ()) for name in (timed_function(0), IDLE)]
        call = replace(_call_of(plan, module.artifact, steps[0].function), steps=tuple(steps))
        duration_ms = _BRIEF_MS_ON_GPU if plan.devices else _BRIEF_MS_ON_CPU

        def in_worker(worker: DeviceWorker, budget: Budget) -> float:
            whole, idle = worker.time_briefly(call, budget, folder, duration_ms)
            return launch_ms(whole, idle, module.repeats)

        def in_tool(budget: Budget) -> float:
            return _time_with_tool(plan, module, module.keys, self.device, budget, folder)[0]

        return self._in_worker_or_tool(in_worker, in_tool)

    def run(
        self, module: Artifact, dispatch: DistinctDispatch, inputs: Sequence[str], folder: Path
    ) -> list[Tensor]:
        """Run the dispatch once, and return its results, which are backed by files in `folder`."""
        function = Function(FUNCTION, ("ref",) * len(inputs), len(dispatch.site.results))
        call = _call_of(self.plan, module, function, inputs)
        return self._in_worker_or_tool(
            lambda worker, budget: worker.run(call, budget, folder).results,
            lambda budget: self.plan.runtime.run(call, self.device, budget, folder),
        )

    def _in_worker_or_tool(
        self, in_worker: Callable[[DeviceWorker, Budget], T], in_tool: Callable[[Budget], T]
    ) -> T:
        """Try the worker first. IREE's own tools have the last word on what fails there."""
        options = self.plan.config.options
        seconds = options.timeout or _CALL_SECONDS
        try:
            if not options.no_worker:
                return in_worker(self.plan.worker_on(self.device), Budget(seconds))
        except NoWorkerError:
            pass
        except ToolError as error:
            if error.cause == "timeout":
                raise
            seconds = min(seconds, _SECOND_OPINION_SECONDS)  # they can hang on a GPU's fault
        with self.tool_lock:
            return in_tool(Budget(seconds))


def on_every_device(
    plan: Plan, doing: str, work: Callable[[DeviceRunner, T], None], items: Sequence[T]
) -> None:
    """Share the items, in order, among the SKU's devices.

    Each use starts new processes, so two uses give independent samples.
    """
    waiting: queue.SimpleQueue[tuple[int, T]] = queue.SimpleQueue()
    for numbered in enumerate(items, 1):
        waiting.put(numbered)
    devices = min(len(plan.devices) or 1, len(items))
    if not devices:
        return
    loaders = 1
    if plan.devices:
        loaders = max(1, min(_MOST_LOADERS, plan.config.jobs // devices, len(items)))

    def serve(runner: DeviceRunner) -> None:
        while True:
            cancel.check()
            try:
                number, item = waiting.get_nowait()
            except queue.Empty:
                return
            work(runner, item)
            plan.config.listener.progressed(plan.case.id, doing, number, len(items))

    def hold_a_device(_: int) -> None:
        with stopwatch(plan, Call((), _EVERY_FUNCTION, (), (), ())) as watch:
            runner = DeviceRunner(plan, watch.device, watch.folder)
            plan.config.workers.close_idle(watch.device)
            with Workers(loaders) as threads:
                list(threads.map(serve, [runner] * loaders))

    with Workers(devices) as holders:
        list(holders.map(hold_a_device, range(devices)))


def time_dispatches(inventory: Inventory, budget: Budget) -> DispatchTimes:
    """Time each of the build's distinct dispatches."""
    return time_in_turns([timer_for(inventory, budget)], samples_for(inventory.plan), budget)[0]


def samples_for(plan: Plan) -> int:
    return plan.config.options.samples or (_SAMPLES_ON_GPU if plan.devices else _SAMPLES_ON_CPU)


def time_in_turns(
    timers: Sequence[DispatchTimer], samples: int, budget: Budget
) -> list[DispatchTimes]:
    """Time several builds on one device, which stays held. They alternate in going first."""
    if first := next((timer for timer in timers if timer.modules), None):
        with stopwatch(first.plan, _call_of(first.plan, first.modules[0].artifact)) as watch:
            for turn in range(samples):
                for timer in timers[:: -1 if turn % 2 else 1]:
                    timer.sample(watch, budget)
    return [timer.times for timer in timers]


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
    wanted = {dispatch.record.key for dispatch in chosen}
    return DispatchTimer(plan, modules, wanted, DispatchTimes(untimed=untimed))


def with_timing(plan: Plan, built: Built, budget: Budget) -> Built:
    """Add the modules that time the build's dispatches. A lone dispatch takes the case's time."""
    if len(built.dispatches.records) < 2 or plan.case.compile_only:
        return built
    try:
        timer = timer_for(inventory_of(plan, built), Budget(budget.seconds))
    except ToolError:  # which is no verdict on the case
        return built
    return replace(built, dispatches=replace(built.dispatches, timing=tuple(timer.modules)))


def _time_with_tool(
    plan: Plan,
    module: DispatchModule,
    keys: Sequence[str],
    device: str,
    budget: Budget,
    folder: Path,
) -> list[float]:
    """Time one launch of each of these dispatches, in one `iree-benchmark-module` process."""
    names = [*(timed_function(module.keys.index(key)) for key in keys), IDLE]
    flags = (*_FLAGS, f"--benchmark_filter=^BM_({'|'.join(names)})/")
    # They are reported in the order in which the module defines them.
    taken = plan.runtime.benchmark(_call_of(plan, module.artifact), device, flags, budget, folder)
    if len(taken) != _REPETITIONS * len(names):
        raise ToolError("crash", "iree-benchmark-module left it out")
    starts = range(0, len(taken), _REPETITIONS)
    *medians, idle = (statistics.median(taken[at : at + _REPETITIONS]) for at in starts)
    return [launch_ms(whole, idle, module.repeats) for whole in medians]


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
