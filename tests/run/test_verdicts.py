"""Whole runs, from a suite file to an outcome."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, RIGHT, WRONG, suite
from tests.support.toolchains import build_tree

UNJUDGED = RIGHT | {"expect": [], "reference": "none"}


def run(case, *more):
    return iree_ci("run", suite(case), *more)


def known(name, inputs, expect, **more):
    return run(
        {"source": str(CASES / f"{name}.mlir"), "inputs": inputs, "expect": [expect], **more}
    ).case


@pytest.mark.slow
def test_known_nans():
    case = known("divide", ["4xf32", "4xf32"], "4xf32=1")
    assert (case["outcome"], case["stage"]) == ("fail", "compare") and "4 NaNs" in case["reason"]


@pytest.mark.slow
def test_known_bf16_one_step_apart():
    assert known("identity_bf16", ["4xbf16=1"], "4xbf16=1.0078125")["outcome"] == "pass"
    np.save("e.npy", np.full(4, 1.5, ml_dtypes.bfloat16))
    assert known("identity_bf16", ["4xbf16=1.5"], "@e.npy")["outcome"] == "pass"
    assert known("identity_bf16", ["4xbf16=1"], "@e.npy")["outcome"] == "fail"


@pytest.mark.slow
def test_known_integers_against_a_npy_file():
    np.save("e.npy", np.array([8, 8], "int64"))
    assert known("double_i64", ["2xi64=4"], "@e.npy")["outcome"] == "pass"


def test_known_f16_accumulator():
    case = known("f16_accumulator", ["4x4096xf16=1", "4096x4xf16=1"], "4x4xf16=4096")
    assert case["outcome"] == "fail" and "f16 accumulator" in case["reason"]
    assert case["location"]["line"] == 5


@pytest.mark.slow
@pytest.mark.exhaustive
def test_known_nonzero_producer_and_concat_order():
    assert known("nonzero_producer", ["5x17xf32", "17x7xf32"], "5x7xf32=17")["outcome"] == "pass"
    assert known("concat_order", ["1x2xf32=1 3"], "1x2xf32=12 9")["outcome"] == "pass"


@pytest.mark.slow
def test_known_fully_masked_attention_row():
    mask, expected = np.zeros((1, 4, 4), "float32"), np.full((1, 4, 8), 2, "float32")
    mask[0, 1], expected[0, 1] = -np.inf, 0
    np.save("mask.npy", mask)
    np.save("e.npy", expected)
    inputs = ["1x4x8xf32=1", "1x4x8xf32=1", "1x4x8xf32=2", "@mask.npy"]
    case = known(
        "attention_masked_row", inputs, "@e.npy", xfail={"stage": "compare", "reason": "NaN"}
    )
    assert case["outcome"] == "xfail" and case["comparisons"][0]["nan_box"] == [
        [0, 0],
        [1, 1],
        [0, 7],
    ]


def test_every_kind_of_value_goes_in_and_comes_out():
    types = [
        "tensor<?xf8E4M3FN>",
        "tensor<2xi1>",
        "i32",
        "f32",
        "tensor<2x3xf32>",
        "tensor<0xf32>",
        "tensor<f16>",
    ]
    names = [f"%v{index}" for index in range(len(types))]
    arguments = ", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))
    write(
        "id.mlir",
        f"func.func @id({arguments}) -> ({', '.join(types)}) {{ return {', '.join(names)} : {', '.join(types)} }}",
    )
    np.save("odd.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    values = ["3xf8E4M3FN=1 2 -0.5", "2xi1=1 0", "5", "1.25", "@odd.npy", "0xf32", "f16=3"]
    right = [*values[:4], "2x3xf32=0 1 2 3 4 5", *values[5:]]
    wrong = [
        "3xf8E4M3FN=1 4 -0.5",
        "2xi1=1 1",
        "5.5",
        "1.5",
        "2x3xf32=0 3 1 4 2 5",
        "1xf32",
        "f16=4",
    ]
    cases = ({"source": "id.mlir", "inputs": values, "expect": expect} for expect in (right, wrong))
    found = iree_ci("run", suite(*cases)).results["cases"]
    assert [[comparison["passed"] for comparison in case["comparisons"]] for case in found] == [
        [True] * 7,
        [False] * 7,
    ]


def xfail(stage, **more):
    return {"xfail": {"stage": stage, "reason": "known", **more}}


@pytest.mark.parametrize(
    ("case", "flags", "outcome", "stage", "code"),
    [
        (RIGHT, [], "pass", "compare", 0),
        (WRONG, [], "fail", "compare", 1),
        (WRONG | {"tolerance": {"atol": "1.5"}}, [], "pass", "compare", 0),
        (WRONG | xfail("compare"), [], "xfail", "compare", 0),
        (WRONG | xfail("compile"), [], "fail", "compare", 1),
        (WRONG | xfail("compare", skus=["gfx942"]), [], "fail", "compare", 1),
        (WRONG | xfail("compare", match="NaN"), [], "fail", "compare", 1),
        (RIGHT | xfail("compare"), [], "xpass", "compare", 1),
        (RIGHT | xfail("compile"), ["--compile-only"], "xpass", "compile", 1),
        (RIGHT | xfail("run"), ["--compile-only"], "unchecked", "compile", 0),
        (RIGHT | {"expect": []}, [], "pass", "compare", 0),
        (UNJUDGED, [], "unchecked", "run", 0),
        (RIGHT | {"expect": ["(ignored)"]}, [], "unchecked", "run", 0),
        (RIGHT | {"expect": ["4xf32", "4xf32"]} | xfail("run"), [], "fail", "run", 1),
        (RIGHT | {"inputs": ["5xf32"]}, [], "fail", "run", 1),
        (RIGHT | {"function": "doubel"} | xfail("run"), [], "fail", "run", 1),
        (RIGHT | {"source": "gone.mlir"} | xfail("compile"), [], "error", "fetch", 4),
        (RIGHT | {"expect": ["4xf32=@double.mlir"]} | xfail("compare"), [], "error", "fetch", 4),
        (RIGHT | {"skip": {"reason": "later"}}, [], "skip", "fetch", 0),
        (RIGHT | {"skus": ["mi300"]}, [], "skip", "fetch", 0),
        (RIGHT, ["--sku", "mi300x"], "error", "run", 4),
        (RIGHT | {"goldens": {"dispatch_count": 0}}, [], "fail", "compile", 1),
        (
            {"source": "double.mlir", "compile_only": True, "goldens": {"dispatch_count": 1}},
            [],
            "pass",
            "compile",
            0,
        ),
        (RIGHT | {"goldens": {"time_ms": 1e-9}}, ["--samples", "1"], "fail", "benchmark", 1),
        (UNJUDGED | {"benchmark": {"samples": 1}}, [], "unchecked", "benchmark", 0),
        (RIGHT | {"expect": [], "reference": "cpu"}, [], "pass", "compare", 0),
    ],
)
def test_outcomes(case, flags, outcome, stage, code):
    done = run(case, *flags)
    assert (done.case["outcome"], done.case["stage"], done.code) == (outcome, stage, code), (
        done.text
    )
    assert done.case["reason"]


def test_an_absent_gpu_points_to_compile_only_once():
    done = iree_ci("run", suite(RIGHT, RIGHT, RIGHT), "--sku", "mi300x")
    assert done.code == 4 and done.stdout.count("add --compile-only") == 1


def test_a_failure_outranks_an_infrastructure_error():
    assert iree_ci("run", suite(WRONG, {"source": "gone.mlir"})).code == 1


def test_the_most_particular_golden_counts_and_one_for_another_sku_is_mentioned():
    goldens = {
        "vgprs": [{"value": 1, "skus": "gfx942"}, {"value": 512, "skus": "mi300"}],
        "matrix_instructions": 1,
        "spills": {"value": 0, "skus": "w7900"},
    }
    case = run(
        {"source": "double.mlir", "goldens": goldens}, "--sku", "mi300x", "--compile-only"
    ).case
    assert case["reason"] == "matrix_instructions is 0, under its golden of 1"
    assert case["warnings"] == ["spills has no golden for mi300x, so it was not checked"]


@pytest.mark.slow
def test_the_cpu_reference_catches_a_miscompile(tmp_path):
    script = """case "$*" in *=host*) sed s/addf/mulf/ model.mlir > bad.mlir; shift; set -- bad.mlir "$@" ;; esac
    exec "$REAL" "$@" """
    case = {"source": "double.mlir", "inputs": [{"random": "4xf32"}], "reference": "cpu"}
    found = run(case, "--toolchain", build_tree("tree", iree_compile=script)).case
    assert (found["outcome"], found["comparisons"][0]["wrong"]) == ("fail", 4)


@pytest.mark.slow
def test_several_modules():
    write(
        "library.mlir",
        f"module @library {{ {Path(suite(RIGHT).parent / 'double.mlir').read_text()} }}",
    )
    write(
        "caller.mlir",
        """
        func.func private @library.double(tensor<4xf32>) -> tensor<4xf32>
        func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
          %y = func.call @library.double(%x) : (tensor<4xf32>) -> tensor<4xf32>
          return %y : tensor<4xf32>
        }""",
    )
    case = RIGHT | {
        "source": None,
        "modules": [{"source": "library.mlir"}, {"source": "caller.mlir"}],
    }
    assert run(case).case["outcome"] == "pass"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_toy_clip_passes_and_fails_with_one_tensor_altered(corpus):
    clip = corpus / "toy_clip"
    weights = bytearray((clip / "f32_parameters.irpa").read_bytes())
    Path("weights.irpa").write_bytes(weights)
    path = write(
        "clip.yaml",
        f"""
        cases:
          - id: clip
            source: {clip}/f32.mlir
            function: forward_bs4
            weights: {{model: weights.irpa}}
            inputs: ["@{clip}/input_ids.npy"]
            expect: ["@{clip}/last_hidden_state.npy", (ignored)]
        """,
    )
    assert iree_ci("run", path).case["outcome"] == "pass"
    from iree.runtime import ParameterIndex

    index = ParameterIndex()
    index.load(str(clip / "f32_parameters.irpa"))
    tensor = bytes(dict(index.items())["text_model.encoder.layers.0.mlp.fc1.weight"].file_view)
    Path("weights.irpa").write_bytes(
        weights.replace(tensor, (np.frombuffer(tensor, "f4") * 1.05).tobytes())
    )
    done = iree_ci("run", path)
    assert (done.code, done.case["stage"], done.case["cached"]) == (1, "compare", True)


@pytest.mark.network
@pytest.mark.exhaustive
def test_minilm_passes_and_then_again_offline_with_no_compile():
    assert iree_ci("run", "models").case["outcome"] == "pass"
    again = iree_ci("run", "models", "--offline").case
    assert (again["outcome"], again["cached"]) == ("pass", True)


def test_a_file_that_is_not_onnx():
    write("bad.onnx", "nonsense")
    case = run({"source": "bad.onnx"}).case
    assert case["stage"] == "import" and "not an ONNX model" in case["reason"]


def test_a_flag_file_may_quote_and_space_its_values_as_the_tool_allows():
    flags = make.onnx_case("case")
    lines = (line.partition("=") for line in flags.read_text().splitlines())
    flags.write_text("".join(f'{name} = "{value}"\n' for name, _, value in lines if value))
    assert iree_ci("run", "onnx_ops").case["outcome"] == "pass"
