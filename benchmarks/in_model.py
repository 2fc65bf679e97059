"""Compares each dispatch's time alone with what CUDA's profiler sees of it inside the model.

    python benchmarks/in_model.py OUT [--cache DIR] [--tuned FOLDER]

OUT and DIR are those of `gpu_dispatches.py cold times`, and FOLDER is the OUT of tune.py. It needs
PyTorch's CUDA build, whose profiler sees every kernel that this process launches.
"""

import argparse
import json
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import iree.runtime as rt
import torch
from measuring import at_least, gpus_leased
from torch.profiler import ProfilerActivity, profile

from ci_tools.toolchain.worker.client import loaded
from ci_tools.util.flags import flag_value

WITHIN, LEAST_SHARE = 1.1, 85


def profiled(case: dict[str, Any], cache: Path) -> dict[str, list[float]]:
    """Return the milliseconds of each launch in one warm call, by kernel."""
    flags = shlex.split(next(it for it in case["commands"] if "iree-run-module" in it))
    scope, _, weights = (flag_value(flags, "--parameters") or "").partition("=")
    config, index = rt.Config("cuda"), rt.ParameterIndex()
    memory = rt.FileHandle.wrap_memory(bytearray(Path(weights).read_bytes()))
    index.load_from_file_handle(memory, "irpa")  # which loads far sooner than a mapped file
    (path,) = cache.glob(f"*/entries/{case['timing']['modules'][0]['path']}")
    *_, module = rt.load_vm_modules(
        rt.create_io_parameters_module(config.vm_instance, index.create_provider(scope=scope)),
        rt.create_hal_module(config.vm_instance, config.device),
        rt.VmModule.mmap(config.vm_instance, str(path)),
        config=config,
    )
    given = [it.removeprefix("--input=") for it in flags if it.startswith("--input=")]
    inputs = [rt.asdevicearray(config.device, loaded(it).tensor.array.copy()) for it in given]
    module.main(*inputs)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        module.main(*inputs)
    launches = defaultdict(list)
    for event in profiler.events():
        if "dispatch" in event.name:
            launches[event.name].append(event.device_time / 1000)
    return launches


def agrees(what: str, alone: dict[str, float], launches: dict[str, list[float]]) -> bool:
    cost = {name: sum(launches[name]) for name in alone}
    ratios = {name: ms / fmean(launches[name]) for name, ms in alone.items()}
    off = [name for name, ratio in ratios.items() if not 1 / WITHIN <= ratio <= WITHIN]
    share = 100 * (1 - sum(cost[name] for name in off) / sum(cost.values()))
    close = f"{len(alone) - len(off)} of {len(alone)} dispatches are within {WITHIN - 1:.0%}"
    met = at_least(f"{what}: {close}, with a share of the time", share, LEAST_SHARE, "%")
    for name in sorted(off, key=cost.__getitem__, reverse=True)[:10]:
        print(f"    {ratios[name]:5.2f} times its {fmean(launches[name]):7.3f} ms  {name}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("/tmp/iree-ci-gpu-cache"))
    parser.add_argument("--tuned", type=Path)
    options = parser.parse_args()
    (case,) = json.loads((options.out / "cold.json").read_text())["cases"]
    with gpus_leased():
        torch.cuda.init()
        launches = profiled(case, options.cache)
    (options.out / "in_model.json").write_text(json.dumps(launches))
    rows = json.loads((options.out / "times.json").read_text())
    alone = {"dispatches": {it["name"]: it["time_ms"] for it in rows}}
    if options.tuned:
        rows = json.loads((options.tuned / "tune.json").read_text())["dispatches"]
        alone["tune"] = {it["name"]: it["before_ms"] for it in rows if it["before_ms"]}
    verdicts = [agrees(what, times, launches) for what, times in alone.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
