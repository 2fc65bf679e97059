"""Loads a case's values as tensors, checking each file against the type claimed for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ci_tools.model.case import File, Value, label_of
from ci_tools.model.tensors.dtypes import (
    TensorError,
    TensorType,
    bits_of,
    is_integer,
    is_packed,
    numpy_dtype,
)
from ci_tools.model.tensors.named import NamedTensors
from ci_tools.model.tensors.syntax import IGNORED, holds_named_tensors, parse_inline
from ci_tools.model.tensors.tensor import NPY_MAGIC, Array, Tensor, read_npy, read_raw


class Allowance(NamedTuple):
    """How far a result may lie from a value that a judge computed."""

    bound: Array  # the error that each element may have
    wrong_share: float = 0.0  # of the elements, which may exceed it
    group_limit: float = 1.0  # the root mean square of error / bound that a row or slice may have


@dataclass(frozen=True)
class Loaded:
    tensor: Tensor | None  # None for (ignored)
    argument: str | None  # how IREE's tools can be given it as it stands, if they can
    primitive: bool = False  # a bare number, whose type is whatever the function says
    adapts: bool = False  # whether it takes a result's width, as what Python computed does
    use: str | None = None  # the name of a tensor that is on the device
    allowance: Allowance | None = None  # where a judge derived one


def load_values(values: Sequence[Value], path_of: Callable[[File], Path]) -> list[Loaded]:
    loaded: list[Loaded] = []
    positions: dict[Path, int] = {}
    for value in values:
        if value.file is None:
            loaded.append(Loaded(None, None, use=value.use) if value.use else _inline(value.text))
            continue
        path = path_of(value.file)
        label = label_of(value.file)
        offset = 0 if value.mode == "@" else positions.get(path, 0)
        if holds_named_tensors(path.name):
            items, positions[path] = _named(value, NamedTensors(path, label), offset, label)
            loaded += items
            continue
        with path.open("rb") as stream:
            is_npy = stream.read(len(NPY_MAGIC)) == NPY_MAGIC
        if value.text and not is_npy:
            item, positions[path] = _raw(value, path, offset, label)
            loaded.append(item)
            continue
        while True:
            item, offset = _npy(value, path, offset, label)
            loaded.append(item)
            if value.mode != "*" or offset >= path.stat().st_size:
                break
        positions[path] = offset
    _check_nothing_is_left(values, positions, path_of)
    return loaded


def same_elements(one: str, other: str) -> bool:
    """Whether two type names can mean the same bits: IREE's integers are often signless."""
    if one == other:
        return True
    if bits_of(one) != bits_of(other):
        return False
    if "*" in (one[0], other[0]):
        return True
    signless = "i" in (one[0], other[0])
    return is_integer(one) and is_integer(other) and signless and "i1" not in (one, other)


def _inline(text: str) -> Loaded:
    if text in IGNORED:
        return Loaded(None, text)
    inline = parse_inline(text)
    kind = inline.type
    if kind is None:
        return Loaded(Tensor.of(np.array(inline.elements[0])), text, primitive=True)
    dtype = numpy_dtype(kind.dtype)
    if isinstance(inline.elements, bytes):
        array = np.frombuffer(inline.elements, dtype)
    else:
        array = np.array(inline.elements, dtype)
    shaped = np.broadcast_to(array[0], kind.shape) if array.size == 1 else array.reshape(kind.shape)
    # The tools spell booleans in hex, cannot spell packed types, and argv has a size limit.
    spellable = kind.dtype != "i1" and not is_packed(kind.dtype) and len(text) < 4096
    argument = (text if "=" in text else f"{text}=0" if not kind.shape else text).replace("\n", " ")
    return Loaded(Tensor(shaped, kind.dtype), argument if spellable else None)


def _raw(value: Value, path: Path, offset: int, label: str) -> tuple[Loaded, int]:
    kind = TensorType.parse(value.text.removeprefix("&"))
    if path.stat().st_size - offset < kind.byte_count:
        raise _wrong_size(label, path, value.text, offset + kind.byte_count)
    argument = f"{value.text}=@{path}" if offset == 0 else None
    return Loaded(read_raw(path, kind, offset), argument), offset + kind.byte_count


def _named(value: Value, file: NamedTensors, start: int, label: str) -> tuple[list[Loaded], int]:
    """The tensors that the value picks, and the index of the one after them."""
    names: Sequence[str | None] = [value.name]
    if value.mode != "@":
        names = file.names[start : start + 1 if value.mode == "+" else None]
        if not (names and file.is_ordered):
            why = "has no more tensors" if file.is_ordered else "keeps its tensors in no order"
            raise TensorError(f"{label} {why}. Name each one, as in @FILE:NAME.")
    tensors = [_as_claimed(file.read(it), value, f"{label} holds a tensor") for it in names]
    end = file.names.index(names[-1] or file.names[0]) + 1
    return [Loaded(tensor, None) for tensor in tensors], end


def _as_claimed(tensor: Tensor, value: Value, what: str) -> Tensor:
    """Checked against any type that the value gives, which opaque data then takes."""
    if not value.text:
        return tensor
    claimed = TensorType.parse(value.text.removeprefix("&"))
    if claimed.shape != tensor.array.shape or not same_elements(claimed.dtype, tensor.dtype):
        problem = f"{what} of {tensor.type}, not {claimed}"
        raise TensorError(f"{problem}. Correct the type, or leave it out.")
    if tensor.dtype.startswith("*"):
        return Tensor(tensor.array.view(numpy_dtype(claimed.dtype)), claimed.dtype)
    return tensor


def _npy(value: Value, path: Path, offset: int, label: str) -> tuple[Loaded, int]:
    stored, end = read_npy(path, offset, label)
    tensor = _as_claimed(stored, value, f"{label} is a .npy file")
    if tensor is not stored:
        return Loaded(tensor, None), end
    plain = tensor.array.flags.c_contiguous and tensor.array.dtype.byteorder != ">"
    usable = plain and offset == 0 and path.suffix == ".npy"
    return Loaded(tensor, f"@{path}" if usable else None), end


def _check_nothing_is_left(
    values: Sequence[Value], positions: dict[Path, int], path_of: Callable[[File], Path]
) -> None:
    """Surplus raw bytes mean a wrong type: f64 data read as f32 runs, on nonsense."""
    last_use = {path_of(value.file): value for value in values if value.file}
    for path, value in last_use.items():
        is_raw = value.text and not holds_named_tensors(path.name)
        if value.file and is_raw and path.stat().st_size > positions[path]:
            raise _wrong_size(label_of(value.file), path, value.text, positions[path])


def _wrong_size(label: str, path: Path, kind: str, needed: int) -> TensorError:
    problem = f"{label} holds {path.stat().st_size:,} bytes, but {kind} needs {needed:,}"
    return TensorError(f"{problem}. Correct the shape and type, or the file.")
