"""What `spec check` and `dispatches` say about a spec, on the shipped one."""

import pytest

from tests.support.cli import iree_ci, write

MATMUL = """
  %z{n} = arith.constant dense<0> : tensor<2048x{n}xi32>
  %r{n} = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w{n} : tensor<2048x1280xi8>, tensor<{n}x1280xi8>)
      outs(%z{n} : tensor<2048x{n}xi32>) -> tensor<2048x{n}xi32>
"""


@pytest.mark.slow
def test_coverage_the_largest_miss_and_the_nearest_dispatch_of_a_dead_matcher():
    results = "tensor<2048x1280xi32>, tensor<2048x8960xi32>"
    write(
        "two.mlir",
        "func.func @main(%x: tensor<2048x1280xi8>, %w1280: tensor<1280x1280xi8>,"
        f" %w8960: tensor<8960x1280xi8>) -> ({results}) {{"
        f"{MATMUL.format(n=1280)}{MATMUL.format(n=8960)}  return %r1280, %r8960 : {results}\n}}",
    )
    suite = write("two.yaml", "cases: [{id: a, source: two.mlir, spec: {family: punet}}]")
    done = iree_ci("spec", "check", suite, "--sku", "mi300x", "--json")
    (case,) = done.json
    assert case["coverage"] == pytest.approx(1 / 8)
    assert [missed["shape"] for missed in case["missed"]] == ["2048x8960x1280"]
    near = {miss["matcher"]: miss for miss in case["near_misses"]}
    wide = near["match_mmt_i8_2048x10240x1280"]
    assert wide["dispatch"] == case["missed"][0]["name"]
    assert wide["differences"] == ["it wants sizes 2048x10240x1280, not 2048x8960x1280"]
    assert near["match_attention_f16"]["differences"] == ["the case has no attention"]
    assert "of the estimated work (1 of 2 distinct dispatches" in done.stderr
    rows = iree_ci("dispatches", suite, "--sku", "mi300x", "--compile-only", "--json").json
    assert [row["matcher"] for row in rows] == [None, "match_mmt_i8_2048x1280x1280"]
    assert all(row["vgprs"] > 0 for row in rows)
