"""Keeps a cache usable by its owner when others write to it, as a container's root does."""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def hand_over(paths: Iterable[Path], cache: Path) -> None:
    """What root makes goes to the cache's owner. A setgid cache's folders open to its group."""
    owner = cache.stat()
    for_owner = os.geteuid() == 0 and owner.st_uid != 0
    for_group = owner.st_mode & stat.S_ISGID and owner.st_mode & stat.S_IWGRP
    for path in paths if for_owner or for_group else ():
        with suppress(OSError):  # it is another's, or the file system has no owners
            if for_owner:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
            if for_group and stat.S_ISDIR(mode := path.lstat().st_mode):
                path.chmod(stat.S_IMODE(mode) | stat.S_IRWXG)


def check_writable(folders: Iterable[Path]) -> None:
    for folder in folders:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
