"""Exports the models that judging.py plants faults in.

    python benchmarks/export_models.py FOLDER

It needs torch, iree-turbine, diffusers, transformers, jax and onnxscript. The int8 model is
downloaded from Hugging Face. The others are public definitions with seeded weights, scaled down.
"""

import shutil
import sys
from pathlib import Path

import diffusers
import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from iree.turbine import aot


class FirstOutput(torch.nn.Module):
    """Calls one method of a model, and returns a plain tensor."""

    def __init__(self, model: torch.nn.Module, method: str = "forward") -> None:
        super().__init__()
        self.model, self.method = model.eval(), method

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return getattr(self.model, self.method)(*inputs, return_dict=False)[0]


class Causal(FirstOutput):
    """Gives a language model its mask, since IREE cannot import the code that would make one."""

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        length = inputs[0].shape[1]
        return super().forward(inputs[0], torch.ones(1, 1, length, length).tril().bool())


def save(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path) -> None:
    aot.externalize_module_parameters(module)
    aot.save_module_parameters(path.with_suffix(".irpa"), module)
    text = str(aot.export(module, args=inputs).mlir_module)
    path.write_text(text.replace("torch.aten.concat ", "torch.aten.cat "))


def unet(folder: Path) -> None:
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=64,
    ).half()
    inputs = (torch.randn(1, 4, 32, 32), torch.ones(1), torch.randn(1, 16, 64))
    save(FirstOutput(model), tuple(value.half() for value in inputs), folder / "unet.mlir")


def vae(folder: Path, dtype: torch.dtype = torch.float16) -> None:
    model = diffusers.AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    ).to(dtype)
    latents = torch.randn(1, 4, 32, 32, dtype=dtype)
    save(FirstOutput(model, "decode"), (latents,), folder / f"{folder.name}.mlir")


def vae_f32(folder: Path) -> None:
    """The f16 one sums its group norms in f16, and so is wrong with no fault planted."""
    vae(folder, torch.float32)


def language(folder: Path) -> None:
    config = transformers.LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=2,
        num_attention_heads=4,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).half()
    save(Causal(model), (torch.zeros(1, 64, dtype=torch.int64),), folder / "language.mlir")


def classifier(folder: Path) -> None:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = FirstOutput(transformers.ResNetForImageClassification(config))
    image = torch.randn(2, 3, 96, 96)
    torch.onnx.export(model.eval(), (image,), folder / "classifier.onnx", external_data=False)


def int8(folder: Path) -> None:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    shutil.copy(model, folder / "int8.onnx")


def from_jax(folder: Path) -> None:
    random = np.random.default_rng(0)

    def dense(x: jax.Array, width: int) -> jax.Array:
        weight = random.normal(0, x.shape[-1] ** -0.5, (x.shape[-1], width)).astype("float32")
        return x @ weight + random.normal(0, 0.1, width).astype("float32")

    def encoder(x: jax.Array) -> jax.Array:
        for _ in range(2):
            normed = jax.nn.standardize(x)
            query, key, value = (dense(normed, 128) for _ in range(3))
            x += jax.nn.softmax(query @ jnp.swapaxes(key, 1, 2) / 128**0.5) @ value
            x += dense(jax.nn.gelu(dense(jax.nn.standardize(x), 256)), 128)
        return x

    lowered = jax.jit(encoder).lower(jnp.zeros((2, 96, 128), "float32"))
    (folder / "from_jax.mlir").write_text(lowered.as_text())


if __name__ == "__main__":
    for export in (unet, vae, vae_f32, language, classifier, int8, from_jax):
        torch.manual_seed(0)
        (own := Path(sys.argv[1], export.__name__)).mkdir(parents=True, exist_ok=True)
        if not any(own.glob(f"{export.__name__}.[mo]*")):
            export(own)
