"""`source: {torch: ...}`: exports the user's module, unless nothing that it reads has changed.

Only running the user's code shows what it reads. So one note in the cache lists the paths that the
last export read, and the export itself is kept under a hash of what those paths hold.
"""

import functools
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ci_tools.model.case import EXPORTED_FILES
from ci_tools.run.user_python import CHILD, Answer, UserPython
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.cache.store import Cache, CacheEntry
from ci_tools.util.files import key_of, sha256_of_file
from ci_tools.util.secrets import is_secret

_KIND = "exports"


@dataclass(frozen=True)
class TorchExport:
    """The files that iree-turbine made of a module, and the code that they came from."""

    python: UserPython
    entry: CacheEntry
    answer: Answer

    @property
    def key(self) -> str:
        """Return a hash of all that the export read."""
        return self.entry.folder.name

    def file(self, name: str) -> Artifact:
        return Artifact.in_entry(self.entry, name)


def export_module(
    python: UserPython, needs: list[Artifact], cache: Cache, budget: Budget
) -> TorchExport:
    """Return the export. The cases of one job share it, even one that is not kept for the next."""
    variables = {"HOME": os.environ.get("HOME")} | python.hub_variables | dict(python.variables)
    request = key_of(
        (str(python.file), python.name, str(python.interpreter)),
        {name: value for name, value in variables.items() if not is_secret(name)},
        [need.sha256 for need in needs],
        _exporter_code(),
    )

    def find_or_export(folder: Path) -> None:
        with cache.lock(request):
            last = cache.recall(request, Answer)
            entry = last and cache.find(_KIND, _key_of_reads(request, last, cache))
            entry = entry or _export(python, request, cache, budget)
        (folder / "key").write_text(entry.folder.name)

    entry = cache.find(_KIND, (cache.for_this_job(request, find_or_export) / "key").read_text())
    assert entry  # trimming spares what a running job has used
    return TorchExport(python, entry, entry.facts(Answer))


@functools.cache
def _exporter_code() -> list[str]:
    return [sha256_of_file(path) for path in sorted(CHILD.glob("*.py"))]


def _export(python: UserPython, request: str, cache: Cache, budget: Budget) -> CacheEntry:
    started = time.time()
    with cache.scratch() as scratch:
        answer = python.run("export", {}, scratch, budget)
        key = _key_of_reads(request, answer, cache)
        # A file that was edited meanwhile may have been read before the edit.
        if answer.is_complete and not any(_changed_since(started, path) for path in answer.read):
            cache.note(request, answer)
        else:
            key = key_of(key, os.urandom(16).hex())

        def keep(folder: Path) -> Answer:
            for name in EXPORTED_FILES:
                (scratch / name).rename(folder / name)
            return msgspec.structs.replace(answer, read=(), listed=())

        return cache.ensure(_KIND, key, keep)


def _key_of_reads(request: str, answer: Answer, cache: Cache) -> str:
    def content(path: Path) -> str | bool:
        with suppress(OSError):
            if path.is_file():
                return cache.digest(path)
            return str(path.readlink()) if path.is_symlink() else path.exists()
        return False

    def names(folder: Path) -> list[str] | None:
        with suppress(OSError):
            return sorted({path.name for path in folder.iterdir()} - {"__pycache__"})
        return None

    files = [(path, content(Path(path))) for path in answer.read]
    return key_of(request, files, [(path, names(Path(path))) for path in answer.listed])


def _changed_since(started: float, path: str) -> bool:
    with suppress(OSError):
        return Path(path).is_file() and Path(path).stat().st_ctime >= started
    return False
