"""Tensors in memory and in files. Files are mapped, so their size costs no memory."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ci_tools.model.tensors.dtypes import (
    TensorError,
    TensorType,
    bits_of,
    dtype_name,
    fits_npy,
    is_integer,
    is_packed,
    numpy_dtype,
)

Array = NDArray[Any]
NPY_MAGIC = b"\x93NUMPY"
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")
# What torch.save writes: a zip file that starts with the pickle, or before 1.6 its magic number.
_BY_TORCH = re.compile(
    rb"PK\x03\x04.{26}[ -~]*data\.pkl|\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF", re.S
)
_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
_MAP_FROM_BYTES = 1 << 20


@dataclass(frozen=True)
class Tensor:
    """An array with IREE's name for its elements, which NumPy's dtype cannot always tell."""

    array: Array
    dtype: str

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        return cls(array, dtype_name(array.dtype))

    @property
    def type(self) -> TensorType:
        return TensorType(self.array.shape, self.dtype)

    def digest(self) -> str:
        """Return a hash of its type and of every bit of its elements."""
        hashed = hashlib.sha256(f"{self.type}=".encode())
        hashed.update(np.ascontiguousarray(self.array).reshape(-1).view("uint8").data)
        return hashed.hexdigest()


def read_raw(path: Path, kind: TensorType, offset: int = 0) -> Tensor:
    """Read a tensor's raw bytes. The caller has checked that the file is long enough."""
    if not is_packed(kind.dtype):
        flat = _read(path, numpy_dtype(kind.dtype), kind.size, offset)
        return Tensor(flat.reshape(kind.shape), kind.dtype)
    bits = bits_of(kind.dtype)
    packed = _read(path, np.dtype("uint8"), kind.byte_count, offset)
    # Move each field to the top of a byte, then shift down, which extends the sign.
    tops = packed[:, None] << np.arange(8 - bits, -1, -bits, dtype="uint8")
    flat = tops.view(numpy_dtype(kind.dtype)).ravel()[: kind.size] >> (8 - bits)
    return Tensor(flat.reshape(kind.shape), kind.dtype)


def write_raw(tensor: Tensor, path: Path) -> None:
    """Write a tensor's bytes little-endian and row-major, as IREE's tools read them."""
    array = tensor.array
    if is_packed(tensor.dtype):
        bits = bits_of(tensor.dtype)
        fields = np.pad(array.ravel().view("uint8"), (0, -array.size % (8 // bits)))
        fields = (fields & (2**bits - 1)).reshape(-1, 8 // bits)
        array = np.bitwise_or.reduce(fields << np.arange(0, 8, bits, dtype="uint8"), axis=1)
    elif array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    with path.open("wb") as stream:
        stream.write(np.ascontiguousarray(array).reshape(-1).view("uint8").data)


def write_plain_npy(tensor: Tensor, path: Path) -> None:
    """Write a file for plain NumPy, which has no bf16 or fp8. Those go exactly as f32."""
    array, dtype = tensor.array, tensor.dtype
    is_known = fits_npy(dtype) or is_integer(dtype) or dtype.startswith("*")
    native = array.dtype.newbyteorder("=") if is_known else np.dtype("float32")
    np.save(path, array.astype(native, order="C"))


def read_npy(path: Path, offset: int = 0, label: str = "") -> tuple[Tensor, int]:
    """Return the array at `offset`, and where the next one starts.

    Messages call the file `label`.
    """
    label = label or str(path)
    with path.open("rb") as stream:
        stream.seek(offset)
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran, dtype = read(stream)
        except Exception as error:  # NumPy evaluates the header, which can fail in many ways
            stream.seek(offset)
            # Known not to be ours, the file gets a looser test than raw data could.
            if _PROTOCOL.match(head := stream.read(256)) or is_torch_pickle(head):
                raise TensorError(pickle_refusal(label)) from error
            problem = f"{label} holds no .npy array at byte {offset}"
            raise TensorError(f"{problem}. For raw bytes, write 2x3xf32=@FILE.") from error
        start = stream.tell()
    if dtype.hasobject:
        refusal = pickle_refusal(f"the array in {label}")
        raise TensorError(f"IREE has no element type for objects: {refusal}")
    kind = TensorType(shape, dtype_name(dtype)).checked()
    held = path.stat().st_size - start
    if held < kind.byte_count:
        problem = (
            f"{label} is cut short: {kind} needs {kind.byte_count:,} bytes and it holds {held:,}"
        )
        raise TensorError(f"{problem}. Write or fetch it again.")
    flat = _read(path, numpy_dtype(kind.dtype) if dtype.kind == "V" else dtype, kind.size, start)
    array = flat.reshape(shape, order="F" if fortran else "C")
    return Tensor(array, kind.dtype), start + kind.byte_count


def is_torch_pickle(start: bytes) -> bool:
    """Say whether `torch.save` wrote it. The test is strict enough not to match raw tensor data."""
    return bool(_BY_TORCH.match(start))


def pickle_refusal(label: str) -> str:
    return (
        f"{label} is a Python pickle, which is never loaded, since that can run any code. "
        "Save tensors with safetensors.torch.save_file or numpy.savez, and export a model to MLIR."
    )


def _read(path: Path, dtype: Any, count: int, offset: int) -> Array:
    if count * dtype.itemsize >= _MAP_FROM_BYTES:
        return np.asarray(np.memmap(path, dtype, "r", offset, (count,)))
    with path.open("rb") as stream:
        stream.seek(offset)
        return np.frombuffer(stream.read(count * dtype.itemsize), dtype)
