"""Chooses random inputs that show something, by trying them on the evaluator.

Dynamic sizes are ones that the model accepts. Integers take their type's whole range, unless that
is out of bounds somewhere. Floats take a range on which the results are finite, and not constant.
"""

import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from ci_tools.judge.evaluator import Evaluator
from ci_tools.judge.values import OutOfBoundsError, UndefinedBehaviourError, UnsupportedError
from ci_tools.model.tensors.dtypes import TensorError, TensorType, bits_of, is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.suites.draft.outline import Slot
from ci_tools.suites.generators.random_data import draw_tensor
from ci_tools.util import cancel

Entry = dict[str, Any]  # the keys of a suite's random value

# For the first axis of a tensor that has several, and for the other dynamic axes.
_SIZES = ((4, 16), (16, 16), (4, 64), (4, 224), (4, 4), (1, 16), (1, 224), (1, 1))
_FLOAT_RANGES = ((0.1, 0.9), (1.1, 4), (-100, 100))
_FEW = 16  # elements, which may well be sizes or counts
_SATURATING = ("math.exp", "math.sin", "math.cos", "linalg.softmax", "iree_linalg_ext.attention")


class _Score(IntEnum):
    OUT_OF_BOUNDS = 0
    INVALID = 1
    NOT_FINITE = 2
    CONSTANT = 3
    TELLING = 4


class InputSearch:
    """Searches for one function's inputs. `given` has a tensor for each that is known already."""

    def __init__(self, slots: Sequence[Slot], given: Sequence[Tensor | None]) -> None:
        self._slots, self._given = slots, given
        self._open = [index for index, tensor in enumerate(given) if tensor is None]
        self.entries = self._start(_SIZES[0], 0)
        self._score, self._seconds = _Score.INVALID, np.inf

    @property
    def is_telling(self) -> bool:
        return self._score == _Score.TELLING

    def search(self, load: Callable[[], Evaluator], function: str) -> None:
        """Improve `entries`. They are usable at every moment, so this may be cut short."""
        self._load, self._function = load, function
        is_dynamic = any(None in (self._slots[index].sizes or ()) for index in self._open)
        starts = [
            self._start(sizes, low)
            for sizes in _SIZES[: None if is_dynamic else 1]
            for low in (0, 1)
        ]
        if not any(self._take(start, _Score.NOT_FINITE) for start in starts):
            return
        floats = [index for index in self._open if "low" not in self.entries[index]]
        for low, high in _FLOAT_RANGES[:2] if floats else ():
            if self._score == _Score.NOT_FINITE:
                self._take(self._with_range(floats, low, high), _Score.CONSTANT)
        for index in self._open:
            if index not in floats:
                self._widen(index)
        if floats and not self.is_telling:
            self._take(self._with_range(floats, *_FLOAT_RANGES[2]), _Score.TELLING)

    def _start(self, sizes: tuple[int, int], low: int) -> dict[int, Entry]:
        """Return narrow ranges: 0 and 1 are safe as indices, and 1 and 2 as divisors."""
        entries: dict[int, Entry] = {}
        for index in self._open:
            declared, dtype = self._slots[index].sizes or (), self._slots[index].dtype or ""
            shape = [sizes[1] if size is None else size for size in declared]
            if len(declared) > 1 and declared[0] is None:
                shape[0] = sizes[0]
            entries[index] = {"random": str(TensorType(tuple(shape), dtype))}
            if is_integer(dtype):
                least = low if bits_of(dtype) > 2 and dtype != "i1" else 0
                entries[index] |= {"low": least, "high": least + 1}
        return entries

    def _widen(self, index: int) -> None:
        kind, least = TensorType.parse(self.entries[index]["random"]), self.entries[index]["low"]
        if kind.dtype == "i1":
            return
        bits, is_signed = bits_of(kind.dtype), not kind.dtype.startswith("u")
        bits = min(bits, 8) if kind.size < _FEW else bits
        # A suite's range is read as floats, which cannot hold the last 64-bit integers.
        top = 2 ** (bits - is_signed) - 1 if bits < 64 else 9 * 10**18
        whole = self._with_range([index], -top - (bits < 64) if is_signed else 0, top)
        score = self._try(whole)
        is_no_better = _Score.OUT_OF_BOUNDS < score <= self._score
        if bits_of(kind.dtype) > 16 and is_no_better and self._saturates():
            return  # a mask or a time step, whose large values would drown all else
        if score >= self._score:
            self.entries, self._score = whole, score
            return
        good, bad = 1, min(bits - is_signed, 31) + 1  # numbers of bits
        while bad - good > 1:
            middle = (good + bad) // 2
            if self._take(self._with_range([index], least, 2**middle - 1), self._score):
                good = middle
            else:
                bad = middle

    def _saturates(self) -> bool:
        return not self._load().module.names.isdisjoint(_SATURATING)

    def _with_range(self, indices: Sequence[int], low: float, high: float) -> dict[int, Entry]:
        ranged = {index: self.entries[index] | {"low": low, "high": high} for index in indices}
        return self.entries | ranged

    def _take(self, entries: dict[int, Entry], least: _Score) -> bool:
        started = time.monotonic()
        if (score := self._try(entries)) < least:
            return False
        self.entries, self._score = entries, score
        self._seconds = min(self._seconds, 2 + 10 * (time.monotonic() - started))
        return True

    def _try(self, entries: dict[int, Entry]) -> _Score:
        # A range that makes the model much slower is a loop's count.
        with cancel.move_on_after(self._seconds):
            try:
                inputs = [
                    tensor
                    or draw_tensor(
                        {"type": entries[index]["random"], "seed": index} | entries[index]
                    )
                    for index, tensor in enumerate(self._given)
                ]
                outcome = self._load().call(self._function, inputs)
            except UndefinedBehaviourError as error:
                is_index = (
                    isinstance(error, OutOfBoundsError) or error.operation.name == "cf.assert"
                )
                return _Score.OUT_OF_BOUNDS if is_index else _Score.INVALID
            except (UnsupportedError, TensorError, MemoryError):
                return _Score.INVALID
            arrays = [tensor.array for tensor in (*outcome.results, *outcome.written.values())]
            if not all(array.size for array in arrays):
                return _Score.INVALID
            if any(np.isnan(array).any() or np.isposinf(array.real).any() for array in arrays):
                return _Score.NOT_FINITE
            varies = (np.any(array != (array.flat[0] if array.size > 1 else 0)) for array in arrays)
            return _Score.TELLING if all(varies) else _Score.CONSTANT
        return _Score.INVALID
