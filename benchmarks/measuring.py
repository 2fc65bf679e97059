"""What the benchmarks share: running a command under watch, and saying whether a target is met."""

import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.backends.machine import lease_folder
from ci_tools.util.locks import locked

IREE_CI = str(Path(sys.executable).with_name("iree-ci"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_megabytes: float  # resident, mapped files included
    anonymous_megabytes: float  # sampled every 5 ms; 0 unless asked for


def cost_of(*argv: object, codes: tuple[int, ...] = (0,), watch_memory: bool = False) -> Cost:
    start = time.perf_counter()
    child = subprocess.Popen([str(word) for word in argv], stdout=subprocess.DEVNULL)
    peaks = {"VmHWM": 0, "RssAnon": 0}
    while watch_memory and child.poll() is None:
        # From /proc, since rusage would count the tools that the command starts.
        for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
            name, _, value = line.partition(":")
            if name in peaks:
                peaks[name] = max(peaks[name], int(value.split()[0]))
        time.sleep(0.005)
    if child.wait() not in codes:
        sys.exit(f"{' '.join(map(str, argv))} exited with {child.returncode}")
    return Cost(time.perf_counter() - start, *(size * 1024 / 1e6 for size in peaks.values()))


def seconds_in_turns(jobs: dict[str, Callable[[], object]], turn: float = 1.0) -> dict[str, float]:
    """Time whole jobs, pausing each while the others have a turn, so that drift favours none."""
    fork = multiprocessing.get_context("fork")
    running = {name: fork.Process(target=job) for name, job in jobs.items()}
    seconds = dict.fromkeys(jobs, 0.0)
    while running:
        for name, process in list(running.items()):
            start = time.perf_counter()
            if process.pid:
                _signal_tree(process.pid, signal.SIGCONT)
            else:
                process.start()
            process.join(turn)
            if process.is_alive():
                _signal_tree(process.pid, signal.SIGSTOP)
            elif running.pop(name).exitcode:
                print(f"{name} failed", file=sys.stderr)
                seconds[name] = math.nan  # the others must still be let go on
            seconds[name] += time.perf_counter() - start
    return seconds


def _signal_tree(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, FileNotFoundError):  # it has just ended
        os.kill(pid, number)
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                _signal_tree(int(child), number)


@contextmanager
def gpus_leased() -> Iterator[None]:
    """Keep other jobs off the GPUs that iree-ci has used, while another program is timed there."""
    with ExitStack() as leases:
        for path in sorted(lease_folder().glob("GPU-*")):
            leases.enter_context(locked(path))
        yield


def at_most(what: str, figure: float, target: float, unit: str) -> bool:
    return _judged(what, f"{figure:.3g} {unit}, target at most {target:g}", figure <= target)


def at_least(what: str, figure: float, target: float, unit: str) -> bool:
    return _judged(what, f"{figure:.3g} {unit}, target at least {target:g}", figure >= target)


def _judged(what: str, figures: str, met: bool) -> bool:
    print(f"{what}: {figures}: {'met' if met else 'MISSED'}", flush=True)
    return met
