"""`generate: {kind: dispatch}` in a user's suite."""

import pytest

from ci_tools.model.case import GeneratedFile, files_of
from ci_tools.model.target import CPU
from ci_tools.suites.generators.dispatch.cases import case_of
from ci_tools.suites.generators.dispatch.description import Dispatch
from ci_tools.suites.generators.dispatch.element_types import Types
from ci_tools.suites.generators.dispatch.operations import Attention, Convolution, Matmul
from ci_tools.toolchain.backends.registry import target_named
from tests.support.cli import iree_ci, write


def suite(*keys, rest=""):
    lines = "".join(f"      {key}\n" for key in keys)
    return write(
        "mine.yaml", f"cases:\n  - id: x\n    generate:\n      kind: dispatch\n{lines}{rest}"
    )


def names(path, *options):
    return [
        case["id"].removeprefix("mine/x/")
        for case in iree_ci("list", path, "--json", *options).json
    ]


def test_lists_and_ranges_multiply():
    path = suite("op: matmul", "m: 768,512:1024:256", "n: [8, '16:17']", "k: 32", "dtype: I8")
    assert names(path) == [f"matmul_{m}x{n}x32_i8t_i8t_i32t" for m in (768, 512) for n in (8, 16)]


def test_fp8_is_the_flavour_of_the_target():
    path = suite("op: attention", "shapes: 1x8x8x8", "dtype: fp8")
    assert names(path, "--sku", "mi300x") == ["attention_1x8x8x8_f8E4M3FNUZ_f16"]
    assert names(path, "--sku", "mi350x") == ["attention_1x8x8x8_f8E4M3FN_f16"]


def test_expectations_take_globs_on_the_generated_names():
    rest = "    skip: {cases: '*_data_tiled', reason: slow}\n"
    path = suite("op: matmul", "shapes: 5x7x3", "data_tiling: [false, true]", rest=rest)
    assert list(iree_ci("run", path).outcomes.values()) == ["pass", "skip"]


def test_data_tiling_off_and_left_open_are_two_cases():
    listed = iree_ci(
        "list", suite("op: matmul", "shapes: 4x4x4", "data_tiling: [false, null]"), "--json"
    )
    plain, other = (case["id"] for case in listed.json)
    assert other == f"{plain}_data_tiling_false"


def test_repeat_times_a_verified_dispatch():
    run = iree_ci("run", suite("op: matmul", "shapes: 32x32x32", "repeat: 10"))
    assert run.case["outcome"] == "pass"
    assert run.case["metrics"]["time_ms"] > 0


@pytest.mark.parametrize(
    ("keys", "line", "problem"),
    [
        (["op: matmull"], 5, "Did you mean 'matmul'"),
        (["op: matmul", "m: 4", "n: 4"], 3, "either `shapes` or all of m, n, k"),
        (["op: matmul", "m: 4", "n: 4", "k: 8:4"], 8, "stops before its end"),
        (["op: matmul", "shapes: 4x4"], 6, "Write m x n x k"),
        (["op: matmul", "shapes: 4x4x4", "stride: 2"], 7, "unknown key 'stride'"),
        (["op: matmul", "shapes: 4x4x4", "dtype: f17"], 7, "unknown element type"),
        (["op: matmul", "shapes: 4x4x4", "dtype: []"], 3, "stands for 0 cases"),
        (["op: matmul", "shapes: 4x4x4", "dtype: i8", "accumulator: f16"], 7, "accumulator i32"),
        (["op: matmul", "shapes: 4x4x4", "fuse: {image: exp}"], 3, "no operand 'image'"),
        (["op: matmul", "shapes: 4x4x4", "epilogue: [pad, relu]"], 3, "before pad"),
        (["op: matmul", "shapes: 4x4x4", "n_shape: [2, 3]"], 3, "does not multiply"),
        (["op: matmul", "shapes: 4x4x4", "epilogue: conv3x3"], 3, "only an f32 convolution"),
        (["op: matmul", "m: 1:9000", "n: 1:9000", "k: 1:9000"], 3, "not 1 to 10,000"),
        (["op: matmul", "shapes: 999999x999999x4"], 3, "over the limit"),
        (["op: conv", "shapes: 1x2x2x4x4"], 3, "does not fit"),
        (["op: attention", "shapes: 1x4x4x4", "dtype: i8"], 3, "attention sums in f32"),
        (
            ["op: matmul", "shapes: 4x4x2048", "dtype: f16", "accumulator: f16", "data: real"],
            3,
            "cannot be checked",
        ),
    ],
)
def test_mistakes_name_their_line(keys, line, problem):
    listed = iree_ci("list", suite(*keys))
    assert listed.code == 2
    assert f"mine.yaml:{line}: " in listed.text
    assert problem in listed.text


def test_names_and_costs():
    matmul = Matmul(3456, 1024, 2048, Types("f16", "f16", "f16"))
    assert matmul.name == "matmul_3456x1024x2048_f16t_f16t_f16t"
    assert (matmul.flops, matmul.bytes) == (14_495_514_624, 25_427_968)
    batched = Matmul(512, 64, 512, rhs_layout="n", batch=16)
    assert (batched.name, batched.flops) == ("batch_matmul_16x512x64x512_f32t_f32n_f32t", 1 << 29)
    assert Convolution(1, 8, 8, 2, 4, stride=2, padding=1).flops == 2 * (4 * 4 * 4) * (3 * 3 * 2)
    assert Attention(2, 3, 5, 7).flops == 2 * 2 * (2 * 3 * 5 * 7)


def test_configurations_share_all_but_their_module():
    plain = case_of(Dispatch(Matmul(8, 8, 8)), CPU)
    tuned = case_of(Dispatch(Matmul(8, 8, 8)), target_named("mi300x"), ("--iree-opt-level=O3",))
    assert (plain.inputs, plain.expect) == (tuned.inputs, tuned.expect)
    assert plain.modules != tuned.modules
    assert {type(file) for file in files_of(plain)} == {GeneratedFile}


def test_only_cuda_is_allowed_tf32():
    dispatch = Dispatch(Matmul(8, 8, 8), data="real")
    cpu, hip, cuda = (case_of(dispatch, target_named(sku)) for sku in ("cpu", "mi300x", "h100"))
    assert cpu.tolerances == hip.tolerances != cuda.tolerances
