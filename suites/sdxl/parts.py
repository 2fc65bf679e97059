"""SDXL's parts from their definitions in diffusers and transformers, with seeded f16 weights.

Each name at the end returns a module and its example inputs, for `source: {torch: ...}`.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Part = tuple[nn.Module, tuple[Tensor, ...]]
BATCH = 2  # one image, with and without its prompt
VOCABULARY = 49408
END_OF_TEXT = VOCABULARY - 1
STEPS, STEP = 20, 5


@dataclass(frozen=True)
class Size:
    encoders: tuple[tuple[int, int], tuple[int, int]]  # the width and the layers of each
    tokens: int
    latents: tuple[int, int]  # rows and columns
    unet_widths: tuple[int, ...]
    unet_depths: tuple[int, ...]
    vae_widths: tuple[int, ...]
    resnets: int


# IREE's own SDXL tests and tuning specs are for 64 tokens and a 960x1024 image.
FULL = Size(
    ((768, 12), (1280, 32)), 64, (120, 128), (320, 640, 1280), (1, 2, 10), (128, 256, 512, 512), 2
)
MINI = Size(((64, 2), (128, 3)), 16, (16, 16), (64, 64, 128), (1, 1, 1), (32, 32, 64, 64), 1)


class WideGroupNorm(nn.GroupNorm):
    """Normalises in f32, as PyTorch does inside. IREE would sum in f16: see `group_norm`."""

    def forward(self, input: Tensor) -> Tensor:
        scale, bias = self.weight.float(), self.bias.float()
        return functional.group_norm(input.float(), self.num_groups, scale, bias, self.eps).half()


class WideLayerNorm(nn.LayerNorm):
    """Normalises in f32, for the same reason."""

    def forward(self, input: Tensor) -> Tensor:
        scale, bias = self.weight.float(), self.bias.float()
        return functional.layer_norm(input.float(), scale.shape, scale, bias, self.eps).half()


class PlainConv2d(nn.Conv2d):
    """Spells a 1x1 convolution as a matmul whose result is not transposed: see `shortcut`."""

    def forward(self, input: Tensor) -> Tensor:
        if self.kernel_size != (1, 1):
            return super().forward(input)
        mixed = self.weight.flatten(1) @ input.flatten(2) + self.bias[:, None]
        return mixed.unflatten(2, input.shape[2:])


# Each computes what the layer that it replaces does, in a form that IREE 3.14 gets right.
WORKAROUNDS = {nn.GroupNorm: WideGroupNorm, nn.LayerNorm: WideLayerNorm, nn.Conv2d: PlainConv2d}


class Calling(nn.Module):
    """Calls a model as SDXL's pipeline does."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def seeded(make: Callable[[], nn.Module]) -> nn.Module:
    """Build a model in f16, with no scale left at 1 and no bias at 0, where a fault could hide."""
    torch.set_default_dtype(torch.float16)
    model = make().requires_grad_(False)
    torch.set_default_dtype(torch.float32)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += torch.randn_like(parameter) / 10
    for layer in model.modules():
        layer.__class__ = WORKAROUNDS.get(type(layer), type(layer))
    return model


