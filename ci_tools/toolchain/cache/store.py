"""A folder of immutable entries that any number of jobs and users can share.

An entry is a folder, built aside and published by one rename. Its manifest lists its files, so that
damage is noticed with a stat and not a rehash.
"""

import errno
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs

from ci_tools.util.errors import check_storable, describe_os_error
from ci_tools.util.files import absolute, key_of, sha256_of_file, write_atomically
from ci_tools.util.locks import locked

T = TypeVar("T")
LAYOUT = "v1"
MANIFEST = "entry.json"
_REHASH_BELOW_BYTES = 1 << 18  # quicker than looking up a note
_SETTLED_SECONDS = 0.05  # a file this fresh can change again with no change of time stamp
_guards: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("guards", default=())


class StoredFile(msgspec.Struct, array_like=True):
    size: int
    mtime_ns: int
    sha256: str


class Manifest(msgspec.Struct):
    """An entry's files, and the facts that its builder returned."""

    files: dict[str, StoredFile]
    facts: Any = None


@dataclass(frozen=True)
class CacheEntry:
    """One published folder of the cache."""

    folder: Path
    manifest: Manifest
    was_cached: bool

    def facts(self, kind: type[T]) -> T:
        return msgspec.convert(self.manifest.facts, kind)

    def sha256(self, name: str) -> str:
        return self.manifest.files[name].sha256


def cache_folder(given: str | None) -> Path:
    folder = absolute(given) if given else platformdirs.user_cache_path("iree-ci")
    check_storable(str(folder))
    return folder


