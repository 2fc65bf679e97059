"""A case with nothing to compare with gets a judge that is independent of the compiler."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from ci_tools.judge.frontends import ONNX_REFERENCE, ONNX_RUNTIME, Frontend
from ci_tools.model.results import Comparison
from ci_tools.run.comparing import mismatch
from ci_tools.run.judged import Judgement
from tests.support.cli import iree_ci, write
from tests.support.programs import CASES, suite

DOUBLE = {"source": "double.mlir", "inputs": ["4xf32=1 2 3 4"]}
# IREE 3.14 imports this mode of DepthToSpace wrongly for a block size of 3.
DEPTH_TO_SPACE = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[1,9,2,2] x) => (float[1,1,6,6] y) <float[1] bias = {0.5}> {
  moved = DepthToSpace <blocksize = 3, mode = "CRD"> (x)
  y = Add(moved, bias)
}
"""
LOOKUP = """
func.func @lookup(%table: tensor<3xf32>, %at: tensor<i32>) -> tensor<f32> {
  %i = tensor.extract %at[] : tensor<i32>
  %index = arith.index_cast %i : i32 to index
  %x = tensor.extract %table[%index] : tensor<3xf32>
  %y = tensor.from_elements %x : tensor<f32>
  return %y : tensor<f32>
}
"""


def run(program, *inputs, options=(), **keys):
    write("model.mlir", program)
    return iree_ci("run", suite({"source": "model.mlir", "inputs": [*inputs], **keys}), *options)


def test_each_result_names_its_judge():
    cases = [DOUBLE, DOUBLE | {"reference": "none"}, DOUBLE | {"reference": "cpu"}]
    done = iree_ci("run", suite(*cases, DOUBLE | {"expect": ["4xf32=2 4 6 8"]}))
    assert list(done.outcomes.values()) == ["pass", "unchecked", "pass", "pass"]
    by_default, none, cpu, given = (case["judge"] for case in done.cases.values())
    assert (by_default, none, given) == ("the NumPy evaluator", "", "the suite's expected values")
    assert cpu.startswith("the compiler itself")


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("loop_update", ["4xf32=1 2 3 4", "i32=3"]),
        ("barrier_alias", ["4xf32=1 2 3 4"]),
    ],
)
def test_a_fault_that_every_compile_shares_is_red(name, inputs):
    done = run((CASES / f"{name}.mlir").read_text(), *inputs)
    assert (done.case["outcome"], done.case["cause"]) == ("fail", "mismatch")


@pytest.mark.slow
def test_onnx_runtime_sees_a_wrong_import_also_in_the_imported_file():
    onnx.save(onnx.parser.parse_model(DEPTH_TO_SPACE), "model.onnx")
    importer = Path(sys.executable).with_name("iree-import-onnx")
    subprocess.run([importer, "model.onnx", "-o", "imported.mlir"], check=True)
    inputs = [{"random": "1x9x2x2xf32"}]
    cases = ({"source": source, "inputs": inputs} for source in ("model.onnx", "imported.mlir"))
    for case in iree_ci("run", suite(*cases)).cases.values():
        assert case["outcome"] == "fail" and case["judge"].startswith("ONNX Runtime")
        assert "The fault is in the import" in case["reason"]


@pytest.mark.slow
def test_without_onnx_runtime_a_wrong_import_is_still_red(monkeypatch, own_cache):
    monkeypatch.setattr(
        Frontend, "version", property(lambda self: self is not ONNX_RUNTIME and "1")
    )
    onnx.save(onnx.parser.parse_model(DEPTH_TO_SPACE), "model.onnx")
    case = iree_ci(
        "run", suite({"source": "model.onnx", "inputs": [{"random": "1x9x2x2xf32"}]})
    ).case
    assert case["outcome"] == "fail" and case["judge"].startswith("ONNX's reference")


@pytest.mark.slow
def test_xla_judges_stablehlo_and_the_evaluator_says_when_it_stands_in(monkeypatch, own_cache):
    program = (CASES / "gather_clamp.mlir").read_text()
    table = "5x2xf32=1 2 3 4 5 6 7 8 9 10"
    case = run(program, table, "3x1xi32=4 7 -2").case
    assert case["outcome"] == "fail" and case["judge"].startswith("XLA")
    assert "reads out of bounds" in case["reason"]
    monkeypatch.setattr(Frontend, "version", None)
    case = run(program, table, "3x1xi32=4 0 2").case
    assert case["outcome"] == "pass" and "XLA is not installed" in case["judge"]


