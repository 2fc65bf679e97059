"""How much a sweep gains on matmul 3456x1024x2048 f16, on an NVIDIA GPU, and what cuBLAS takes.

    python benchmarks/gpu_matmul.py FOLDER

It needs PyTorch. The winning spec is left in FOLDER/specs, and timed again through `iree-ci run`.
"""

import argparse
import json
import re
import statistics
import sys
from collections import Counter
from pathlib import Path

from measuring import IREE_CI, at_least, at_most, cost_of, gpus_leased

M, N, K = 3456, 1024, 2048
LEAST_SPEEDUP = 1.45
MOST_PERCENT = 5  # between a configuration in the sweep and the same through its spec
BATCH = 100
# The part of the wide sweep that suits the shape, and tiles that spread it evenly over 132 cores.
SWEEP = (
    "--sweep=wide",
    "--tile-m=112,128",
    "--tile-n=128,256",
    "--tile-k=64,128",
    "--tile-config=224x128_64x2,224x128_128x2,432x64_64x2_sg3x1_vd,144x256_64x2_sg3x2_vd",
    "--tile-config=128x256_32x2_sg2x2_vd,128x256_64x2_sg2x2_vd_reorder,64x256_64x2_sg1x2_vd",
)


def cases_in(results: Path) -> list[dict]:
    return json.loads((results / "results.json").read_text())["cases"]


def configuration_in(spec: Path) -> str:
    return re.findall(r"// (tile_config_\w+):", spec.read_text())[0]


@gpus_leased()
def cublas_ms() -> tuple[float, str]:
    """As IREE is timed: the median, over batches of launches, on random whole numbers."""
    import torch

    left, right = (torch.randint(-1, 2, it, device="cuda").half() for it in ((M, K), (K, N)))
    result = torch.matmul(left, right)
    times = []
    for _ in range(25):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
        start.record()
        for _ in range(BATCH):
            torch.matmul(left, right, out=result)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / BATCH)
    return statistics.median(times[5:]), torch.cuda.get_device_name()


def show(what: str, milliseconds: float, note: str = "") -> None:
    print(
        f"{what:<14}{milliseconds:.4f} ms {2 * M * N * K / milliseconds / 1e9:5.0f} TFLOP/s  {note}"
    )


def measure(folder: Path) -> int:
    shape = (f"--m={M}", f"--n={N}", f"--k={K}", "--dtype=f16")
    outputs = ("--out", folder / "sweep", "--emit-spec", folder / "specs")
    # A wrong configuration only drops out of the race.
    cost_of(IREE_CI, "profile", "matmul", *shape, *SWEEP, *outputs, codes=(0, 1))
    cases = cases_in(folder / "sweep")
    times = {
        case["case"]["details"]["profile.configuration"]: case["metrics"]["time_ms"]
        for case in cases
        if case["outcome"] == "pass"
    }
    winner = configuration_in(next(folder.glob("specs/*.mlir")))
    library, device = cublas_ms()
    print(device, dict(Counter(case["outcome"] for case in cases)))
    show("default", times["tile_config_default"])
    show("best", times[winner], winner)
    show("cuBLAS", library)
    is_met = at_least("speed-up", times["tile_config_default"] / times[winner], LEAST_SPEEDUP, "x")
    cost_of(IREE_CI, "run", next(folder.glob("specs/*.yaml")), "--out", folder / "tuned")
    again = cases_in(folder / "tuned")[0]["metrics"]["time_ms"]
    show("iree-ci run", again)
    percent = 100 * abs(again / times[winner] - 1)
    return int(
        not (at_most("the spec's distance from the best", percent, MOST_PERCENT, "%") and is_met)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    sys.exit(measure(parser.parse_args().folder))
