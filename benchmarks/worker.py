"""Measures the device worker. Each part runs by itself.

    python benchmarks/worker.py warm SUITE_FOLDER CONFIG   a warm run of the ONNX cases, and its floor
    python benchmarks/worker.py onnx SUITE_FOLDER CONFIG   with and without it, and the old way
    python benchmarks/worker.py leases SUITE               how long a warm run holds the device
    python benchmarks/worker.py memory [CASES]             the worker's memory, case after case

The old procedure is that of onnx_speed.py, with four workers. The floor is one Python process
that opens the device, and then loads, calls and reads back each case whose results are compared.
"""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import json5
from measuring import IREE_CI, at_least, at_most, cost_of, gpus_leased
from onnx_speed import baseline

from ci_tools.model.options import RunOptions
from ci_tools.model.results_file import read_results
from ci_tools.run.config import Listener, open_config
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import plan_case
from ci_tools.run.runner import run_cases
from ci_tools.run.state import CaseState
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.backends.machine import DevicePool
from ci_tools.toolchain.worker import client

WARM_RUNS = 5
FLOOR = """
import pickle, sys
import iree.runtime as rt
driver, calls = pickle.load(open(sys.argv[1], "rb"))
config = rt.Config(driver)
for path, function, inputs in calls:
    module = rt.load_vm_module(rt.VmModule.mmap(config.vm_instance, path), config)
    try:
        results = module[function](*inputs)
        [it.to_host() for it in (results if isinstance(results, tuple) else [results])]
    except Exception as error:  # the bindings lack a few element types
        print(function, error, file=sys.stderr)
"""


