"""IREE's element types, and how NumPy holds them."""

import math
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from ci_tools.util import limits
from ci_tools.util.errors import InfrastructureError, suggest


class TensorError(InfrastructureError):
    """A value or a tensor file is not what it claims to be."""


_NATIVE = {"i1": "bool", "f16": "float16", "f32": "float32", "f64": "float64"}
_NATIVE |= {"cf64": "complex64", "cf128": "complex128"}
for _bits in (8, 16, 32, 64):
    _NATIVE |= {f"i{_bits}": f"int{_bits}", f"si{_bits}": f"int{_bits}"}
    _NATIVE |= {f"ui{_bits}": f"uint{_bits}"}
# .npy files cannot name these.
_EXTENDED = {
    "bf16": "bfloat16",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E8M0FNU": "float8_e8m0fnu",
}
_PACKED = {f"{sign}i{bits}" for sign in ("", "s", "u") for bits in (2, 4)}
_OPAQUE = {f"*{bits}" for bits in (8, 16, 32, 64)}
NAMES = frozenset(_NATIVE) | frozenset(_EXTENDED) | _PACKED | _OPAQUE
_BY_NUMPY_NAME = {numpy: name for name, numpy in (_NATIVE | _EXTENDED).items() if name[0] != "s"}
_SHAPED = re.compile(r"((?:\d{1,19}x)*)([a-z*][A-Za-z0-9]*)", re.ASCII)


def bits_of(dtype: str) -> int:
    """Return the bits that one element takes in a buffer."""
    return 8 if dtype == "i1" else int(re.findall(r"\d+", dtype)[0])


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("i", "si", "ui"))


def is_packed(dtype: str) -> bool:
    return dtype in _PACKED


def fits_npy(dtype: str) -> bool:
    return dtype in _NATIVE


@cache
def numpy_dtype(dtype: str) -> Any:
    """Return the NumPy dtype that holds an element. Packed integers are held a byte each."""
    import numpy as np

    if dtype in _EXTENDED:
        import ml_dtypes  # some releases are slow to import, so only where a tensor needs it

        return np.dtype(getattr(ml_dtypes, _EXTENDED[dtype]))
    if dtype in _PACKED:
        return np.dtype("uint8" if dtype.startswith("u") else "int8")
    return np.dtype(f"uint{dtype[1:]}" if dtype in _OPAQUE else _NATIVE[dtype])


def dtype_name(dtype: Any) -> str:
    """Return IREE's name for a NumPy dtype."""
    if dtype.name in _BY_NUMPY_NAME:
        return _BY_NUMPY_NAME[dtype.name]
    if dtype.kind == "V" and not dtype.names and f"*{dtype.itemsize * 8}" in _OPAQUE:
        return f"*{dtype.itemsize * 8}"
    raise TensorError(f"IREE has no element type for NumPy's {dtype}. Save it as a numeric type.")


@dataclass(frozen=True)
class TensorType:
    """A static shape and an element type."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> "TensorType":
        """Read `2x3xf32`, or `f32` for rank 0."""
        match = _SHAPED.fullmatch(text.strip())
        if not match:
            raise TensorError(f"{text[:60]!r} is not a shape and type. Write it like 2x3xf32.")
        if match[2] not in NAMES:
            raise TensorError(f"unknown element type {match[2]!r}. {suggest(match[2], NAMES)}")
        parsed = cls(tuple(int(size) for size in match[1].split("x")[:-1]), match[2])
        extent = math.prod(size or 1 for size in parsed.shape) * bits_of(parsed.dtype) // 8
        if len(parsed.shape) > limits.TENSOR_RANK or extent > limits.TENSOR_BYTES:
            most = f"{limits.TENSOR_BYTES >> 30} GiB and rank {limits.TENSOR_RANK}"
            raise TensorError(f"{text[:60]} is over the limit of {most}. Use a smaller shape.")
        return parsed

    def checked(self) -> "TensorType":
        """Return the same type. Raise if a size is negative or the whole is over our limits."""
        return self.parse(str(self))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_count(self) -> int:
        return (self.size * bits_of(self.dtype) + 7) // 8

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.dtype])
