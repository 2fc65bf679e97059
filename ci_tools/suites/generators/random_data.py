"""Seeded random inputs and weights."""

import mmap
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.model.tensors.dtypes import TensorError, TensorType, is_integer, numpy_dtype
from ci_tools.model.tensors.irpa import write_irpa
from ci_tools.model.tensors.tensor import Array, Tensor, write_raw
from ci_tools.suites.generators.weight_roles import draw, roles_of

_PARAMETER = re.compile(
    rb'util\.global\b[^\n]*?#(?:stream|flow)\.parameter\.named<(?:"[^"]*"::)?"([^"]*)"[^>]*>'
    rb"\s*:\s*tensor<([^>]*)>"
)


def write_tensor(params: dict[str, Any], _: Sequence[Path], path: Path) -> None:
    write_raw(draw_tensor(params), path)


def draw_tensor(params: dict[str, Any]) -> Tensor:
    """Draw uniformly from a range, ends included. With none: standard normal, or small integers."""
    kind = TensorType.parse(params["type"])
    random = np.random.default_rng(params["seed"])
    low, high = params.get("low"), params.get("high")
    dtype = numpy_dtype(kind.dtype)
    values: Array
    if is_integer(kind.dtype):
        if low is None or high is None:
            low, high = (0, 1) if kind.dtype == "i1" else (0, 3) if "u" in kind.dtype else (-2, 1)
        try:
            values = random.integers(int(low), int(high), kind.shape, dtype, endpoint=True)
        except ValueError as error:
            raise TensorError(f"{low} to {high} does not fit {kind}. Narrow the range.") from error
    elif low is None or high is None:
        values = random.standard_normal(kind.shape, dtype="float32")
    else:
        values = random.uniform(low, high, kind.shape)
    return Tensor(np.asarray(values).astype(dtype), kind.dtype)


def write_weights(params: dict[str, Any], needs: Sequence[Path], path: Path) -> None:
    """Draws as IREE's torch_models harness does, so that its goldens hold, or else by role.

    By role is needed where there is a variance, of which the harness's draws make NaN.
    """
    with (
        needs[0].open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        declared = [(name.decode(), kind.decode()) for name, kind in _PARAMETER.findall(text)]
        kinds = {name: TensorType.parse(kind) for name, kind in declared}
        roles = roles_of(kinds, text) if params.get("by_role") else {}
    by_role = params.get("by_role") == "always" or "variance" in roles.values()
    if not declared:
        raise TensorError(
            f"{needs[0]} declares no named parameter as MLIR text. Give it real weights."
        )
    random = np.random.default_rng(params["seed"])

    def parameters() -> Iterator[tuple[str, Array]]:
        for name, spelt in declared:
            kind = TensorType.parse(spelt)
            dtype = numpy_dtype(kind.dtype)
            is_float = kind.dtype.startswith(("f", "bf"))
            is_whole = re.fullmatch(r"[su]?i(8|16|32|64)", kind.dtype)
            if by_role and (is_float or is_whole):
                yield name, draw(roles[name], kind, random)
            elif is_float:
                yield name, np.asarray(random.normal(0, 0.01, kind.shape)).astype(dtype)
            elif is_whole:
                bounds = np.iinfo(dtype)
                yield name, random.integers(bounds.min, bounds.max, kind.shape, dtype)
            else:
                raise TensorError(f"{name} is {kind}, which is not drawn. Give it real weights.")

    write_irpa(parameters(), path)


RECIPES = {"tensor": write_tensor, "weights": write_weights}
