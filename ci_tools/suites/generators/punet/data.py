"""The model's seeded weights and inputs."""

import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.punet.params import Params

# Guidance multiplies rounding noise, so it is lower than the 7.5 that makes good pictures.
_CHOSEN_INPUTS = {
    "timestep": [601],
    "guidance": [1.5],
    "time_ids": [[768, 512, 16, 32, 896, 640], [1024, 960, 0, 8, 832, 1216]],
}


@dataclass(frozen=True)
class Parameter:
    """A weight, and how to draw it: `centre` plus `spread` times noise."""

    name: str
    type: TensorType
    noise: Literal["normal", "uniform"]
    centre: float
    spread: float


def draw_weight(parameter: Parameter, seed: int) -> Array:
    random, kind = _stream(parameter.name, seed), parameter.type
    noise: Array
    if parameter.noise == "normal":
        noise = random.standard_normal(kind.shape, dtype="float32")
    else:
        noise = random.uniform(-1, 1, kind.shape)
    values = parameter.centre + parameter.spread * noise
    if kind.dtype == "i8":
        values = np.clip(np.rint(values), -127, 127)
    return np.asarray(values).astype(numpy_dtype(kind.dtype))


def draw_input(name: str, params: Params) -> Array:
    if name in _CHOSEN_INPUTS:
        return np.array(_CHOSEN_INPUTS[name], "float16")
    return _stream(name, params.seed).standard_normal(params.inputs[name].shape).astype("float16")


def _stream(name: str, seed: int) -> np.random.Generator:
    """One per name, so that any tensor can be drawn without those before it."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
