"""Reads and writes IREE parameter archives, without loading the runtime under test."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ci_tools.model.tensors.tensor import Array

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


def write_irpa(parameters: Iterable[tuple[str, Array]], path: Path) -> None:
    """Streams the arrays first and the index last, so only one array is in memory at a time."""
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
