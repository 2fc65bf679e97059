"""Tile configurations for GPUs, compiled for real and never run."""

import pytest

from tests.support.cli import iree_ci

MATMUL = "matmul --m 128 --n 128 --k 128"
CONV = "conv --n 2 --h 18 --w 18 --c 64 --f 64"
ATTENTION = "attention --batch 2 --queries 128 --keys 128"


def compiled(options, *more):
    return iree_ci("profile", *options.split(), "--compile-only", "--no-default-config", *more)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sku", "operation", "names"),
    [
        ("mi300x", f"{MATMUL} --dtype f16", "64x64_32x2,64x64_32x2_i32x32x8_vd"),
        ("mi300x", "matmul --m 100 --n 100 --k 100 --dtype fp8 --rhs-layout n", "64x64_64x2"),
        ("mi300x", f"{CONV} --layout nchw_fchw", "64x64_32x2"),
        ("mi300x", ATTENTION, "64x64_64_sg2x1_waves2"),
        ("w7900", f"batch-{MATMUL} --batch 2 --dtype i8", "64x64_32x2_sg1x2"),
        ("h200", f"{MATMUL} --dtype f16", "64x64_32x2_pabc_nopad_reorder,64x64_32x2_vd"),
        ("h200", f"{MATMUL} --dtype f32", "64x64_16"),
        pytest.param("h200", CONV, "64x64_32x2", marks=pytest.mark.exhaustive),
        pytest.param("h200", ATTENTION, "32x64_32_sg2x1", marks=pytest.mark.exhaustive),
    ],
)
def test_a_configuration_applies_and_compiles(sku, operation, names):
    done = compiled(operation, "--sku", sku, "--tile-config", names)
    cases = done.results["cases"]
    assert [case["reason"] for case in cases] == ["compiled, not run"] * len(names.split(","))
    assert all(case["spec"]["matched"] for case in cases)
    assert sku == "h200" or all(case["metrics"]["matrix_instructions"] for case in cases)


@pytest.mark.network
@pytest.mark.parametrize("operation", [f"{MATMUL} --dtype i8", CONV, ATTENTION])
def test_the_syntax_is_that_of_an_older_compiler_too(operation):
    done = compiled(
        operation, "--sku", "mi300x", "--toolchain", "3.9.0", "--tile-config", "64x64_32"
    )
    assert (done.case["reason"], len(done.case["spec"]["matched"])) == ("compiled, not run", 1)


def test_the_tile_reaches_the_kernel():
    done = compiled(
        f"{MATMUL} --dtype f16 --sku mi300x --tile-config 64x64_32_nopad,128x64_64_nopad"
    )
    sizes = [case["metrics"]["lds_bytes"] for case in done.results["cases"]]
    assert sizes == [(64 + 64) * 32 * 2, (128 + 64) * 64 * 2]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("256x256_128x2", "131072 bytes of shared memory, and a workgroup has 65536"),
        ("256x256_16x2_sg8x4", "2048 threads"),
        ("48x64_32x2", "does not divide among 2 subgroups of 16"),
        ("64x64_8x2", "K tile of 8"),
        ("64x64_32x2_tensorcore_mmasync", "no tensorcore_mmasync instruction"),
        ("64x64_32x2_v4x4", "v4x4 means nothing"),
    ],
)
def test_what_the_target_cannot_take_is_listed_with_its_reason(name, reason):
    done = compiled("matmul --m 256 --dtype f16 --sku mi300x", "--tile-config", name)
    assert (done.code, done.case["outcome"]) == (3, "skip")
    assert reason in done.case["reason"] and reason in done.stdout


@pytest.mark.slow
def test_a_refusal_by_the_compiler_is_listed_in_its_words():
    done = compiled("matmul --m 256 --dtype f16 --sku h200 --tile-config 128x256_64_pabc,64x64_32")
    refused, taken = done.results["cases"]
    assert (done.code, refused["outcome"], taken["outcome"]) == (0, "skip", "unchecked")
    assert refused["reason"].endswith("exceeded the limit of 166912 bytes")
    assert ".mlir" not in refused["reason"]


@pytest.mark.slow
def test_a_name_from_the_old_profiler_selects_that_dispatch():
    name = "matmul_3456x1024x2048_f16t_f16t_f16t_tile_config_128x128_32x5_tensorcore_mmasync"
    done = iree_ci("profile", "matmul", "--sku", "a100", "--dispatches", name, "--dry-run")
    assert done.stdout == f"{name}\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "sku",
    [
        "cpu",
        "mi300x",
        *(pytest.param(sku, marks=pytest.mark.exhaustive) for sku in ("w7900", "h200")),
    ],
)
@pytest.mark.parametrize("operation", ["matmul --m 100 --n 100 --k 100 --dtype f16", ATTENTION])
def test_a_sweep_offers_tiles_that_fit_even_a_ragged_shape(sku, operation):
    listed = iree_ci("profile", *operation.split(), "--sku", sku, "--sweep", "--dry-run", "--json")
    fitting = [entry for entry in listed.json if not entry["left_out"]]
    assert len(fitting) > max(4, 0.7 * len(listed.json))


def test_a_missing_gpu_is_an_error():
    done = iree_ci("profile", *MATMUL.split(), "--sku", "mi300x")
    assert done.code == 4 and "--compile-only" in done.stdout
