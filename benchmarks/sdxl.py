"""Runs `sdxl-full` on an NVIDIA GPU, and times each part in PyTorch on the same card.

    python benchmarks/sdxl.py FOLDER [OPTIONS OF `iree-ci run`]

PyTorch runs the stock f16 layers eagerly, without the suite's workarounds, once IREE has finished.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from measuring import IREE_CI, gpus_leased

sys.path.append(str(Path(__file__).parents[1] / "suites" / "sdxl"))
import parts

NAMES = ("text-encoder", "text-encoder-2", "unet", "scheduler", "vae-decoder")
WARM_UPS, CALLS = 3, 10


@gpus_leased()
@torch.no_grad()
def pytorch_ms(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> float:
    module, inputs = module.cuda().eval(), tuple(tensor.cuda() for tensor in inputs)
    times = []
    for _ in range(WARM_UPS + CALLS):
        start = time.perf_counter()
        module(*inputs)
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UPS:])


def main(folder: str, *options: str) -> bool:
    run = subprocess.Popen([IREE_CI, "run", "sdxl-full", "--out", folder, *options])
    parts.WORKAROUNDS.clear()
    modules = {name: getattr(parts, f"full_{name.replace('-', '_')}")() for name in NAMES}
    run.wait()
    results = json.loads(Path(folder, "results.json").read_text())
    cases = {case["id"].removeprefix("sdxl-full/"): case for case in results["cases"]}
    print(f"On {torch.cuda.get_device_name()}, in {results['run']['seconds']:.0f} s:")
    for name in NAMES:
        case, theirs = cases[name], pytorch_ms(*modules.pop(name))
        ours, used = (
            case["metrics"].get(key, float("nan")) for key in ("time_ms", "tolerance_used")
        )
        verdict = f"{case['outcome']}, at {used:.0%} of its tolerance"
        print(f"{name}: {verdict}; IREE {ours:.3g} ms, PyTorch {theirs:.3g} ms", flush=True)
    return run.returncode == 0


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
