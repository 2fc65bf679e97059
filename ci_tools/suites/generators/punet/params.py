"""The parameters of `generate: {kind: punet}`, and the seeded weights and inputs that follow."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from ci_tools.model.tensors.dtypes import TensorType, numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.util.errors import UsageError

BATCH = 2  # without the prompt, and with it
LATENT_CHANNELS = 4
_TIME_IDS = 6
FP8 = "f8E4M3FNUZ"
_MOST_LEVELS = 4
_MOST_ACTIVATIONS = 1 << 24

Width = Annotated[int, Meta(ge=2, le=4096)]
Side = Annotated[int, Meta(ge=1, le=256)]

# Guidance multiplies rounding noise, so it is lower than the 7.5 that makes good pictures.
_CHOSEN_INPUTS = {
    "timestep": [601],
    "guidance": [1.5],
    "time_ids": [[768, 512, 16, 32, 896, 640], [1024, 960, 0, 8, 832, 1216]],
}


class Params(Struct, frozen=True, forbid_unknown_fields=True):
    part: Literal["unet", "resnet", "transformer"] = "unet"
    widths: tuple[Width, ...] = (32, 128)  # channels at each level; a block takes one
    depths: tuple[Annotated[int, Meta(ge=0, le=10)], ...] = ()  # transformer layers at each level
    resnets: Annotated[int, Meta(ge=1, le=4)] = 1  # per level on the way down
    rows: Side = 16
    columns: Side = 16
    groups: Side = 8
    head_size: Side = 64
    prompt_tokens: Side = 64
    prompt_width: Width = 128
    pooled_width: Width = 80
    time_id_width: Width = 8
    # Of matmuls and convolutions. With int8, the least difference between two correct runs flips
    # some roundings, which flip more in the next layer, until the runs are several percent apart.
    # int8x2 also multiplies what rounding left over, as a second int8 plane, so a flip cancels out.
    precision: Literal["int8x2", "int8", "f16"] = "int8x2"
    attention: Literal["f16", "fp8"] = "f16"
    seed: Annotated[int, Meta(ge=0)] = 0

    @property
    def level_depths(self) -> tuple[int, ...]:
        """Return each level's depth. As in SDXL, by default the first has no attention."""
        first = 0 if self.part == "unet" and len(self.widths) > 1 else 1
        return self.depths or (first, *[1] * (len(self.widths) - 1))

    @property
    def time_width(self) -> int:
        return 4 * self.widths[0]

    @property
    def has_attention(self) -> bool:
        return self.part != "resnet" and any(self.level_depths)

    @property
    def inputs(self) -> dict[str, TensorType]:
        image = (BATCH, self.rows, self.columns, self.widths[0])
        prompt = (BATCH, self.prompt_tokens, self.prompt_width)
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            "unet": {
                "latents": (1, LATENT_CHANNELS, self.rows, self.columns),
                "timestep": (1,),
                "prompt": prompt,
                "pooled": (BATCH, self.pooled_width),
                "time_ids": (BATCH, _TIME_IDS),
                "guidance": (1,),
            },
            "resnet": {"image": image, "time": (BATCH, self.time_width)},
            "transformer": {"image": image, "prompt": prompt},
        }
        return {name: TensorType(shape, "f16") for name, shape in shapes[self.part].items()}

    def check(self) -> None:
        levels = len(self.widths)
        most = _MOST_LEVELS if self.part == "unet" else 1
        if not 1 <= levels <= most:
            wanted = f"1 to {most} widths" if most > 1 else "one width, as in `widths: [640]`"
            raise UsageError(f"`widths` has {levels} items. Give a {self.part} {wanted}.")
        if len(self.level_depths) != levels:
            raise UsageError(f"`depths` and `widths` differ in length. Give {levels} depths.")
        if self.part == "transformer" and not self.has_attention:
            raise UsageError("a transformer of depth 0 is empty. Give `depths: [1]` or more.")
        halvings = 1 << (levels - 1)
        _need_multiple("rows", self.rows, halvings, "each level halves it")
        _need_multiple("columns", self.columns, halvings, "each level halves it")
        _need_multiple("widths", self.widths[0], 2, "it holds cosines and sines")
        _need_multiple("time_id_width", self.time_id_width, 2, "it holds cosines and sines")
        for level, (width, depth) in enumerate(zip(self.widths, self.level_depths, strict=True)):
            _need_multiple("widths", width, self.groups, "it is split into `groups`")
            if depth and self.part != "resnet":
                _need_multiple("widths", width, self.head_size, "it is split by `head_size`")
            if (
                size := (BATCH * self.rows * self.columns * width) >> 2 * level
            ) > _MOST_ACTIVATIONS:
                problem = f"level {level} has {size:,} activations, over {_MOST_ACTIVATIONS:,}"
                raise UsageError(f"{problem}. Lower `rows`, `columns` or `widths`.")


@dataclass(frozen=True)
class DrawnWeight:
    """A weight, and how to draw it: `centre` plus `spread` times noise."""

    name: str
    type: TensorType
    noise: Literal["normal", "uniform"]
    centre: float
    spread: float


def draw_weight(parameter: DrawnWeight, seed: int) -> Array:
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


def _need_multiple(key: str, value: int, unit: int, why: str) -> None:
    if value % unit:
        raise UsageError(f"`{key}` has {value}, but {why}. Use a multiple of {unit}.")


def _stream(name: str, seed: int) -> np.random.Generator:
    """Return a name's own stream, so that any tensor can be drawn without those before it."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])
