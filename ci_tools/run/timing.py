"""Times a call. One sample is one process: repetitions inside a process are not independent."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from ci_tools.model.case import Benchmark, Statistic
from ci_tools.model.results import CachedFile, Timing
from ci_tools.run.commands import call_command
from ci_tools.run.leases import OnDevice, held_device
from ci_tools.run.plan import Plan
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.backends.machine import lease_folder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.util.errors import UsageError
from ci_tools.util.files import safe_name
from ci_tools.util.flags import flag_value, name_of
from ci_tools.util.locks import locked

DEFAULT_SAMPLES = 5
_DEFAULT_FLAGS = ("--benchmark_repetitions=3", "--benchmark_min_time=0.05s")
_SHORTEST_MS = 1e-9  # times are compared by ratio, so none may be zero
_STATISTICS: dict[Statistic, Callable[[Sequence[float]], float]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "min": min,
    "first": lambda times: times[0],
}


@dataclass
class Stopwatch:
    """Times one call, on a device that is already held."""

    plan: Plan
    call: Call
    device: str
    folder: Path
    budget: Budget | None = None  # for the planned samples; any others have a limit each
    samples: list[float] = field(default_factory=list)
    repetitions: list[tuple[float, ...]] = field(default_factory=list)

    @property
    def benchmark(self) -> Benchmark:
        return self.plan.case.benchmark or Benchmark()

    @property
    def planned(self) -> int:
        return self.plan.config.options.samples or self.benchmark.samples or DEFAULT_SAMPLES

    def beside(self, plan: Plan, call: Call) -> "Stopwatch":
        """Return a stopwatch for another build of the case, on the same device."""
        return Stopwatch(plan, call, self.device if plan.devices else plan.driver, self.folder)

    def sample(self) -> float:
        is_planned = len(self.samples) < self.planned
        budget = self.budget if self.budget and is_planned else Budget(self.plan.timeout)
        if self.call.is_plain:
            flags = benchmark_flags(self.benchmark)
            times = self.plan.runtime.benchmark(self.call, self.device, flags, budget, self.folder)
        else:
            whole = self.plan.worker_on(self.device).benchmark(self.call, budget, self.folder)
            times = [ms / self.benchmark.batch_size for ms in whole]
        self.repetitions.append(tuple(times))
        self.samples.append(max(_STATISTICS[self.benchmark.statistic](times), _SHORTEST_MS))
        return self.samples[-1]

    def take(self, count: int) -> list[float]:
        return [self.sample() for _ in range(count)]

    def timing(self) -> Timing:
        # A module lies at entries/KIND/KEY/..., whichever folder the cache is in.
        modules = tuple(
            CachedFile(module.path.as_posix().rpartition("/entries/")[2], module.sha256)
            for module in self.call.modules
        )
        return Timing(tuple(self.samples), tuple(self.repetitions), modules)


def time_call(
    plan: Plan,
    call: Call,
    recorder: StageRecorder,
    sample: Callable[[Stopwatch, StageRecorder], None],
) -> Timing:
    recorder.enter("benchmark")
    flags = benchmark_flags(plan.case.benchmark or Benchmark())
    if call.is_plain:
        recorder.commands.append(call_command(plan, "iree-benchmark-module", call, flags))
    elif plan.case.benchmark and plan.case.benchmark.flags:
        recorder.warnings.append(
            "the benchmark's flags are for a tool that cannot make these calls"
        )
    with stopwatch(plan, call, recorder.budget, recorder.on_device) as watch:
        sample(watch, recorder)
    return watch.timing()


@contextmanager
def stopwatch(
    plan: Plan, call: Call, budget: Budget | None = None, on_device: OnDevice = lambda _: None
) -> Iterator[Stopwatch]:
    """Hold a device for timing, and yield a stopwatch for the call."""
    if plan.is_simulated:
        raise UsageError("nothing is timed under simulation. Leave out --simulate.")
    held = held_device(
        plan, on_device, timed_with=benchmark_flags(plan.case.benchmark or Benchmark())
    )
    with held as device, _turn_to_time(plan, device), plan.config.cache.scratch() as folder:
        if plan.devices:
            plan.config.workers.close_idle(device)
        yield Stopwatch(plan, call, device, folder, budget)


def _turn_to_time(plan: Plan, uri: str) -> AbstractContextManager[object]:
    """Wait for a turn on the host's cores, or on a card whose partitions share memory and power."""
    if (gpu := plan.gpu_at(uri)) is None:
        return locked(lease_folder() / "cpu-timing")
    card = gpu.key.rpartition(".")[0] or gpu.uuid  # the last digit numbers the partition
    return locked(lease_folder() / f"{safe_name(card)}-timing") if gpu.partition else nullcontext()


def in_turns(
    base: Callable[[], float], head: Callable[[], float]
) -> Callable[[], tuple[float, float]]:
    """Return a function that samples both. They alternate, so that warming up favours neither."""
    turns = count()
    return lambda: (head(), base())[::-1] if next(turns) % 2 else (base(), head())


def benchmark_flags(benchmark: Benchmark) -> list[str]:
    """Return the tool's flags. Another harness's statistic keeps the tool's own defaults."""
    defaults = _DEFAULT_FLAGS if benchmark.statistic == "median" else ()
    flags = [flag for flag in defaults if flag_value(benchmark.flags, name_of(flag)) is None]
    batch = [f"--batch_size={benchmark.batch_size}"] if benchmark.batch_size > 1 else []
    return [*flags, *batch, *benchmark.flags]
