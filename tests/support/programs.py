"""Small programs, specs and suites that many tests need."""

from pathlib import Path

import yaml

from tests.support.cli import write

CASES = Path(__file__).parent.parent / "data" / "cases"
DOUBLE = """
func.func @double(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
SPLIT = """
func.func @double(%x: tensor<4xf32>) -> tensor<4xf32> {
  %n = arith.negf %x : tensor<4xf32>
  %b = util.optimization_barrier %n : tensor<4xf32>
  %y = arith.subf %x, %b : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
BROKEN = """
func.func @broken(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %y : tensor<4xf32>
}
"""
RIGHT = {"source": "double.mlir", "inputs": ["4xf32=1 2 3 4"], "expect": ["4xf32=2 4 6 8"]}
WRONG = RIGHT | {"expect": ["4xf32=2 4 6 9"]}


def suite(*cases, path="suite.yaml", **top):
    """Writes a suite called `demo`, with double.mlir and broken.mlir beside it."""
    folder = Path(path).absolute().parent
    write(folder / "double.mlir", DOUBLE)
    write(folder / "broken.mlir", BROKEN)
    named = [{"id": f"c{index}", **case} for index, case in enumerate(cases)]
    return write(path, yaml.safe_dump({"name": "demo", **top, "cases": named}, sort_keys=False))


def spec_text(*, matches="linalg.generic", also="", config='"tuned"', name="note", modern=True):
    """A spec with one live matcher, unless told otherwise, and one that never fires."""
    handle, param = "!transform.any_op", "!transform.any_param"
    matchers = "".join(
        f"""
  transform.named_sequence @{matcher}(%op: {handle} {{transform.readonly}}) -> ({handle}, {param}) {{
    transform.match.operation_name %op ["{operation}"] : {handle}
    {also}
    %config = transform.param.constant {config} -> {param}
    transform.yield %op, %config : {handle}, {param}
  }}"""
        for matcher, operation in (
            ("match_live", matches),
            ("match_dead", "linalg.pooling_nhwc_max"),
        )
    )
    entry = "attributes {iree_codegen.tuning_spec_entrypoint}" if modern else ""
    return f"""module attributes {{transform.with_named_sequence}} {{
  // A comment with a brace {{ and a pair, @a -> @b.
  transform.named_sequence @apply(%op: {handle} {{transform.readonly}},
                                  %config: {param} {{transform.readonly}}) {{
    transform.annotate %op "{name}" = %config : {handle}, {param}  // why not
    transform.yield
  }}{matchers}
  transform.named_sequence @__kernel_config(%root: {handle} {{transform.consumed}}) -> {handle} {entry} {{
    %result = transform.foreach_match in %root
        // @match_commented_out -> @apply,
        @match_dead -> @apply,
        @match_live -> @apply : ({handle}) -> {handle}
    transform.yield %result : {handle}
  }}
}}
"""
