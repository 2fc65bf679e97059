"""Finds the weights, inputs and expected results among the files that lie beside a model."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ci_tools.model.case import LocalFile, Value
from ci_tools.model.tensors.archives import NamedTensors
from ci_tools.model.tensors.dtypes import TensorError, TensorType, fits_npy, is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import PICKLE_SUFFIXES, Tensor, read_npy
from ci_tools.model.tensors.values import holds_named_tensors
from ci_tools.suites.draft.outline import Signature, Slot
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.util.files import safe_name

_ARCHIVES = (".irpa", ".safetensors", ".gguf")
_DATA_SUFFIXES = (*_ARCHIVES, *PICKLE_SUFFIXES, ".npy", ".npz", ".bin", ".raw", ".pb", ".h5")
_INPUT_WORDS = {"input", "inputs", "in", "arg", "args"}
_RESULT_WORDS = {"output", "outputs", "out", "expected", "expect", "golden", "result", "results"}
_IDLE_WORDS = {"inference", "sample", "test", "data", "io", "arr", "ref"}
_MOST_TENSORS = 64  # a file with more holds weights


@dataclass(frozen=True, eq=False)
class _Saved:
    """A tensor in a file, and what its name says of it."""

    path: Path
    name: str | None
    tensor: Tensor | None  # None for raw bytes

    @property
    def words(self) -> list[str]:
        return _words(f"{self.path.stem} {self.name or ''}")

    @property
    def number(self) -> int | None:
        return int(self.words[-1]) if self.words and self.words[-1].isdigit() else None

    def is_named_as(self, role: set[str]) -> bool:
        return not role.isdisjoint(self.words)

    def as_value(self, slot: Slot) -> Value | None:
        """Return the value that passes this tensor as it is, or None if it does not fit."""
        file = LocalFile(str(self.path))
        if self.tensor and slot.dtype and slot.fits(kind := self.tensor.type):
            is_opaque = kind.dtype.startswith("*")  # as NumPy saves bf16
            claimed = str(TensorType(kind.shape, slot.dtype)) if is_opaque else ""
            return Value(claimed, file, name=self.name)
        if self.tensor or slot.dtype is None or slot.sizes is None or None in slot.sizes:
            return None
        kind = TensorType(tuple(size or 0 for size in slot.sizes), slot.dtype)
        return Value(str(kind), file) if kind.byte_count == self.path.stat().st_size else None

    def converted(self, slot: Slot) -> Tensor | None:
        """Return the tensor in the slot's type, if only its width or axes of size 1 differ."""
        if not (self.tensor and slot.dtype and slot.sizes is not None and fits_npy(slot.dtype)):
            return None
        array, is_float = self.tensor.array, slot.dtype.startswith("f")
        sizes = [size for size in array.shape if size != 1]
        if sizes == [size for size in slot.sizes if size != 1]:
            array = array.reshape([size for size in slot.sizes if size is not None])
        if array.dtype.kind not in "biuf" or not (is_float or is_integer(slot.dtype)):
            return None
        with np.errstate(all="ignore"):
            result = array.astype(numpy_dtype(slot.dtype))
        # A float may be rounded, but must not overflow. An integer must stay exact.
        is_same = np.isfinite(result) == np.isfinite(array) if is_float else result == array
        tensor = Tensor(result, slot.dtype)
        return tensor if is_same.all() and slot.fits(tensor.type) else None


@dataclass(frozen=True)
class ConvertedCopy:
    """A .npy file to write, with a neighbour's tensor in the type that the model has."""

    content: bytes
    kind: TensorType
    original: tuple[Path, str | None]  # the file, and the tensor's name in it


