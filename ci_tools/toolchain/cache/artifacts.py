"""Turns local and remote files into verified paths. Downloads are stored by their content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from ci_tools.model.case import LocalFile, RemoteFile
from ci_tools.toolchain.cache.content import check_content, stray_answer
from ci_tools.toolchain.cache.download import download
from ci_tools.toolchain.cache.store import Cache, Entry
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import key_of
from ci_tools.util.secrets import is_withheld, scrubbed

_KIND = "downloads"

Stamp = tuple[int, int, int, int]  # inode, size, and when it was modified and changed
OnDownload = Callable[[str, int, int | None], None]  # URL, bytes so far, bytes in all


@dataclass(frozen=True)
class Artifact:
    path: Path
    sha256: str
    stamp: Stamp | None = field(default=None, compare=False)  # from before it was hashed

    @classmethod
    def in_entry(cls, entry: Entry, name: str) -> "Artifact":
        return cls(entry.folder / name, entry.sha256(name))


def stamp_of(path: Path) -> Stamp:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def is_url(text: str) -> bool:
    return text.lower().startswith(("https://", "http://"))


def parse_mirror(text: str) -> tuple[str, str]:
    prefix, _, replacement = text.partition("=")
    if not prefix or not replacement:
        raise UsageError(f"--mirror {text!r} is not PREFIX=REPLACEMENT. Give both, joined by '='.")
    return prefix, replacement


def suffix_of(name: str) -> str:
    """IREE's tools tell formats apart by suffix, so a stored file keeps its own."""
    suffix = PurePosixPath(urlsplit(name).path if is_url(name) else name).suffix.lower()
    return suffix if re.fullmatch(r"\.[a-z0-9]{1,12}", suffix) else ""


class ArtifactStore:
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
        self._mirrors = sorted(map(parse_mirror, mirrors), key=lambda pair: -len(pair[0]))
        self._offline = offline
        self._refresh = refresh
        self._on_download = on_download

    def get(self, file: LocalFile | RemoteFile) -> Artifact:
        if isinstance(file, LocalFile):
            return self._local(Path(file.path), file.sha256)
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

    def _local(self, path: Path, pin: str | None) -> Artifact:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InfrastructureError(f"{path} {problem}. Put it there, or correct the suite.")
        stamp, digest = stamp_of(path), self._cache.digest(path)
        check_content(path, str(path), digest, pin)
        return Artifact(path, digest, stamp)

    def _cached(self, url: str, pin: str | None, name: str) -> Entry | None:
        digest = pin or (None if self._refresh else self._cache.recall(_note_of(url), str))
        return self._cache.find(_KIND, key_of(digest, name)) if digest else None

    def _fetch(self, url: str, pin: str | None, name: str) -> Entry:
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
            check_content(part.rename(folder / name), url, digest, pin)
            if (answer := stray_answer(folder / name)) and not pin:
                problem = f"{url} answered with {answer}, which is not the file"
                fix = "Try again, or check the URL. If it is the file, pin its sha256."
                raise InfrastructureError(f"{problem}. {fix}")
            entry = self._cache.find(_KIND, key) or self._cache.publish(
                _KIND, key, folder, None, known={name: digest}
            )
        if not answer:  # which only a pin vouches for
            self._cache.note(_note_of(url), digest)
        return entry


def _note_of(url: str) -> str:
    """Return the key of what a URL gave. A mirror has its own, apart from the original's."""
    return key_of("checked download", url)
