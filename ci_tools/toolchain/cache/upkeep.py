"""Shows, verifies and trims the cache, safely beside running jobs."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.locks import try_lock

_ABANDONED_SECONDS = 7 * 86400  # after this, nobody is coming back to resume a download


@dataclass(frozen=True)
class EntryUse:
    """One thing that the cache holds: an entry, a note, part of a download or a job's scratch."""

    path: Path
    size: int
    last_used: float

    @property
    def kind(self) -> str:
        return self.path.parent.name


@contextmanager
def writable_cache(given: str | None) -> Iterator[Cache]:
    with Cache(cache_folder(given)) as cache:
        if cache.warning:
            raise InfrastructureError(
                f"{cache.folder} cannot be written. Check its owner and mount."
            )
        yield cache


def list_entries(cache: Cache) -> list[EntryUse]:
    """List all that the cache holds, the least recently used first."""
    entries = []
    # Locks are empty files, and `trim` removes the free ones.
    for place in set(cache.root.glob("*")) - {cache.root / "locks"}:
        for path in place.glob("*/*" if place.name == "entries" else "*"):
            with suppress(OSError):  # another job may trim it meanwhile
                parts = [path, *path.rglob("*")] if path.is_dir() else [path]
                size = sum(part.lstat().st_size for part in parts if not part.is_dir())
                entries.append(EntryUse(path, size, path.lstat().st_mtime))
    return sorted(entries, key=lambda entry: entry.last_used)


def verify(cache: Cache) -> list[Path]:
    """Rehash every entry, and remove and return the damaged ones."""
    damaged = []
    for folder in sorted(cache.root.glob("entries/*/*")):
        with cache.lock(folder.name):
            if folder.exists() and not cache.intact_manifest(folder, rehash=True):
                cache.discard(folder)
                damaged.append(folder)
    return damaged


def trim(cache: Cache, most_bytes: int | None, most_age_seconds: float | None) -> list[EntryUse]:
    """Remove what was least recently used, but nothing that a running job has used."""
    # What killed jobs have left goes first, whatever the limits are.
    entries = sorted(list_entries(cache), key=lambda entry: entry.kind != "jobs")
    total = sum(entry.size for entry in entries)
    removed = []
    with cache.scratch() as bin_:
        for entry in entries:
            age = time.time() - entry.last_used
            too_old = most_age_seconds is not None and age > most_age_seconds
            too_big = most_bytes is not None and (total > most_bytes or most_bytes == 0)
            is_left = entry.kind == "jobs" or (entry.kind == "partial" and age > _ABANDONED_SECONDS)
            if (too_old or too_big or is_left) and _remove_unless_in_use(cache, entry, bin_):
                total -= entry.size
                removed.append(entry)
    for lock in (cache.root / "locks").iterdir():
        with suppress(OSError):
            if lock.name != "trim" and (descriptor := try_lock(lock)) is not None:
                with os.fdopen(descriptor):
                    lock.unlink()
    return removed


def sweep(cache: Cache) -> None:
    """Delete the scratch folders of jobs that were killed."""
    with cache.trim_lock(shared=False):
        dead = [job for job, alive in _jobs(cache) if not alive]
    for job in dead:
        shutil.rmtree(job, ignore_errors=True)


def _remove_unless_in_use(cache: Cache, entry: EntryUse, bin_: Path) -> bool:
    doomed = bin_ / "entry"
    try:
        # Only the rename happens under the lock, and the slow deletion follows.
        with cache.trim_lock(shared=False):
            used = entry.path.lstat().st_mtime_ns
            for job in (job for job, alive in _jobs(cache) if alive):
                if entry.kind == "jobs":
                    if job == entry.path:
                        return False
                elif job != bin_.parent and _was_running_at(job, used):
                    return False
            if entry.kind == "partial" and _is_locked(cache.root / "locks" / entry.path.name):
                return False
            entry.path.rename(doomed)
    except (FileNotFoundError, PermissionError):
        return False
    if doomed.is_dir() and not doomed.is_symlink():
        shutil.rmtree(doomed.rename(bin_ / os.urandom(6).hex()), ignore_errors=True)
    else:
        doomed.unlink()
    return True


def _was_running_at(job: Path, nanoseconds: int) -> bool:
    with suppress(FileNotFoundError):
        return nanoseconds >= (job / "alive").stat().st_mtime_ns
    return False


def _jobs(cache: Cache) -> Iterator[tuple[Path, bool]]:
    for job in (cache.root / "jobs").iterdir():
        with suppress(FileNotFoundError):  # it has just ended
            yield job, _is_locked(job / "alive")


def _is_locked(lock: Path) -> bool:
    try:
        descriptor = try_lock(lock)
    except PermissionError:  # another user's, so not ours to judge
        return True
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None
