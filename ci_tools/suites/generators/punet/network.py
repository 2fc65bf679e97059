"""SDXL's UNet, or one block of it, as MLIR. Values are f16 between layers and f32 or i32 inside."""

import math
from collections.abc import Sequence

from ci_tools.mlir.write import FunctionWriter, Node, Shape, arithmetic, conversion
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.suites.generators.punet.params import BATCH, FP8, LATENT_CHANNELS, DrawnWeight, Params

FUNCTION = "main"
SCOPE = "model"  # of the weights
_AXES = "ijkl"
_INT8_WEIGHT_SPREAD = 40.0
_SECOND_PLANE = 128  # steps of the second int8 plane in one step of the first
_FP8_STEP = 1 / 16
_FP8_LARGEST = 240.0

# For layers that read the residual stream, which no norm has brought back to size 1.
_STREAM_GAIN, _STREAM_REACH = 0.6, 7.0
# SiLU, GEGLU and attention each shrink their input, and the next layer makes up for it.
_RESTORING_GAIN = 1.5


class _Layers(FunctionWriter):
    """Writes layers into a function, and records the weights that they load.

    `gain` is the size of a layer's output over that of its input, and `reach` is the input that
    maps to 127. Both only scale the random weights, so that values stay near 1.
    """

    def __init__(self, params: Params) -> None:
        super().__init__(compact=True)
        self.params = params
        self.parameters: list[DrawnWeight] = []

    def module(self, name: str, result: Node) -> str:
        declared = (
            f'util.global private @{weight.name} = #stream.parameter.named<"{SCOPE}"::'
            f'"{weight.name}"> : tensor<{weight.type}>'
            for weight in self.parameters
        )
        return "\n".join((*declared, "", self.text(name, result)))

    def load(self, parameter: DrawnWeight) -> Node:
        self.parameters.append(parameter)
        kind = parameter.type
        return self.emit(f"util.global.load @{parameter.name} : $T", kind.shape, kind.dtype)

    def rearrange(self, indices: str, x: Node, **sizes: int) -> Node:
        """Transpose, and broadcast along new axes."""
        return self.generic(indices, [x], x.dtype, (), **sizes)

    def formula(self, operands: Sequence[Node], steps: Sequence[str], dtype: str = "f16") -> Node:
        """Apply f32 steps to each element of %x, %y, ... Lower ranks are aligned at the end."""
        axes = _AXES[: len(operands[0].shape)]
        terms = ",".join(axes[len(axes) - len(operand.shape) :] for operand in operands)
        return self.indexed_formula(f"{terms}->{axes}", operands, steps, dtype)

    def indexed_formula(
        self, indices: str, operands: Sequence[Node], steps: Sequence[str], dtype: str = "f16"
    ) -> Node:
        body, names = [], {}
        for operand, given, name in zip(operands, "abcd", "xyzw", strict=False):
            if operand.dtype == "f32":
                names[f"%{name}"] = f"%{given}"
            else:
                body.append(f"%{name} = {conversion(f'%{given}', operand.dtype, 'f32')}")
        for step in steps:
            result, operation, *inputs = (names.get(word, word) for word in step.split())
            body.append(f"{result} = {operation} {', '.join(inputs)} : f32")
        if dtype != "f32":
            narrowing = "arith.fptosi" if dtype == "i8" else "arith.truncf"
            value = body[-1].split()[0] if body else "%a"
            body.append(f"%narrow = {narrowing} {value} : f32 to {dtype}")
        return self.generic(indices, operands, dtype, body)

    def number(self, value: float) -> str:
        return self.scalar(value, "f32")

    def add(self, x: Node, y: Node) -> Node:
        return self.formula([x, y], ["%total arith.addf %x %y"])

    def silu(self, x: Node) -> Node:
        steps = [
            "%negated arith.negf %x",
            "%power math.exp %negated",
            f"%divisor arith.addf %power {self.number(1)}",
            "%silu arith.divf %x %divisor",
        ]
        return self.formula([x], steps)

    def geglu(self, x: Node) -> Node:
        steps = [
            f"%scaled arith.mulf %y {self.number(math.sqrt(0.5))}",
            "%erf math.erf %scaled",
            f"%twice arith.addf %erf {self.number(1)}",
            f"%share arith.mulf %twice {self.number(0.5)}",
            "%gelu arith.mulf %y %share",
            "%gated arith.mulf %x %gelu",
        ]
        return self.formula(self.halves(x, len(x.shape) - 1), steps)

    def sinusoids(self, x: Node, width: int) -> Node:
        """Turn each number in a row into `width` cosines and sines."""
        half = width // 2
        rate = self._numbers([10000 ** (-at / half) for at in range(half)])
        cosines, sines = (
            self.indexed_formula(
                "ij,k->ijk", [x, rate], ["%angle arith.mulf %x %y", f"%wave math.{wave} %angle"]
            )
            for wave in ("cos", "sin")
        )
        return self.join_axes(self.concat(cosines, sines), 1)

    def layer_norm(self, name: str, x: Node) -> Node:
        return self._affine(name, self._standardise(x, "ijk", "ij"))

    def group_norm(self, name: str, image: Node) -> Node:
        grouped = self.split_axis(self.join_axes(image, 1), 2, self.params.groups)
        standard = self.join_axes(self._standardise(grouped, "ijkl", "ik"), 2)
        return self._affine(name, self.split_axis(standard, 1, image.shape[1]))

    def linear(self, name: str, x: Node, width: int, gain: float = 1, reach: float = 5) -> Node:
        """Multiply by a transposed weight. Conditioning, with one row per image, stays in f16."""
        int8 = self.params.precision != "f16" and len(x.shape) > 2
        x, weight, scales = self._operands(name, x, (width, x.shape[-1]), gain, reach, int8=int8)
        wide = "i32" if int8 else "f32"
        body = [
            f"%x = {conversion('%a', x.dtype, wide)}",
            f"%y = {conversion('%b', x.dtype, wide)}",
            f"%product = {arithmetic('mul', wide)} %x, %y : {wide}",
            f"%total = {arithmetic('add', wide)} %sum, %product : {wide}",
        ]
        rows = _AXES[: len(x.shape) - 1]
        sums = self.generic(f"{rows}r,nr->{rows}n", [x, weight], wide, body)
        return self._rescale(name, sums, scales)

    def conv(
        self, name: str, x: Node, width: int, gain: float = 1, reach: float = 5, stride: int = 1
    ) -> Node:
        """Write a 3x3 convolution, with channels last."""
        int8 = self.params.precision != "f16"
        shape = (3, 3, x.shape[-1], width)
        x, weight, scales = self._operands(name, x, shape, gain, reach, int8=int8)
        batch, rows, columns, _ = x.shape
        # A stride of 2 never reads the far border, and IREE 3.14 refuses to pad it for AMD GPUs.
        padded = self.pad(x, (1, 2), 1, 2 - stride)
        shape, wide = (batch, rows // stride, columns // stride, width), "i32" if int8 else "f32"
        steps = f"dilations = dense<1> : tensor<2xi64>, strides = dense<{stride}> : tensor<2xi64>"
        sums = self.contraction("conv_2d_nhwc_hwcf", [padded, weight], shape, wide, steps)
        return self._rescale(name, sums, scales)

    def attention(self, query: Node, key: Node, value: Node) -> Node:
        heads = query.shape[-1] // self.params.head_size
        operands = [
            self.rearrange("bthd->bhtd", self.split_axis(tensor, 2, heads))
            for tensor in (query, key, value)
        ]
        scale = self.params.head_size**-0.5
        if self.params.attention == "f16":
            mixed = self._attend(operands, scale, "f16")
        else:
            narrow = [self._to_fp8(operand) for operand in operands]
            mixed = self._attend(narrow, scale * _FP8_STEP**2, "f32")
            mixed = self.formula([mixed], [f"%scaled arith.mulf %x {self.number(_FP8_STEP)}"])
        mixed = self.join_axes(self.rearrange("bhtd->bthd", mixed), 2)
        if self.params.precision != "int8x2":
            return mixed
        # IREE 3.14 would fuse the split into planes with the attention, and then fail on GPUs.
        return self.emit(f"util.optimization_barrier {mixed.name} : $T", mixed.shape, mixed.dtype)

    def _attend(self, operands: Sequence[Node], scale: float, dtype: str) -> Node:
        """Write attention in MLIR's generic form, as its own syntax differs between releases."""
        result = self.empty(operands[0].shape, dtype)
        names = ", ".join(
            [*(operand.name for operand in operands), self.scalar(scale, dtype), result.name]
        )
        types = ", ".join([*(operand.type for operand in operands), dtype, result.type])
        maps = self.indexing_maps("bhmndt", ["bhmd", "bhtd", "bhtn", "", "bhmn"])
        lines = [
            f'"iree_linalg_ext.attention"({names}) ({{',
            "^bb0(%score: f32):",
            "  iree_linalg_ext.yield %score : f32",
            f"}}) {{{maps}}} : ({types}) -> $T",
        ]
        return self.emit("\n".join(lines), result.shape, dtype)

    def _to_fp8(self, x: Node) -> Node:
        steps = [f"%steps arith.mulf %x {self.number(1 / _FP8_STEP)}"]
        return self.formula([x], steps + self._clamp("%steps", -_FP8_LARGEST, _FP8_LARGEST), FP8)

    def _clamp(self, value: str, low: float, high: float) -> list[str]:
        return [
            f"%raised arith.maximumf {value} {self.number(low)}",
            f"%clamped arith.minimumf %raised {self.number(high)}",
        ]

    def _operands(
        self, name: str, x: Node, shape: Shape, gain: float, reach: float, *, int8: bool
    ) -> tuple[Node, Node, list[Node]]:
        """Return a product's input and weight, and the scales that undo their quantisation."""
        self.lines.append(f"// {name}")
        width = shape[0] if len(shape) == 2 else shape[-1]
        size = gain / math.sqrt(math.prod(shape) / width)
        if not int8:
            return x, self._normal(f"{name}.weight", shape, "f16", 0, size), []
        weight = self._normal(f"{name}.weight", shape, "i8", 0, _INT8_WEIGHT_SPREAD)
        input_scale = self._scale(f"{name}.input_scale", (), reach / 127)
        weight_scale = self._scale(f"{name}.weight_scale", (width,), size / _INT8_WEIGHT_SPREAD)
        return self._quantise(x, input_scale), weight, [input_scale, weight_scale]

    def _quantise(self, x: Node, scale: Node) -> Node:
        """Round to int8. Two planes double the batch: the rounded values, then what is left."""
        steps = ["%steps arith.divf %x %y", *self._clamp("%steps", -128, 127)]
        steps.append("%whole math.roundeven %clamped")
        if self.params.precision == "int8":
            return self.formula([x, scale], steps, "i8")
        steps += [
            "%taken arith.mulf %whole %z",
            "%rest arith.subf %clamped %taken",
            "%stretched arith.mulf %rest %w",
            "%plane math.roundeven %stretched",
        ]
        axes = _AXES[: len(x.shape)]
        operands = [x, scale, self._numbers([0, 1]), self._numbers([1, _SECOND_PLANE])]
        return self.join_axes(
            self.indexed_formula(f"{axes},,p,p->p{axes}", operands, steps, "i8"), 0
        )

    def _rescale(self, name: str, sums: Node, scales: Sequence[Node]) -> Node:
        bias = self._normal(f"{name}.bias", sums.shape[-1:], "f16", 0, 0.2)
        if not scales:
            return self.add(sums, bias)
        if self.params.precision == "int8x2":
            steps = [f"%rest arith.mulf %y {self.number(1 / _SECOND_PLANE)}"]
            sums = self.formula(self.halves(sums, 0), [*steps, "%total arith.addf %x %rest"], "f32")
        steps = [
            "%scale arith.mulf %y %z",
            "%real arith.mulf %x %scale",
            "%biased arith.addf %real %w",
        ]
        return self.formula([sums, *scales, bias], steps)

    def _standardise(self, x: Node, axes: str, kept: str) -> Node:
        """Bring values to mean 0 and variance 1 over the axes that are not kept."""
        count = math.prod(
            size for axis, size in zip(axes, x.shape, strict=True) if axis not in kept
        )
        share = self.number(1 / count)
        total = self.indexed_formula(f"{axes}->{kept}", [x], ["%total arith.addf %sum %x"], "f32")
        centre = [f"%mean arith.mulf %y {share}", "%centred arith.subf %x %mean"]
        steps = ["%square arith.mulf %centred %centred", "%total arith.addf %sum %square"]
        squares = self.indexed_formula(f"{axes},{kept}->{kept}", [x, total], centre + steps, "f32")
        steps = [
            f"%variance arith.mulf %z {share}",
            f"%safe arith.addf %variance {self.number(1e-5)}",
            "%inverse math.rsqrt %safe",
            "%standard arith.mulf %centred %inverse",
        ]
        indices = f"{axes},{kept},{kept}->{axes}"
        return self.indexed_formula(indices, [x, total, squares], centre + steps)

    def _affine(self, name: str, x: Node) -> Node:
        weight = self._normal(f"{name}.weight", x.shape[-1:], "f16", 1, 0.2)
        bias = self._normal(f"{name}.bias", x.shape[-1:], "f16", 0, 0.2)
        steps = ["%scaled arith.mulf %x %y", "%biased arith.addf %scaled %z"]
        return self.formula([x, weight, bias], steps)

    def _numbers(self, values: Sequence[float]) -> Node:
        literals = ", ".join(f"{value:.9e}" for value in values)
        return self.emit(f"arith.constant dense<[{literals}]> : $T", (len(values),), "f32")

    def _normal(self, name: str, shape: Shape, dtype: str, centre: float, spread: float) -> Node:
        return self.load(DrawnWeight(name, TensorType(shape, dtype), "normal", centre, spread))

    def _scale(self, name: str, shape: Shape, centre: float) -> Node:
        """Load a scale. No two are alike, so that using one for another shows."""
        return self.load(DrawnWeight(name, TensorType(shape, "f32"), "uniform", centre, centre / 4))


def build(params: Params) -> tuple[str, list[DrawnWeight]]:
    """Return the program's text, and the weights that it declares."""
    network = _Network(params)
    inputs = [network.argument(name, kind) for name, kind in params.inputs.items()]
    if params.part == "unet":
        result = network.unet(*inputs)
    elif params.part == "resnet":
        result = network.resnet("resnet", inputs[0], inputs[1], params.widths[0])
    else:
        result = network.transformer("transformer", inputs[0], inputs[1], params.level_depths[0])
    return network.module(FUNCTION, result), network.parameters


class _Network(_Layers):
    def unet(self, *inputs: Node) -> Node:
        latents, timestep, prompt, pooled, time_ids, guidance = inputs
        params = self.params
        levels = list(enumerate(zip(params.widths, params.level_depths, strict=True)))
        time = self._conditioning(timestep, pooled, time_ids)

        def stage(name: str, x: Node, width: int, depth: int) -> Node:
            x = self.resnet(f"{name}.resnet", x, time, width)
            return self.transformer(f"{name}.transformer", x, prompt, depth) if depth else x

        x = self.rearrange("chw->bhwc", self.join_axes(latents, 0), b=BATCH)
        skips = [self.conv("conv_in", x, params.widths[0])]
        for level, (width, depth) in levels:
            if level:
                name, x = f"down{level}.downsample", skips[-1]
                skips.append(self.conv(name, x, x.shape[-1], _STREAM_GAIN, _STREAM_REACH, stride=2))
            for index in range(params.resnets):
                skips.append(stage(f"down{level}.{index}", skips[-1], width, depth))
        x = stage("mid.0", skips[-1], *levels[-1][1])
        x = stage("mid.1", x, params.widths[-1], 0)
        for level, (width, depth) in reversed(levels):
            for index in range(params.resnets + 1):
                x = stage(f"up{level}.{index}", self.concat(x, skips.pop()), width, depth)
            if level:
                x = self._upsample(f"up{level}.upsample", x)
        x = self.silu(self.group_norm("norm_out", x))
        return self._guide(self.conv("conv_out", x, LATENT_CHANNELS), guidance)

    def resnet(self, name: str, x: Node, time: Node, width: int) -> Node:
        inner = self.silu(self.group_norm(f"{name}.norm1", x))
        inner = self.conv(f"{name}.conv1", inner, width, _RESTORING_GAIN, reach=4)
        shift = self.linear(f"{name}.time", self.silu(time), width)
        inner = self.indexed_formula("ijkl,il->ijkl", [inner, shift], ["%total arith.addf %x %y"])
        inner = self.silu(self.group_norm(f"{name}.norm2", inner))
        inner = self.conv(f"{name}.conv2", inner, width, _RESTORING_GAIN, reach=4)
        if x.shape[-1] != width:
            pixels = self.join_axes(x, 1)
            pixels = self.linear(f"{name}.shortcut", pixels, width, _STREAM_GAIN, _STREAM_REACH)
            x = self.split_axis(pixels, 1, x.shape[1])
        return self.add(x, inner)

    def transformer(self, name: str, image: Node, prompt: Node, depth: int) -> Node:
        width = image.shape[-1]
        x = self.join_axes(self.group_norm(f"{name}.norm", image), 1)
        x = self.linear(f"{name}.proj_in", x, width)
        for layer in (f"{name}.{index}" for index in range(depth)):
            normed = self.layer_norm(f"{layer}.norm1", x)
            x = self.add(x, self._attention_layer(f"{layer}.self", normed, normed))
            normed = self.layer_norm(f"{layer}.norm2", x)
            x = self.add(x, self._attention_layer(f"{layer}.cross", normed, prompt))
            normed = self.layer_norm(f"{layer}.norm3", x)
            gated = self.geglu(self.linear(f"{layer}.ff_in", normed, 8 * width))
            x = self.add(x, self.linear(f"{layer}.ff_out", gated, width))
        x = self.linear(f"{name}.proj_out", x, width, _STREAM_GAIN, _STREAM_REACH)
        return self.add(image, self.split_axis(x, 1, image.shape[1]))

    def _attention_layer(self, name: str, x: Node, context: Node) -> Node:
        width = x.shape[-1]
        # The more keys, the sharper the scores must be for the result not to be their plain mean.
        sharpness = math.log(context.shape[1] + 1) ** 0.25 * 0.9
        query = self.linear(f"{name}.query", x, width, sharpness)
        key = self.linear(f"{name}.key", context, width, sharpness)
        value = self.linear(f"{name}.value", context, width)
        mixed = self.attention(query, key, value)
        return self.linear(f"{name}.out", mixed, width, _RESTORING_GAIN, reach=3)

    def _conditioning(self, timestep: Node, pooled: Node, time_ids: Node) -> Node:
        params = self.params
        steps = self.sinusoids(self.rearrange("t->bt", timestep, b=BATCH), params.widths[0])
        extras = self.concat(pooled, self.sinusoids(time_ids, params.time_id_width))
        embedded = []
        for name, x in (("time_embedding", steps), ("text_embedding", extras)):
            hidden = self.silu(self.linear(f"{name}.linear1", x, params.time_width, gain=1.5))
            embedded.append(self.linear(f"{name}.linear2", hidden, params.time_width))
        return self.add(*embedded)

    def _upsample(self, name: str, x: Node) -> Node:
        doubled = self.rearrange("bhwc->bhuwvc", x, u=2, v=2)
        doubled = self.join_axes(self.join_axes(doubled, 3), 1)
        return self.conv(name, doubled, x.shape[-1], _STREAM_GAIN, _STREAM_REACH)

    def _guide(self, noise: Node, guidance: Node) -> Node:
        plain, prompted = self.halves(noise, 0)
        steps = [
            "%pull arith.subf %y %x",
            "%scaled arith.mulf %z %pull",
            "%guided arith.addf %x %scaled",
        ]
        return self.indexed_formula("bhwc,bhwc,b->bchw", [plain, prompted, guidance], steps)
