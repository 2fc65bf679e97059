"""Times many dispatches with few processes.

One module holds a function for each of up to two dozen dispatches, and one process times them all.
Each call launches its dispatch several times, and the cost of a call with no dispatch is taken off.
"""

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.programs import IDLE, launch_ms, timed_function, timing_program
from ci_tools.dispatches.work import estimated_work
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.run.build import Built
from ci_tools.run.built_dispatches import DispatchModule
from ci_tools.run.dispatches.inventory import Inventory, inventory_of
from ci_tools.run.dispatches.parallel import within_budget
from ci_tools.run.plan import Plan
from ci_tools.run.timing import Stopwatch, stopwatch
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Function
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.util.flags import without

T = TypeVar("T")
_PER_MODULE = 24
_REPEATS = 8
# The estimated work from which one launch is long enough to be timed by itself.
_LONG_ON_CPU, _LONG_ON_GPU = 10**9, 10**12
_EVERY_FUNCTION = Function("", (), 0)
_REPETITIONS = 3
_FLAGS = (f"--benchmark_repetitions={_REPETITIONS}", "--benchmark_min_time=0.005s")
_SAMPLES_ON_CPU, _SAMPLES_ON_GPU = 3, 1


@dataclass
class DispatchTimes:
    """By the `key` of each dispatch's record."""

    samples_ms: dict[str, list[float]] = field(default_factory=dict)  # per launch; one a process
    untimed: dict[str, str] = field(default_factory=dict)  # why

    @property
    def ms(self) -> dict[str, float]:
        """Each one's least sample: whatever else the machine does can only add time."""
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
            keys = [it for it in module.keys if it in self.wanted and it not in self.times.untimed]
            self._sample(module, keys, watch, budget)
        listener.progressed(case.id, "timing dispatches", len(self.modules), len(self.modules))

    def _sample(
        self, module: DispatchModule, keys: Sequence[str], watch: Stopwatch, budget: Budget
    ) -> None:
        if not keys:
            return
        names = [*(timed_function(module.keys.index(key)) for key in keys), IDLE]
        flags = (*_FLAGS, f"--benchmark_filter=^BM_({'|'.join(names)})/")
        device = watch.device if self.plan.devices else self.plan.driver
        call = _call_of(self.plan, module)
        try:
            # They are reported in the order in which the module defines them.
            taken = self.plan.runtime.benchmark(call, device, flags, budget, watch.folder)
            if len(taken) != _REPETITIONS * len(names):
                raise ToolError("crash", "iree-benchmark-module left it out")
        except ToolError as error:
            if error.cause == "timeout":
                raise
            if len(keys) == 1:
                self.times.untimed[keys[0]] = f"it does not run alone: {error.reason}"
            else:
                for half in _halves(keys):
                    self._sample(module, half, watch, budget)
            return
        starts = range(0, len(taken), _REPETITIONS)
        *medians, idle = (statistics.median(taken[at : at + _REPETITIONS]) for at in starts)
        for key, whole in zip(keys, medians, strict=True):
            self.times.samples_ms.setdefault(key, []).append(launch_ms(whole, idle, module.repeats))


def time_dispatches(
    inventory: Inventory, budget: Budget, dispatches: Sequence[DistinctDispatch] | None = None
) -> DispatchTimes:
    """Of these dispatches, or of all."""
    timer = timer_for(inventory, budget, dispatches)
    return time_in_turns([timer], samples_for(inventory.plan), budget)[0]


def samples_for(plan: Plan) -> int:
    return plan.config.options.samples or (_SAMPLES_ON_GPU if plan.devices else _SAMPLES_ON_CPU)


def time_in_turns(
    timers: Sequence[DispatchTimer], samples: int, budget: Budget
) -> list[DispatchTimes]:
    """On one device, which is held throughout. The builds alternate in going first."""
    if first := next((it for it in timers if it.modules), None):
        with stopwatch(first.plan, _call_of(first.plan, first.modules[0])) as watch:
            for turn in range(samples):
                for timer in timers[:: -1 if turn % 2 else 1]:
                    timer.sample(watch, budget)
    return [timer.times for timer in timers]


def timer_for(
    inventory: Inventory, budget: Budget, dispatches: Sequence[DistinctDispatch] | None = None
) -> DispatchTimer:
    """Compiles the dispatches, or takes them from the bundle."""
    plan = inventory.plan
    chosen = inventory.dispatches if dispatches is None else dispatches
    unsized = "its sizes depend on data, or on inputs that the case does not give"
    untimed = {it.record.key: unsized for it in chosen if not it.is_sized}
    replaced = "a flag substitutes its code, which fits only the whole module"
    untimed |= {it.record.key: replaced for it in chosen if inventory.is_substituted(it)}
    if plan.config.bundle:
        modules = list(inventory.built.dispatches.timing)
        held = {key for module in modules for key in module.keys}
        absent = "the bundle does not hold it alone"
        untimed = {it.record.key: absent for it in chosen if it.record.key not in held} | untimed
    else:
        groups = list(_groups(plan, [it for it in chosen if it.record.key not in untimed]))
        made = within_budget(
            plan,
            "compiling dispatches",
            lambda group, share: _compiled(inventory, group, share),
            groups,
            budget,
        )
        modules = [module for compiled, _ in made for module in compiled]
        untimed |= {key: why for _, failed in made for key, why in failed.items()}
    wanted = {it.record.key for it in chosen}
    return DispatchTimer(plan, modules, wanted, DispatchTimes(untimed=untimed))


def with_timing(plan: Plan, built: Built, budget: Budget) -> Built:
    """The build, with the modules that time its dispatches. A lone one takes the case's time."""
    if len(built.dispatches.records) < 2 or plan.case.compile_only:
        return built
    try:
        timer = timer_for(inventory_of(plan, built), Budget(budget.seconds))
    except ToolError:  # which is no verdict on the case
        return built
    return replace(built, dispatches=replace(built.dispatches, timing=tuple(timer.modules)))


def _call_of(plan: Plan, module: DispatchModule) -> Call:
    return Call(
        (module.artifact,), _EVERY_FUNCTION, (), (), without(plan.case.run_flags, "--device")
    )


def _repeats(plan: Plan, dispatch: DistinctDispatch) -> int:
    long = _LONG_ON_GPU if plan.target.is_gpu else _LONG_ON_CPU
    return 1 if estimated_work(dispatch.record) >= long else _REPEATS


def _groups(
    plan: Plan, dispatches: Sequence[DistinctDispatch]
) -> Iterator[Sequence[DistinctDispatch]]:
    """Those that can share a module, dealt out so that each module gets some of the large ones."""
    alike: dict[tuple[int, int], list[DistinctDispatch]] = {}
    for dispatch in sorted(dispatches, key=lambda it: -estimated_work(it.record)):
        alike.setdefault((dispatch.module_index, _repeats(plan, dispatch)), []).append(dispatch)
    for group in alike.values():
        count = -(-len(group) // _PER_MODULE)
        yield from (group[start::count] for start in range(count))


def _compiled(
    inventory: Inventory, group: Sequence[DistinctDispatch], budget: Budget
) -> tuple[list[DispatchModule], Mapping[str, str]]:
    """The modules, and why any dispatch is in none. One that fails costs only its own time."""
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
        it.record.key: "the compiler gives it other tiles now, or alone"
        for it in group
        if (alone := compiled.facts.configurations.get(it.name))
        and it.record.tiles not in ("", alone.tiles)
    }
    keys = tuple(it.record.key for it in group)
    return [DispatchModule(compiled.artifact, keys, repeats)], unlike


def _halves(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