class Cache:
    """One job's handle on the cache.

    Use it in a `with` block: until that ends, trimming spares whatever this job has used.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / LAYOUT
        self.warning: str | None = None
        self._readable = [self.root]
        self._cleanup = ExitStack()
        self._digests: dict[tuple[object, ...], str] = {}

    def __enter__(self) -> "Cache":
        try:
            self._join()
        except OSError as error:
            self.root = Path(tempfile.mkdtemp(prefix="iree-ci-cache-"))
            self._cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
            self._readable.append(self.root)
            self._join()
            self.warning = (
                f"the cache cannot be written, so what this run adds is not kept. "
                f"{describe_os_error(error)}"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _join(self) -> None:
        folders = [self.root / name for name in ("entries", "jobs", "locks", "notes", "partial")]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        folders += [self.root, *self.root.glob("entries/*")]
        self._share(folders)
        _check_writable(folders)
        # Trimming reads a job's start from its lock file, and its death from the lock being free.
        with self.trim_lock(shared=True):
            self._workspace = self.root / "jobs" / os.urandom(6).hex()
            self._workspace.mkdir()
            self._cleanup.enter_context(locked(self._workspace / "alive"))
        self._share([self._workspace])
        self._cleanup.callback(shutil.rmtree, self._workspace, ignore_errors=True)

    def _share(self, paths: Iterable[Path]) -> None:
        if self.root.parent == self.folder:  # and not the temporary one
            _hand_over(paths, self.folder)

    @contextmanager
    def trim_lock(self, *, shared: bool) -> Iterator[None]:
        with locked(self.root / "locks" / "trim", shared=shared):
            yield

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        with locked(self.root / "locks" / key, remove=True):
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder on the cache's own disk, gone afterwards even if the job is killed."""
        folder = self._workspace / os.urandom(6).hex()
        folder.mkdir()
        self._share([folder])
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def guarded(self, check: Callable[[], None]) -> Iterator[None]:
        """Call `check` before the block or its `Workers` publish an entry. Raising stops that."""
        token = _guards.set((*_guards.get(), check))
        try:
            yield
        finally:
            _guards.reset(token)

    def find(self, kind: str, key: str) -> CacheEntry | None:
        for root in self._readable:
            folder = root / "entries" / kind / key
            with self.trim_lock(shared=True), suppress(OSError):
                os.utime(folder)  # the mark of use that trimming goes by
            if manifest := self.intact_manifest(folder):
                return CacheEntry(folder, manifest, was_cached=True)
        return None

    def ensure(self, kind: str, key: str, build: Callable[[Path], object]) -> CacheEntry:
        """Return the entry, built by only one job.

        `build` fills a folder and returns facts to keep.
        """
        if entry := self.find(kind, key):
            return entry
        with self.lock(key):
            if entry := self.find(kind, key):
                return entry
            with self.scratch() as folder:
                facts = build(folder)
                for check in _guards.get():
                    check()
                return self.publish(kind, key, folder, facts)

    def for_this_job(self, key: str, build: Callable[[Path], object]) -> Path:
        """Return a folder that `build` fills once in this job, and that no other job reuses."""
        folder = self._workspace / key
        with self.lock(key_of(str(folder))):
            if not folder.exists():
                with self.scratch() as built:
                    build(built)
                    built.rename(folder)
        return folder

    def publish(
        self, kind: str, key: str, built: Path, facts: object, known: dict[str, str] | None = None
    ) -> CacheEntry:
        """Move a folder into place. The caller holds the key's lock. `known` saves rehashing."""
        files = {}
        for path in built.rglob("*"):
            if path.is_file():
                name, stat = str(path.relative_to(built)), path.stat()
                digest = (known or {}).get(name) or sha256_of_file(path)
                files[name] = StoredFile(stat.st_size, stat.st_mtime_ns, digest)
        manifest = Manifest(files, msgspec.to_builtins(facts))
        (built / MANIFEST).write_bytes(msgspec.json.encode(manifest))
        folder = self.root / "entries" / kind / key
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._share(chain([folder.parent, built], built.rglob("*")))
        self.discard(folder)
        built.rename(folder)
        return CacheEntry(folder, manifest, was_cached=False)

    def discard(self, folder: Path) -> None:
        if folder.exists():
            with self.scratch() as bin_, suppress(FileNotFoundError):
                folder.rename(bin_ / "entry")

    def intact_manifest(self, folder: Path, *, rehash: bool = False) -> Manifest | None:
        """Return an entry's manifest, or None if the entry is absent or damaged."""
        try:
            manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
            for name, stored in manifest.files.items():
                path = folder / name
                stat = path.stat()
                if stat.st_size != stored.size:
                    return None
                if rehash and sha256_of_file(path) != stored.sha256:
                    return None
                if stat.st_mtime_ns != stored.mtime_ns and self.digest(path) != stored.sha256:
                    return None
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        return manifest

    def recall(self, key: str, kind: type[T]) -> T | None:
        """Return a small fact that `note` kept, which can always be worked out again."""
        for root in reversed(self._readable):
            with suppress(OSError):
                os.utime(root / "notes" / key)  # the mark of use that trimming goes by
            with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode((root / "notes" / key).read_bytes(), type=kind)
        return None

    def note(self, key: str, value: object) -> None:
        write_atomically(self.root / "notes" / key, msgspec.json.encode(value))
        self._share([self.root / "notes" / key])

    def digest(self, path: Path) -> str:
        """Return a file's SHA-256.

        A large file is hashed again only when its inode says it changed.
        """
        stat = path.stat()
        if stat.st_size < _REHASH_BELOW_BYTES:
            return sha256_of_file(path)
        identity = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if identity not in self._digests:
            key = key_of("digest", identity)
            with self.lock(key):
                digest = self.recall(key, str)
                if digest is None:
                    time.sleep(min(1, max(0, stat.st_ctime + _SETTLED_SECONDS - time.time())))
                    digest = sha256_of_file(path)
                    self.note(key, digest)
            self._digests[identity] = digest
        return self._digests[identity]


def _hand_over(paths: Iterable[Path], cache: Path) -> None:
    """Give what root made to the cache's owner, and open a setgid cache's folders to its group."""
    owner = cache.stat()
    for_owner = os.geteuid() == 0 and owner.st_uid != 0
    for_group = owner.st_mode & stat.S_ISGID and owner.st_mode & stat.S_IWGRP
    for path in paths if for_owner or for_group else ():
        with suppress(OSError):  # it is another's, or the file system has no owners
            if for_owner:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
            if for_group and stat.S_ISDIR(mode := path.lstat().st_mode):
                path.chmod(stat.S_IMODE(mode) | stat.S_IRWXG)


def _check_writable(folders: Iterable[Path]) -> None:
    for folder in folders:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