def warm_run(suite: str, config_path: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        cache, out = f"{scratch}/cache", Path(scratch, "out")
        run = [IREE_CI, "run", suite, "--config", config_path, "--cache-dir", cache, "--out", out]
        cold = cost_of(*run, codes=(0, 1)).seconds
        first = read_results(out)
        floor = _floor([it.case for it in first.cases if it.comparisons], cache, scratch)
        turns = [
            (cost_of(*run, codes=(0, 1)).seconds, cost_of(*floor).seconds) for _ in range(WARM_RUNS)
        ]
        pairs = zip(first.cases, read_results(out).cases, strict=True)
    print(first.counts(), "on", [it.name for it in first.run.devices], f"cold in {cold:.1f} s")
    print("warm and floor:", ", ".join(f"{warm:.2f} and {least:.2f} s" for warm, least in turns))
    warm, least = map(statistics.median, zip(*turns, strict=True))
    differing = sum(one.outcome != other.outcome for one, other in pairs)
    return all(
        [
            at_most("verdicts that differ", differing, 0, "cases"),
            at_most("warm, against the floor", warm / least, 3, "times as long"),
        ]
    )


def onnx(suite: str, config_path: str) -> bool:
    config = json5.loads(Path(config_path).read_text())
    with tempfile.TemporaryDirectory() as scratch:
        cache = f"{scratch}/cache"
        run = [IREE_CI, "run", suite, "--config", config_path, "--cache-dir", cache, "--out"]
        cold = cost_of(*run, f"{scratch}/cold", codes=(0, 1)).seconds
        warm = [cost_of(*run, f"{scratch}/warm", codes=(0, 1)).seconds for _ in range(WARM_RUNS)]
        plain = cost_of(*run, f"{scratch}/plain", "--no-worker", codes=(0, 1)).seconds
        runs = [read_results(Path(scratch, name)) for name in ("plain", "cold", "warm")]
        print(runs[0].counts(), "on", [it.name for it in runs[0].run.devices])
        differing = 0
        for sides in zip(*(it.cases for it in runs), strict=True):
            if len({(it.outcome, it.stage) for it in sides}) > 1:
                differing += 1
                print(sides[0].id, *(f"{it.outcome}: {it.reason}" for it in sides), sep="\n  ")
            for warning in set(sides[2].warnings) - set(sides[0].warnings):
                print(sides[0].id, warning)
        print(f"cold {cold:.2f} s; warm {sorted(round(it, 2) for it in warm)}; without {plain:.2f}")
    folders = [Path(suite, it.id) for it in runs[0].cases if it.outcome != "skip"]
    skip_run = {Path(suite, name) for name in config.get("skip_run_tests", ())}
    with gpus_leased():
        old = baseline(folders, config, skip_run, native=False, workers=4)
    print(f"old procedure {old:.2f} s")
    return all(
        [
            at_most("verdicts that differ", differing, 0, "cases"),
            at_least("warm, against no worker", plain / statistics.median(warm), 10, "times"),
            at_least("cold, against the old procedure", old / cold, 3, "times"),
        ]
    )


def _floor(cases: list, cache: str, scratch: str) -> list[str]:
    """Return the command that makes these cases' calls, and does nothing else."""
    with open_config(RunOptions(cache_dir=cache)) as config:
        states = [Pipeline().build(CaseState.start(plan_case(it, config))) for it in cases]
    calls = [
        (
            str(it.call.modules[0].path),
            it.call.function.name,
            [client.loaded(text).tensor.array.copy() for text in it.call.inputs],
        )
        for it in states
    ]
    Path(scratch, "calls").write_bytes(pickle.dumps((states[0].plan.driver, calls)))
    return [sys.executable, "-c", FLOOR, f"{scratch}/calls"]


def leases(suite: str) -> bool:
    held, lease = [], DevicePool.lease

    @contextmanager
    def timed(*arguments):
        with lease(*arguments) as device:
            start = time.perf_counter()
            try:
                yield device
            finally:
                held.append(time.perf_counter() - start)

    DevicePool.lease = timed
    outcomes = []
    for name, no_worker in (
        ("to fill the cache", False),
        ("with the worker", False),
        ("without", True),
    ):
        held.clear()
        with open_config(RunOptions(no_worker=no_worker)) as config:
            results = run_cases(load_suites([suite], LoadContext(config.target)), config)
        outcomes.append({case.id: case.outcome for case in results.cases})
        took = f"{sum(held):.1f} s on the device, {results.run.seconds:.1f} s in all"
        print(f"{name}: {took}: {results.counts()}", flush=True)
        for case in results.cases:
            if case.outcome in ("fail", "error", "flaky", "xpass") or case.warnings:
                print(f"  {case.id}: {case.outcome}: {case.reason[:300]} {case.warnings}")
    return outcomes[1] == outcomes[2]


def memory(count: str = "10000") -> bool:
    """Every case loads the module afresh, with inputs of its own."""
    readings = []

    class Watcher(Listener):
        finished_count = 0

        def finished(self, result) -> None:
            self.finished_count += 1
            if self.finished_count % (int(count) // 10) == 0:
                readings.append(_workers_megabytes())

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "double.mlir").write_text(
            "func.func @f(%x: tensor<4096xf32>) -> tensor<4096xf32> {\n"
            "  %y = arith.addf %x, %x : tensor<4096xf32>\n  return %y : tensor<4096xf32>\n}\n"
        )
        cases = [
            {"id": f"c{n}", "inputs": [f"4096xf32={n}"], "expect": [f"4096xf32={2 * n}"]}
            for n in range(int(count))
        ]
        suite = Path(scratch, "many.yaml")
        suite.write_text(json.dumps({"defaults": {"source": "double.mlir"}, "cases": cases}))
        with open_config(RunOptions(jobs=1), Watcher()) as config:
            results = run_cases(load_suites([str(suite)], LoadContext(config.target)), config)
    print(results.counts(), f"in {results.run.seconds:.1f} s on {results.run.sku}")
    print("after each tenth, the workers' ids, and their resident and GPU MB:", readings)
    same = readings[0][0] == readings[-1][0]
    return at_most("growth", readings[-1][1] - readings[0][1], 5, "MB") and same


def _workers_megabytes() -> tuple[list[str], float, str]:
    ids = subprocess.run(
        ["pgrep", "-P", str(os.getpid()), "-f", "worker/child.py"], capture_output=True, text=True
    )
    pages = sum(int(Path(f"/proc/{it}/statm").read_text().split()[1]) for it in ids.stdout.split())
    query = "nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits"
    on_gpu = subprocess.run(query, shell=True, capture_output=True, text=True).stdout.strip()
    return ids.stdout.split(), round(pages * 4096 / 1e6, 1), on_gpu


if __name__ == "__main__":
    parts = {"warm": warm_run, "onnx": onnx, "leases": leases, "memory": memory}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    sys.exit(not parts[sys.argv[1]](*sys.argv[2:]))
