"""How often `run --baseline` raises a false alarm, and how often it catches a real slowdown.

    python benchmarks/noise.py
    python benchmarks/noise.py --sku sm_80

Each run has the default settings and processes of its own. In an unchanged one, head is another
binary that does the base's work. In a slowed one, its loop is longer too.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from measuring import at_least, at_most

from ci_tools import api
from ci_tools.model.changes import Change
from ci_tools.model.results import CaseResult
from ci_tools.regression import slowdown
from ci_tools.regression.live import LiveComparison

MOST_ALARM_PERCENT, FEWEST_CLEARED_PERCENT, MOST_GPU_SECONDS = 1, 80, 5
VARIANTS = 4  # of the unchanged binary

# A chain of dependent operations, so that the time is proportional to the number of steps.
# `first` is no part of the work, but changes the kernel's code.
MODEL = """\
func.func @main(%input: {tensor}) -> {tensor} {{
  %result = linalg.generic {{
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]}} ins(%input : {tensor}) outs(%input : {tensor}) {{
  ^bb0(%x: f32, %out: f32):
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %steps = arith.constant {steps} : index
    %first = arith.constant {first}.0 : f32
    %end = scf.for %i = %c0 to %steps step %c1 iter_args(%value = %first) -> f32 {{
      %next = math.fma %value, %x, %x : f32
      scf.yield %next : f32
    }}
    linalg.yield %end : f32
  }} -> {tensor}
  return %result : {tensor}
}}
"""
SUITE = """\
name: noise
cases:
  - id: chain
    source: chain.mlir
    inputs: ["{elements}xf32=0.5"]
    expect: ["{elements}xf32=1"]
    benchmark: true
    env: {{SIDE: {side}}}
"""


@dataclass(frozen=True)
class Setup:
    elements: int
    steps: int
    slowdown_percent: float
    fewest_caught_percent: float


# LLVM unrolls the GPU's loop 16 times at both of its lengths, so that only the work differs.
CPU, GPU = Setup(64, 10_000, 20, 90), Setup(1 << 21, 16_816, 2, 95)


@dataclass(frozen=True)
class Run:
    case: CaseResult
    change: Change
    seconds: float  # of timing, for which the device was held


def chain(elements: int, steps: int, first: int = 2) -> str:
    return MODEL.format(tensor=f"tensor<{elements}xf32>", steps=steps, first=first)


class Bench:
    def __init__(self, folder: Path, sku: str, elements: int, *, apart: bool) -> None:
        self._folder, self._sku, self._elements, self._apart = folder, sku, elements, apart
        self._seconds = 0.0
        real = LiveComparison.sample

        def clocked(*given: object) -> None:
            started = time.monotonic()
            real(*given)
            self._seconds += time.monotonic() - started

        LiveComparison.sample = clocked
        # Naming the dispatch follows the verdict, and would only use up the GPU's time here.
        LiveComparison._explained = lambda _, result: result

    def case(self, steps: int, first: int, out: str, **options: object) -> CaseResult:
        (self._folder / "chain.mlir").write_text(chain(self._elements, steps, first))
        suite, results = self._folder / "noise.yaml", self._folder / out
        # Sides with different variables cannot share a process, any more than two runtimes can.
        suite.write_text(SUITE.format(elements=self._elements, side=out if self._apart else "any"))
        return api.run(suite, sku=self._sku, out=results, **options).cases[0]

    def compared(self, steps: int, first: int) -> Run:
        self._seconds = 0.0
        case = self.case(steps, first, "head", baseline=self._folder / "base")
        change = case.versus and case.versus.change(slowdown.METRIC)
        if not change or change.method != "interleaved":
            sys.exit(
                f"the comparison did not take place: {change.summary if change else case.reason}"
            )
        assert (case.outcome == "fail") == (change.verdict == "regressed"), case.reason
        return Run(case, change, self._seconds)


def show(title: str, runs: Sequence[Run]) -> Counter[str]:
    """Print the verdicts, and return each one's share in percent."""
    changes = [run.change for run in runs]
    verdicts = Counter(change.verdict for change in changes)
    shares, seconds = [change.share for change in changes], [run.seconds for run in runs]
    print(f"{title}: {', '.join(f'{count} {name}' for name, count in verdicts.most_common())}")
    print(
        f"  read as {statistics.median(shares):+.2%}, from {min(shares):+.2%} to {max(shares):+.2%}"
        f"; {statistics.fmean(len(change.head_samples) for change in changes):.1f} rounds on average"
        f"; {statistics.median(seconds):.1f} s of timing, at most {max(seconds):.1f}"
        f"; {statistics.median(change.detectable for change in changes):.1%} would show"
    )
    return Counter({name: 100 * count / len(runs) for name, count in verdicts.items()})


