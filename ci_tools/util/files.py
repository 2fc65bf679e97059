"""Atomic writes, hashes and safe names."""

import hashlib
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """Yield a file's bytes without reading them all. Raises ValueError if it is empty."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success: readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str | Iterator[bytes]) -> None:
    if isinstance(content, str):
        content = content.encode(errors="replace")
    with replacing(path) as temporary, temporary.open("wb") as stream:
        stream.writelines(content if isinstance(content, Iterator) else [content])


def sha256_of_file(path: Path) -> str:
    with path.open("rb", buffering=0) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """Return a hash of JSON-like values and structs, for naming what is derived from them."""
    try:
        data = msgspec.json.encode(parts, order="deterministic")
    except UnicodeEncodeError:  # a variable or a path that is not UTF-8
        data = ascii(msgspec.to_builtins(parts, order="deterministic")).encode()
    return hashlib.sha256(data).hexdigest()


def safe_name(text: str) -> str:
    """Return a file name that cannot leave its folder. Different texts give different names."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", text).lstrip(".-")[-100:]
    return text if text and plain == text else f"{key_of(text)[:8]}-{plain}"


def absolute(path: str | Path, base: Path | None = None) -> Path:
    """Return a tidy absolute path. A symbolic link stays as named, unless `..` follows it."""
    # As text, since pathlib would take half the time of loading a large suite.
    whole = os.path.join(base or Path.cwd(), os.path.expanduser(path))  # noqa: PTH111, PTH118
    if ".." not in whole.split("/"):
        return Path(os.path.normpath(whole))
    tidy = Path()
    for part in Path(whole).absolute().parts:
        if part != "..":
            tidy /= part
        else:  # the system takes it for the parent of the link's target
            tidy = (tidy.resolve() if os.path.islink(tidy) else tidy).parent  # noqa: PTH114
    return tidy


def under(root: Path, path: str) -> Iterator[Path]:
    """Yield the files in `root` that `path`, from a checkout elsewhere, may be, likeliest first."""
    parts = Path(path).parts
    places = (root.joinpath(*parts[start:]) for start in range(1, len(parts)))
    return filter(os.path.isfile, places)


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
