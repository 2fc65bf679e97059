"""Records the operations that a PyTorch module makes, and makes them again in wider types.

The gap between the two runs is taken for rounding, and is tolerated. A second call of `forward`
could differ for other reasons: a counter, a cache, a generator, the clock, or a branch on a type.
A replay runs none of the module's Python, so only the types differ.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.backends import mkldnn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

_HALVES = (torch.float16, torch.bfloat16)
_CONTRACTIONS = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


@dataclass(eq=False)
class _Slot:
    """Stands for a tensor. Only later steps refer to it, so its value goes after its last use."""

    shape: Any
    strides: tuple[int, ...]
    dtype: Any
    value: Any = None  # in the replay


class _Step(NamedTuple):
    operation: Any
    arguments: Any  # positional and keyword, with a slot for each tensor
    results: list[_Slot]


class _Call(NamedTuple):
    inputs: list[_Slot]
    steps: deque[_Step]
    results: list[_Slot]


class Recording(TorchDispatchMode):  # type: ignore[misc]
    """Makes calls in the module's own types, and can then replay each of them once, in order."""

    def __init__(self) -> None:
        super().__init__()
        self.has_own_generator = False  # whether it drew from a `torch.Generator`
        self._calls = deque[_Call]()
        self._slots = WeakIdKeyDictionary()
        self._memories: dict[Any, _Slot] = {}  # by the storage and type of a tensor from outside
        self._sums = Counter[bool]()  # how many it has made, by whether they were of halves

    def record(self, function: Callable[[], Any], inputs: Sequence[Any]) -> Any:
        """Call a function of these tensors, which returns a tuple of tensors."""
        self._calls.append(call := _Call(self._new_slots(inputs), deque(), []))
        with self, _one_dnn(enabled=False):  # or an LSTM would be one operation, which has no f64
            results = function()
        call.results.extend(map(self._slot_of, results))
        return results

    def replay(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Make the next call in wider types. Return its results, and its inputs as it left them."""
        self._slots.clear()
        self._memories.clear()
        # The type need only show the error of most of the sums. f64 is slow, and large.
        wide = torch.float32 if self._sums[True] > self._sums[False] else torch.float64
        wider = dict.fromkeys((*_HALVES, torch.float32), wide)
        wider[torch.complex64] = wide.to_complex()
        call = self._calls.popleft()
        given = (one.to(wider.get(s.dtype, s.dtype)) for one, s in zip(inputs, call.inputs))  # noqa: B905
        _fill(call.inputs, list(given))
        while call.steps:
            operation, arguments, slots = call.steps.popleft()
            args, kwargs = tree_map_only(_Slot, lambda slot: slot.value, arguments)
            if operation is not torch.ops.aten.view.dtype:
                args, kwargs = _converted((args, kwargs), wider)
            elif args[0].dtype != arguments[0][0].dtype:
                raise TypeError("it reads the bits of a float")
            _fill(slots, _converted(operation(*args, **kwargs), wider))
        return [slot.value for slot in call.results], [slot.value for slot in call.inputs]

    def __torch_dispatch__(
        self, operation: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if set(kinds) - {torch.Tensor}:
            return NotImplemented  # so that a subclass turns it into operations on plain tensors
        kwargs = kwargs or {}
        self.has_own_generator |= kwargs.get("generator") is not None
        if operation.__name__.startswith("nan_to_num") and args[0].is_floating_point():
            args = _with_own_limits(*args)
        arguments = tree_map_only(torch.Tensor, self._slot_of, (args, kwargs))
        with _one_dnn(enabled=True):
            result = self._in_own_types(operation, args, kwargs)
        if (slots := self._new_slots(result)) or operation._schema.is_mutable:
            self._calls[-1].steps.append(_Step(operation, arguments, slots))
        return result

    def _in_own_types(self, operation: Any, args: Any, kwargs: Any) -> Any:
        """Sum 16-bit products in f32 and round once, as PyTorch does, but at the speed of f32."""
        if operation.overloadpacket.__name__ not in (*_CONTRACTIONS, _ATTENTION):
            return operation(*args, **kwargs)
        own = args[0].dtype
        args, kwargs = _converted((args, kwargs), dict.fromkeys(_HALVES, torch.float32))
        result = operation(*args, **kwargs)
        self._sums[own in _HALVES] += tree_leaves(result)[0].numel()
        return _converted(result, {torch.float32: own})

    def _new_slots(self, made: Any) -> list[_Slot]:
        tensors = _tensors(made)
        for tensor in tensors:
            self._slots[tensor] = _Slot(tensor.shape, tensor.stride(), tensor.dtype)
        return [self._slots[tensor] for tensor in tensors]

    def _slot_of(self, tensor: Any) -> _Slot:
        """Return its slot. A tensor that no step made is copied now, as it may change later."""
        if tensor not in self._slots:
            steps = self._calls[-1].steps
            memory = tensor.untyped_storage(), tensor.dtype  # which other tensors may share
            if memory not in self._memories:
                copy = tensor.new_empty(0).set_(memory[0].clone())
                (self._memories[memory],) = slots = self._new_slots(copy)
                steps.append(_Step(torch.detach, ((copy,), {}), slots))
            place = self._memories[memory], tensor.shape, tensor.stride(), tensor.storage_offset()
            steps.append(_Step(torch.as_strided, (place, {}), slots := self._new_slots(tensor)))
            if tensor.is_conj():
                steps.append(_Step(torch.conj, (slots, {}), slots))
        slot: _Slot = self._slots[tensor]
        return slot


def _with_own_limits(tensor: Any, nan: Any = None, most: Any = None, least: Any = None) -> Any:
    """Spell out the arguments of `nan_to_num`, whose defaults would grow with the type."""
    limits = torch.finfo(tensor.dtype)
    return tensor, nan, limits.max if most is None else most, limits.min if least is None else least


def _fill(slots: Sequence[_Slot], made: Any) -> None:
    """Give the slots their values, laid out as when recorded, since later views count on that."""
    for slot, tensor in zip(slots, _tensors(made)):  # noqa: B905 (Python 3.9)
        slot.value = tensor
        if tensor.shape == slot.shape and tensor.stride() != slot.strides:
            slot.value = tensor.new_empty_strided(slot.shape, slot.strides).copy_(tensor)


def _tensors(values: Any) -> list[Any]:
    return list(filter(torch.is_tensor, tree_leaves(values)))


def _converted(values: Any, types: Mapping[Any, Any]) -> Any:
    """Convert each tensor of one of these types among the values, and each such `dtype`."""

    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(types[value.dtype]) if value.dtype in types else value
        return types.get(value, value) if isinstance(value, torch.dtype) else value

    return tree_map(convert, values)


@contextmanager
def _one_dnn(*, enabled: bool) -> Iterator[None]:
    before, mkldnn.enabled = mkldnn.enabled, enabled
    try:
        yield
    finally:
        mkldnn.enabled = before
