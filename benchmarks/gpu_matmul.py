"""How much a sweep gains on matmul 3456x1024x2048 f16, on an NVIDIA GPU, and what cuBLAS takes.

    python benchmarks/gpu_matmul.py prepare FOLDER    where the compiler is
    python benchmarks/gpu_matmul.py measure FOLDER    where the GPU and PyTorch are

`measure` leaves the winning spec in FOLDER/specs. Do both steps a second time: `prepare` then
proves that spec and bundles its suite, and `measure` times that through `iree-ci run` as well.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
from collections import Counter
from pathlib import Path

from measuring import at_least, at_most, cost_of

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


def iree_ci(*arguments: object, codes: tuple[int, ...] = (0,)) -> None:
    """As a module, since a GPU host may have only the source tree."""
    cost_of(sys.executable, "-m", "ci_tools", *arguments, codes=codes)


def prepare(folder: Path) -> int:
    shape = (f"--m={M}", f"--n={N}", f"--k={K}", "--dtype=f16", "--sku=sm_80")
    bundle = ("--bundle-out", folder / "sweep.bundle", "--out", folder / "prepared")
    iree_ci("profile", "matmul", *shape, *SWEEP, *bundle)
    shutil.rmtree(folder / "prepared")
    for suite in sorted(folder.glob("specs/profile_*.yaml"))[:1]:
        sku = suite.stem.removeprefix("profile_")
        iree_ci("bundle", suite, "--sku", sku, "--out", folder / "tuned.bundle")
        shutil.copyfile(next(folder.glob(f"specs/*_{sku}.mlir")), folder / "tuned.mlir")
    print(f"prepared {', '.join(path.name for path in sorted(folder.glob('*.bundle')))}")
    return 0


def cases_in(results: Path) -> list[dict]:
    return json.loads((results / "results.json").read_text())["cases"]


def configuration_in(spec: Path) -> str:
    return re.findall(r"// (tile_config_\w+):", spec.read_text())[0]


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
    outputs = ("--out", folder / "sweep", "--output", folder / "sweep.csv")
    sweep = ("--bundle", folder / "sweep.bundle", "--emit-spec", folder / "specs", *outputs)
    iree_ci("profile", *sweep, codes=(0, 1))  # a wrong configuration only drops out of the race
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
    if not (folder / "tuned.bundle").exists():
        print("MISSED: the spec is not timed yet. Prepare and measure once more.")
        return 1
    iree_ci("run", "--bundle", folder / "tuned.bundle", "--out", folder / "tuned")
    again = cases_in(folder / "tuned")[0]["metrics"]["time_ms"]
    show("iree-ci run", again, configuration_in(folder / "tuned.mlir"))
    percent = 100 * abs(again / times[winner] - 1)
    return int(
        not (at_most("the spec's distance from the best", percent, MOST_PERCENT, "%") and is_met)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=("prepare", "measure"))
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    sys.exit((prepare if given.step == "prepare" else measure)(given.folder))
