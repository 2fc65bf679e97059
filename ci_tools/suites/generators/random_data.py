"""Seeded random inputs, and weights drawn to suit their roles, so that results are finite.

With one distribution for all, half of a batch norm's variances are negative and every result is
NaN, and scales near zero erase the input.
"""

import math
import mmap
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ci_tools.mlir.interface import parameter_types, parameter_uses
from ci_tools.model.tensors.archives import write_irpa
from ci_tools.model.tensors.dtypes import TensorError, TensorType, is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import Array, Tensor, write_raw
from ci_tools.util.files import mapped

Role = Literal["variance", "gain", "step", "offset", "matrix", "index", "zero", "integer"]

_VARIANCE = {"var", "variance", "variances", "std", "stddev", "sigma", "eps", "epsilon"}
_OFFSET = {"bias", "b", "beta", "mean", "shift", "offset"}
_GAIN = {"weight", "gamma", "gain", "g", "w", "alpha", "temperature"}
_SCALE = {"scale", "scales", "rscale"}
_INDEX = {"id", "ids", "index", "indices", "idx", "tracked", "position", "positions"}
# The role of each operand.
_OF_BATCH_NORM: Sequence[Role | None] = (None, "gain", "offset", "offset", "variance")
_OF_ROOT_OR_LOG: Sequence[Role | None] = ("variance",)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")


def _roles_of(kinds: Mapping[str, TensorType], text: mmap.mmap) -> dict[str, Role]:
    """Return each weight's role: by its use in the MLIR `text`, or else by name and shape."""
    is_quantized = any(kind.dtype.endswith("i8") for kind in kinds.values())
    roles = {name: _by_name(name, kind, is_quantized) for name, kind in kinds.items()}
    for name, role in _by_use(text).items():
        if name in kinds and not is_integer(kinds[name].dtype):
            roles[name] = role
    return roles


def _draw(role: Role, kind: TensorType, random: np.random.Generator) -> Array:
    shape, dtype = kind.shape, numpy_dtype(kind.dtype)
    values: Array
    if role == "integer":
        bounds = np.iinfo(dtype)
        values = random.integers(bounds.min, bounds.max, shape, dtype)
    elif role in ("index", "zero"):  # within any table that has two rows
        values = random.integers(0, 2 if role == "index" else 1, shape)
    elif role in ("variance", "gain", "step"):
        values = random.uniform(0.75, 1.25, shape) * (0.01 if role == "step" else 1)
    else:
        # Dividing by the number of terms in each sum keeps activations near 1 at any depth.
        spread = 0.05 if role == "offset" else 1 / math.sqrt(math.prod(shape[1:]) or 1)
        values = random.standard_normal(shape, "float32") * spread
    return np.asarray(values).astype(dtype)


def _by_name(name: str, kind: TensorType, is_quantized: bool) -> Role:
    words = [word.lower() for word in _WORD.findall(name)] or [""]
    last, is_vector = words[-1], sum(size > 1 for size in kind.shape) <= 1
    if last == "zp" or words[-2:] == ["zero", "point"]:
        return "zero"
    if is_integer(kind.dtype):
        return "index" if last in _INDEX else "integer"
    if last in _VARIANCE:
        return "variance"
    if last in _SCALE:
        return "step" if is_quantized and last != "rscale" and "norm" not in words else "gain"
    if last in _GAIN and is_vector and (len(kind.shape) <= 1 or last not in ("weight", "w")):
        return "gain"
    return "offset" if last in _OFFSET or len(kind.shape) <= 1 else "matrix"


def _by_use(text: mmap.mmap) -> dict[str, Role]:
    """Return the roles that operations imply, since exporters may only number their parameters."""
    roles: dict[str, Role] = {}
    for operation, names in parameter_uses(text):
        needs = _OF_BATCH_NORM if "norm" in operation.lower() else _OF_ROOT_OR_LOG
        roles |= {name: role for name, role in zip(names, needs, strict=False) if name and role}
    return roles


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
    """Draw as IREE's torch_models harness does, so that its goldens hold, or else by role.

    By role is needed where there is a variance, of which the harness's draws make NaN.
    """
    with mapped(needs[0]) as text:
        declared = parameter_types(text)
        kinds = {name: TensorType.parse(kind) for name, kind in declared}
        roles = _roles_of(kinds, text) if params.get("by_role") else {}
    by_role = params.get("by_role") == "always" or "variance" in roles.values()
    if not declared:
        raise TensorError(
            f"{needs[0]} declares no named parameter as MLIR text. Give it real weights."
        )
    random = np.random.default_rng(params["seed"])

    def parameters() -> Iterator[tuple[str, Array]]:
        for name, spelt in declared:
            kind = TensorType.parse(spelt)
            is_float = kind.dtype.startswith(("f", "bf"))
            if not (is_float or re.fullmatch(r"[su]?i(8|16|32|64)", kind.dtype)):
                raise TensorError(f"{name} is {kind}, which is not drawn. Give it real weights.")
            if is_float and not by_role:
                values = np.asarray(random.normal(0, 0.01, kind.shape))
                yield name, values.astype(numpy_dtype(kind.dtype))
            else:
                yield name, _draw(roles[name] if by_role else "integer", kind, random)

    write_irpa(parameters(), path)


RECIPES = {"tensor": write_tensor, "weights": write_weights}
