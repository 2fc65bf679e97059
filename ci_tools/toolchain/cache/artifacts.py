"""Turns local and remote files into verified paths, and notices one that changes afterwards."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ci_tools.model.case import LocalFile, RemoteFile
from ci_tools.model.tensors import tensor
from ci_tools.toolchain.cache.download import download
from ci_tools.toolchain.cache.store import Cache, CacheEntry
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import key_of
from ci_tools.util.secrets import is_withheld, scrubbed

_START_BYTES = 1024
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/")
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<!--[ -~]{4}|<!doctype html|<html|<head|<body|<\?xml[^>]*>\s*<Error>)",
    re.I,
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MLIR = re.compile(rb'ML\xefR|\s*(//|[#!%]\w|\{-#|module\b|"\w+\.[\w.]+"\(|[a-z_]\w*\.[\w.]+\s|\Z)')
_BINARY = (".mlirbc", ".onnx", ".npy", ".npz", ".irpa", ".safetensors", ".gguf")
_SUFFIX = re.compile(r"\.(?<=[^/].)[a-z0-9]{1,12}\Z")
_NOT_TEXT = re.compile(rb"[\x00-\x08]")
_JSON_MESSAGE = re.compile(rb'\s*\{\s*"\w+"\s*:[\t-\r -~]*\}\s*\Z')

_KIND = "downloads"

Stamp = tuple[int, int, int, int]  # inode, size, and when it was modified and changed
OnDownload = Callable[[str, int, int | None], None]  # URL, bytes so far, bytes in all


@dataclass(frozen=True)
class Artifact:
    """A file on this machine, with the hash of its content."""

    path: Path
    sha256: str
    stamp: Stamp | None = field(default=None, compare=False)  # from before it was hashed

    @classmethod
    def in_entry(cls, entry: CacheEntry, name: str) -> "Artifact":
        return cls(entry.folder / name, entry.sha256(name))


def is_url(text: str) -> bool:
    return text.lower().startswith(("https://", "http://"))


def suffix_of(name: str) -> str:
    """Return the suffix that a stored file must keep, since IREE's tools tell formats by it."""
    found = _SUFFIX.search((urlsplit(name).path if is_url(name) else name).lower().rstrip("/"))
    return found[0] if found else ""


class ArtifactStore:
    """Gives a checked local copy of each file that a suite names, downloading it if needed."""

    def __init__(
        self,
        cache: Cache,
        *,
        mirrors: Sequence[str] = (),
        offline: bool = False,
        refresh: bool = False,
        on_download: OnDownload = lambda *_: None,
    ) -> None:
        self._cache = cache
        self._mirrors = sorted(map(_parse_mirror, mirrors), key=lambda pair: -len(pair[0]))
        self._offline = offline
        self._refresh = refresh
        self._on_download = on_download

    def get(self, file: LocalFile | RemoteFile) -> Artifact:
        if isinstance(file, LocalFile):
            return self._local(Path(file.path), file.sha256, may_be_pickle=file.may_be_pickle)
        url = self._mirrored(file.url)
        if not is_url(url):
            return self._local(Path(unquote(url.removeprefix("file://"))), file.sha256)
        name = f"data{suffix_of(file.url)}"
        entry = self._cached(url, file.sha256, name)
        if entry is None:
            with self._cache.lock(key_of("url", url)):
                entry = self._cached(url, file.sha256, name) or self._fetch(url, file.sha256, name)
        return Artifact.in_entry(entry, name)

    def _mirrored(self, url: str) -> str:
        for prefix, replacement in self._mirrors:
            if url.startswith(prefix):
                return replacement + url.removeprefix(prefix)
        return url

    def _local(self, path: Path, pin: str | None, *, may_be_pickle: bool = False) -> Artifact:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InfrastructureError(f"{path} {problem}. Put it there, or correct the suite.")
        stamp, digest = _stamp_of(path), self._cache.digest(path)
        _check_content(path, str(path), digest, pin, may_be_pickle=may_be_pickle)
        return Artifact(path, digest, stamp)

    def _cached(self, url: str, pin: str | None, name: str) -> CacheEntry | None:
        digest = pin or (None if self._refresh else self._cache.recall(_note_of(url), str))
        return self._cache.find(_KIND, key_of(digest, name)) if digest else None

    def _fetch(self, url: str, pin: str | None, name: str) -> CacheEntry:
        if self._offline:
            problem = f"{url} is not in the cache, and --offline is set"
            raise InfrastructureError(f"{problem}. Run `iree-ci fetch` with a network first.")
        if is_withheld(url):
            problem = f"the query of {url} is not stored, since it may be a secret"
            raise InfrastructureError(f"{problem}. Run this in a checkout that has the suite.")
        part = self._cache.root / "partial" / key_of("url", url)
        digest = download(url, part, self._cache, lambda *at: self._on_download(scrubbed(url), *at))
        key = key_of(digest, name)
        with self._cache.scratch() as folder, self._cache.lock(key):
            _check_content(part.rename(folder / name), url, digest, pin)
            if (answer := _stray_answer(folder / name)) and not pin:
                problem = f"{url} answered with {answer}, which is not the file"
                fix = "Try again, or check the URL. If it is the file, pin its sha256."
                raise InfrastructureError(f"{problem}. {fix}")
            entry = self._cache.find(_KIND, key) or self._cache.publish(
                _KIND, key, folder, None, known={name: digest}
            )
        if not answer:  # which only a pin vouches for
            self._cache.note(_note_of(url), digest)
        return entry


