"""The inputs of onnx_models cases, which follow from the model's signature."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.util.packages import require_onnx
from ci_tools.util.process import run_process

# In a child, since a large model takes gigabytes to load. Old models list weights as inputs too.
_WRITE = """
import sys, numpy, onnx
graph = onnx.load(sys.argv[1], format="protobuf", load_external_data=False).graph
weights = {tensor.name for tensor in graph.initializer}
random = numpy.random.default_rng(0)
with open(sys.argv[2], "wb") as stream:
    for kind in (entry.type.tensor_type for entry in graph.input if entry.name not in weights):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [max(dimension.dim_value, 1) for dimension in kind.shape.dim]
        values = random.random(shape, numpy.float32)
        numpy.save(stream, numpy.asarray(values if dtype.kind == "f" else values.round(), dtype))
"""


def write_arrays(_: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    """Write an array for each input: floats in [0, 1), or 0 and 1. A dynamic dimension is 1.

    For float32 these are the values that IREE's harness draws when it runs the test alone.
    """
    require_onnx("onnx")
    finished = run_process([sys.executable, "-P", "-c", _WRITE, needs[0], path], timeout=600)
    if not finished.ok:
        problem = f"no inputs can be drawn for the model ({finished.last_line})"
        raise TensorError(f"{problem}. Check that it is an ONNX model whose inputs are tensors.")


RECIPES = {"arrays": write_arrays}
