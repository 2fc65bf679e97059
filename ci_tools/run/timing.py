"""Times a case's call, on a device that is held for it."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_tools.model.case import Benchmark, Statistic
from ci_tools.model.results import CachedFile, Sample, Timing
from ci_tools.run.commands import call_command
from ci_tools.run.leases import OnDevice, held_device
from ci_tools.run.plan import Plan
from ci_tools.run.sampling import Sampler, Side, sample_of
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.backends.machine import lease_folder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.failure import ToolError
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


@dataclass(eq=False)
class TimedCall(Side):
    """A case's call, and its samples."""

    case_budget: Budget | None = None  # for the planned samples; any others have a limit each
    samples: list[Sample] = field(default_factory=list)

    @property
    def benchmark(self) -> Benchmark:
        return self.plan.case.benchmark or Benchmark()

    @property
    def planned(self) -> int:
        return self.plan.config.options.samples or self.benchmark.samples or DEFAULT_SAMPLES

    @property
    def times(self) -> tuple[float, ...]:
        return tuple(sample.ms for sample in self.samples)

    @property
    def is_reported_by_tool(self) -> bool:
        """Return whether the case asks for what only iree-benchmark-module does.

        A profiler that wraps it, for one, writes its findings when the process ends.
        """
        benchmark = self.benchmark
        is_pipelined = self.call.function.is_async and benchmark.batch_size > 1
        is_own_way = benchmark.flags or benchmark.statistic != "median" or is_pipelined
        return self.call.is_plain and bool(is_own_way or self.plan.launcher.prefix)

    @property
    def call_for_worker(self) -> Call:
        """Return the call with those of the benchmark's flags that are for the runtime."""
        own = [flag for flag in self.benchmark.flags if not flag.startswith("--benchmark_")]
        return (
            replace(self.call, flags=(*self.call.flags, *own)) if self.call.is_plain else self.call
        )

    def budget(self) -> Budget:
        is_planned = len(self.samples) < self.planned
        return self.case_budget if self.case_budget and is_planned else Budget(self.plan.timeout)

    def add_calls(self, parts: Sequence[Sequence[float]]) -> None:
        calls = [ms / self.benchmark.batch_size for ms in parts[0]]
        sample = sample_of(calls, on_gpu=bool(self.plan.devices))
        self._add(sample.repetitions_ms, sample.fastest_ms)

    def sample_alone(self, device: str, folder: Path) -> None:
        budget = self.budget()
        if self.call.is_plain:
            flags = benchmark_flags(self.benchmark)
            times = self.plan.runtime.benchmark(self.call, device, flags, budget, folder)
            self._add(times, min(times))
            return
        asked = self.plan.worker_on(device)
        with closing(asked.start_timing(asked.kind_for_timing(self.call), budget)) as worker:
            worker.load(0, self.call, budget, folder, has_parts=False)
            self.add_calls(worker.take_turn(0, self.round_ms, budget))

    def take(self, sampler: Sampler, count: int) -> tuple[float, ...]:
        """Take that many samples with no other side, and return their times."""
        before = len(self.samples)
        if self.is_reported_by_tool:
            sampler.in_separate_processes([self] * count)
        elif count > 0:
            sampler.take(self, count)
        sampler.close()  # so that any more are from another process
        return self.times[before:]

    def timing(self) -> Timing:
        # A module lies at entries/KIND/KEY/..., whichever folder the cache is in.
        modules = tuple(
            CachedFile(module.path.as_posix().rpartition("/entries/")[2], module.sha256)
            for module in self.call.modules
        )
        times, fastest, repetitions = zip(*self.samples, strict=True)
        return Timing(times, repetitions, modules, fastest)

    def _add(self, repetitions: Sequence[float], fastest: float) -> None:
        ms = max(_STATISTICS[self.benchmark.statistic](repetitions), _SHORTEST_MS)
        self.samples.append(Sample(ms, max(fastest, _SHORTEST_MS), tuple(repetitions)))


def time_call(
    plan: Plan,
    call: Call,
    recorder: StageRecorder,
    sample: Callable[[TimedCall, Sampler, StageRecorder], None],
) -> Timing:
    recorder.enter("benchmark")
    timed = TimedCall(plan, call, recorder.budget)
    if call.is_plain:
        flags = benchmark_flags(timed.benchmark)
        recorder.commands.append(call_command(plan, "iree-benchmark-module", call, flags))
    elif timed.benchmark.flags:
        recorder.warnings.append(
            "the benchmark's flags are for a tool that cannot make these calls"
        )
    with held_sampler(plan, recorder.on_device) as sampler:
        sample(timed, sampler, recorder)
    if isinstance(error := sampler.worker_failure, ToolError):
        told = f"it was timed in separate processes, as the device worker failed: {error.reason}"
        recorder.warnings.append(told)
    return timed.timing()


@contextmanager
def held_sampler(plan: Plan, on_device: OnDevice = lambda _: None) -> Iterator[Sampler]:
    """Hold a device for timing, and yield a sampler on it."""
    if plan.is_simulated:
        raise UsageError("nothing is timed under simulation. Leave out --simulate.")
    held = held_device(
        plan, on_device, timed_with=benchmark_flags(plan.case.benchmark or Benchmark())
    )
    with (
        held as device,
        _turn_to_time(plan, device),
        plan.config.cache.scratch() as folder,
        Sampler(device, folder) as sampler,
    ):
        yield sampler


def _turn_to_time(plan: Plan, uri: str) -> AbstractContextManager[object]:
    """Wait for a turn on the host's cores, or on a card whose partitions share memory and power."""
    if (gpu := plan.gpu_at(uri)) is None:
        return locked(lease_folder() / "cpu-timing")
    card = gpu.key.rpartition(".")[0] or gpu.uuid  # the last digit numbers the partition
    return locked(lease_folder() / f"{safe_name(card)}-timing") if gpu.partition else nullcontext()


def benchmark_flags(benchmark: Benchmark) -> list[str]:
    """Return the tool's flags. Another harness's statistic keeps the tool's own defaults."""
    defaults = _DEFAULT_FLAGS if benchmark.statistic == "median" else ()
    flags = [flag for flag in defaults if flag_value(benchmark.flags, name_of(flag)) is None]
    batch = [f"--batch_size={benchmark.batch_size}"] if benchmark.batch_size > 1 else []
    return [*flags, *batch, *benchmark.flags]
