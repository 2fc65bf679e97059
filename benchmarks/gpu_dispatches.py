"""punet-full on an NVIDIA GPU: its verdict cold and warm, its dispatches' times, and known faults.

    python benchmarks/gpu_dispatches.py OUT [--cache DIR] [--limit SECONDS] [STEP...]

The steps are cold, warm, times, full-fault, mini-fault, mini and blocks. The first two run alone,
since they are timed, and `cold` is followed by its floor: the case's plain iree-compile command.
The others run side by side, and take turns on the GPU. OUT gets each step's log, with the seconds
at which each line came, and its results. The cache stays for later runs; `cold` needs it to be
empty. `--suite punet-mini --sku cpu` tries the script out on a small machine.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import chdir
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from measuring import at_most, cost_of

from ci_tools.toolchain.backends.machine import lease_folder
from ci_tools.toolchain.locate import locate
from ci_tools.util.locks import try_lock

ROOT = Path(__file__).parent.parent
COLD_COMPILES, WARM_SECONDS, LEASE_SECONDS, SUM_WITHIN = 1.8, 25, 30, 0.15
FAULTY = "--compile-flag=--iree-codegen-llvmgpu-use-reduction-vector-distribution=true"
TIMED = ("cold", "warm")
LIMITS = {
    "cold": 420,
    "warm": 150,
    "times": 240,
    "full-fault": 330,
    "mini-fault": 180,
    "mini": 180,
    "blocks": 240,
}


@dataclass(frozen=True)
class Finished:
    seconds: float
    data: Any  # the JSON that it printed; None if it printed none
    log: str


class Steps:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._deadline = options, time.monotonic() + options.limit
        only = ["--only", "punet-full/f16"] * (options.suite == "punet-full")
        self._full = [options.suite, *only]

    def met(self, step: str) -> bool:
        match step:
            case "cold" | "warm":
                return self._verdict(step)
            case "times":
                return self._times()
            case "full-fault":  # which the real size need not have
                return self._named(step, "reduction", *self._full, FAULTY, may_pass=True)
            case "mini-fault":
                return self._named(step, "reduction", "punet-mini", FAULTY)
            case "blocks":
                return self._named(step, "matmul", "unet-blocks")
        cases = _cases(self._run(step, "run", "punet-mini"))
        return _report(step, _told(cases), [it["outcome"] for it in cases] == ["pass"])

    def _verdict(self, step: str) -> bool:
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._run, step, "run", *self._full)
            spans = _leases(running)
        done = running.result()
        cases = _cases(done)
        shown = ("time_ms", "compile_seconds", "peak_memory_bytes", "dispatch_count")
        figures = [{name: it["metrics"].get(name) for name in shown} for it in cases]
        compared = sum(check["compared"] for it in cases for check in it["dispatch_checks"])
        told = f"{done.seconds:.1f} s, {compared:,} elements compared {figures}{_told(cases)}"
        if not _report(step, told, bool(cases) and all(it["outcome"] == "pass" for it in cases)):
            return False
        print("    leased:", ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in spans))
        leased = sum(end - start for start, end in spans)
        met = [at_most(f"{step}, the lease", leased, LEASE_SECONDS, "s")]
        if step == "warm":
            return all([*met, at_most("warm", done.seconds, WARM_SECONDS, "s")])
        floor = sum(_seconds_to_compile(it) for it in cases)
        what = f"cold, against the plain compile's {floor:.1f} s"
        return all([*met, at_most(what, done.seconds / floor, COLD_COMPILES, "times as long")])

    def _times(self) -> bool:
        done = self._run("times", "dispatches", *self._full)
        whole = re.search(r"of the case's ([\d,.]+) ms", done.log)
        if not (whole and done.data):
            return _report("times", "no times; see its log", False)
        total = sum((it["time_ms"] or 0) * it["calls"] for it in done.data)
        ratio = total / float(whole[1].replace(",", ""))
        untimed = sum(it["time_ms"] is None for it in done.data)
        lines = [f"{total:.1f} ms of the model's {whole[1]}: {ratio:.1%}; {untimed} untimed"]
        lines += [
            f"{it['share'] or 0:6.1%} {it['calls']:4} x {it['time_ms'] or 0:8.3f} ms  {it['name']}"
            for it in done.data[:15]
        ]
        return _report("times", "\n    ".join(lines), abs(ratio - 1) <= SUM_WITHIN)

    def _named(self, step: str, op: str, *arguments: str, may_pass: bool = False) -> bool:
        cases = _cases(self._run(step, "run", *arguments, "--samples", "1"))
        is_named = [
            bool(re.search(rf"dispatch \S*{op}\S* is wrong", it["reason"]))
            or (may_pass and it["outcome"] == "pass")
            for it in cases
        ]
        return _report(step, _told(cases), bool(cases) and all(is_named))

    def _run(self, step: str, command: str, *arguments: str) -> Finished:
        options, started = self._options, time.monotonic()
        words = [sys.executable, "-m", "ci_tools", command, *arguments, "--json"]
        words += ["--sku", options.sku, "--cache-dir", str(options.cache)]
        words += ["--out", str(options.out / step)] * (command == "run")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path[1:]])}
        printed, log = options.out / f"{step}.json", options.out / f"{step}.log"
        with (
            printed.open("w") as stdout,
            log.open("w", buffering=1) as lines,
            subprocess.Popen(
                words, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment
            ) as child,
        ):
            # Asked to stop, it still writes its results.
            limit = max(min(LIMITS[step], self._deadline - started), 0)
            timers = (
                threading.Timer(limit, child.terminate),
                threading.Timer(limit + 10, child.kill),
            )
            for timer in timers:
                timer.start()
            for line in child.stderr or ():
                lines.write(f"{time.monotonic() - started:6.1f} {line}")
            for timer in timers:
                timer.cancel()
        try:
            data = json.loads(printed.read_text())
        except ValueError:
            data = None
        return Finished(time.monotonic() - started, data, log.read_text())


def _leases(running: Future[Finished]) -> list[tuple[float, float]]:
    """Watch the GPUs' locks as a job that wants one would, and return when one was held."""
    started, looks = time.monotonic(), []
    while not wait([running], 0.02).done:
        descriptors = [try_lock(path) for path in lease_folder().glob("GPU-*")]
        for descriptor in filter(None, descriptors):
            os.close(descriptor)
        looks.append((None in descriptors, time.monotonic() - started))
    spans = ([at for _, at in group] for held, group in groupby(looks, itemgetter(0)) if held)
    return [(times[0], times[-1]) for times in spans]


