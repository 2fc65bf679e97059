"""Small programs with several dispatches."""

from tests.support.cli import write

_LAYER = """\
  %e{n} = tensor.empty(%rows) : tensor<?x{k}xf32>
  %z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : tensor<?x{k}xf32>) -> tensor<?x{k}xf32>
  %{n} = linalg.matmul ins({x}, {w} : tensor<?x{j}xf32>, tensor<{j}x{k}xf32>)
      outs(%z{n} : tensor<?x{k}xf32>) -> tensor<?x{k}xf32>
"""
_EXTRA = """\
  %e0 = tensor.empty(%rows) : tensor<?x16xf32>
  %mixed = linalg.softmax dimension(1) ins(%x : tensor<?x16xf32>) outs(%e0 : tensor<?x16xf32>)
      -> tensor<?x16xf32>
"""


def network(*, extra=False, turns=3):
    """Two matmuls of dynamic height, then a softmax in a loop. `extra` puts a dispatch first."""
    return (
        "func.func @main(%x: tensor<?x16xf32>, %u: tensor<16x64xf32>, %v: tensor<64x8xf32>)"
        " -> tensor<?x8xf32> {\n"
        "  %c0 = arith.constant 0 : index\n  %c1 = arith.constant 1 : index\n"
        f"  %turns = arith.constant {turns} : index\n  %zero = arith.constant 0.0 : f32\n"
        "  %rows = tensor.dim %x, %c0 : tensor<?x16xf32>\n"
        + _EXTRA * extra
        + _LAYER.format(n=1, x="%mixed" if extra else "%x", w="%u", j=16, k=64)
        + _LAYER.format(n=2, x="%1", w="%v", j=64, k=8)
        + "  %r = scf.for %i = %c0 to %turns step %c1 iter_args(%a = %2) -> tensor<?x8xf32> {\n"
        "    %s = linalg.softmax dimension(1) ins(%a : tensor<?x8xf32>)"
        " outs(%e2 : tensor<?x8xf32>) -> tensor<?x8xf32>\n"
        "    scf.yield %s : tensor<?x8xf32>\n  }\n"
        "  return %r : tensor<?x8xf32>\n}\n"
    )


def suite(settings="", rows=24, **shape):
    """Its one case is `net/case`."""
    write("net.mlir", network(**shape))
    inputs = f"[{{random: {rows}x16xf32}}, {{random: 16x64xf32}}, {{random: 64x8xf32}}]"
    case = f"{{id: case, source: net.mlir, inputs: {inputs}, {settings}}}"
    return write("net.yaml", f"cases:\n  - {case}\n")
