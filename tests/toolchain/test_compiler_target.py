"""--sku compiles for that SKU, as the plain iree-compile line for the card does."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from ci_tools.toolchain.backends.rocm.skus import AMD_SKUS
from tests.support.cli import iree_ci, write
from tests.support.gpus import MI300X, plug_in
from tests.support.programs import RIGHT, suite
from tests.support.toolchains import real_tool

# IREE tiles this by the card's size: an MI308X and a W7900 get other tiles than their gfx targets.
MATMUL = """
func.func @mm(%a: tensor<2048x1280xf16>, %b: tensor<1280x1280xf16>, %c: tensor<2048x1280xf32>) -> tensor<2048x1280xf32> {
  %y = linalg.matmul ins(%a, %b : tensor<2048x1280xf16>, tensor<1280x1280xf16>) outs(%c : tensor<2048x1280xf32>) -> tensor<2048x1280xf32>
  return %y : tensor<2048x1280xf32>
}
"""
HIP = "--iree-hal-target-device=hip --iree-rocm-target="
CUDA = "--iree-hal-target-device=cuda --iree-cuda-target="
PLAIN_LINES = {sku.name: HIP + sku.name for sku in AMD_SKUS} | {
    "gfx942": HIP + "gfx942",
    "a100": CUDA + "a100",
    **dict.fromkeys(("a10", "b200", "h100", "h200", "l4", "l40", "l40s"), CUDA + "sm_80"),
    "vulkan-ampere": "--iree-hal-target-device=vulkan --iree-vulkan-target=ampere",
}


@pytest.mark.parametrize(
    "sku",
    [
        pytest.param(
            sku, marks=pytest.mark.slow if sku in ("mi308x", "w7900") else pytest.mark.exhaustive
        )
        for sku in PLAIN_LINES
    ],
)
def test_the_module_is_that_of_the_plain_line(sku, own_cache):
    write("model.mlir", MATMUL)
    done = iree_ci("run", suite({"source": "model.mlir"}), "--sku", sku, "--compile-only")
    command = [real_tool("iree-compile"), "model.mlir", *PLAIN_LINES[sku].split(), "-o", "plain"]
    subprocess.run(command, check=True)

    assert done.case["outcome"] == "unchecked", done.case["reason"]
    (module,) = Path(own_cache).rglob("*.vmfb")
    assert _digest(module) == _digest(Path("plain"))


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_gfx_target_keeps_its_code_on_a_known_card_and_a_comparison_names_the_flag(monkeypatch):
    plug_in(monkeypatch, MI300X)
    run = ("run", suite(RIGHT), "--compile-only")
    generic = iree_ci(*run, "--sku", "gfx942", "--out", "generic").case
    detected = iree_ci(*run, "--baseline", "generic")

    assert generic["sku"] == detected.case["sku"] == "mi300x"
    assert "--sku gfx942" in generic["repro"]
    assert "gfx942" in iree_ci("repro", "generic", "demo/c0", "--out", "again").case["commands"][0]
    assert "--iree-rocm-target=gfx942" in detected.text
    assert "--iree-rocm-target=mi300x" in detected.text


def test_a_comparison_with_results_that_record_no_target_names_the_flag():
    run = ("run", suite(RIGHT), "--sku", "mi308x", "--compile-only")
    earlier = iree_ci(*run, "--out", "earlier").results
    del earlier["cases"][0]["target_flags"]
    write("earlier/results.json", json.dumps(earlier))

    (found,) = iree_ci(*run, "--baseline", "earlier").results["baselines"][0]["differences"]
    assert (found["base"], found["head"]) == (
        "--iree-rocm-target=gfx942",
        "--iree-rocm-target=mi308x",
    )


@pytest.mark.network
def test_a_release_that_lacks_the_name_gets_the_gfx_target():
    case = iree_ci("run", suite(RIGHT), "--sku=mi325x", "--compile-only", "--toolchain=3.1.0").case

    assert case["outcome"] == "unchecked", case["reason"]
    assert "--iree-hip-target=gfx942" in case["commands"][0]
    assert "has no --iree-hip-target=mi325x" in case["warnings"][0]
