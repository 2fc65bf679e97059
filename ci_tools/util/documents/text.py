"""Reads users' text files in any Unicode encoding, and the versioned JSON files that we wrote."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from ci_tools.util import limits
from ci_tools.util.errors import BadFileError

T = TypeVar("T")


def read_bytes(path: Path, most_bytes: int = limits.DOCUMENT_BYTES) -> bytes:
    try:
        with path.open("rb") as stream:
            # A pipe has no size to ask for, so it is read up to the limit.
            size = path.stat().st_size
            data = stream.read(size or most_bytes + 1) if size <= most_bytes else b""
    except OSError as error:
        raise BadFileError(path, None, f"{error.strerror}. Check the path.") from error
    if max(size, len(data)) > most_bytes:
        raise BadFileError(
            path, None, f"larger than the limit of {most_bytes >> 20} MiB. Split it."
        )
    return data


def read_text(path: Path, most_bytes: int = limits.DOCUMENT_BYTES) -> str:
    """Return the text, with no byte-order mark and with plain line feeds."""
    return decode_text(read_bytes(path, most_bytes), path)


def decode_text(data: bytes, origin: Path | str) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"byte 0x{data[error.start]:02x} is not valid {encoding}. Save the file as UTF-8."
        raise BadFileError(origin, line, problem) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Versioned(msgspec.Struct):
    format: int


def read_stored(
    path: Path, kind: type[T], what: str, newest: int, most_bytes: int = limits.DOCUMENT_BYTES
) -> T:
    return decode_stored(read_bytes(path, most_bytes), path, kind, what, newest)


def decode_stored(data: bytes, origin: Path | str, kind: type[T], what: str, newest: int) -> T:
    """Decode a file of ours, checking its version first, so that a newer one is not called bad."""
    if not data.startswith(b'{"'):  # an editor or a shell may have re-encoded it
        data = decode_text(data, origin).encode()
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if not 1 <= version <= newest:
            problem = f"this is {what} format {version}, and we read up to {newest}."
            raise BadFileError(origin, None, f"{problem} Upgrade iree-ci.")
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        problem = f"not a whole iree-ci {what} file ({error}). Use one that iree-ci wrote."
        raise BadFileError(origin, None, problem) from error
