"""Times iree-ci on an onnx_ops suite beside two baselines, each with two workers.

The old procedure compiles and runs each case through pip's launchers, as IREE's pytest harness
does, but with none of pytest's own cost. The floor is the native tools alone, threading off.
The three take turns of a second. `--floor-only` leaves out the old procedure, which takes the longest.

    python benchmarks/onnx_speed.py SUITE_FOLDER CONFIG [--floor-only]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import json5
from measuring import IREE_CI, at_least, at_most, cost_of, seconds_in_turns

from ci_tools.toolchain.locate import locate

WORKERS = 2
WARM_RUNS = 5


def baseline(
    cases: list[Path], config: dict, skip_run: set[Path], *, native: bool, workers: int = WORKERS
) -> float:
    folders = locate(None, None).tool_folders if native else [Path(IREE_CI).parent]
    compiler, runner = (
        next(folder / name for folder in folders if (folder / name).exists())
        for name in ("iree-compile", "iree-run-module")
    )
    flags = config["iree_compile_flags"] + ["--mlir-disable-threading"] * native

    def one(case: Path) -> None:
        module = f"{scratch}/{case.name}.vmfb"
        steps = [[compiler, "model.mlir", *flags, "-o", module]]
        if case not in skip_run:
            run_flags = [*config["iree_run_module_flags"], "--flagfile=run_module_io_flags.txt"]
            steps.append([runner, f"--module={module}", *run_flags])
        for step in steps:
            if subprocess.run(step, cwd=case, capture_output=True).returncode:
                return

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        start = time.perf_counter()
        list(pool.map(one, cases))
        return time.perf_counter() - start


def main(suite: Path, config_path: Path, *, floor_only: bool) -> bool:
    config = json5.loads(config_path.read_text())
    skip_run = {suite / name for name in config.get("skip_run_tests", ())}
    with tempfile.TemporaryDirectory() as scratch:
        choice = [suite, "--config", config_path, "--sku", "cpu"]
        listing = [IREE_CI, "list", *choice, "--cache-dir", f"{scratch}/other", "--json"]
        listed = json.loads(subprocess.check_output(listing))
        cases = [suite / case["id"] for case in listed if not case["skip"]]
        run = [IREE_CI, "run", *choice, "-j", WORKERS, "--cache-dir", f"{scratch}/cache"]
        run += ["--out", f"{scratch}/out"]
        whole = partial(baseline, cases, config, skip_run)
        jobs = {"cold": partial(cost_of, *run, codes=(0, 1)), "floor": partial(whole, native=True)}
        if not floor_only:
            jobs["old procedure"] = partial(whole, native=False)
        seconds = seconds_in_turns(jobs)
        warm = statistics.median(cost_of(*run, codes=(0, 1)).seconds for _ in range(WARM_RUNS))
        results = json.loads(Path(f"{scratch}/out/results.json").read_text())["cases"]
    compared = sum(bool(case["comparisons"]) for case in results)
    print(f"{len(results)} cases, {compared} run and compared when warm, in {warm:.2f} s")
    for name, taken in seconds.items():
        print(f"{name}: {taken:.1f} s")
    cold = seconds["cold"]
    met = [at_most("cold, against the floor", cold / seconds["floor"], 1.1, "times as long")]
    if old := seconds.get("old procedure"):
        met.append(at_least("cold, against the old procedure", old / cold, 1.6, "times as fast"))
        met.append(at_least("warm, against the old procedure", old / warm, 40, "times as fast"))
    return all(met)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[3:] not in ([], ["--floor-only"]):
        sys.exit(__doc__)
    paths = (Path(word).resolve() for word in sys.argv[1:3])
    sys.exit(not main(*paths, floor_only=len(sys.argv) > 3))
