"""A sample of the built-in suite, on the CPU and compiled for each kind of GPU."""

import pytest

from tests.support.cli import iree_ci
from tests.support.programs import WRONG, suite


def run(outcomes, *options):
    ids = [word for name in outcomes for word in ("--only", f"dispatch/{name}")]
    done = iree_ci("run", "dispatch", "-j", "1", *ids, *options)
    assert done.outcomes == {f"dispatch/{name}": outcome for name, outcome in outcomes.items()}
    assert done.code == 0
    return {name.removeprefix("dispatch/"): case for name, case in done.cases.items()}


@pytest.mark.slow
def test_on_the_cpu():
    tiled = "epilogue/matmul_65x129x33_i8t_i8t_i32t_bias_relu_data_tiled"
    cases = run(
        {
            tiled: "pass",
            "plain/matmul_128x256x192_f8E4M3FNt_f8E4M3FNn_f32t": "pass",
            "pad/conv2d_nchw_fchw_1x6x6x256_1x1x512_f32_f32_pad_conv3x3": "pass",
            "fusion/conv2d_nhwc_hwcf_1x9x7x5_3x3x17_p1_f16_f32_dequantize_image_dequantize_filter": "pass",
            "epilogue/matmul_65x129x33_f16t_f16t_f16t_acc_f32_bias_silu_real": "pass",
            "epilogue/batch_matmul_2x129x65x31_f32t_f32t_f32t_bias_stripes": "pass",
            "concat/matmul_33x65x17_f16t_f16t_f32t_concat_rows_concat_columns": "pass",
            "masked/attention_1x64x64x32_f32_f32_boolean": "pass",
            "masked/attention_1x64x64x32_f32_f32_empty_row": "xfail",
        }
    )
    assert cases[tiled]["metrics"]["dispatch_count"] >= 3, "each operand is packed first"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sku", "refused"),
    [
        ("mi300x", "plain/matmul_128x128x2048_f16t_f16t_f16t"),
        ("w7900", "ragged/matmul_31x33x127_f32t_f32n_f32t_data_tiled"),
        ("sm_80", "plain/matmul_128x256x192_f8E4M3FNt_f8E4M3FNt_f32t"),
    ],
)
def test_compiling_for_a_gpu(sku, refused):
    outcomes = {"pad/matmul_512x6by6x256_f32t_f32t_f32t_pad": "unchecked", refused: "xfail"}
    run(outcomes, "--sku", sku, "--compile-only")


@pytest.mark.slow
def test_the_miscompiles_of_gpus_are_right_on_the_cpu_and_the_rest_are_wrong():
    done = iree_ci("run", "miscompiles", "--sku", "cpu")
    assert set(done.outcomes.values()) == {"pass", "xfail"}, done.text


def test_a_wrong_exact_result_claims_no_share_of_a_tolerance():
    case = iree_ci("run", suite(WRONG | {"tolerance": {"atol": 0, "rtol": 0}})).case
    assert case["outcome"] == "fail" and "tolerance_used" not in case["metrics"]
