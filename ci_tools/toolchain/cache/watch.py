"""Notices a file that has changed since it was hashed, so that no stale hash is relied on."""

import os
from collections.abc import Iterable
from pathlib import Path

from ci_tools.toolchain.cache.artifacts import Artifact, stamp_of
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util.errors import InfrastructureError


def watched(path: Path, cache: Cache) -> Artifact:
    stamp = stamp_of(path)  # first, so that an edit during the hashing shows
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


def _has_changed(file: Artifact, cache: Cache) -> bool:
    now = stamp_of(file.path)
    if file.stamp is None:
        is_immutable = str(file.path).startswith(f"{cache.root}{os.sep}")
        return not is_immutable and cache.digest(file.path) != file.sha256
    # An edit that was undone counts, since a tool may have read it. A new link or mode does not.
    return now != file.stamp and (
        now[:-1] != file.stamp[:-1] or cache.digest(file.path) != file.sha256
    )
