"""Takes samples of calls, in rounds. Every time that iree-ci measures is taken here.

A round loads each side afresh, and the sides then take short turns in a random order. So both meet
the same machine, and what a load happens to get, such as its addresses, changes with each round.
Calls within a round share that luck, so a round gives each side only one sample.
"""

import random
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from ci_tools.model.results import Sample
from ci_tools.run.plan import Plan
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.worker.client import NoWorkerError, TimingWorker
from ci_tools.toolchain.worker.pool import WorkerKind, find_bindings

# From the closest to the loosest. Each completes "took turns in".
Pairing = Literal["one process", "two live processes", "separate processes"]

_TURN_MS = 5.0
_ROUNDS_PER_WORKER = 5  # so that no change is believed on the word of one process
_REPETITIONS = 3
# The host's part of a GPU's call varies both ways, which makes the very fastest one luck. So those
# up to this much longer are averaged. A CPU's are only ever delayed, so its fastest says most.
_SPREAD_ON_GPU = 1.15
_LONG_LOAD_SECONDS = 1.0  # with the call that warms up


@dataclass(eq=False)
class Side(ABC):
    """Something to time. It keeps its own samples."""

    plan: Plan
    call: Call
    failure: ToolError | None = field(default=None, init=False)  # to tell whose an error is

    has_parts = False  # whether each step of the call is timed by itself
    round_ms = 50.0  # for each part

    @property
    def call_for_worker(self) -> Call:
        return self.call

    @abstractmethod
    def budget(self) -> Budget:
        """Return the time limit for its next round."""

    @abstractmethod
    def add_calls(self, parts: Sequence[Sequence[float]]) -> None:
        """Make one sample of the milliseconds that each part's calls took in a worker."""

    @abstractmethod
    def sample_alone(self, device: str, folder: Path) -> None:
        """Take one sample in a process of its own, with iree-benchmark-module if that can."""


@dataclass
class Sampler:
    """Samples on a device that is already held. Closing it ends its workers."""

    device: str
    folder: Path
    # Samplers that share a device take turns on it, since even a load slows what is being timed.
    timing_lock: AbstractContextManager[object] = field(default_factory=nullcontext)
    compiles_ahead: bool = False  # whether the driver compiles the kernels before that turn
    pairing: Pairing = "one process"  # of the latest round
    worker_failure: ToolError | NoWorkerError | None = None
    _workers: dict[WorkerKind, TimingWorker] = field(default_factory=dict)
    _rounds: int = 0  # that those workers have taken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        self._rounds = 0

    def take(self, side: Side, count: int) -> None:
        """Give a side that is compared with no other that many samples.

        Each has its own process, whose luck nothing here cancels, unless loading takes long.
        """
        self._sample([side], count)

    def rounds(self, *sides: Side) -> Iterator[None]:
        """Give each side one more sample for each item that is taken.

        Starting a worker is slow, so each one lasts for as many rounds as all before it.
        """
        order, taken = list(sides), 0
        while True:
            # Whatever going first is worth, each side gets it equally often.
            random.shuffle(order)
            for _ in range(2):
                if self._rounds >= max(_ROUNDS_PER_WORKER, taken / 2):
                    self.close()
                self._sample(order, 1)
                self._rounds += 1
                taken += 1
                if len(self._workers) > 1:  # a side has its process's luck too
                    self.close()
                order.reverse()
                yield

    def in_separate_processes(self, sides: Sequence[Side]) -> None:
        """Take a sample of each side in that order, with no worker left on the device."""
        self.close()
        for side in sides:
            if side.plan.devices:
                side.plan.config.workers.close_idle(self.device)
            with _blaming(side), self.timing_lock:
                side.sample_alone(self._device_of(side), self.folder)

    def _device_of(self, side: Side) -> str:
        return self.device if side.plan.devices else side.plan.driver

    def _sample(self, sides: Sequence[Side], count: int) -> None:
        """Try the workers first. IREE's own tool has the last word on what fails there."""
        if not self.worker_failure and all(_may_use_a_worker(side.plan) for side in sides):
            try:
                while True:
                    budgets = {side: side.budget() for side in sides}
                    workers = self._workers_for(sides, budgets)
                    with self.timing_lock:
                        for calls in self._in_workers(workers, budgets, count):
                            count -= 1
                            for side in sides:
                                side.add_calls(calls[side])
                    if not count:
                        return
                    self.close()
            except (NoWorkerError, ToolError) as error:  # such as for want of memory for both
                self.close()
                if isinstance(error, ToolError) and error.cause == "timeout":
                    raise
                self.worker_failure = error
        self.pairing = "separate processes"
        self.in_separate_processes([*sides] * count)

    def _workers_for(
        self, sides: Sequence[Side], budgets: dict[Side, Budget]
    ) -> dict[Side, TimingWorker]:
        asked = {side: side.plan.worker_on(self._device_of(side)) for side in sides}
        kinds = {side: asked[side].kind_for_timing(side.call_for_worker) for side in sides}
        self.pairing = "one process" if len(set(kinds.values())) == 1 else "two live processes"
        for side, kind in kinds.items():
            if not (kind in self._workers and self._workers[kind].process.is_alive):
                self._workers[kind] = asked[side].start_timing(kind, budgets[side])
            if self.compiles_ahead:
                with _blaming(side):
                    self._workers[kind].compile_kernels(side.call, budgets[side])
        return {side: self._workers[kind] for side, kind in kinds.items()}

    def _in_workers(
        self, workers: dict[Side, TimingWorker], budgets: dict[Side, Budget], count: int
    ) -> Iterator[dict[Side, list[list[float]]]]:
        """Load the sides, and yield each one's calls: once, or `count` times after a long load."""
        loaded_by = {side: budget.spent + _LONG_LOAD_SECONDS for side, budget in budgets.items()}
        for side, worker in workers.items():
            with _blaming(side):
                worker.load(
                    id(side), side.call, budgets[side], self.folder, has_parts=side.has_parts
                )
        was_long = any(budgets[side].spent > loaded_by[side] for side in workers)
        for _ in range(count if was_long else 1):
            yield _take_turns(workers, budgets)
        for side, worker in workers.items():
            worker.unload(id(side), budgets[side])


