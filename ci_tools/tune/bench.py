"""Runs and times the modules of trials, on every device, with no process for each."""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ci_tools.cache.artifacts import Artifact
from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.programs import FUNCTION, IDLE, launch_ms, timed_function
from ci_tools.run.plan import Plan
from ci_tools.run.timing import stopwatch
from ci_tools.run.worker import worker_on
from ci_tools.tensors.tensor import Tensor
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Function, Invocation
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.client import DeviceWorker, NoWorkerError
from ci_tools.toolchain.worker.pool import POOL
from ci_tools.tune.workshop import repeats_of
from ci_tools.util import cancel
from ci_tools.util.flags import without
from ci_tools.util.workers import Workers

T = TypeVar("T")

# A GPU's driver compiles each module as it loads it, which takes far longer than timing it.
_MOST_LOADERS = 8
_BRIEF_MS_ON_CPU, _BRIEF_MS_ON_GPU = 30.0, 8.0
_CALL_SECONDS, _SECOND_OPINION_SECONDS = 60.0, 8.0
_TOOL_FLAGS = ("--benchmark_repetitions=3", "--benchmark_min_time=0.005s")


@dataclass(frozen=True)
class Station:
    """A device that is held. Its methods raise ToolError for a module that fails."""

    plan: Plan
    device: str
    folder: Path
    turn: threading.Lock = field(default_factory=threading.Lock)

    def time(self, module: Artifact, dispatch: DistinctDispatch) -> float:
        """The milliseconds of one launch, without what a call costs."""
        plan = self.plan
        functions = [Function(name, (), 0) for name in (timed_function(0), IDLE)]
        call = self._call(module, functions[0], ())
        both = replace(call, steps=tuple(Invocation(it, ()) for it in functions))
        ms = _BRIEF_MS_ON_GPU if plan.devices else _BRIEF_MS_ON_CPU

        def by_tool(budget: Budget) -> list[float]:
            time = partial(plan.runtime.benchmark, device=self.device, flags=_TOOL_FLAGS)
            calls = (replace(call, function=it) for it in functions)
            return [min(time(it, budget=budget, folder=self.folder)) for it in calls]

        whole, idle = self._either_way(
            lambda worker, budget: worker.time_briefly(both, budget, self.folder, ms), by_tool
        )
        return launch_ms(whole, idle, repeats_of(plan, dispatch))

    def run(
        self, module: Artifact, dispatch: DistinctDispatch, inputs: Sequence[str], folder: Path
    ) -> list[Tensor]:
        """The results, backed by files in `folder`."""
        function = Function(FUNCTION, ("ref",) * len(inputs), len(dispatch.site.results))
        call = self._call(module, function, inputs)
        return self._either_way(
            lambda worker, budget: worker.run(call, budget, folder).results,
            lambda budget: self.plan.runtime.run(call, self.device, budget, folder),
        )

    def _either_way(
        self, by_worker: Callable[[DeviceWorker, Budget], T], by_tool: Callable[[Budget], T]
    ) -> T:
        """IREE's own tools have the last word on what fails in the worker."""
        options = self.plan.config.options
        seconds = options.timeout or _CALL_SECONDS
        try:
            if not options.no_worker:
                return by_worker(worker_on(self.plan, self.device), Budget(seconds))
        except NoWorkerError:
            pass
        except ToolError as error:
            if error.cause == "timeout":
                raise
            seconds = min(seconds, _SECOND_OPINION_SECONDS)  # they can hang on a GPU's fault
        with self.turn:
            return by_tool(Budget(seconds))

    def _call(self, module: Artifact, function: Function, inputs: Sequence[str]) -> Call:
        flags = without(self.plan.case.run_flags, "--device")
        return Call((module,), function, (), tuple(inputs), flags)


def on_every_device(
    plan: Plan, doing: str, work: Callable[[Station, T], None], items: Sequence[T]
) -> None:
    """In the order given. Each use starts new processes, so two uses are independent samples."""
    waiting: queue.SimpleQueue[tuple[int, T]] = queue.SimpleQueue()
    for numbered in enumerate(items, 1):
        waiting.put(numbered)
    devices = min(len(plan.devices) or 1, len(items))
    if not devices:
        return
    loaders = min(_MOST_LOADERS, plan.config.jobs // devices, len(items)) if plan.devices else 1

    def serve(station: Station) -> None:
        while True:
            cancel.check()
            try:
                number, item = waiting.get_nowait()
            except queue.Empty:
                return
            work(station, item)
            plan.config.listener.progressed(plan.case.id, doing, number, len(items))

    def hold(_: int) -> None:
        with stopwatch(plan, Call((), Function("", (), 0), (), (), ())) as watch:
            station = Station(plan, watch.device, watch.folder)
            POOL.close_idle(watch.device)
            with Workers(max(loaders, 1)) as lanes:
                list(lanes.map(serve, [station] * max(loaders, 1)))

    with Workers(devices) as holders:
        list(holders.map(hold, range(devices)))
