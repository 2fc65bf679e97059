"""Candidates for a GPU, compiled for real and never run."""

from pathlib import Path

import pytest

from ci_tools.tuning import tune as tuning
from ci_tools.tuning.candidates import candidates_for
from ci_tools.util.errors import NothingSelectedError
from tests.support.cli import iree_ci, write

pytestmark = pytest.mark.slow
IMAGE, FILTER = "!torch.vtensor<[2,64,16,16],f16>", "!torch.vtensor<[64,64,3,3],f16>"
TOKENS, WEIGHT = "!torch.vtensor<[2,256,128],f16>", "!torch.vtensor<[128,128],f16>"
SPLIT, HEADS = "!torch.vtensor<[2,256,2,64],f16>", "!torch.vtensor<[2,2,256,64],f16>"
INTS = "!torch.list<int>"
# As PyTorch exports them: channels first, and batch and heads apart.
MODEL = f"""
func.func @main(%image: {IMAGE}, %filter: {FILTER}, %x: {TOKENS}, %w: {WEIGHT}, %kv: {HEADS})
    -> ({IMAGE}, {SPLIT}) {{
  %none = torch.constant.none
  %false = torch.constant.bool false
  %never = torch.constant.float 0.0
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %c64 = torch.constant.int 64
  %c256 = torch.constant.int 256
  %ones = torch.prim.ListConstruct %c1, %c1 : (!torch.int, !torch.int) -> {INTS}
  %zeros = torch.prim.ListConstruct %c0, %c0 : (!torch.int, !torch.int) -> {INTS}
  %conv = torch.aten.convolution %image, %filter, %none, %ones, %ones, %ones, %false, %zeros, %c1
      : {IMAGE}, {FILTER}, !torch.none, {INTS}, {INTS}, {INTS}, !torch.bool, {INTS}, !torch.int
      -> {IMAGE}
  %linear = torch.aten.linear %x, %w, %none : {TOKENS}, {WEIGHT}, !torch.none -> {TOKENS}
  %shape = torch.prim.ListConstruct %c2, %c256, %c2, %c64
      : (!torch.int, !torch.int, !torch.int, !torch.int) -> {INTS}
  %split = torch.aten.view %linear, %shape : {TOKENS}, {INTS} -> {SPLIT}
  %q = torch.aten.transpose.int %split, %c1, %c2 : {SPLIT}, !torch.int, !torch.int -> {HEADS}
  %attended = torch.aten.scaled_dot_product_attention %q, %kv, %kv, %none, %never, %false, %none,
      %false : {HEADS}, {HEADS}, {HEADS}, !torch.none, !torch.float, !torch.bool, !torch.none,
      !torch.bool -> {HEADS}
  %merged = torch.aten.transpose.int %attended, %c1, %c2
      : {HEADS}, !torch.int, !torch.int -> {SPLIT}
  return %conv, %merged : {IMAGE}, {SPLIT}
}}
"""


def suite():
    write("unet.mlir", MODEL)
    inputs = ["2x64x16x16", "64x64x3x3", "2x256x128", "128x128", "2x2x256x64"]
    listed = ", ".join(f"{{random: {shape}xf16}}" for shape in inputs)
    return write("unet.yaml", f"cases: [{{id: unet, source: unet.mlir, inputs: [{listed}]}}]")


@pytest.mark.exhaustive
def test_each_kind_gets_a_candidate_whose_matcher_fires_on_the_model(monkeypatch):
    monkeypatch.setattr(tuning, "candidates_for", lambda op: candidates_for(op)[:1])
    done = iree_ci("tune", suite(), "--sku", "mi300x", "--compile-only", "--json")
    assert (done.code, done.json["status"], done.json["spec"]) == (0, "compiled", None), done.text
    valid = {row["op"]: row["valid"] for row in done.json["dispatches"]}
    assert valid == {"matmul": 1, "convolution": 1, "attention": 1}, done.text
    assert "3 matchers fire" in done.json["reason"]


