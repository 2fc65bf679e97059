"""What a plan resolves: the target, the driver, each module's spec, the reference and the tools."""

from pathlib import Path

import numpy as np
import pytest

from ci_tools.model.tensors.archives import write_irpa
from tests.support.cli import iree_ci, write
from tests.support.gpus import plug_in_mi300x
from tests.support.programs import DOUBLE, RIGHT, spec_text, suite
from tests.support.toolchains import build_tree, on_models

SCALED = """
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
func.func @scaled(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %y = arith.mulf %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def test_the_cpu_reference_imports_the_same_parameters():
    write("scaled.mlir", SCALED)
    write_irpa([("w", np.full(4, 3, "float32"))], Path("w.irpa"))
    case = {"source": "scaled.mlir", "inputs": RIGHT["inputs"], "reference": "cpu"}
    flags = ["--iree-parameter-import=model=w.irpa", "--iree-parameter-import-maximum-size=64"]

    assert iree_ci("run", suite(case | {"flags": flags})).case["outcome"] == "pass"


def test_a_fallback_of_the_first_module_is_in_every_report():
    write("attention_and_matmul_spec_first_mi300x.mlir", spec_text())
    write("attention_and_matmul_spec_second_mi325x.mlir", spec_text())
    write("other.mlir", f"module @other {{{DOUBLE}}}")
    modules = [
        {"source": "other.mlir", "spec": {"family": "first", "fallback": ["mi300x"]}},
        {"source": "double.mlir", "spec": {"family": "second"}},
    ]
    done = iree_ci("run", suite({"modules": modules}), "--sku", "mi325x", "--compile-only")

    assert [spec["fallback"] for spec in done.case["specs"]] == [True, False]
    reports = [(done.out / name).read_text() for name in ("junit.xml", "summary.md", "report.html")]
    reports += [done.text, iree_ci("comment", done.out, "--dry-run").text]
    assert all("first_mi300x" in text and "fallback" in text for text in reports)
    again = iree_ci("repro", done.out, "demo/c0", "--out", "again").case
    assert [spec["file"] for spec in again["specs"]] == [
        spec["file"] for spec in done.case["specs"]
    ]


def test_a_module_for_amdgpu_runs_with_that_driver_and_its_numbering(monkeypatch):
    plug_in_mi300x(monkeypatch, 2)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")  # which makes that card hip://0
    path = suite(RIGHT | {"flags": ["--iree-hal-target-device=amdgpu"]})
    done = iree_ci("run", path, "--sku", "mi300x")

    assert done.case["device"] == "amdgpu://1"
    assert "--device=amdgpu " in done.case["commands"][-1]
    assert done.code == 4 and "amdgpu" in done.case["reason"]  # the wheel lacks that driver


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--iree-rocm-target=gfx90a", 2),
        ("--iree-hip-target=mi250", 2),
        ("--iree-hal-target-device=vulkan", 2),
        ("--iree-rocm-target=mi300x", 0),
    ],
)
def test_a_compile_flag_for_another_target_is_refused(flag, code):
    done = iree_ci("run", suite(RIGHT), "--sku=mi300x", "--compile-only", f"--compile-flag={flag}")

    assert done.code == code
    assert ("the SKU is mi300x" in done.stderr) == bool(code)


@pytest.mark.parametrize("command", ["run", "triage"])
def test_a_missing_tool_is_named_before_anything_compiles(command):
    compiler = on_models(f"touch {Path('compiled').absolute()}")
    tools = build_tree("tree", iree_dump_module=None, iree_compile=compiler)
    done = iree_ci(command, suite(RIGHT), "--toolchain", tools)

    assert done.code == 4 and "has no iree-dump-module" in done.stderr
    assert not Path("compiled").exists()
