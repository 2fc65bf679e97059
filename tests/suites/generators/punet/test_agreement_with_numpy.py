"""The generated model agrees with NumPy, and stops agreeing when anything in it is wrong."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ci_tools.model.tensors.archives import write_irpa
from ci_tools.suites.generators.punet import files
from ci_tools.suites.generators.punet.network import build
from ci_tools.suites.generators.punet.params import Params, draw_weight
from ci_tools.suites.generators.punet.reference import Reference
from tests.support.cli import iree_ci, write

MINI = Params()
BLOCK = Params("transformer", (128,), rows=8, columns=8)


class Model:
    def __init__(self, params):
        self.params = params
        self.program, declared = build(params)
        self.weights = {weight.name: draw_weight(weight, params.seed) for weight in declared}
        self.inputs = files.inputs_of(params)
        self.expected = Reference(params, self.weights.get).run(self.inputs)
        self.allowed = files.allowed_error(params, self.expected)

    def tolerance_used(self, reference):
        error = reference.run(self.inputs).astype("float32") - self.expected
        return np.abs(error).max() / self.allowed

    def run(self, program=None, weights=None):
        """Runs a changed program or changed weights against the unchanged expectation."""
        write("model.mlir", program or self.program)
        write_irpa((self.weights | (weights or {})).items(), Path("weights.irpa"))
        for name, array in (*enumerate(self.inputs), ("expected", self.expected)):
            np.save(f"{name}.npy", array)
        case = {
            "id": "changed",
            "source": "model.mlir",
            "weights": {"model": "weights.irpa"},
            "inputs": [f"@{index}.npy" for index in range(len(self.inputs))],
            "expect": ["@expected.npy"],
            "tolerance": {"atol": self.allowed},
        }
        result = iree_ci("run", write("suite.yaml", json.dumps({"cases": [case]}))).case
        return result["outcome"], result["stage"]


@pytest.fixture(scope="module")
def mini():
    return Model(MINI)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_punet_mini_passes_and_the_same_module_fails_with_wrong_weights(mini):
    done = iree_ci("run", "punet-mini")
    assert (done.code, done.case["outcome"]) == (0, "pass"), done.text
    assert not done.case.get("warnings")
    assert done.case["metrics"]["tolerance_used"] < 0.5  # room for other devices
    assert done.case["metrics"]["peak_memory_bytes"] > sum(
        weight.nbytes for weight in mini.weights.values()
    )
    assert mini.run() == ("pass", "compare")
    layer, weights = "mid.0.transformer.0", mini.weights
    scale = f"{layer}.cross.value.weight_scale"
    key, value = f"{layer}.self.key.weight", f"{layer}.self.value.weight"
    kernel = "down1.downsample.weight"
    for wrong in (
        {scale: weights[scale] * 2},
        {"conv_out.weight_scale": weights["conv_out.weight_scale"] * 1.05},
        {key: weights[value], value: weights[key]},
        {kernel: weights[kernel].swapaxes(0, 1)},
    ):
        assert mini.run(weights=wrong) == ("fail", "compare"), list(wrong)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_doubling_any_one_layer_is_well_outside_the_tolerance(mini):
    scales = [name for name in mini.weights if name.endswith("weight_scale")]
    assert len(scales) > 60
    used = {
        name: mini.tolerance_used(
            Reference(MINI, (mini.weights | {name: mini.weights[name] * 2}).get)
        )
        for name in scales
    }
    assert {name: share for name, share in used.items() if share < 2} == {}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["join", "guide", "geglu", "head"])
def test_swapped_operands_are_well_outside_the_tolerance(mini, method):
    reference = Reference(MINI, mini.weights.get)
    right = getattr(reference, method)
    setattr(reference, method, lambda first, second, *rest: right(second, first, *rest))
    assert mini.tolerance_used(reference) > 2


@pytest.mark.slow
def test_another_draw_of_rounding_errors_stays_inside_the_tolerance(mini):
    for seed in range(1, 4):
        jittered = Reference(MINI, mini.weights.get, np.random.default_rng(seed))
        assert 0 < mini.tolerance_used(jittered) < 0.75


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_block_fails_with_a_wrong_attention_scale_or_swapped_operands():
    block = Model(BLOCK)
    assert block.run() == ("pass", "compare")
    rescaled = block.program.replace("1.250000000e-01 : f16", "1.767766953e-01 : f16")
    swapped = re.sub(r'(attention"\(%\d+), (%\d+), (%\d+)', r"\1, \3, \2", block.program, count=1)
    for program in (rescaled, swapped):
        assert block.run(program) == ("fail", "compare")


def test_the_real_sizes_give_the_real_signature():
    real = Params(
        widths=(320, 640, 1280), rows=128, columns=128, prompt_width=2048, pooled_width=1280
    )
    real.check()
    signature = "1x4x128x128xf16 1xf16 2x64x2048xf16 2x1280xf16 2x6xf16 1xf16 1x4x128x128xf16"
    (header,) = re.findall(r"func\.func @main.*", build(real)[0])
    assert re.findall(r"tensor<(\w+)>", header) == signature.split()


def suite_of(params):
    return write("suite.yaml", f"cases:\n  - id: it\n    generate: {{kind: punet, {params}}}\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        "part: resnet, widths: [16], rows: 5, columns: 7, precision: f16, seed: 3",
        "part: transformer, widths: 64, rows: 8, columns: 8, precision: int8, attention: fp8",
    ],
)
@pytest.mark.exhaustive
def test_other_precisions_pass(params):
    done = iree_ci("run", suite_of(params))
    assert done.case["outcome"] == "pass", done.text


@pytest.mark.slow
@pytest.mark.exhaustive
def test_punet_mini_compiles_for_mi300x():
    done = iree_ci("run", "punet-mini", "--sku", "mi300x", "--compile-only")
    assert (done.code, done.case["outcome"]) == (0, "unchecked"), done.text


@pytest.mark.slow
@pytest.mark.exhaustive
def test_its_transformer_block_compiles_for_nvidia():
    suite = suite_of("part: transformer, widths: [128], rows: 8, columns: 8")
    done = iree_ci("run", suite, "--sku", "sm_80", "--compile-only")
    assert (done.code, done.case["outcome"]) == (0, "unchecked"), done.text


@pytest.mark.slow
def test_compiling_generates_only_the_program(own_cache):
    done = iree_ci("run", suite_of("part: resnet, widths: [8], rows: 2"), "--compile-only")
    assert done.code == 0, done.text
    assert list(own_cache.rglob("resnet.mlir"))
    assert not [*own_cache.rglob("*.irpa"), *own_cache.rglob("*.npy")]


@pytest.mark.parametrize(
    ("params", "told"),
    [
        ("widht: [32]", "Did you mean 'widths'"),
        ("widths: []", "1 to 4 widths"),
        ("part: resnet", "one width"),
        ("depths: [1]", "Give 2 depths"),
        ("rows: 15", "`rows` has 15"),
        ("widths: [32, 96]", "multiple of 64"),
        ("groups: 5", "multiple of 5"),
        ("part: transformer, widths: [64], depths: [0]", "is empty"),
        ("rows: 256, columns: 256, widths: [4096]", "activations"),
        ("attention: f8", "'fp8'"),
    ],
)
def test_bad_parameters_are_refused_with_their_line(params, told):
    done = iree_ci("list", suite_of(params))
    assert done.code == 2
    assert "suite.yaml:3" in done.text
    assert told in done.text