class Neighbours:
    """The files of data beside one model."""

    def __init__(
        self, model: Path | None, copies_in: Path, toolchain: Toolchain, budget: Budget
    ) -> None:
        """List the files of data beside the model. One that is not on this disk has none."""
        self.copies: dict[Path, ConvertedCopy] = {}
        self._stem, self._copies_in = model.stem if model else "", copies_in
        self._toolchain, self._budget = toolchain, budget
        files = model.parent.iterdir() if model else ()
        self._files = sorted(
            (path for path in files if path.suffix.lower() in _DATA_SUFFIXES and not path.is_dir()),
            key=lambda path: (path.stem != self._stem, path.name),
        )
        self._archives: set[Path] = set()

    def weights(self, names: set[str]) -> list[LocalFile]:
        """Return the archives that together hold these parameters, or none if any is missing."""
        archives = (path for path in self._files if path.suffix in _ARCHIVES)
        held = {path: self._parameters_in(path) & names for path in archives}
        missing, chosen = set(names), []
        for path in sorted(held, key=lambda path: -len(held[path])):
            if held[path] and held[path] <= missing:  # the runtime refuses a name given twice
                chosen.append(path)
                missing -= held[path]
        self._archives.update(chosen)
        return [] if missing else [LocalFile(str(path)) for path in chosen]

    def inputs(self, function: Signature) -> list[Value | None]:
        """Find files numbered like `input_0.npy`, or else any tensor that fits one argument."""
        candidates = [saved for saved in self._tensors if not _is_result(saved, function)]
        slots = function.arguments
        values = self._numbered(candidates, slots, _INPUT_WORDS, function.name)
        # The number of an `input_3` says where it belongs. That of a `w1` does not.
        unplaced = [
            saved
            for saved in candidates
            if saved.tensor and (saved.number is None or not saved.is_named_as(_INPUT_WORDS))
        ]
        for index, slot in enumerate(slots):
            fitting = [saved for saved in unplaced if saved.as_value(slot)]
            if len(fitting) == 1 and sum(bool(fitting[0].as_value(one)) for one in slots) == 1:
                values[index] = values[index] or fitting[0].as_value(slot)
        return values

    def results(self, function: Signature, *, is_only: bool) -> list[Value | None]:
        """Find expected results. Where a model has several functions, a name must say whose."""
        own = set(_words(function.name))
        candidates = [
            saved
            for saved in self._tensors
            if _is_result(saved, function) and (is_only or own <= {*saved.words})
        ]
        return self._numbered(candidates, function.results, _RESULT_WORDS, function.name)

    def found(self) -> dict[tuple[Path, str | None], TensorType | None]:
        """List every tensor by its file and name, and every other file of data with no type."""
        tensors = {
            (saved.path, saved.name): saved.tensor.type if saved.tensor else None
            for saved in self._tensors
        }
        read = {path for path, _ in tensors}
        return tensors | {(path, None): None for path in self._files if path not in read}

    def _numbered(
        self, candidates: Sequence[_Saved], slots: Sequence[Slot], role: set[str], function: str
    ) -> list[Value | None]:
        allowed = role | _IDLE_WORDS | set(_words(f"{self._stem} {function}"))
        named = [
            saved
            for saved in candidates
            if saved.is_named_as(role)
            and allowed.issuperset(saved.words[: None if saved.number is None else -1])
        ]
        first = 0 if any(saved.number == 0 for saved in named) else 1
        values = []
        for index, slot in enumerate(slots):
            numbers = (first + index, None) if len(slots) == 1 else (first + index,)
            meant = [saved for saved in named if saved.number in numbers]
            as_saved = (saved.as_value(slot) for saved in meant)
            copied = (self._copy(saved, slot) for saved in meant)
            values.append(next(filter(None, as_saved), None) or next(filter(None, copied), None))
        return values

    def _copy(self, saved: _Saved, slot: Slot) -> Value | None:
        if (tensor := saved.converted(slot)) is None:
            return None
        content = io.BytesIO()
        np.save(content, tensor.array)
        stem = safe_name("_".join(filter(None, (saved.path.stem, saved.name))))
        # The hash keeps an earlier draft's copy of other values from being taken for this one.
        digest = hashlib.sha256(content.getvalue()).hexdigest()[:8]
        path = self._copies_in / f"{stem}.{digest}.npy"
        self.copies[path] = ConvertedCopy(content.getvalue(), tensor.type, (saved.path, saved.name))
        return Value("", LocalFile(str(path)))

    @property
    def _tensors(self) -> list[_Saved]:
        return [saved for saved in self._all_tensors if saved.path not in self._archives]

    @cached_property
    def _all_tensors(self) -> list[_Saved]:
        tensors: list[_Saved] = []
        for path in self._files:
            with suppress(TensorError, OSError):  # `found` still lists the file
                tensors += _tensors_in(path)
        return tensors

    def _parameters_in(self, archive: Path) -> set[str]:
        """Return the names in an archive, as the runtime reads it."""
        tool = self._toolchain.tool("iree-dump-parameters")
        finished = self._budget.run([tool, f"--parameters=scope={archive}"], archive.parent)
        return set(re.findall(r"\| `(.*)`", finished.stdout))


def _tensors_in(path: Path) -> Iterator[_Saved]:
    if path.suffix == ".bin" and path.is_file():
        yield _Saved(path, None, None)
    elif path.suffix == ".npy":
        yield _Saved(path, None, read_npy(path)[0])
    elif holds_named_tensors(path.name):
        file = NamedTensors(path, str(path))
        for name in file.names if len(file.names) <= _MOST_TENSORS else ():
            yield _Saved(path, name, file.read(name))


def _is_result(saved: _Saved, function: Signature) -> bool:
    """Return whether its name marks a result. An `out` inside `params.npz` must also fit one."""
    if not _RESULT_WORDS.isdisjoint(_words(saved.path.stem)):
        return True
    return saved.is_named_as(_RESULT_WORDS) and any(
        saved.as_value(slot) or saved.converted(slot) for slot in function.results
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|[0-9]+", name.lower())
