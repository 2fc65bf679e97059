"""The configurations that IREE published for SDXL are shipped whole, and are within reach."""

import math
import re
import subprocess

import pytest

from ci_tools.mlir.root_op import read_root_op
from ci_tools.mlir.tuning_spec import named_sequences
from ci_tools.tuning.candidates import candidates_for
from ci_tools.util import shipped
from tests.suites.generators.punet.programs import matmul, projection
from tests.support.cli import iree_ci
from tests.support.toolchains import real_tool

# The figures of IREE's specs at b48a5955, by MxNxK. All use VectorDistribute with two stages.
PUNET = {
    "2048x10240x1280": "128x320_128x2_sg4x2_vd",
    "2048x1280x5120": "128x80_256x2_sg4x1_vd",
    "2048x1280x1280": "64x160_128x2_vd_reorder",
    "8192x640x640": "256x64_64x2_sg8x1_vd",
    "8192x5120x640": "256x128_64x2_sg2x4_i32x32x16_vd",
}
PROJECTIONS = {  # by heads, tokens, input channels, and the axes of the result
    (20, 1024, 1280, "bhtc"): "64x160_128x2_vd_reorder",
    (20, 1024, 1280, "bhct"): "64x160_128x2_vd_reorder",
    (20, 64, 2048, "bhtc"): "32x320_128x2_sg2x1_vd",
    (20, 64, 2048, "bhct"): "32x320_128x2_sg1x2_vd",
    (10, 4096, 640, "bhtc"): "256x64_64x2_sg8x1_vd",
}
UNET_WAVES = {"x640x640": "1", "x640x2560": "4"}  # and 2 for the other five
RELEASES = [shipped.SPECS, shipped.SPECS / "iree-3.9"]


def matmul_matchers(folder, family):
    (path,) = folder.glob(f"attention_and_matmul_spec_{family}_*.mlir")
    text = path.read_text()
    return {
        sequence.name: text[sequence.start : sequence.end]
        for sequence in named_sequences(text)
        if sequence.name.startswith("match_mmt")
    }


def settings_in(text):
    """Return what decides the kernel, however the text spells it."""

    def numbers(key):
        return [int(size) for size in re.search(rf"{key} = \[+([\d, ]+)", text)[1].split(",")]

    return {
        **{key: numbers(key) for key in ("workgroup", "reduction", "subgroup_basis")},
        "promoted": numbers("promote_operands"),
        "threads": math.prod(numbers("workgroup_size")),
        "words": sorted(re.findall(r"MFMA_\w+|VectorDistribute|Transpose|stages = \d", text)),
        "waves": re.findall(r'"amdgpu-waves-per-eu" = "(\d)"', text),
    }


def candidates_on_mi300x(program):
    flags = "--iree-hal-target-device=hip --iree-rocm-target=mi300x"
    command = [real_tool("iree-compile"), "-", *flags.split()]
    command.append("--compile-to=executable-configurations")
    configured = subprocess.check_output(command, input=program, text=True)
    candidates = candidates_for(read_root_op(configured, has_stages_flag=True))
    return {candidate.name.replace("_tensorcore_mfma", ""): candidate for candidate in candidates}


@pytest.mark.parametrize("folder", RELEASES, ids=["newest", "3.9"])
def test_the_shipped_specs_reorder_workgroups_and_set_waves_as_iree_does(folder):
    punet, unet = matmul_matchers(folder, "punet"), matmul_matchers(folder, "unet_fp16")
    reordered = [name for name, text in punet.items() if "Transpose" in text]
    assert reordered == ["match_mmt_i8_2048x1280x1280", "match_mmt_i8_2x1024x1280x1280"]
    assert len(unet) == 14
    for name, text in unet.items():
        waves = next((count for end, count in UNET_WAVES.items() if name.endswith(end)), "2")
        assert settings_in(text)["waves"] == [waves], name


@pytest.mark.slow
@pytest.mark.parametrize("batch", [None, pytest.param(2, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("shape", PUNET)
def test_the_tuner_offers_each_punet_matmul_its_published_configuration(shape, batch):
    m, n, k = map(int, shape.split("x"))
    rows = (batch, m // batch) if batch else (m,)
    candidates = candidates_on_mi300x(matmul("main", rows, n, k, "i8"))
    offered = candidates[PUNET[shape]].attributes
    matcher = "match_mmt_i8_" + "x".join(map(str, (*rows, n, k)))
    published = matmul_matchers(shipped.SPECS, "punet")[matcher]
    assert settings_in(offered.lowering + offered.translation) == settings_in(published)
    tile = PUNET[shape].partition("_")[0]
    assert tile in [name.partition("_")[0] for name in candidates][:40]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", PROJECTIONS, ids=str)
def test_the_tuner_offers_each_projection_its_published_tile(sizes):
    assert PROJECTIONS[sizes] in candidates_on_mi300x(projection("main", *sizes))


def test_the_wide_sweep_has_sides_that_divide_the_problem():
    options = "--m 2048 --n 1280 --k 1280 --dtype i8 --rhs-layout n --sku mi300x --sweep wide"
    listed = iree_ci("profile", "matmul", *options.split(), "--dry-run", "--json").json
    names = [entry["name"].replace("_tensorcore_mfma", "") for entry in listed]
    assert len(names) == 501 and not any(entry["left_out"] for entry in listed)
    for part in ("x80_", "x160_", "x320_", "_sg8x1", "_waves2", PUNET["2048x1280x1280"]):
        assert any(part in name for name in names), part


@pytest.mark.slow
def test_reordering_and_waves_per_eu_each_change_the_kernel():
    options = "matmul --m 256 --n 1280 --k 256 --dtype i8 --rhs-layout n --sku mi300x"
    names = "128x128_32x2_vd,128x128_32x2_vd_reorder,128x128_32x2_vd_waves6"
    more = "--compile-only --no-default-config --tile-config"
    cases = iree_ci("profile", *options.split(), *more.split(), names).results["cases"]
    assert [case["reason"] for case in cases] == ["compiled, not run"] * 3  # so none is a repeat
    assert cases[2]["metrics"]["vgprs"] <= 512 // 6 < cases[0]["metrics"]["vgprs"]
