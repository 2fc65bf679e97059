"""The inputs of torch_ops cases. The suite stores only outputs, so these must match exactly."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.tensor import Array

_SLICE = 1 << 20


def write_argument(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    if "literal" in params:
        with path.open("wb") as stream:
            np.save(stream, _literal(params["literal"]))
        return
    random = np.random.RandomState(params["seed"])  # the legacy stream, unlike default_rng's
    for count in _slices(params["drawn"]):
        random.rand(count)
    dtype, shape = np.dtype(params["dtype"]), tuple(params["shape"])
    with path.open("wb") as stream:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for count in _slices(math.prod(shape)):
            values = random.rand(count) * params["coeff"] + params["offset"]
            stream.write(values.astype(dtype).tobytes())


def _slices(total: int) -> Iterator[int]:
    return (min(_SLICE, total - start) for start in range(0, total, _SLICE))


def _literal(value: object) -> Array:
    problem = f"the argument {str(value)[:60]} is not an array of numbers. Correct `flat_args`."
    try:
        array = np.array(value)
    except ValueError as error:
        raise TensorError(problem) from error
    if array.dtype.kind not in "biuf":
        raise TensorError(problem)
    return array


RECIPES = {"argument": write_argument}
