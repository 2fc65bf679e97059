"""A fault that rounding hides on the device shows when the flow phase is evaluated in f64."""

import json
from pathlib import Path

import numpy as np
import pytest

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.folding import Folded
from ci_tools.judge.precision import WIDE
from ci_tools.mlir.parse import Module
from ci_tools.model.tensors.tensor import Tensor
from tests.support import faults
from tests.support.cli import iree_ci, write
from tests.support.programs import suite

PASS = "CloneProducersIntoDispatchRegionsPass"
RIGHT, WRONG = "1.250000e-01", "1.259770e-01"


def layers(element, bias, activation=""):
    """Three matmuls, each of which adds `%bias` and applies an activation from %x to %y."""
    kind = f"tensor<64x64x{element}>"
    lines = [f"%zero = arith.constant dense<0.0> : {kind}", bias.replace("KIND", kind)]
    for n in range(3):
        lines += [
            f"%m{n} = linalg.matmul ins(%v{n}, %w : {kind}, {kind}) outs(%zero : {kind}) -> {kind}",
            f"%x{n} = arith.addf %m{n}, %bias : {kind}",
            f"%v{n + 1} = {activation or 'math.tanh'} %x{n} : {kind}",
        ]
    body = "\n".join(lines)
    head = f"func.func @f(%v0: {kind}, %w: {kind}) -> {kind}"
    source = write("model.mlir", f"{head} {{\n{body}\nreturn %v3 : {kind}\n}}")
    inputs = [{"random": f"64x64x{element}", "low": -high, "high": high} for high in (4, 0.25)]
    return {"source": str(source), "inputs": inputs}


def spoilt():
    plan = write("plan", f"dispatch-creation {PASS}")
    case = layers("f16", f"%bias = arith.constant dense<{RIGHT}> : KIND")
    return case, ("--toolchain", faults.spoiling_toolchain("tools", plan, RIGHT, WRONG))


@pytest.mark.slow
def test_a_fault_within_the_tolerance_fails_also_from_the_cache_and_a_bundle():
    case, tools = spoilt()
    assert iree_ci("run", suite(case)).case["outcome"] == "pass"
    iree_ci("bundle", suite(case), *tools, "--out", "made.zip")
    for words in ((suite(case), *tools), (suite(case), *tools), ("--bundle", "made.zip", *tools)):
        found = iree_ci("run", *words).case
        assert (found["outcome"], found["stage"], found["cause"]) == ("fail", "compare", "mismatch")
        assert found["reason"].startswith("a pass between the input and flow phases")
    own = case | {"tolerance": {"atol": 0.05}}
    assert iree_ci("run", suite(own), *tools).case["outcome"] == "pass"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_triage_names_the_pass_of_a_hidden_fault():
    case, tools = spoilt()
    iree_ci("triage", suite(case), *tools, "--out", "out")
    culprit = json.loads(Path("out/triage.json").read_text())["culprit"]
    assert culprit == {"phase": "dispatch-creation", "pass": PASS}


@pytest.mark.slow
@pytest.mark.parametrize(("element", "activation"), [("f16", ""), ("bf16", "math.roundeven")])
def test_a_constant_that_the_compiler_folds_in_16_bits_is_no_fault(element, activation):
    bias = """\
%third = arith.constant dense<0.3333> : KIND
%large = arith.constant dense<9.0> : KIND
%sum = arith.addf %large, %third : KIND
%bias = arith.subf %sum, %large : KIND"""
    found = iree_ci("run", suite(layers(element, bias, activation))).case
    assert found["outcome"] == "pass" and not found.get("warnings")


SCALED = """\
module {
  util.func public @f(%x: tensor<4xf32>, %s: tensor<4xf32>) -> tensor<4xf32> {
    %number = arith.constant 1.000000e-01 : f64
    %three = arith.constant dense<3.000000e+00> : tensor<4xf32>
    %e = tensor.empty() : tensor<4xf32>
    %y = linalg.generic {indexing_maps = [MAP, MAP, MAP], iterator_types = ["parallel"]} \
ins(%x, DIVISOR : tensor<4xf32>, tensor<4xf32>) outs(%e : tensor<4xf32>) {
    ^bb0(%a: f32, %b: f32, %out: f32):
      %tenth = arith.truncf %number : f64 to f32
      %scale = arith.divf %tenth, %b : f32
      %r = arith.mulf %a, %scale : f32
      linalg.yield %r : f32
    } -> tensor<4xf32>
    util.return %y : tensor<4xf32>
  }
}""".replace("MAP", "affine_map<(d0) -> (d0)>")


@pytest.mark.parametrize(("divisor", "least", "most"), [("%s", 0, 1e-12), ("%three", 1e-8, 1e-5)])
def test_only_what_depends_on_no_input_may_be_folded(divisor, least, most):
    module = Module.parse(SCALED.replace("DIVISOR", divisor))
    inputs = [Tensor.of(np.full(4, value, "float32")) for value in (1.7, 3)]
    exact, *others = (
        Evaluator(module, precision).call("f", inputs).results[0].array
        for precision in (WIDE, *(Folded(module, direction) for direction in (0, 1, -1)))
    )
    assert least <= np.abs(np.array(others) / exact - 1).max() < most