def _seconds_to_compile(case: dict[str, Any]) -> float:
    _, *arguments = shlex.split(next(it for it in case["commands"] if "iree-compile" in it))
    tools = (folder / "iree-compile" for folder in locate(None, None).tool_folders)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        return cost_of(next(filter(Path.exists, tools)), *arguments).seconds


def _cases(done: Finished) -> list[dict[str, Any]]:
    return done.data["cases"] if done.data else []


def _told(cases: list[dict[str, Any]]) -> str:
    lines = []
    for case in cases:
        lines += [f"{case['outcome']} {case['id']}: {case['reason'][:400]}"]
        lines += [it[:220] for it in (*case["warnings"], *case["log"].splitlines()[:12])]
    return "".join(f"\n    {line}" for line in lines or ["no results; see its log"])


def _report(step: str, figures: str, met: bool) -> bool:
    print(f"{step}: {'met' if met else 'MISSED'}: {figures}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("steps", nargs="*")
    parser.add_argument("--cache", type=Path, default=Path("/tmp/iree-ci-gpu-cache"))
    parser.add_argument("--limit", type=float, default=570, help="for all steps together")
    parser.add_argument("--suite", default="punet-full")
    parser.add_argument("--sku", default="auto")
    options = parser.parse_intermixed_args()
    wanted = options.steps or list(LIMITS)
    if unknown := set(wanted) - set(LIMITS):
        parser.error(f"no step {unknown.pop()}")
    if "cold" in wanted and any(options.cache.glob("*/entries/*")):
        parser.error(f"{options.cache} is not empty, so `cold` would not be. Remove it")
    options.out.mkdir(parents=True, exist_ok=True)
    steps = Steps(options)
    verdicts = [steps.met(step) for step in TIMED if step in wanted]
    with ThreadPoolExecutor(len(LIMITS)) as pool:
        verdicts += pool.map(steps.met, [it for it in wanted if it not in TIMED])
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