@pytest.mark.exhaustive
def test_a_profiled_attention_with_heads_fires_on_the_model():
    options = "--batch 2 --heads 2 --queries 256 --keys 256 --head 64 --sku mi300x --compile-only"
    more = "--no-default-config --tile-config 64x64_32_sg2x1 --emit-spec specs"
    iree_ci("profile", "attention", *options.split(), *more.split())
    (spec,) = Path("specs").glob("*.mlir")
    assert "tensor<2x2x256x64xf16>" in spec.read_text()
    done = iree_ci("spec", "check", suite(), "--sku", "mi300x", "--spec", spec)
    assert (done.code, "configured 1 operation" in done.text) == (0, True), done.text


def test_attention_with_heads_agrees_with_its_reference():
    options = "--batch 2 --heads 3 --queries 5 --keys 7 --head 8 --mask causal,additive --dtype f32"
    done = iree_ci("profile", "attention", *options.split(), "--sku", "cpu", "--samples", 1)
    assert list(done.outcomes.values()) == ["pass", "pass"], done.text


NORM = """
#all = affine_map<(row, column) -> (row, column)>
#rows = affine_map<(row, column) -> (row)>
func.func @main(%x: tensor<64x512xf32>) -> tensor<64x512xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %sums = linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<64x512xf32>) outs(%zeros : tensor<64xf32>) {
  ^bb0(%a: f32, %sum: f32):
    %new = arith.addf %a, %sum : f32
    linalg.yield %new : f32
  } -> tensor<64xf32>
  %apart = util.optimization_barrier %sums : tensor<64xf32>
  %spread = linalg.generic {indexing_maps = [#all, #rows, #rows],
      iterator_types = ["parallel", "reduction"]}
      ins(%x, %apart : tensor<64x512xf32>, tensor<64xf32>) outs(%zeros : tensor<64xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %off = arith.subf %a, %b : f32
    %new = arith.addf %off, %sum : f32
    linalg.yield %new : f32
  } -> tensor<64xf32>
  %empty = tensor.empty() : tensor<64x512xf32>
  %scaled = linalg.generic {indexing_maps = [#all, #rows, #all],
      iterator_types = ["parallel", "parallel"]}
      ins(%x, %spread : tensor<64x512xf32>, tensor<64xf32>) outs(%empty : tensor<64x512xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %new = arith.divf %a, %b : f32
    linalg.yield %new : f32
  } -> tensor<64x512xf32>
  return %scaled : tensor<64x512xf32>
}
"""


def test_each_reduction_of_a_norm_is_configured_by_its_own_matcher(monkeypatch):
    """The sum's operands have the types of the first two of the other operations."""
    monkeypatch.setattr(tuning, "candidates_for", lambda op: candidates_for(op)[-1:])
    write("norm.mlir", NORM)
    path = write("norm.yaml", "cases: [{id: norm, source: norm.mlir, inputs: [64x512xf32=1]}]")
    done = iree_ci("tune", path, "--sku", "mi300x", "--compile-only", "--json")
    assert [(row["op"], row["valid"]) for row in done.json["dispatches"]] == [("reduction", 1)] * 2
    spec = Path("iree-ci-tuning/unverified.mlir")
    assert "get_consumers_of_result" in spec.read_text()
    case = iree_ci("run", path, "--sku", "mi300x", "--compile-only", "--spec", spec).case
    assert (case["outcome"], list(case["spec"]["matched"].values())) == ("unchecked", [1, 1])


def test_sums_are_left_alone_where_their_matchers_would_also_fire_in_a_softmax():
    kind = "tensor<64x512xf32>"
    last = f"%soft = linalg.softmax dimension(1) ins(%x : {kind}) outs(%empty : {kind}) -> {kind}"
    last += f"\n%both = arith.addf %soft, %scaled : {kind}\nreturn %both"
    write("norm.mlir", NORM.replace("return %scaled", last))
    path = write("norm.yaml", "cases: [{id: norm, source: norm.mlir, inputs: [64x512xf32=1]}]")
    done = iree_ci("tune", path, "--sku", "mi300x", "--compile-only")
    assert "single root op there: main_dispatch_" in done.text
    assert done.code == NothingSelectedError.exit_code
