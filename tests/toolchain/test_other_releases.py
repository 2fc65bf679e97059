"""Older releases of IREE get flags in their own spelling, and their faults are caught."""

import pytest

from ci_tools.toolchain.flags import adapt
from tests.support.cli import iree_ci
from tests.support.programs import CASES, RIGHT, suite
from tests.support.toolchains import build_tree


def test_flags_take_the_spelling_of_the_compiler():
    old = (
        "--iree-hip-target=gfx942",
        "--iree-hip-waves-per-eu=2",
        "--iree-llvmgpu-enable-prefetch=true",
    )
    new = (
        "--iree-rocm-target=gfx942",
        "--iree-rocm-waves-per-eu=2",
        "--iree-llvmgpu-prefetch-num-stages=2",
    )
    known = [frozenset(flag.partition("=")[0] for flag in flags) for flags in (old, new)]
    assert (adapt(new, known[0])[0], adapt(old, known[1])[0]) == (old, new)


@pytest.mark.network
@pytest.mark.parametrize("release", ["3.1.0", "3.9.0", None])
@pytest.mark.exhaustive
def test_old_and_new_flags_compile_for_amd_on_each_release(release):
    flags = [
        "--iree-hip-waves-per-eu=2",
        "--iree-llvmgpu-prefetch-num-stages=2",
        "--iree-opt-level=O3",
    ]
    path = suite({"source": str(CASES / "punet_matmul_i8.mlir"), "flags": flags})
    chosen = ["--toolchain", release] if release else []
    case = iree_ci("run", path, "--sku", "mi300x", "--compile-only", *chosen).case
    assert case["outcome"] == "unchecked", case["reason"]
    assert bool(case["warnings"]) == (release == "3.1.0")
    (kernel,) = case["kernels"]
    assert case["metrics"]["dispatch_count"] == 1 and 0 < kernel["vgprs"] <= 512
    assert kernel["matrix_instructions"] > 0
    # 3.1 asks for its LDS at launch, so the assembly shows none.
    assert (kernel["lds_bytes"] > 0) == (release != "3.1.0")


@pytest.mark.network
def test_nan_fails_under_a_release_whose_own_tool_passes_it():
    case = {
        "source": str(CASES / "divide.mlir"),
        "inputs": ["4xf32", "4xf32"],
        "expect": ["4xf32=1"],
    }
    done = iree_ci("run", suite(case), "--toolchain", "3.9.0")
    assert done.code == 1 and done.case["comparisons"][0]["nans"] == 4
    assert done.results["run"]["toolchain"]["release"] == "3.9.0"


@pytest.mark.network
def test_an_old_miscompile_is_caught():
    case = {
        "source": str(CASES / "concat_order.mlir"),
        "inputs": ["1x2xf32=1 3"],
        "expect": ["1x2xf32=12 9"],
    }
    assert iree_ci("run", suite(case), "--toolchain", "3.1.0").case["outcome"] == "fail"


@pytest.mark.network
def test_a_compiler_and_runtime_that_do_not_fit():
    old = iree_ci("run", suite(RIGHT), "--toolchain", "3.9.0").case["commands"][0].split()[0]
    done = iree_ci(
        "run", "suite.yaml", "--toolchain", build_tree("tree", iree_compile=f'exec {old} "$@"')
    )
    assert done.code == 4 and "do not fit each other" in done.stderr and "3.9.0" in done.stderr
