"""Reads values in iree-run-module's syntax, strictly, and loads them as tensors."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np

from ci_tools.model.case import File, Value, label_of
from ci_tools.model.tensors.archives import NamedTensors
from ci_tools.model.tensors.dtypes import (
    NAMES,
    TensorError,
    TensorType,
    bits_of,
    is_integer,
    is_packed,
    numpy_dtype,
)
from ci_tools.model.tensors.tensor import NPY_MAGIC, Array, Tensor, read_npy, read_raw

IGNORED = ("(ignored)", "(null)")
_FROM_FILE = re.compile(r"(?:([^=@+]*)=\s*)?([@+*])(.+)", re.DOTALL)
_NAMED = re.compile(r"(.+?\.(?:npz|safetensors)(?:\?[^:]*)?)(?::(.+))?", re.I)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INTEGER = re.compile(r"([-+]?)(0x[0-9a-f]{1,32}|0[0-7]{0,32}|[1-9]\d{0,32})", re.I | re.ASCII)
_SMALLEST_MAXIMUM = 240  # of the float types, so that most numbers need no slow check
_BOOLEANS = {"0": 0, "00": 0, "false": 0, "1": 1, "01": 1, "true": 1}


@dataclass(frozen=True)
class Inline:
    """A value that is spelt out. One element fills the tensor; no type means a primitive."""

    type: TensorType | None
    elements: tuple[int | float, ...] | bytes


def parse_value(text: str, to_file: Callable[[str], File]) -> Value:
    """Check a value, and split off the path or URL that it names."""
    text = text.strip()
    match = _FROM_FILE.fullmatch(text)
    if not match or _is_inline(match):
        if text not in IGNORED:
            parse_inline(text)
        return Value(text)
    kind, mode, name = (match[1] or "").strip(), match[2], match[3].strip()
    if kind:
        TensorType.parse(kind.removeprefix("&"))
    tensor = None
    if named := _NAMED.fullmatch(name):
        name, tensor = named[1], named[2] and named[2].strip()
    if tensor and mode != "@":
        raise TensorError(f"{mode} reads on through a file, so it takes no name. Use @.")
    return Value(kind, to_file(name), cast(Literal["@", "+", "*"], mode), tensor)


def holds_named_tensors(path_or_url: str) -> bool:
    return bool(_NAMED.fullmatch(path_or_url))


def _is_inline(match: re.Match[str]) -> bool:
    """Say whether it only starts like a file reference, as `+5`, `2xf32=+1 +2` and `*16=` do."""
    if match[2] == "*":
        return bool(re.match(r"\d+=", match[3]))
    return match[2] == "+" and bool(_FLOAT.fullmatch(re.split(r"[\s,]", match[3])[0]))


@lru_cache(maxsize=64)  # a case's values are read at each of its stages
def parse_inline(text: str) -> Inline:
    is_empty_tensor = text.removeprefix("0x") in NAMES  # 0xf32 is not a number in hex
    if "=" not in text and _INTEGER.fullmatch(text) and not is_empty_tensor:
        return Inline(None, (_integer(text, "i64"),))
    if "=" not in text and _FLOAT.fullmatch(text):
        return Inline(None, (float(text),))
    type_text, _, content = text.removeprefix("&").partition("=")
    kind = TensorType.parse(type_text)
    words = re.findall(r"[^\s,\[\]]+", content)
    if not words:
        return Inline(kind, (0,))
    if kind.dtype.startswith(("c", "*")):
        return Inline(kind, _hexadecimal("".join(words), kind))
    if len(words) not in (1, kind.size):
        problem = f"{kind} has {kind.size:,} elements, but {len(words):,} are given"
        raise TensorError(f"{problem}. Give all of them, or one to fill it with.")
    return Inline(kind, tuple(parse_number(word, kind.dtype) for word in words))


def parse_number(word: str, dtype: str) -> int | float:
    """Read a number, and refuse one that the type cannot hold."""
    return _integer(word, dtype) if is_integer(dtype) else _float(word, dtype)


def _float(word: str, dtype: str) -> float:
    if not _FLOAT.fullmatch(word):
        raise TensorError(f"{word[:40]!r} is not a number of type {dtype}. Write it like -1.5e-3.")
    number = float(word)
    # Rounded to NaN or infinity, an expected value would pass the very overflow it should catch.
    if abs(number) > _SMALLEST_MAXIMUM and not _fits(
        number, dtype, is_infinity="i" in word.lower()
    ):
        raise TensorError(
            f"{word[:40]} does not fit {dtype}. Use a smaller number or a wider type."
        )
    return number


def _fits(number: float, dtype: str, *, is_infinity: bool) -> bool:
    with np.errstate(over="ignore"):
        held = float(np.array(number, numpy_dtype(dtype)))
    return math.isinf(held) if is_infinity else math.isfinite(held)


def _integer(word: str, dtype: str) -> int:
    if dtype == "i1":
        if word.lower() not in _BOOLEANS:
            raise TensorError(f"{word[:40]!r} is not an i1. Write 0 or 1.")
        return _BOOLEANS[word.lower()]
    match = _INTEGER.fullmatch(word)
    if not match:
        raise TensorError(f"{word[:40]!r} is not an {dtype}. Write a whole number.")
    digits = match[2].lower()
    number = int(match[1] + digits, 16 if "x" in digits else 8 if digits[0] == "0" else 10)
    bits = bits_of(dtype)
    lowest = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    highest = 2 ** (bits - 1 if dtype.startswith("s") else bits) - 1
    if not lowest <= number <= highest:
        raise TensorError(
            f"{word} does not fit {dtype}. Use {lowest} to {highest}, or a wider type."
        )
    return number - 2**bits if dtype.startswith("i") and number >= 2 ** (bits - 1) else number


def _hexadecimal(digits: str, kind: TensorType) -> bytes:
    if len(digits) != 2 * kind.byte_count or not re.fullmatch(r"[0-9a-fA-F]*", digits):
        raise TensorError(f"{kind} is spelt as {kind.byte_count} bytes in hex. Or use a .npy file.")
    return bytes.fromhex(digits)


class Allowance(NamedTuple):
    """How far a result may lie from a value that a judge computed."""

    bound: Array  # the error that each element may have
    wrong_share: float = 0.0  # of the elements, which may exceed it
    group_limit: float = 1.0  # the root mean square of error / bound that a row or slice may have


@dataclass(frozen=True)
class Loaded:
    """A value, read and ready to pass or to compare with."""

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
    """Return whether two type names can mean the same bits: IREE's integers are often signless."""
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
    """Return the tensors that the value picks, and the index of the one after them."""
    names: Sequence[str | None] = [value.name]
    if value.mode == "*" and not file.names:
        return [], 0
    if value.mode != "@":
        names = file.names[start : start + 1 if value.mode == "+" else None]
        if not (names and file.is_ordered):
            why = "has no more tensors" if file.is_ordered else "keeps its tensors in no order"
            raise TensorError(f"{label} {why}. Name each one, as in @FILE:NAME.")
    tensors = [_as_claimed(file.read(name), value, f"{label} holds a tensor") for name in names]
    end = file.names.index(names[-1] or file.names[0]) + 1
    return [Loaded(tensor, None) for tensor in tensors], end


def _as_claimed(tensor: Tensor, value: Value, what: str) -> Tensor:
    """Check the tensor against any type that the value gives, which opaque data then takes."""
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
    """Refuse surplus raw bytes, which mean a wrong type: f64 data read as f32 runs, on nonsense."""
    last_use = {path_of(value.file): value for value in values if value.file}
    for path, value in last_use.items():
        is_raw = value.text and not holds_named_tensors(path.name)
        if value.file and is_raw and path.stat().st_size > positions[path]:
            raise _wrong_size(label_of(value.file), path, value.text, positions[path])


def _wrong_size(label: str, path: Path, kind: str, needed: int) -> TensorError:
    problem = f"{label} holds {path.stat().st_size:,} bytes, but {kind} needs {needed:,}"
    return TensorError(f"{problem}. Correct the shape and type, or the file.")
