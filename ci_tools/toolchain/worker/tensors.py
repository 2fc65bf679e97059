"""Describes tensors to the worker, and reads those that it wrote."""

from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.model.case import LocalFile, label_of
from ci_tools.model.tensors.dtypes import (
    NAMES,
    TensorError,
    TensorType,
    bits_of,
    dtype_name,
    is_packed,
)
from ci_tools.model.tensors.syntax import parse_value
from ci_tools.model.tensors.tensor import Tensor, read_raw, write_raw
from ci_tools.model.tensors.values import Loaded, load_values

# The upper byte of the runtime's code for an element type. The lower one is its width in bits.
_KINDS = {
    "i1": 0x13,
    "bf16": 0x22,
    "f8E5M2": 0x24,
    "f8E4M3FN": 0x25,
    "f8E5M2FNUZ": 0x26,
    "f8E4M3FNUZ": 0x27,
    "f8E8M0FNU": 0x28,
}
_FAMILIES = {"*": 0x00, "i": 0x10, "si": 0x11, "ui": 0x12, "f": 0x21, "cf": 0x23}
_CODES = {
    name: (_KINDS.get(name) or _FAMILIES[name.rstrip("0123456789")]) << 24 | bits_of(name)
    for name in NAMES
}
# Whole-byte signed results are named as they are when iree-run-module writes them as .npy files.
_NAMES = {code: it if is_packed(it) else it.removeprefix("s") for it, code in _CODES.items()}
_INLINE_BYTES = 4096


def loaded(argument: str) -> Loaded:
    """What an --input of iree-run-module means."""
    return load_values([parse_value(argument, LocalFile)], lambda file: Path(label_of(file)))[0]


def described(argument: str, spare: Path) -> dict[str, Any] | int | float:
    """A file is read in place. `spare` is written only for a large literal."""
    value, item = parse_value(argument, LocalFile), loaded(argument)
    assert item.tensor
    array, kind = item.tensor.array, item.tensor.type
    if item.primitive:
        number: int | float = array.item()
        return number
    facts = {"shape": kind.shape, "type": _CODES[kind.dtype], "bytes": kind.byte_count}
    facts["bare"] = argument.startswith("&")
    if not kind.byte_count:
        return facts | {"pattern": ""}
    if value.file:
        start = 0 if value.text else _after_npy_header(Path(label_of(value.file)))
        return facts | {"path": label_of(value.file), "offset": start}
    if not is_packed(kind.dtype) and not any(array.strides):
        return facts | {"pattern": array.flat[:1].tobytes().hex()}
    if not is_packed(kind.dtype) and kind.byte_count <= _INLINE_BYTES:
        return facts | {"pattern": array.tobytes().hex()}
    write_raw(item.tensor, spare)
    return facts | {"path": str(spare), "offset": 0}


def saved(facts: dict[str, Any]) -> Tensor:
    code, path = facts["type"], Path(facts["path"])
    name = dtype_name(np.dtype(code)) if isinstance(code, str) else _NAMES.get(code)
    if name is None:
        raise TensorError(f"a result has the unknown element type {code:#x}")
    kind = TensorType(tuple(facts["shape"]), name)
    if kind.byte_count != path.stat().st_size:
        raise TensorError(f"a result of {kind} has {path.stat().st_size:,} bytes")
    return read_raw(path, kind)


def _after_npy_header(path: Path) -> int:
    with path.open("rb") as stream:
        start = stream.read(12)
    width = 2 if start[6] == 1 else 4
    return 8 + width + int.from_bytes(start[8 : 8 + width], "little")
