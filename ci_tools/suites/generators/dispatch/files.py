"""Writes a dispatch's files. Stored results name these recipes, so their names are fixed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.model.tensors.tensor import Array, Tensor, read_raw, write_raw
from ci_tools.suites.generators.dispatch.description import Dispatch
from ci_tools.suites.generators.dispatch.inputs import draw
from ci_tools.suites.generators.dispatch.program import mlir_of
from ci_tools.suites.generators.dispatch.reference import bounded_result, exact_result


def write_program(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    text = mlir_of(_dispatch(params), params["function"], params["attributes"], params["preamble"])
    path.write_text(text, encoding="utf-8")


def write_argument(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    write_raw(Tensor.of(draw(_dispatch(params), params["argument"])), path)


def write_exact(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    dispatch = _dispatch(params)
    write_raw(Tensor.of(exact_result(dispatch, _arguments(dispatch, needs))), path)


def write_bounded(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    """The result and then its bound, which come from one computation."""
    dispatch = _dispatch(params)
    with path.open("wb") as stream:
        for array in bounded_result(dispatch, _arguments(dispatch, needs), params["tf32"]):
            stream.write(np.ascontiguousarray(array).view("uint8").data)


def write_part(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    write_raw(read_raw(needs[0], TensorType.parse(params["type"]), params["offset"]), path)


def _dispatch(params: dict[str, Any]) -> Dispatch:
    return msgspec.convert(params["dispatch"], Dispatch)


def _arguments(dispatch: Dispatch, paths: Sequence[Path]) -> dict[str, Array]:
    return {
        name: read_raw(path, kind).array
        for (name, kind), path in zip(dispatch.arguments.items(), paths, strict=True)
    }


RECIPES = {
    "program": write_program,
    "argument": write_argument,
    "exact": write_exact,
    "bounded": write_bounded,
    "part": write_part,
}
