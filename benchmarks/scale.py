"""Start-up, large files and large suites. Name the parts to run; by default, all.

python benchmarks/scale.py [help] [fetch] [compare] [weights] [cases]
"""

import json
import statistics
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from measuring import IREE_CI, at_most, cost_of

from ci_tools.model.tensors.archives import write_irpa

GIB = 1 << 30
COMPARE = """
import sys
from pathlib import Path
from ci_tools.judge.compare import compare
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import read_raw
kind = TensorType((int(sys.argv[3]), 1024), "f32")
found = compare(read_raw(Path(sys.argv[1]), kind), read_raw(Path(sys.argv[2]), kind))
assert found.wrong > kind.size // 2
"""
WITH_WEIGHTS = """
util.global private @w = #stream.parameter.named<"model"::"first"> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %y = arith.addf %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def write_noise(path: Path, size: int, seed: int) -> Path:
    block = np.random.default_rng(seed).random(1 << 22, "float32").tobytes()
    with path.open("wb") as stream:
        stream.writelines([block] * (size // len(block)))
    return path


def write_suite(folder: Path, cases: list[dict]) -> list[object]:
    """Returns the arguments that run it."""
    lines = (f"    {key}: {json.dumps(value)}" for case in cases for key, value in case.items())
    text = "\n".join(line.replace("    id:", "  - id:") for line in lines)
    (folder / "suite.yaml").write_text(f"cases:\n{text}\n")
    return [folder / "suite.yaml", "--sku", "cpu", "--cache-dir", folder / "cache"]


def help_(_: Path) -> bool:
    seconds = statistics.median(cost_of(IREE_CI, "--help").seconds for _ in range(21))
    return at_most("--help, median of 21", seconds, 0.2, "s")


def fetch(folder: Path) -> bool:
    write_noise(folder / "weights.irpa", 2 * GIB, 0)
    handler = partial(SimpleHTTPRequestHandler, directory=str(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/weights.irpa"
        suite = write_suite(folder, [{"id": "big", "source": "none", "weights": {"model": url}}])
        cost = cost_of(IREE_CI, "fetch", *suite, watch_memory=True)
        server.shutdown()
    return at_most(f"fetching 2 GiB ({cost.seconds:.1f} s), peak", cost.peak_megabytes, 150, "MB")


def compare(folder: Path) -> bool:
    """Nearly every element is wrong, which is the costliest case."""
    files = [write_noise(folder / f"{seed}.bin", 2 * GIB, seed) for seed in (0, 1)]
    small, large = (
        cost_of(sys.executable, "-c", COMPARE, *files, rows, watch_memory=True)
        for rows in (1, 2 * GIB // 4096)
    )
    added = large.anonymous_megabytes - small.anonymous_megabytes
    return at_most(f"comparing 2 x 2 GiB ({large.seconds:.0f} s) adds", added, 300, "MB anonymous")


def weights(folder: Path) -> bool:
    """The module reads one small parameter, so the time is ours and not the runtime's."""
    filler = np.ones(GIB // 16, "float32")
    parameters = [("first", filler[:4]), *((f"more{index}", filler) for index in range(20))]
    write_irpa(parameters, folder / "weights.irpa")
    (folder / "model.mlir").write_text(WITH_WEIGHTS)
    case = {"id": "big", "source": "model.mlir", "weights": {"model": "weights.irpa"}}
    suite = write_suite(folder, [case | {"inputs": ["4xf32=1"], "expect": ["4xf32=2"]}])
    _cold, *warm = (
        cost_of(IREE_CI, "run", *suite, "--out", folder / "out").seconds for _ in range(6)
    )
    return at_most(
        "a warm case with 5 GiB of weights, start to end", statistics.median(warm), 1, "s"
    )


def cases(folder: Path) -> bool:
    """Every case runs and is compared. They share one module, which is compiled beforehand."""
    (folder / "model.mlir").write_text(WITH_WEIGHTS)
    write_irpa([("first", np.ones(4, "float32"))], folder / "weights.irpa")
    costs = []
    for count in (1, 1000, 10_000):
        suite = write_suite(
            folder,
            [
                {
                    "id": f"case-{index}",
                    "source": "model.mlir",
                    "weights": {"model": "weights.irpa"},
                }
                | {"inputs": [f"4xf32={index}"], "expect": [f"4xf32={index + 1}"]}
                for index in range(count)
            ],
        )
        costs.append(
            cost := cost_of(IREE_CI, "run", *suite, "--out", folder / "out", watch_memory=True)
        )
        print(f"{count} cases: {cost.seconds:.1f} s, {cost.peak_megabytes:.0f} MB")
    listing = statistics.median(cost_of(IREE_CI, "list", *suite).seconds for _ in range(3))
    one, some, many = costs
    memory = (many.peak_megabytes - one.peak_megabytes) / (some.peak_megabytes - one.peak_megabytes)
    return all(
        [
            at_most("ten times the cases take", many.seconds / some.seconds, 12, "times as long"),
            at_most("and add", memory, 12, "times the memory"),
            at_most("list on 10,000 cases", listing, 3, "s"),
        ]
    )


PARTS = {"help": help_, "fetch": fetch, "compare": compare, "weights": weights, "cases": cases}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    met = []
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(PARTS[name](Path(scratch)))
    sys.exit(not all(met))
