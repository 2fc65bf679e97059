"""Files that hold tensors by name: NumPy's .npz, .safetensors, and IREE's parameter archives."""

import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from ci_tools.model.tensors.dtypes import TensorError, TensorType
from ci_tools.model.tensors.tensor import Array, Tensor, read_npy, read_raw
from ci_tools.util import limits
from ci_tools.util.errors import suggest

_SAFETENSORS_TYPES = {
    "BOOL": "i1",
    "C64": "cf64",
    "F8_E4M3": "f8E4M3FN",
    "F8_E4M3FNUZ": "f8E4M3FNUZ",
    "F8_E5M2": "f8E5M2",
    "F8_E5M2FNUZ": "f8E5M2FNUZ",
    "F8_E8M0": "f8E8M0FNU",
    **{name: name.lower() for name in ("F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64")},
    **{f"U{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field

# Magic, version, header size, next header, flags, entry count; then the offset and length of the
# entry, metadata and storage segments.
_HEADER = struct.Struct("<4sHHQQQQ6Q")
# Size, type, flags, name range, metadata range, alignment, storage range; padded to 16 bytes.
_ENTRY = struct.Struct("<QIQ2Q2QQ2Q4x")
_SPLAT = struct.Struct("<Q16sB")  # in place of the storage range: length, pattern, its length
_SPLAT_AT = 60
_SPLAT_ENTRY, _DATA_ENTRY = 1, 2
_ALIGNMENT = 64
_STORAGE_START = 128


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class NamedTensors:
    """An open file. `label` is what messages call it, and its suffix says which kind it is."""

    def __init__(self, path: Path, label: str) -> None:
        self._path, self._label = path, label
        self._is_npz = path.suffix.lower() == ".npz"
        with self._reading():
            self.names = self._npz_names() if self._is_npz else list(self._header()[0])
        # safetensors sorts what it is given, so only the names 0, 1, 2 and so on give an order.
        numbers = [str(number) for number in range(len(self.names))]
        self.is_ordered = self._is_npz or set(self.names) == set(numbers)
        if self.is_ordered and not self._is_npz:
            self.names = numbers

    def read(self, name: str | None) -> Tensor:
        """Read the tensor of that name, or with no name the only one."""
        if name is None and len(self.names) == 1:
            name = self.names[0]
        if name is None:
            problem = f"{self._label} holds {len(self.names)} tensors, so name one, as in FILE:NAME"
            raise TensorError(f"{problem}. {suggest('', self.names)}")
        if name not in self.names:
            raise TensorError(f"{self._label} holds no {name!r}. {suggest(name, self.names)}")
        with self._reading():
            return self._npz_member(name) if self._is_npz else self._safetensor(name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        damage = (ValueError, EOFError, RuntimeError, struct.error, zipfile.BadZipFile, zlib.error)
        try:
            yield
        except (*damage, msgspec.MsgspecError) as error:
            problem = f"{self._label} is not a whole {self._path.suffix} file ({error})"
            raise TensorError(f"{problem}. Save or fetch it again.") from error

    def _npz_names(self) -> list[str]:
        with zipfile.ZipFile(self._path) as archive:
            return [
                name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")
            ]

    def _npz_member(self, name: str) -> Tensor:
        label = f"{self._label}:{name}"
        with zipfile.ZipFile(self._path) as archive:
            member = archive.getinfo(f"{name}.npy")
            if member.file_size > limits.TENSOR_BYTES:
                most = f"{limits.TENSOR_BYTES >> 30} GiB"
                raise TensorError(f"{label} is over the limit of {most}. Use a smaller shape.")
            if member.compress_type != zipfile.ZIP_STORED:
                # Unpacked to disk, where the mapping outlives the file's name.
                with archive.open(member) as packed, tempfile.NamedTemporaryFile() as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                    unpacked.flush()
                    return read_npy(Path(unpacked.name), label=label)[0]
        with self._path.open("rb") as stream:
            stream.seek(member.header_offset)
            lengths = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
        start = member.header_offset + _ZIP_HEADER.size + sum(lengths)
        tensor, end = read_npy(self._path, start, label)
        if end - start > member.file_size:
            raise ValueError(f"{name} is cut short")
        return tensor

    def _header(self) -> tuple[dict[str, msgspec.Raw], int]:
        """Return the entries, and where their data starts."""
        with self._path.open("rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            if length > limits.DOCUMENT_BYTES:
                raise ValueError("it has no header")
            entries = msgspec.json.decode(stream.read(length), type=dict[str, msgspec.Raw])
        entries.pop("__metadata__", None)
        return entries, 8 + length

    def _safetensor(self, name: str) -> Tensor:
        entries, data = self._header()
        entry = msgspec.json.decode(entries[name], type=_Entry)
        if entry.dtype not in _SAFETENSORS_TYPES:
            problem = f"{self._label}:{name} is {entry.dtype}, for which IREE's tools have no type"
            raise TensorError(f"{problem}. Save it as a wider one.")
        kind = TensorType(entry.shape, _SAFETENSORS_TYPES[entry.dtype]).checked()
        start, end = entry.data_offsets
        if start < 0 or end - start != kind.byte_count or data + end > self._path.stat().st_size:
            raise ValueError(f"it lacks the {kind.byte_count:,} bytes of {name}")
        return read_raw(self._path, kind, data + start)


def write_irpa(parameters: Iterable[tuple[str, Array]], path: Path) -> None:
    """Write a parameter archive with its index last, so only one array is in memory at a time."""
    entries, names = bytearray(), bytearray()
    with path.open("wb") as stream:
        stream.write(bytes(_STORAGE_START))
        for name, array in parameters:
            encoded = name.encode()
            place = (stream.tell() - _STORAGE_START, array.nbytes)
            label = (len(names), len(encoded))
            entries += _ENTRY.pack(
                _ENTRY.size - 4, _DATA_ENTRY, 0, *label, 0, 0, _ALIGNMENT, *place
            )
            names += encoded
            stream.write(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
        end = stream.tell()
        stream.write(entries + names)
        stream.write(bytes(-stream.tell() % 4096))
        segments = (end, len(entries), end + len(entries), len(names))
        storage = (_STORAGE_START, end - _STORAGE_START)
        count = len(entries) // _ENTRY.size
        stream.seek(0)
        stream.write(_HEADER.pack(b"IRPA", 0, 0, _HEADER.size, 0, 0, count, *segments, *storage))


def read_irpa(path: Path) -> dict[str, Array]:
    """Map each parameter's bytes, which cost no memory until they are read.

    A splat gives its pattern as every row of a matrix.
    """
    content, found = np.asarray(np.memmap(path, "uint8", "r")), {}
    while True:
        magic, _, _, _, following, _, count, *segments = _HEADER.unpack_from(content.data)
        if magic != b"IRPA":
            raise ValueError("it is not a parameter archive")
        entries, names, storage = (content[start:] for start in segments[::2])
        for _ in range(count):
            size, kind, _, name_at, name_length, *_, start, length = _ENTRY.unpack_from(
                entries.data
            )
            name = names[name_at : name_at + name_length].tobytes().decode()
            if kind == _DATA_ENTRY:
                found[name] = storage[start : start + length]
            elif kind == _SPLAT_ENTRY:
                length, pattern, width = _SPLAT.unpack_from(entries.data, _SPLAT_AT)
                row = np.frombuffer(pattern, "uint8", width)
                found[name] = np.broadcast_to(row, (length // width, width))
            entries = entries[size + -size % 16 :]
        if not following:
            return found
        content = content[following:]