def watched(path: Path, cache: Cache) -> Artifact:
    stamp = _stamp_of(path)  # first, so that an edit during the hashing shows
    return Artifact(path, cache.digest(path), stamp)


def check_unchanged(files: Iterable[Artifact], cache: Cache) -> None:
    for file in files:
        try:
            if not _has_changed(file, cache):
                continue
            how = "changed"
        except FileNotFoundError:
            how = "was removed"
        problem = f"{file.path} {how} during this run, so what was made from it cannot be trusted"
        raise InfrastructureError(f"{problem}. Run again.")


def _check_content(
    path: Path, label: str, digest: str, pin: str | None, *, may_be_pickle: bool = False
) -> None:
    start = _start_of(path)
    if _LFS_POINTER.match(start):
        fix = "Run `git lfs pull`, or on Hugging Face use a /resolve/ URL."
        raise InfrastructureError(f"{label} is a Git LFS pointer, not the file itself. {fix}")
    if _WEB_PAGE.match(start):
        fix = "Use the file's direct URL, and check for a login or error page."
        raise InfrastructureError(f"{label} is an HTML or XML error page, not the data. {fix}")
    if tensor.is_torch_pickle(start) and not may_be_pickle:
        raise InfrastructureError(tensor.pickle_refusal(label))
    if not start and path.suffix in (".mlir", *_BINARY):
        raise InfrastructureError(f"{label} is empty. Export or upload it again.")
    if path.suffix == ".mlir" and start.startswith(_BYTE_ORDER_MARKS):
        problem = f"{label} starts with a byte-order mark, which IREE cannot read"
        raise InfrastructureError(f"{problem}. Save it as UTF-8 without one.")
    if pin and digest != pin:
        problem = f"{label} has SHA-256 {digest}, but is pinned to {pin}"
        raise InfrastructureError(f"{problem}. If the change is meant, update the pin.")


def _stray_answer(path: Path) -> str | None:
    """Quote the start of a download that cannot be what its suffix says, or return None."""
    start = _start_of(path)
    if path.suffix == ".mlir":
        fits = bool(_MLIR.match(start))
    elif path.suffix in _BINARY:
        fits = bool(_NOT_TEXT.search(start) or _MLIR.match(start))
    else:
        fits = path.suffix == ".json" or not _JSON_MESSAGE.match(start)
    return None if fits else repr(start[:80].decode(errors="replace"))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_START_BYTES)


def _stamp_of(path: Path) -> Stamp:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _parse_mirror(text: str) -> tuple[str, str]:
    prefix, _, replacement = text.partition("=")
    if not prefix or not replacement:
        raise UsageError(f"--mirror {text!r} is not PREFIX=REPLACEMENT. Give both, joined by '='.")
    return prefix, replacement


def _note_of(url: str) -> str:
    """Return the key of what a URL gave. A mirror has its own, apart from the original's."""
    return key_of("checked download", url)


def _has_changed(file: Artifact, cache: Cache) -> bool:
    now = _stamp_of(file.path)
    if file.stamp is None:
        is_immutable = str(file.path).startswith(f"{cache.root}{os.sep}")
        return not is_immutable and cache.digest(file.path) != file.sha256
    # An edit that was undone counts, since a tool may have read it. A new link or mode does not.
    return now != file.stamp and (
        now[:-1] != file.stamp[:-1] or cache.digest(file.path) != file.sha256
    )
