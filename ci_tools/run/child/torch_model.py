"""A user's PyTorch module with its example inputs, and the files that hold its tensors."""

import json
import random
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .calls import MistakeError

# The names that .safetensors files have for them.
_TYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e4m3fnuz: "F8_E4M3FNUZ",
    torch.float8_e5m2: "F8_E5M2",
    torch.float8_e5m2fnuz: "F8_E5M2FNUZ",
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
}
_ALIGNMENT = 64


class Model:
    """What `NAME()` returned. IREE sees only tensors, so any other input is a constant."""

    def __init__(self, load: Callable[[], Any]) -> None:
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        make = load()
        is_function = callable(make) and not isinstance(make, (type, torch.nn.Module))
        made = make() if is_function else None
        parts: list[Any] = list(made) if isinstance(made, (tuple, list)) else []
        if len(parts) not in (2, 3) or not isinstance(parts[0], torch.nn.Module):
            raise MistakeError("name a function that returns (module, example_inputs)")
        module, examples = parts[:2]
        self.dynamic_shapes = parts[2] if parts[2:] else None
        self.module = getattr(module, "_orig_mod", module).eval()  # without any torch.compile
        self.module.register_forward_hook(lambda _, __, result: tuple(_tensors_in(result, set())))
        if isinstance(examples, Mapping):
            arguments: tuple[Any, Any] = (), dict(examples)
        else:
            arguments = tuple(examples) if isinstance(examples, (tuple, list)) else (examples,), {}
        self._leaves, self._layout = pytree.tree_flatten(arguments)
        self.examples = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        self.result_types: list[Any] = []  # of its latest call

    def arguments(self, tensors: Sequence[Any]) -> Any:
        """Return the positional and keyword arguments, with these tensors for the examples."""
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        return pytree.tree_unflatten(leaves, self._layout)


def save_tensors(tensors: Mapping[str, Any], path: Path) -> None:
    """Write a .safetensors file. That library refuses shared memory, and may not be installed."""
    header, end = {}, 0
    widest_first = sorted(tensors, key=lambda name: -tensors[name].element_size())  # to align all
    for name in widest_first:
        tensor = tensors[name]
        if tensor.dtype not in _TYPES:
            raise MistakeError(f"IREE cannot be given a tensor of {tensor.dtype}. Convert it")
        start, end = end, end + tensor.numel() * tensor.element_size()
        kind = {"dtype": _TYPES[tensor.dtype], "shape": list(tensor.shape)}
        header[name] = kind | {"data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    with path.open("wb") as stream:
        stream.write(struct.pack("<Q", len(text)) + text)
        for name in widest_first:
            flat = tensors[name].detach().resolve_conj().reshape(-1)
            stream.write(
                flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
            )


def saved_tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield what `save_tensors` wrote, one tensor at a time."""
    types = {name: dtype for dtype, name in _TYPES.items()}
    with path.open("rb") as stream:
        (length,) = struct.unpack("<Q", stream.read(8))
        for name, entry in json.loads(stream.read(length)).items():
            tensor = torch.empty(entry["shape"], dtype=types[entry["dtype"]])
            stream.readinto(tensor.reshape(-1).view(torch.uint8).numpy())
            yield name, tensor


def _tensors_in(result: Any, parents: set[int]) -> Iterator[Any]:
    """Yield every tensor in a result, also those in objects such as a KV cache."""
    if isinstance(result, torch.Tensor):
        yield result
    elif id(result) not in parents and not callable(result):
        if isinstance(result, Mapping):
            parts = list(result.values())
        elif isinstance(result, (tuple, list)):
            parts = list(result)
        else:
            is_size = isinstance(result, (torch.SymInt, torch.SymFloat, torch.SymBool))
            parts = [] if is_size else list(getattr(result, "__dict__", {}).values())
        for part in parts:
            yield from _tensors_in(part, parents | {id(result)})
