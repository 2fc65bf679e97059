"""Locks between processes. The kernel frees them when their owner dies, so none goes stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ci_tools.util import cancel


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """Return a descriptor that holds the lock until it is closed, or None if another has it."""
    while True:
        descriptor = _open(path)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        # A holder may delete its lock file; a lock on a deleted file excludes nobody.
        if os.fstat(descriptor).st_nlink:
            return descriptor
        os.close(descriptor)


@contextmanager
def locked(path: Path, *, shared: bool = False, remove: bool = False) -> Iterator[None]:
    """Wait for the lock, in a way that an interrupt can end, and hold it for the block."""
    pause = 0.002
    while (descriptor := try_lock(path, shared=shared)) is None:
        cancel.sleep(pause)
        pause = min(pause * 2, 0.1)
    try:
        yield
    finally:
        if remove:
            with suppress(OSError):
                path.unlink()
        os.close(descriptor)


def _open(path: Path) -> int:
    # Read-only, and created only when absent, so that other users' lock files serve too.
    flags = os.O_RDONLY | os.O_NOFOLLOW
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT, 0o666)
        with suppress(OSError):
            os.fchmod(descriptor, 0o644)
        return descriptor