def text_encoder(size: Size, index: int) -> Part:
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

    width, layers = size.encoders[index]
    config = CLIPTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        hidden_act=("quick_gelu", "gelu")[index],
        projection_dim=width,
        eos_token_id=2,  # as SDXL's own configs have it: the largest token ends the text
    )

    def encode(model: nn.Module, tokens: Tensor) -> tuple[Tensor, ...]:
        output = model(tokens, output_hidden_states=True)
        return (output.hidden_states[-2], *([output.text_embeds] if index else []))

    model = seeded(partial((CLIPTextModel, CLIPTextModelWithProjection)[index], config))
    tokens = torch.randint(END_OF_TEXT, (BATCH, size.tokens))
    tokens[0, -1] = tokens[1, size.tokens // 2] = END_OF_TEXT
    return Calling(model, encode), (tokens,)


def unet(size: Size) -> Part:
    from diffusers import UNet2DConditionModel

    (first, _), (second, _) = size.encoders
    time_width = second // 5
    make = partial(
        UNet2DConditionModel,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=size.unet_widths,
        layers_per_block=size.resnets,
        transformer_layers_per_block=size.unet_depths,
        attention_head_dim=[width // 64 for width in size.unet_widths],  # the number of heads
        cross_attention_dim=first + second,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=time_width,
        projection_class_embeddings_input_dim=second + 6 * time_width,
    )

    def predict_noise(model: nn.Module, *inputs: Tensor) -> Tensor:
        latents, timestep, prompt, pooled, time_ids = inputs
        conditions = {"text_embeds": pooled, "time_ids": time_ids}
        return model(latents, timestep, prompt, added_cond_kwargs=conditions).sample

    pixels = [8 * side for side in size.latents]
    inputs = (
        torch.randn(BATCH, 4, *size.latents),
        torch.tensor([701.0]),
        torch.randn(BATCH, size.tokens, first + second),
        torch.randn(BATCH, second),
        torch.tensor([[*pixels, 0, 0, *pixels]] * BATCH),
    )
    return Calling(seeded(make), predict_noise), tuple(tensor.half() for tensor in inputs)


def scheduler(size: Size) -> Part:
    from diffusers import EulerDiscreteScheduler

    euler = EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        steps_offset=1,
        timestep_spacing="leading",
    )
    euler.set_timesteps(STEPS)
    euler.set_begin_index(STEP)
    euler.sigmas = euler.sigmas.tolist()  # its step branches on these, so they must be constants

    def step(euler: Any, latents: Tensor, noise: Tensor, guidance: Tensor) -> tuple[Tensor, ...]:
        """Return the latents after a guided step, and the UNet's next input."""
        euler = copy.copy(euler)  # since it counts its steps
        euler.is_scale_input_called = True
        plain, prompted = noise.chunk(2)
        guided = plain + guidance * (prompted - plain)
        latents = euler.step(guided, euler.timesteps[STEP], latents).prev_sample
        doubled = torch.cat([latents] * BATCH)
        return latents, euler.scale_model_input(doubled, euler.timesteps[STEP + 1])

    latents = torch.randn(1, 4, *size.latents) * euler.sigmas[STEP]
    inputs = latents, torch.randn(BATCH, 4, *size.latents), torch.tensor([7.5])
    return Calling(euler, step), tuple(tensor.half() for tensor in inputs)


def vae_decoder(size: Size) -> Part:
    from diffusers import AutoencoderKL

    make = partial(
        AutoencoderKL,
        down_block_types=["DownEncoderBlock2D"] * len(size.vae_widths),
        up_block_types=["UpDecoderBlock2D"] * len(size.vae_widths),
        block_out_channels=size.vae_widths,
        layers_per_block=size.resnets,
        scaling_factor=0.13025,
    )

    def decode(model: Any, latents: Tensor) -> Tensor:
        return model.decode(latents / model.config.scaling_factor).sample

    return Calling(seeded(make), decode), (torch.randn(1, 4, *size.latents).half(),)


def group_norm() -> Part:
    """Return one of the UNet's group norms as it is, without its workaround."""
    return nn.GroupNorm(32, 320).half(), (torch.randn(1, 320, 64, 64).half(),)


def large_group_norm() -> Part:
    """Return the VAE's first group norm. Neither its count nor its sum fits in f16."""
    return nn.GroupNorm(32, 512).half(), ((torch.randn(1, 512, *FULL.latents) + 0.5).half(),)


def shortcut() -> Part:
    """Return the UNet's first 1x1 convolution as it is."""
    return nn.Conv2d(320, 640, 1).half(), (torch.randn(BATCH, 320, 60, 64).half(),)


mini_text_encoder, full_text_encoder = (partial(text_encoder, size, 0) for size in (MINI, FULL))
mini_text_encoder_2, full_text_encoder_2 = (partial(text_encoder, size, 1) for size in (MINI, FULL))
mini_unet, full_unet = (partial(unet, size) for size in (MINI, FULL))
mini_scheduler, full_scheduler = (partial(scheduler, size) for size in (MINI, FULL))
mini_vae_decoder, full_vae_decoder = (partial(vae_decoder, size) for size in (MINI, FULL))