def _may_use_a_worker(plan: Plan) -> bool:
    """Say whether one can stand in for iree-benchmark-module, which must be of its own build."""
    tools = plan.config.toolchain
    found = [tools.find(name) for name in ("iree-run-module", "iree-benchmark-module")]
    is_one_build = len({tool and tool.resolve().parent for tool in found}) == 1
    return is_one_build and bool(find_bindings(tools)) and not plan.config.options.no_worker


def _take_turns(
    workers: dict[Side, TimingWorker], budgets: dict[Side, Budget]
) -> dict[Side, list[list[float]]]:
    """Return the milliseconds of each call, by side and part."""
    sides = list(workers)
    calls: dict[Side, list[list[float]]] = {}
    turn_ms = _TURN_MS if len(sides) > 1 else sides[0].round_ms
    for _ in range(max(1, round(sides[0].round_ms / turn_ms))):
        for side in random.sample(sides, len(sides)):
            with _blaming(side):
                turn = workers[side].take_turn(id(side), turn_ms, budgets[side])
            for kept, times in zip(calls.setdefault(side, [[] for _ in turn]), turn, strict=True):
                kept += times
        if all(sum(part) >= side.round_ms for side in sides for part in calls[side]):
            break  # long calls overrun their turns
    return calls


@contextmanager
def _blaming(side: Side) -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        side.failure = error
        raise


def sample_of(calls: Sequence[float], *, on_gpu: bool) -> Sample:
    """Sum up consecutive calls as iree-benchmark-module would: a repetition is a mean of many."""
    size = -(-len(calls) // _REPETITIONS)
    means = [statistics.fmean(calls[at : at + size]) for at in range(0, len(calls), size)]
    limit = min(calls) * (_SPREAD_ON_GPU if on_gpu else 1)
    fastest = statistics.fmean(ms for ms in calls if ms <= limit)
    return Sample(statistics.median(means), fastest, tuple(means))
