"""Files that hold tensors by name: NumPy's .npz, and .safetensors."""

import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ci_tools.model.tensors.dtypes import TensorError, TensorType
from ci_tools.model.tensors.tensor import Tensor, read_npy, read_raw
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


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class NamedTensors:
    """An open file. `label` is what messages call it, and its suffix says which kind it is."""

    def __init__(self, path: Path, label: str) -> None:
        self._path, self._label = path, label
        self.is_ordered = path.suffix.lower() == ".npz"  # safetensors sorts what it is given
        with self._reading():
            self.names = self._npz_names() if self.is_ordered else list(self._header()[0])

    def read(self, name: str | None) -> Tensor:
        """With no name, the only tensor."""
        if name is None and len(self.names) == 1:
            name = self.names[0]
        if name is None:
            problem = f"{self._label} holds {len(self.names)} tensors, so name one, as in FILE:NAME"
            raise TensorError(f"{problem}. {suggest('', self.names)}")
        if name not in self.names:
            raise TensorError(f"{self._label} holds no {name!r}. {suggest(name, self.names)}")
        with self._reading():
            return self._npz_member(name) if self.is_ordered else self._safetensor(name)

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
            return [it.removesuffix(".npy") for it in archive.namelist() if it.endswith(".npy")]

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
        """The entries, and where their data starts."""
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