def show_without_base(same: Sequence[Run], slowed: Sequence[Run], drift: float) -> None:
    """Judge the same samples as `report` would, against those of an unchanged run long before."""
    for title, runs in (("unchanged", same), ("slowed", slowed)):
        verdicts: Counter[str] = Counter()
        for index, run in enumerate(runs):
            far = same[(index * len(same) // len(runs) + len(same) // 2) % len(same)]
            base, head = (side.case.timing.samples_ms[:5] for side in (far, run))
            recorded = slowdown.Recorded(base, (statistics.median(base),), drift)
            verdicts[slowdown.against_record(recorded, head, 0.05, None).verdict] += 1
        print(f"With only a record of the base, {title}: {dict(verdicts)}")


def measure(folder: Path, given: argparse.Namespace) -> bool:
    started, on_gpu = time.monotonic(), given.sku != "cpu"
    setup = GPU if on_gpu else CPU
    steps, percent = given.steps or setup.steps, given.slowdown or setup.slowdown_percent
    bench = Bench(folder, given.sku, setup.elements, apart=given.two_workers)
    base = bench.case(steps, 2, "base")
    print(f"The call takes {base.metrics['time_ms']:.3g} ms.")
    same: list[Run] = []
    slowed: list[Run] = []
    while len(same) < given.unchanged or len(slowed) < given.slowed:
        # The two kinds are mixed, so that both meet the same spells of noise.
        runs = slowed if len(slowed) * given.unchanged < len(same) * given.slowed else same
        factor = 1 + percent / 100 if runs is slowed else 1
        runs.append(bench.compared(round(steps * factor), 3 + len(runs) % VARIANTS))
        told = f"x{factor:g}, {runs[-1].seconds:.1f} s: {runs[-1].change.summary}"
        print(told, file=sys.stderr, flush=True)
    cleared, caught = show("Unchanged", same), show(f"Slowed by {percent:g}%", slowed)
    show_without_base(same, slowed, slowdown.GPU_DRIFT if on_gpu else slowdown.CPU_DRIFT)
    print(f"It took {time.monotonic() - started:.0f} s.")
    met = [
        at_most("false alarms", cleared["regressed"], MOST_ALARM_PERCENT, "%"),
        at_least("called unchanged", cleared["unchanged"], FEWEST_CLEARED_PERCENT, "%"),
        at_least("slowdowns caught", caught["regressed"], setup.fewest_caught_percent, "%"),
    ]
    if on_gpu:
        soon = [
            run.change.verdict == "regressed" and run.seconds <= MOST_GPU_SECONDS for run in slowed
        ]
        what = f"caught within {MOST_GPU_SECONDS} s"
        met.append(at_least(what, 100 * statistics.fmean(soon), setup.fewest_caught_percent, "%"))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sku", default="cpu")
    parser.add_argument("--unchanged", type=int, default=100, metavar="RUNS")
    parser.add_argument("--slowed", type=int, default=20, metavar="RUNS")
    parser.add_argument("--slowdown", type=float, metavar="PERCENT", help="20, or 2 on a GPU")
    parser.add_argument("--steps", type=int, help="of the loop, for a longer or shorter call")
    parser.add_argument("--two-workers", action="store_true", help="as for two runtimes")
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if measure(Path(scratch), parser.parse_args()) else 1


if __name__ == "__main__":
    sys.exit(main())