def test_a_read_out_of_bounds_is_reported_and_given_no_value():
    assert run(LOOKUP, "3xf32=1 2 3", "i32=2").case["outcome"] == "pass"
    case = run(LOOKUP, "3xf32=1 2 3", "i32=3").case
    assert case["outcome"] == "fail" and not case["comparisons"]
    assert "tensor.extract at model.mlir:4 reads out of bounds" in case["reason"]
    assert case["location"]["line"] == 4
    copy = write("other/model.mlir", LOOKUP).absolute()  # whose judgement is in the cache
    case = run(LOOKUP, "3xf32=1 2 3", "i32=3", source=str(copy)).case
    assert case["location"] == {"file": str(copy), "line": 4}


def test_a_frontend_that_the_machine_killed_is_asked_again(monkeypatch, own_cache):
    def judged_by(script):
        frontend = Frontend("XLA", "numpy", "jax", script)
        monkeypatch.setattr("ci_tools.run.judging.FRONTENDS", {"": frontend})
        monkeypatch.setattr("ci_tools.run.judging.XLA", frontend)
        return iree_ci("run", suite(DOUBLE)).case

    assert judged_by("import os; os.kill(os.getpid(), 9)")["cause"] == "memory"
    assert judged_by("results = [inputs[0] * 3]")["cause"] == "mismatch"


def test_what_a_case_gives_in_vain_is_named():
    right = DOUBLE | {"expect": ["4xf32=2 4 6 8"]}
    keys = ({"tolerance": {"dtype": "f16", "atol": 0}}, {"compile_only": True})
    done = iree_ci("run", suite(*(right | more for more in keys)))
    other_type, compiled = (case["reason"] for case in done.cases.values())
    assert "the tolerance for f16 fits no result" in other_type
    assert "`compile_only` leaves its inputs" in compiled
    assert "s). Reports: " in done.text


def test_a_sum_in_too_narrow_a_type_fails_and_is_named():
    write("model.mlir", (CASES / "f16_accumulator.mlir").read_text())
    iree_ci("init", "model.mlir")
    write("suite.yaml", Path("suite.yaml").read_text().replace("f16}", "f16, low: 0.5, high: 1}"))
    case = iree_ci("run", "suite.yaml").case
    assert case["outcome"] == "fail" and "keeps a sum of 4,096 terms in f16" in case["reason"]


def test_a_narrow_sum_is_not_blamed_for_an_error_that_it_cannot_explain():
    judgement = Judgement(narrow_sum=("a narrow sum", 100.0), limits={"result 0 0": (0, 1)})
    for used, cause in ((7.0, "a narrow sum"), (700.0, "")):
        wrong = Comparison(0, False, "4xf16", "is wrong", wrong=1, tolerance_used=used)
        assert mismatch((wrong,), (), judgement).likely_cause == cause


def test_a_sine_may_be_approximate_near_zero_and_for_a_large_angle():
    program = """
    func.func @f(%x: tensor<64xf32>, %y: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
      %near = math.sin %x : tensor<64xf32>
      %far = math.sin %y : tensor<64xf32>
      return %near, %far : tensor<64xf32>, tensor<64xf32>
    }"""
    inputs = ({"random": "64xf32", "low": -most, "high": most} for most in (1e-4, 1e4))
    assert run(program, *inputs).case["outcome"] == "pass"


