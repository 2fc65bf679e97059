"""Times a call. One sample is one process: repetitions inside a process are not independent."""

import statistics
from collections.abc import Callable, Sequence

from ci_tools.foundations.model.case import Benchmark, Statistic
from ci_tools.foundations.model.results import Timing
from ci_tools.running.calling import on_device, plain_command
from ci_tools.running.draft import Draft
from ci_tools.services.toolchain.flags import flag_value, name_of
from ci_tools.services.toolchain.runtime import Call

DEFAULT_SAMPLES = 5
_DEFAULT_FLAGS = ("--benchmark_repetitions=3", "--benchmark_min_time=0.05s")
_STATISTICS: dict[Statistic, Callable[[Sequence[float]], float]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "min": min,
    "first": lambda times: times[0],
}


def time_call(draft: Draft, call: Call, benchmark: Benchmark) -> None:
    flags = benchmark_flags(benchmark)
    draft.commands.append(plain_command(draft, "iree-benchmark-module", call, flags))
    count = draft.session.options.samples or benchmark.samples or DEFAULT_SAMPLES
    runtime = draft.session.runtime
    with on_device(draft) as device, draft.session.cache.scratch() as folder:
        processes = [
            runtime.benchmark(call, device, flags, draft.budget, folder) for _ in range(count)
        ]
    samples = tuple(map(_STATISTICS[benchmark.statistic], processes))
    draft.timing = Timing(samples, tuple(map(tuple, processes)))
    milliseconds = draft.metrics["time_ms"] = statistics.median(samples)
    if benchmark.flops:
        draft.metrics["gflops"] = benchmark.flops / milliseconds / 1e6
    if benchmark.bytes:
        draft.metrics["gbytes_per_second"] = benchmark.bytes / milliseconds / 1e6


def benchmark_flags(benchmark: Benchmark) -> list[str]:
    """Another harness's statistic goes with the tool's own defaults, as it did there."""
    defaults = _DEFAULT_FLAGS if benchmark.statistic == "median" else ()
    flags = [flag for flag in defaults if flag_value(benchmark.flags, name_of(flag)) is None]
    batch = [f"--batch_size={benchmark.batch_size}"] if benchmark.batch_size > 1 else []
    return [*flags, *batch, *benchmark.flags]
