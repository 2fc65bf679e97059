"""Small real runs whose pages, between them, hold all that a page can show."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ci_tools.model.results_file import read_results, write_results
from tests.support import records
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, DOUBLE, RIGHT, SPLIT, WRONG, spec_text, suite

ROOT = """
func.func @root(%x: tensor<TYPE>) -> tensor<TYPE> {
  %y = math.sqrt %x : tensor<TYPE>
  return %y : tensor<TYPE>
}
"""
NET = """
func.func @net(%x: tensor<4xf32>, %a: tensor<64x64xf32>) -> (tensor<4xf32>, tensor<64x64xf32>) {
  %y = arith.addf %x, %x : tensor<4xf32>
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %b = linalg.matmul ins(%a, %a : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %y, %b : tensor<4xf32>, tensor<64x64xf32>
}
"""
_SQUARE = "tensor<8x8xf32>"
_LAYER = f"""
  %m{{0}} = linalg.matmul ins(%x{{0}}, %w : {_SQUARE}, {_SQUARE}) outs(%zero : {_SQUARE}) -> {_SQUARE}
  %x{{1}} = math.{{2}} %m{{0}} : {_SQUARE}"""
LAYERS = f"""
func.func @net(%x0: {_SQUARE}) -> {_SQUARE} {{
  %zero = arith.constant dense<0.0> : {_SQUARE}
  %w = arith.constant dense<"0x{"0000803E0000003E" * 32}"> : {_SQUARE}
  {"".join(_LAYER.format(n, n + 1, name) for n, name in enumerate(("tanh", "exp", "sqrt")))}
  return %x3 : {_SQUARE}
}}
"""
_NET = {"id": "net", "source": "net.mlir", "inputs": ["4xf32=1", {"random": "64x64xf32"}]}
_VARIANTS = {
    "id": "v${n}",
    "matrix": {"n": [1, 2]},
    "source": "double.mlir",
    "inputs": ["4xf32=${n}"],
    "expect": ["4xf32=2"],
    "tolerance": {"psnr": 35},
}
_KNOWN = {"xfail": {"stage": "compare", "reason": "known"}}


def make_runs():
    """Write the folders `head`, `amd`, `sweep` and `merged` into the working directory."""
    write("net.mlir", NET)
    _run_against_a_base()
    write("tuned.mlir", spec_text(matches="linalg.fill"))
    amd = suite(_NET, RIGHT | {"id": "double"}, path="amd.yaml")
    iree_ci("run", amd, "--sku", "mi300x", "--compile-only", "--spec", "tuned.mlir", "--out", "amd")
    sizes = ("--m", 64, "--n", 64, "--k", 32, "--dtype", "f32")
    tiles = "8x64_16_v8x16,32x32_8,32x32_8_v8x16,512x512_8"
    iree_ci("profile", "matmul", *sizes, "--tile-config", tiles, "--samples", 2, "--out", "sweep")
    iree_ci("report", "head", "amd", "sweep", "--out", "merged")


def make_upgrade():
    """Compare with a run that is relabelled as of IREE 3.1. Edits stand for what changed since."""
    write("root.mlir", DOUBLE)
    write("split.mlir", DOUBLE)
    suite(*(RIGHT | {"id": name, "source": f"{name}.mlir"} for name in ("root", "split")), RIGHT)
    before = read_results(iree_ci("run", "suite.yaml", "--out", "before").out)
    tools = replace(before.run.toolchain, compiler="3.1.0rc20250107", wheel="3.1.0")
    write_results(replace(before, run=replace(before.run, toolchain=tools)), Path("before"))
    write("root.mlir", DOUBLE.replace("addf", "subf"))
    write("split.mlir", SPLIT)
    return iree_ci("run", "suite.yaml", "--baseline", "before", "--out", "after")


def make_history():
    """Write `history-report`. Its times are made up, since twelve days cannot be had."""
    for day in range(1, 13):
        past = records.record(f"day{day}", records.case(ms=10 + day / 100), day=day)
        iree_ci("history", "add", past, "--to", "history")
    gone = records.record("gone", records.case("gpu-only", ms=3.0), sku="mi300x", day=10)
    iree_ci("history", "add", gone, "--to", "history")
    head = records.record("now", records.case(ms=20.0), day=13)
    iree_ci("report", head, "--baseline", "history", "--out", "history-report")


def _run_against_a_base():
    for name, shape in (("block", "512x8x8xf32"), ("scalar", "f32"), ("nan", "4xf32")):
        write(f"{name}.mlir", ROOT.replace("TYPE", shape))
    write("narrow.mlir", (CASES / "f16_accumulator.mlir").read_text())
    block = np.ones((512, 8, 8), "float32")
    block[256:320, :, 6:] = 3
    np.save("block.npy", block)
    shared = [
        {"id": "broken", "source": "broken.mlir"},
        RIGHT | {"id": "split", "source": "split.mlir"},
        RIGHT | {"id": "timed", "benchmark": True},
    ]
    write("split.mlir", DOUBLE)
    suite(*shared, RIGHT | {"id": "block"}, RIGHT | {"id": "deleted"})
    iree_ci("run", "suite.yaml", "--samples", 2, "--out", "base")
    write("split.mlir", SPLIT)
    suite(
        *shared,
        _wrong("block", "512x8x8xf32=1", expect="@block.npy"),
        _wrong("scalar", "f32=4", expect="f32=3"),
        _wrong("nan", "4xf32=-1", expect="4xf32=1"),
        _wrong("narrow", "4x4096xf16=1", "4096x4xf16=1", expect="4x4xf16=4096"),
        WRONG | _KNOWN | {"id": "known"},
        RIGHT | _KNOWN | {"id": "stale"},
        RIGHT | {"id": "golden", "goldens": {"dispatch_count": 1, "module_bytes": 100}},
        {"id": "zeros", "source": "double.mlir", "inputs": ["4xf32=0"]},
        _NET,
        _VARIANTS,
    )
    iree_ci("run", "suite.yaml", "--samples", 2, "--baseline", "base", "--out", "head")


def _wrong(name, *inputs, expect):
    return {"id": name, "source": f"{name}.mlir", "inputs": list(inputs), "expect": [expect]}