@pytest.mark.slow
def test_onnx_runtime_is_not_trusted_where_it_is_wrong_or_random(monkeypatch, own_cache):
    header = '<ir_version: 8, opset_import: ["" : 17]> main (float[64] x) => (float[64] y)'
    dropout = "<float share = {0.5}, bool trains = {1}> { y = Dropout(x, share, trains) }"
    for name, graph in (("dropout", dropout), ("negate", "{ y = Neg(x) }")):
        onnx.save(onnx.parser.parse_model(f"{header} {graph}"), f"{name}.onnx")
    wrong = replace(ONNX_RUNTIME, script=ONNX_RUNTIME.script + "results[0] += 1")
    monkeypatch.setattr("ci_tools.run.judging.ONNX_RUNTIME", wrong)
    inputs = [{"random": "64xf32"}]
    cases = ({"source": source, "inputs": inputs} for source in ("dropout.onnx", "negate.onnx"))
    both = suite(*cases)
    with monkeypatch.context() as patch:  # the machine's fault, which must not settle the tie
        killed = replace(ONNX_REFERENCE, script="import os; os.kill(os.getpid(), 9)")
        patch.setattr("ci_tools.run.judging.ONNX_REFERENCE", killed)
        assert [*iree_ci("run", both).cases.values()][1]["cause"] == "memory"
    random, outvoted = iree_ci("run", both).cases.values()
    assert random["outcome"] == "pass" and "it draws random numbers" in random["judge"]
    assert outvoted["outcome"] == "pass" and outvoted["judge"].startswith("ONNX's reference")


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"inputs": ["4xf32=0"]}, "Give inputs and weights that lead to other values"),
        ({"expect": ["4xf32=2 4 6 8"], "tolerance": {"atol": 10}}, "all zeros would pass"),
        ({"tolerance": {"psnr": 1}}, "all zeros would pass"),
    ],
)
def test_a_check_that_zeros_would_pass_is_no_pass(keys, remedy):
    case = iree_ci("run", suite(DOUBLE | keys)).case
    assert case["outcome"] == "unchecked" and remedy in case["reason"]


def test_an_unknown_operation_is_no_pass(monkeypatch, own_cache):
    from ci_tools.judge import evaluator, interpreter  # noqa: F401 (fills the registry)

    monkeypatch.delitem(interpreter.OPERATIONS, "arith.addf")
    case = iree_ci("run", suite(DOUBLE)).case
    assert case["outcome"] == "unchecked" and "arith.addf at double.mlir:2" in case["reason"]


def test_a_tolerance_for_floats_does_not_reach_the_ids_beside_them():
    program = """
    func.func @f(%x: tensor<2xf32>, %i: tensor<2xi32>) -> (tensor<2xf32>, tensor<2xi32>) {
      return %x, %i : tensor<2xf32>, tensor<2xi32>
    }"""
    inputs, expect = ["2xf32=1", "2xi32=30000 15000"], ["2xf32=1", "2xi32=30257 14900"]
    for tolerance, outcome in (({}, "fail"), ({"output": 1}, "pass")):
        done = run(program, *inputs, expect=expect, tolerance={"rtol": 0.01} | tolerance)
        assert done.case["outcome"] == outcome


def test_a_bundle_holds_the_judged_values(monkeypatch, own_cache):
    iree_ci("bundle", suite(DOUBLE), "--sku", "cpu", "--out", "cases.bundle")
    monkeypatch.setattr(
        "ci_tools.run.judging.Judging.write", lambda *_: pytest.fail("judged again")
    )
    case = iree_ci("run", "--bundle", "cases.bundle", "--cache-dir", "empty").case
    assert (case["outcome"], case["judge"]) == ("pass", "the NumPy evaluator")
    assert iree_ci("run", "suite.yaml").case["outcome"] == "pass"  # and so does the cache


def test_state_and_arguments_written_in_place_are_judged():
    program = """
    util.global private mutable @total = dense<0.0> : tensor<4xf32>
    func.func @add(%x: tensor<4xf32>) -> tensor<4xf32> {
      %old = util.global.load @total : tensor<4xf32>
      %new = arith.addf %old, %x : tensor<4xf32>
      util.global.store %new, @total : tensor<4xf32>
      return %new : tensor<4xf32>
    }"""
    write("model.mlir", program)
    calls = [{"inputs": [{"use": "x"}], "results": ["x"], "repeat": 3}, {"inputs": ["4xf32=1"]}]
    case = {"source": "model.mlir", "values": {"x": "4xf32=1 2 3 4"}, "calls": calls}
    done = iree_ci("run", suite(case), "--save-outputs", "saved")
    assert done.case["outcome"] == "pass" and len(done.case["comparisons"]) == 2
    assert np.load("saved/demo/c0/output_1.npy").tolist() == [5, 9, 13, 17]


def drafted_inputs(program):
    write("model.mlir", program)
    iree_ci("init", "model.mlir")
    done = iree_ci("run", "suite.yaml")
    assert done.case["outcome"] == "pass", json.dumps(done.case["reason"])
    return [value["file"]["params"] for value in done.case["case"]["inputs"]]


