"""Measures what `iree-ci fuzz` finds from an empty cache, and what its own part of the work costs.

    python benchmarks/fuzz.py FOLDER [--seed N] [--budget SECONDS] [--only finding|own-cost]

Its own cost and its memory are measured on 10,000 programs that go through the real search and
runner, and are generated and judged, but not compiled: that would take two hours.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

from measuring import IREE_CI, at_least, at_most

from ci_tools.debug.fuzz import search
from ci_tools.model.options import RunOptions
from ci_tools.run.build import untuned_job
from ci_tools.run.cached_judging import judged_values
from ci_tools.run.config import open_config
from ci_tools.run.pipeline import Pipeline
from ci_tools.suites.generators.fuzz.cases import USUAL

PROGRAMS = 10_000
SECONDS_A_PROGRAM = 0.5  # what compiling and running one takes, unless `finding` has measured it


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def finding(folder: Path, seed: int, budget: float) -> tuple[list[bool], float]:
    command = [IREE_CI, "fuzz", "--sku=cpu", f"--seed={seed}", f"--cache-dir={folder / 'cache'}"]
    before = cpu_seconds()
    first = [*command, f"--budget={budget}", f"--out={folder / 'first'}", "--json"]
    record = json.loads(subprocess.run(first, stdout=subprocess.PIPE, check=False).stdout)
    spent, findings = cpu_seconds() - before, record["findings"]
    print(
        f"{record['programs']} programs in {spent / 60:.1f} minutes of processor time", flush=True
    )
    again = [*command, f"--known={folder / 'first'}", f"--out={folder / 'again'}"]
    wrong = sum(found["kind"] in ("values", "nan") for found in findings)
    return [
        at_least("causes", len(findings), 8, ""),
        at_least("causes of wrong values", wrong, 2, ""),
        at_most("exit code with --known", subprocess.run(again, check=False).returncode, 0, ""),
    ], spent / record["programs"]


class JudgingOnly(Pipeline):
    def build(self, state):
        def judge(recorder):
            source = recorder.resolve(state.plan.case.modules[0].source)
            judged_values(state.plan, untuned_job(state.plan, source), (), recorder.resolve)

        return state.then(judge)


def own_cost(folder: Path, seed: int, seconds_a_program: float) -> list[bool]:
    resident = {}

    def watch(record, _seconds_left):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        resident[record.programs] = pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    (out := folder / "judged").mkdir(parents=True)
    settings = search.Settings(seed, PROGRAMS, math.inf, (1, 1), USUAL, (), None, out, print, watch)
    judging = partial(search.run_cases, pipeline=JudgingOnly())
    options = RunOptions(sku="cpu", cache_dir=str(folder / "judged-cache"), jobs=1)
    before, started = cpu_seconds(), time.monotonic()
    with open_config(options) as config, mock.patch.object(search, "run_cases", judging):
        (fuzzer := search.Fuzzer(config, settings)).run()
    each = (cpu_seconds() - before) / PROGRAMS
    quarters = [
        max(size for done, size in resident.items() if (done - 1) * 4 // PROGRAMS == quarter)
        for quarter in range(4)
    ]
    print(f"{1000 * each:.0f} ms a program, {time.monotonic() - started:.0f} s in all")
    print("the most memory in each quarter:", ", ".join(f"{size:.0f} MB" for size in quarters))
    return [
        at_most("programs that could not be judged", fuzzer.record.unjudged, 0, ""),
        at_most("generating and judging", 100 * each / seconds_a_program, 15, "% of the time"),
        at_most("growth in memory over the second half", quarters[3] - quarters[1], 10, "MB"),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, for the caches and the findings")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=float, default=1200 / len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=("finding", "own-cost"))
    given = parser.parse_args()
    folder, met, seconds = given.folder.absolute(), [], SECONDS_A_PROGRAM
    if given.only != "own-cost":
        met, seconds = finding(folder, given.seed, given.budget)
    if given.only != "finding":
        met += own_cost(folder, given.seed, seconds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
