"""A user's PyTorch module with its example inputs, and the files that hold its tensors."""

import copy
import inspect
import json
import random
import struct
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy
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
_TRACEABLE = (torch.Tensor, int, float, str, type(None))  # the inputs that torch.export takes


class Model:
    """What `NAME()` returned. IREE sees only tensors, so any other input is a constant."""

    def __init__(self, load: Callable[[], Any]) -> None:
        # No export takes this path, which gives other values where the input is padded.
        torch.backends.mha.set_fastpath_enabled(False)
        _seed_generators()
        make = load()
        is_function = callable(make) and not isinstance(make, (type, torch.nn.Module))
        made = make() if is_function else make
        parts: list[Any] = list(made) if is_function and isinstance(made, (tuple, list)) else []
        if len(parts) not in (2, 3) or not isinstance(parts[0], torch.nn.Module):
            kinds = ", ".join(type(part).__name__ for part in parts)
            found = f"({kinds})" if parts else type(made).__name__
            problem = f"it returns {found}" if is_function else "it is not a function"
            raise MistakeError(f"{problem}. Name a function that returns (module, example_inputs)")
        shapes = parts[2] if parts[2:] else None  # where a name stands for any size, as for ONNX
        self.dynamic_shapes = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, shapes)
        self.module = getattr(parts[0], "_orig_mod", parts[0])  # without any torch.compile
        refuse_torchscript(self.module)
        self.module.eval()
        # The module is given each other object, such as a KV cache, as a list of its tensors.
        self._given, self._given_layout = pytree.tree_flatten(_bound(self.module, parts[1]))
        opened = [one if isinstance(one, _TRACEABLE) else _tensors_in(one) for one in self._given]
        self._leaves, self._layout = pytree.tree_flatten(self._given_layout.unflatten(opened))
        self.module.register_forward_pre_hook(self._with_objects, prepend=True, with_kwargs=True)
        self.module.register_forward_hook(lambda _, __, result: tuple(_tensors_in(result)))
        self.examples = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        if any(map(is_lazy, (*self.module.parameters(), *self.module.buffers()))):
            arguments, keywords = self.arguments([one.detach().clone() for one in self.examples])
            with torch.no_grad():
                self.module(*arguments, **keywords)  # its first call gives the weights their sizes
        _seed_generators()

    def arguments(self, tensors: Sequence[Any]) -> Any:
        """Return the positional and keyword arguments, with these tensors for the examples."""
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        return pytree.tree_unflatten(leaves, self._layout)

    def _with_objects(self, _: Any, *arguments: Any) -> Any:
        """Replace each list that stands for an object by a copy of it that holds those tensors."""
        leaves = self._given_layout.flatten_up_to(arguments)
        for at, example in enumerate(self._given):
            if not isinstance(example, _TRACEABLE):
                tensors = zip(map(id, _tensors_in(example)), leaves[at])  # noqa: B905 (Python 3.9)
                leaves[at] = copy.deepcopy(example, dict(tensors))
        return self._given_layout.unflatten(leaves)


def refuse_torchscript(module: Any) -> None:
    """Raise if torch.export could not take it. That does take a traced layer in a plain module."""
    for name, layer in module.named_modules():
        if isinstance(layer, torch.jit.RecursiveScriptModule if name else torch.jit.ScriptModule):
            what = f"its layer {name!r}" if name else "the module"
            fix = "Give the torch.nn.Module that it was made from, or its export to ONNX"
            raise MistakeError(f"{what} is TorchScript, which torch.export cannot read. {fix}")


def _seed_generators() -> None:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def _bound(module: Any, examples: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the examples as `forward`'s arguments, or as its only one if they fit only so."""
    readings: list[Any] = [((examples,), {})]
    if isinstance(examples, Mapping):
        readings.insert(0, ((), dict(examples)))
    elif isinstance(examples, (tuple, list)):
        readings.insert(0, (tuple(examples), {}))
    if type(examples) is tuple or (readings[1:] and not examples):  # these have one meaning
        del readings[1:]
    problems = []
    for arguments, keywords in readings:
        try:
            inspect.signature(module.forward).bind(*arguments, **keywords)
        except TypeError as error:
            problems.append(error)
        else:
            return arguments, keywords
    name = type(module).__name__
    raise MistakeError(f"the example inputs do not fit {name}.forward: {problems[0]}")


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


def _tensors_in(value: Any, parents: tuple[int, ...] = ()) -> list[Any]:
    """List every tensor in a value, also those in objects such as a KV cache."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        if value.node.has_hint():  # it is a size
            return []
        problem = "the module returns a number, as from .item(), which would go unchecked"
        raise MistakeError(f"{problem}. Return it as a tensor")
    if id(value) in parents or callable(value):
        return []
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, (tuple, list, deque, ValuesView)):
        parts = list(value)
    else:
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        names = (name for name in slots if not name.startswith("__"))
        parts = [getattr(value, name, None) for name in names]
        parts += getattr(value, "__dict__", {}).values()
    return [tensor for part in parts for tensor in _tensors_in(part, (*parents, id(value)))]
