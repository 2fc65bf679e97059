"""The model in NumPy. It shares only the names of the weights with the code that writes the MLIR.

A compiler may sum in any order, and round to f16 differently or not at all. With a `jitter` this
code errs as a device might, which shows how far apart two correct runs can be.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ci_tools.model.tensors.dtypes import numpy_dtype
from ci_tools.model.tensors.tensor import Array
from ci_tools.suites.generators.punet.params import FP8, Params

_F16_STEP = 2.0**-10
_FP8_RANGE = 15.0  # of queries, keys and values; it maps to the type's largest number, 240
_NORMAL_GRID = np.linspace(-8, 8, 8193)
_NORMAL_CDF = np.array([(1 + math.erf(x / math.sqrt(2))) / 2 for x in _NORMAL_GRID])


class Reference:
    """Computes the model's result. `weight` returns a weight by its name."""

    def __init__(
        self,
        params: Params,
        weight: Callable[[str], Array],
        jitter: np.random.Generator | None = None,
    ) -> None:
        self.params = params
        self._weight = weight
        self._jitter = jitter

    def run(self, inputs: Sequence[Array]) -> Array:
        wide = [np.asarray(array, "float32") for array in inputs]
        if self.params.part == "unet":
            result = self.unet(*wide)
        elif self.params.part == "resnet":
            result = self.resnet("resnet", *wide)
        else:
            result = self.transformer("transformer", wide[0], wide[1], self.params.level_depths[0])
        return result.astype("float16")

    def unet(self, *inputs: Array) -> Array:
        latents, timestep, prompt, pooled, time_ids, guidance = inputs
        depths, resnets = self.params.level_depths, self.params.resnets
        time = self.embed("time_embedding", self.waves(timestep[None], self.params.widths[0]))
        extras = np.hstack([pooled, self.waves(time_ids, self.params.time_id_width)])
        time = self.rounded(time + self.embed("text_embedding", extras))

        def block(name: str, image: Array, depth: int) -> Array:
            image = self.resnet(f"{name}.resnet", image, time)
            return self.transformer(f"{name}.transformer", image, prompt, depth) if depth else image

        def from_level(level: int, image: Array) -> Array:
            """Go down from this level, and come back up to it."""
            kept = [image]
            for index in range(resnets):
                kept.append(block(f"down{level}.{index}", kept[-1], depths[level]))
            if level + 1 < len(depths):
                small = self.conv(f"down{level + 1}.downsample", kept[-1])[:, ::2, ::2]
                large = from_level(level + 1, small).repeat(2, axis=1).repeat(2, axis=2)
                image = self.conv(f"up{level + 1}.upsample", large)
            else:
                image = block("mid.1", block("mid.0", kept[-1], depths[level]), 0)
            for index, skip in enumerate(reversed(kept)):
                image = block(f"up{level}.{index}", self.join(image, skip), depths[level])
            return image

        image = self.conv("conv_in", np.moveaxis(latents, 1, -1).repeat(2, axis=0))
        image = self.silu(self.group_norm("norm_out", from_level(0, image)))
        plain, prompted = np.moveaxis(self.conv("conv_out", image), -1, 1)
        return self.guide(plain, prompted, guidance)[None]

    def join(self, image: Array, skip: Array) -> Array:
        return np.concatenate([image, skip], axis=-1)

    def guide(self, plain: Array, prompted: Array, guidance: Array) -> Array:
        return self.rounded((1 - guidance) * plain + guidance * prompted)

    def waves(self, numbers: Array, width: int) -> Array:
        angles = numbers[..., None] * np.exp(-math.log(10000) * np.arange(0, width, 2) / width)
        return self.rounded(np.dstack([np.cos(angles), np.sin(angles)]).reshape(len(numbers), -1))

    def embed(self, name: str, x: Array) -> Array:
        return self.linear(f"{name}.linear2", self.silu(self.linear(f"{name}.linear1", x)))

    def resnet(self, name: str, image: Array, time: Array) -> Array:
        x = self.conv(f"{name}.conv1", self.silu(self.group_norm(f"{name}.norm1", image)))
        x = self.rounded(x + self.linear(f"{name}.time", self.silu(time))[:, None, None])
        x = self.conv(f"{name}.conv2", self.silu(self.group_norm(f"{name}.norm2", x)))
        bypass = image if image.shape == x.shape else self.linear(f"{name}.shortcut", image)
        return self.rounded(bypass + x)

    def transformer(self, name: str, image: Array, prompt: Array, depth: int) -> Array:
        tokens = self.group_norm(f"{name}.norm", image).reshape(len(image), -1, image.shape[-1])
        x = self.linear(f"{name}.proj_in", tokens)
        for index in range(depth):
            layer = f"{name}.{index}"
            x = self.rounded(x + self.attend(f"{layer}.self", self.layer_norm(f"{layer}.norm1", x)))
            asking = self.layer_norm(f"{layer}.norm2", x)
            x = self.rounded(x + self.attend(f"{layer}.cross", asking, prompt))
            both = self.linear(f"{layer}.ff_in", self.layer_norm(f"{layer}.norm3", x))
            x = self.rounded(x + self.linear(f"{layer}.ff_out", self.geglu(*np.split(both, 2, -1))))
        return self.rounded(image + self.linear(f"{name}.proj_out", x).reshape(image.shape))

    def attend(self, name: str, x: Array, context: Array | None = None) -> Array:
        context = x if context is None else context
        query = self.linear(f"{name}.query", x)
        key, value = (self.linear(f"{name}.{role}", context) for role in ("key", "value"))
        mixed = np.empty_like(query)
        for image in range(len(x)):
            for start in range(0, x.shape[-1], self.params.head_size):
                head = np.s_[image, :, start : start + self.params.head_size]
                mixed[head] = self.head(query[head], key[head], value[head])
        return self.linear(f"{name}.out", self.rounded(mixed))

    def head(self, query: Array, key: Array, value: Array) -> Array:
        fp8 = self.params.attention == "fp8"
        if fp8:
            query, key, value = (_through_fp8(array, _FP8_RANGE) for array in (query, key, value))
        scores = self._shaken(query / math.sqrt(query.shape[-1])) @ key.T
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        total = shares.sum(axis=1, keepdims=True)
        if fp8 and self._jitter:  # a kernel narrows these too, at points that depend on its tiles
            shares = _through_fp8(shares, 1.0)
        mixed: Array = shares @ value / total
        return mixed

    def geglu(self, value: Array, gate: Array) -> Array:
        return self.rounded(value * gate * np.interp(gate, _NORMAL_GRID, _NORMAL_CDF))

    def silu(self, x: Array) -> Array:
        return self.rounded(x * (1 + np.tanh(x / 2)) / 2)

    def layer_norm(self, name: str, x: Array) -> Array:
        return self._scale_and_shift(name, _standard(x, (2,)))

    def group_norm(self, name: str, image: Array) -> Array:
        groups = np.split(image, self.params.groups, axis=-1)
        standard = np.concatenate([_standard(group, (1, 2, 3)) for group in groups], axis=-1)
        return self._scale_and_shift(name, standard)

    def linear(self, name: str, x: Array) -> Array:
        x, weight = self._dequantised(name, x)
        return self._finish(name, x @ weight.T)

    def conv(self, name: str, image: Array) -> Array:
        image, weight = self._dequantised(name, image)
        rows, columns = image.shape[1:3]
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
        taps = (
            padded[:, y : y + rows, x : x + columns] @ weight[y, x] for y, x in np.ndindex(3, 3)
        )
        return self._finish(name, np.asarray(sum(taps)))

    def rounded(self, x: Array) -> Array:
        return self._shaken(x).astype("float16").astype("float32")

    def _shaken(self, x: Array) -> Array:
        """Add any jitter, which is at least twice the error of rounding to f16."""
        if self._jitter is None:
            return x
        return x * (1 + _F16_STEP * (2 * self._jitter.random(x.shape, dtype="float32") - 1))

    def _dequantised(self, name: str, x: Array) -> tuple[Array, Array]:
        weight = self._weight(f"{name}.weight")
        if weight.dtype == np.int8:
            step = self._weight(f"{name}.input_scale")
            fineness = 128 if self.params.precision == "int8x2" else 1
            x = np.rint((x / step).clip(-128, 127) * fineness) * (step / fineness)
            weight = weight * self._weight(f"{name}.weight_scale").reshape(
                (-1, 1) if weight.ndim == 2 else -1
            )
        return x, weight.astype("float32")

    def _finish(self, name: str, sums: Array) -> Array:
        return self.rounded(sums + self._weight(f"{name}.bias"))

    def _scale_and_shift(self, name: str, x: Array) -> Array:
        return self._finish(name, self.rounded(x) * self._weight(f"{name}.weight"))


def _standard(x: Array, axes: tuple[int, ...]) -> Array:
    mean = x.mean(axes, "float64", keepdims=True)
    deviation = np.sqrt(x.var(axes, "float64", keepdims=True) + 1e-5)
    return np.asarray((x - mean) / deviation, "float32")


def _through_fp8(x: Array, largest: float) -> Array:
    factor = 240 / largest
    narrow = (x * factor).clip(-240, 240).astype(numpy_dtype(FP8))
    return np.asarray(narrow.astype("float32") / factor)
