"""Watches a compile's passes: the IR that each leaves, how long it takes, and which one fails."""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ci_tools.mlir.passes import Pass, Snapshot, snapshots_in
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.compiler import LOCATED, WITHOUT_DATA, CompileJob, Compiler
from ci_tools.util.process import Finished

IMPORT, STREAM, CODE_GENERATION = "input", "stream", "executable-targets"
PHASES = (
    *(IMPORT, "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow", STREAM),
    *("executable-sources", "executable-configurations", CODE_GENERATION, "hal", "vm", "end"),
)
_LOG = "passes.log"
# The IR that a compile prints can outgrow memory, so it goes straight to a file.
_TO_FILE = ("/bin/sh", "-c", f'exec "$@" 2>{_LOG}', "sh")
_SLOWEST = 3
# Wraps the compiler, and keeps only the headers of its IR dumps, which may be gigabytes long. With
# each it logs the time, and the silence before it, which the last pass spent working and not
# printing. --mlir-timing would not do: it says nothing of a compile that is stopped.
_CLOCK = f"""
import subprocess, sys, time
child = subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE)
start = last = time.monotonic()
with open("{_LOG}", "wb", 0) as log:
    for line in child.stderr:
        now = time.monotonic()
        if b"IR Dump " in line[:40]:
            log.write(b"%f %f %s\\n" % (now - start, now - last, line[:300].strip()))
        last = now
sys.exit(child.wait() and 1)
"""


class PassTimes(NamedTuple):
    unfinished: Pass | None  # the last to start, if the compile crashed or was stopped
    slowest: dict[str, float]  # seconds, over all the times that each ran


class _Banner(NamedTuple):
    time: float  # seconds since the compile began
    silence: float  # seconds in which nothing was printed before it
    text: str


class _Wrapped(Budget):
    """Runs each tool through another program."""

    def __init__(self, seconds: float, wrapper: Sequence[str]) -> None:
        super().__init__(seconds)
        self._wrapper = wrapper

    def run(self, argv: Sequence[str | Path], *rest: Any, **named: Any) -> Finished:
        return super().run([*self._wrapper, *argv], *rest, **named)


@dataclass(frozen=True)
class PassLog:
    """One compile job. Each method compiles it again, on one thread."""

    compiler: Compiler
    cache: Cache
    job: CompileJob
    seconds: float

    def snapshots(self, phase: str, folder: Path) -> list[Snapshot]:
        """List the module after each pass that changes it, up to a phase. They live in `folder`."""
        flags = [f"--mlir-print-ir-{how}" for how in ("after-all", "after-change", "module-scope")]
        # Weights would be printed once for each pass, so the caller must get them elsewhere.
        flags += [*LOCATED, "--mlir-elide-resource-strings-if-larger=8192"]
        self._compile([f"--compile-to={phase}", *flags], folder, _TO_FILE)
        return snapshots_in(folder / _LOG)

    def failing_phase(self) -> str | None:
        """Return the first phase that a compile which fails does not get through."""

        def fails(phase: str) -> bool:
            with self.cache.scratch() as folder:
                return not self._compile([f"--compile-to={phase}"], folder).ok

        first = bisect_left(PHASES, True, key=fails)
        return PHASES[first] if first < len(PHASES) else None

    def refusing_pass(self) -> Pass | None:
        _, banners = self._banners("--mlir-print-ir-after-failure")
        # Of nested passes that fail, the innermost is printed first.
        return next((Pass.read(text) for *_, text in banners if " Failed" in text), None)

    def watch(self) -> PassTimes:
        """Time the passes, and see which one the compile ends in."""
        finished, banners = self._banners("--mlir-print-ir-before-all")
        seconds: defaultdict[str, float] = defaultdict(float)
        running, started = None, 0.0
        for banner in (banner for banner in banners if "IR Dump Before" in banner.text):
            if running:
                seconds[running.label] += banner.silence
            running, started = Pass.read(banner.text), banner.time
        if running and finished.timed_out:
            seconds[running.label] += finished.seconds - started
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_SLOWEST]
        times = {label: round(seconds[label], 2) for label in slowest}
        return PassTimes(None if finished.ok else running, times)

    def _banners(self, printing: str) -> tuple[Finished, list[_Banner]]:
        clock = (sys.executable, "-I", "-S", "-c", _CLOCK)
        with self.cache.scratch() as folder:
            finished = self._compile([printing, *WITHOUT_DATA], folder, clock)
            log = (folder / _LOG).read_text(errors="replace") if (folder / _LOG).exists() else ""
        rows = re.findall(r"^(\S+) (\S+) (.*)\n", log, re.MULTILINE)
        return finished, [
            _Banner(float(time), float(silence), text) for time, silence, text in rows
        ]

    def _compile(self, flags: Sequence[str], folder: Path, wrapper: Sequence[str] = ()) -> Finished:
        flags = [*flags, *({"--mlir-disable-threading"} - set(self.job.flags)), "-o", "output"]
        return self.compiler.invoke(self.job, flags, _Wrapped(self.seconds, wrapper), folder)
