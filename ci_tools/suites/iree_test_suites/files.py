"""Finds a suite's files, and reads its JSON ones."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ci_tools.suites.resolve import blaming
from ci_tools.util import limits
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.json_reader import read_json
from ci_tools.util.documents.tree import line_of
from ci_tools.util.errors import BadFileError

T = TypeVar("T")
Listing = dict[str, list[str]]  # each folder, and the names of the files in it

_NEVER_SUITES = ("__pycache__", "node_modules", "site-packages")


def list_files(top: Path) -> Listing:
    """List the files under `top`, sorted. Links to folders are followed, once each."""
    listing: Listing = {}
    linked = {top.resolve()}
    waiting = [str(top)]
    while waiting:
        folder = waiting.pop()
        names = listing[folder] = []
        if len(listing) > 2 * limits.CASES:
            raise BadFileError(top, None, f"over {2 * limits.CASES:,} folders. Name a subfolder.")
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name, reverse=True)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _NEVER_SUITES:
                continue
            if not entry.is_dir():
                names.append(entry.name)
            elif not entry.is_symlink():
                waiting.append(entry.path)
            elif (real := Path(entry.path).resolve()) not in linked:
                linked.add(real)
                waiting.append(entry.path)
        names.reverse()
    return listing


@dataclass
class JsonFile:
    """A parsed file. Mistakes that IREE's pytest harnesses ignore become `warnings`."""

    path: Path
    data: Any = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "JsonFile":
        file = cls(path)
        file.data = read_json(path, lambda error: file.warnings.append(str(error)))
        return file

    def has_any(self, *keys: str) -> bool:
        return isinstance(self.data, dict) and any(key in self.data for key in keys)

    def at(self, key: str) -> AbstractContextManager[None]:
        """Return a context that reports errors at the key's line."""
        return blaming(self.path, line_of(self.data, key))

    def decode(self, kind: type[T]) -> T:
        def tell(error: BadFileError) -> None:
            self.warnings.append(f"{error} It is ignored, so it checks nothing.")

        return decode(self.data, kind, self.path, 1, tell)


def read_json_files(listing: Listing) -> list[JsonFile]:
    paths = [Path(folder, name) for folder, names in listing.items() for name in names]
    return [JsonFile.read(path) for path in sorted(paths) if path.suffix == ".json"]


def external_folder(given: str | None, root: Path) -> Path:
    """Return the folder of specs and pipelines. IREE's is `test_suite_files`, beside its suites."""
    if given:
        return Path(given)
    beside = (folder / "test_suite_files" for folder in (root, *root.parents[:3]))
    return next((folder for folder in beside if folder.is_dir()), root)
