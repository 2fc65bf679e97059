"""Says in which of its passes the compiler fails, and where its time goes."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_tools.debug.triage.builder import Builder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.util.process import Finished

_HEADER = re.compile(r"IR Dump (?:Before|After) (\S+?):?(?: Failed)?[ :]+\(?([\w-]+)")
_SLOWEST = 3
_LOG = "passes.log"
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


@dataclass(frozen=True)
class Passes:
    """Of one compile, on one thread."""

    unfinished: str | None  # the last to start, if the compile crashed or was stopped
    slowest: dict[str, float]  # seconds, over all the times that each ran


@dataclass(frozen=True)
class _Dump:
    time: float  # seconds since the compile began
    silence: float  # seconds in which nothing was printed before it
    header: str


class _Clocked(Budget):
    def run(self, argv: Sequence[str | Path], *rest: Any, **named: Any) -> Finished:
        return super().run([sys.executable, "-I", "-S", "-c", _CLOCK, *argv], *rest, **named)


def refusing_pass(side: Builder, source: Artifact) -> str | None:
    _, dumps = _compile(side, source, "--mlir-print-ir-after-failure")
    # Of nested passes that fail, the innermost is printed first.
    return next((_name_in(it.header) for it in dumps if " Failed" in it.header), None)


def watch_passes(side: Builder, source: Artifact) -> Passes:
    finished, dumps = _compile(side, source, "--mlir-print-ir-before-all")
    seconds: defaultdict[str, float] = defaultdict(float)
    running, started = None, 0.0
    for dump in (it for it in dumps if "IR Dump Before" in it.header):
        if running:
            seconds[running] += dump.silence
        running, started = _name_in(dump.header), dump.time
    if running and finished.timed_out:
        seconds[running] += finished.seconds - started
    slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_SLOWEST]
    return Passes(None if finished.ok else running, {it: round(seconds[it], 2) for it in slowest})


def _compile(side: Builder, source: Artifact, printing: str) -> tuple[Finished, list[_Dump]]:
    flags = [printing, "--mlir-elide-elementsattrs-if-larger=8", "-o", "module.vmfb"]
    flags += ["--mlir-elide-resource-strings-if-larger=8"]
    flags += [it for it in ["--mlir-disable-threading"] if it not in side.job.flags]
    budget = _Clocked(side.seconds_to("compile"))
    with side.plan.config.cache.scratch() as folder:
        finished = side.plan.compiler.invoke(side.job_for(source), flags, budget, folder)
        log = (folder / _LOG).read_text(errors="replace") if (folder / _LOG).exists() else ""
    rows = re.findall(r"^(\S+) (\S+) (.*)\n", log, re.MULTILINE)
    return finished, [_Dump(float(time), float(silence), header) for time, silence, header in rows]


def _name_in(text: str) -> str | None:
    found = _HEADER.search(text)
    return f"{found[1]} ({found[2]})" if found else None
