"""Runs a PyTorch module in wider types for the right answer, and in its own for the noise."""

import copy
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from .calls import MistakeError, as_array, make_calls
from .torch_model import Model, saved_tensors, seed_generators

_HALVES = (torch.float16, torch.bfloat16)
_NARROW: tuple[Any, ...] = (*_HALVES, torch.float32)
_CONTRACTIONS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def judge(load: Callable[[], Any], request: dict[str, Any], folder: Path) -> dict[str, Any]:
    model = Model(load)
    with torch.no_grad():
        # The module may have drawn other weights this time, from a generator that is not seeded.
        for name, exported in saved_tensors(Path(request["weights"])):
            with suppress(AttributeError):  # a constant that `forward` makes has no such name
                if not torch.equal(held := attrgetter(name)(model.module), exported):
                    held.copy_(exported)
        states = _states_of(model)
        drawn = torch.get_rng_state()
        own, limits = _InOwnTypes(), dict[Any, Any]()
        with _same_limits(limits):
            make_calls(lambda _: partial(_call, model, own), request, folder / "own.npz")
        types = [str(dtype).removeprefix("torch.") for dtype in model.result_types]
        is_random = not torch.equal(drawn, torch.get_rng_state())
        # Whatever else differed between the two runs would be taken for noise, and be tolerated.
        seed_generators()
        for layer, state in states:
            layer.__dict__ = state
        wide, not_widened = _InWiderTypes(own.wider), ""
        wide.widen(model)
        try:
            with _same_limits(limits):
                make_calls(lambda _: partial(_call, model, wide), request, folder / "exact.npz")
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            not_widened = str(error).partition("\n")[0] or type(error).__name__
            (folder / "exact.npz").symlink_to("own.npz")
    return {
        "version": str(torch.__version__),
        "types": types,
        "is_random": is_random,
        "not_widened": not_widened,
    }


def _states_of(model: Model) -> list[tuple[Any, dict[str, Any]]]:
    """Copy each layer's attributes, which `forward` may change. The parameters are shared."""
    layers = list(model.module.modules())
    copies = {id(one): one for one in (model, *layers, *model.module.parameters())}
    states = [(layer, dict(vars(layer))) for layer in layers]
    for _, state in states:
        for name, value in state.items():
            with suppress(Exception):  # such as a lock
                state[name] = copy.deepcopy(value, copies)
    return states


def _same_limits(limits: dict[Any, Any]) -> Any:
    """Have `torch.finfo` answer as in the first run, since a mask or an epsilon is not rounding."""
    finfo, calls = torch.finfo, Counter[Any]()

    def as_before(*arguments: Any, **keywords: Any) -> Any:
        place = sys._getframe(1).f_code, sys._getframe(1).f_lasti
        calls[place] += 1
        return limits.setdefault((place, calls[place]), finfo(*arguments, **keywords))

    return patch("torch.finfo", as_before)


def _call(model: Model, mode: Any, *arrays: Any) -> Any:
    """Call the module on NumPy's arrays, and write back to those that it changes."""
    if len(arrays) != len(model.examples):
        counts = f"{len(model.examples)} tensors, and the case gives {len(arrays)}"
        raise MistakeError(f"the module takes {counts}. Make them agree")
    tensors = [torch.tensor(array).to(model.examples[at].dtype) for at, array in enumerate(arrays)]
    arguments, keywords = model.arguments(tensors)
    versions = [tensor._version for tensor in tensors]
    with mode:
        results = model.module(*arguments, **keywords)
    model.result_types = [result.dtype for result in results]
    for at, tensor in enumerate(tensors):
        if tensor._version != versions[at]:
            arrays[at][...] = as_array(tensor)
    return results


def _converted(values: Any, old: tuple[Any, ...], new: Any) -> Any:
    """Convert each tensor of an `old` type among the values, and each such `dtype`."""

    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(new) if value.dtype in old else value
        return new if isinstance(value, torch.dtype) and value in old else value

    return tree_map(convert, values)


class _InOwnTypes(TorchDispatchMode):  # type: ignore[misc]
    """Sums 16-bit products in f32 and rounds once, as PyTorch does, but at the speed of f32."""

    def __init__(self) -> None:
        super().__init__()
        self._sums = Counter[bool]()  # how many it has made, by whether they were of halves

    @property
    def wider(self) -> Any:
        """Return a type that shows the error of most of its sums. f64 is slow, and large."""
        return torch.float32 if self._sums[True] > self._sums[False] else torch.float64

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket.__name__ not in (*_CONTRACTIONS, _ATTENTION):
            return operation(*args, **kwargs or {})
        own = args[0].dtype
        args, kwargs = _converted((args, kwargs or {}), _HALVES, torch.float32)
        result = operation(*args, **kwargs)
        self._sums[own in _HALVES] += tree_leaves(result)[0].numel()
        return _converted(result, (torch.float32,), own)


class _InWiderTypes(TorchDispatchMode):  # type: ignore[misc]
    """Widens each operation. `module.double()` would trip on any cast in the module's own code."""

    def __init__(self, wide: Any) -> None:
        super().__init__()
        self._wide = wide

    def widen(self, model: Model) -> None:
        """Widen what it holds and takes, since some functions check types before they reach us."""
        held = [*model.module.parameters(), *model.module.buffers(), *model.examples]
        for layer in model.module.modules():
            held += filter(torch.is_tensor, vars(layer).values())
        for tensor in held:
            tensor.data = _converted(tensor.data, _NARROW, self._wide)

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        narrow, wide = _NARROW, self._wide
        if operation._schema.is_mutable:  # it must write to the very tensor that it was given
            target = getattr(next(iter(args), None), "dtype", None)
            narrow, wide = ((*narrow, wide), target) if target in (*narrow, wide) else ((), wide)
        elif operation.is_view:
            narrow = ()
        args, kwargs = _converted((args, kwargs or {}), narrow, wide)
        return operation(*args, **kwargs)