def test_a_draft_gives_data_its_whole_range_and_indices_what_fits():
    program = """
    func.func @f(%table: tensor<100xi32>, %at: tensor<64xi32>) -> tensor<64xi32> {
      %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%at : tensor<64xi32>) {
      ^bb0(%i: i32):
        %index = arith.index_cast %i : i32 to index
        %x = tensor.extract %table[%index] : tensor<100xi32>
        linalg.yield %x : i32
      } -> tensor<64xi32>
      return %y : tensor<64xi32>
    }"""
    table, at = drafted_inputs(program)
    assert (table["low"], table["high"], at["low"], at["high"]) == (-(2**31), 2**31 - 1, 0, 63)


def test_a_draft_runs_with_f64_and_widens_integers_that_would_show_nothing():
    program = """
    func.func @f(%x: tensor<4xf64>, %i: tensor<64xi32>) -> (tensor<4xf32>, tensor<64xi32>) {
      %narrow = arith.truncf %x : tensor<4xf64> to tensor<4xf32>
      %y = math.exp %narrow : tensor<4xf32>
      %eight = arith.constant dense<8> : tensor<64xi32>
      %j = arith.shrsi %i, %eight : tensor<64xi32>
      return %y, %j : tensor<4xf32>, tensor<64xi32>
    }"""
    assert drafted_inputs(program)[1]["high"] == 2**31 - 1


@pytest.mark.slow
def test_xla_judges_a_function_that_another_calls():
    program = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = call @negate(%x) : (tensor<2xf32>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }
    func.func @negate(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = stablehlo.negate %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    case = run(program, "2xf32=1 2", function="negate").case
    assert case["outcome"] == "pass" and case["judge"].startswith("XLA")


def test_a_draft_has_sizes_that_the_model_accepts_and_finite_results():
    program = """
    func.func @f(%x: tensor<?x?xf32>) -> tensor<2x40xf32> {
      %part = tensor.extract_slice %x[0, 0] [2, 40] [1, 1] : tensor<?x?xf32> to tensor<2x40xf32>
      %y = math.log %part : tensor<2x40xf32>
      return %y : tensor<2x40xf32>
    }"""
    (given,) = drafted_inputs(program)
    assert given["type"] == "4x64xf32" and given["low"] > 0


@pytest.mark.slow
def test_a_large_dispatch_is_verified_in_a_process_of_its_own(monkeypatch):
    monkeypatch.setattr("ci_tools.run.dispatches.verify.check_dispatch", None)
    program = """
    func.func @f(%x: tensor<2048x1024xf32>) -> tensor<2048x1024xf32> {
      %y = math.exp %x : tensor<2048x1024xf32>
      return %y : tensor<2048x1024xf32>
    }"""
    done = run(program, {"random": "2048x1024xf32"}, verify="dispatches", reference="none")
    (check,) = done.case["dispatch_checks"]
    assert (check["verdict"], check["compared"]) == ("right", 2048 * 1024)


def test_an_argument_whose_memory_iree_reuses_is_a_warning():
    program = """
    func.func @f(%x: tensor<4xf32>, %y: tensor<2xf32>) -> tensor<4xf32> {
      %z = tensor.insert_slice %y into %x[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
      %w = arith.addf %z, %z : tensor<4xf32>
      return %w : tensor<4xf32>
    }"""
    case = run(program, "4xf32=1 2 3 4", "2xf32=7 8").case
    assert case["outcome"] == "pass"
    assert case["warnings"] == [
        "input 0 is written in place, although the program does not write it"
    ]


@pytest.mark.slow
def test_the_draft_of_a_quantised_model_also_verifies_each_dispatch():
    program = """
    func.func @f(%x: tensor<64xf32>) -> tensor<64xf32> {
      %scale = arith.constant dense<7.3> : tensor<64xf32>
      %a = arith.mulf %x, %scale : tensor<64xf32>
      %b = math.roundeven %a : tensor<64xf32>
      %c = arith.mulf %b, %scale : tensor<64xf32>
      %d = math.roundeven %c : tensor<64xf32>
      %e = arith.mulf %d, %scale : tensor<64xf32>
      %f = math.roundeven %e : tensor<64xf32>
      return %f : tensor<64xf32>
    }"""
    iree_ci("init", write("model.mlir", program))
    case = iree_ci("run", "suite.yaml").case
    assert case["outcome"] == "pass" and case["dispatch_checks"]
