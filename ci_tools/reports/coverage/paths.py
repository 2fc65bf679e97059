"""Turns the paths in a report, which are the build machine's, into those of the repository."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ci_tools.reports.coverage.lines import Report, merged

_OUTSIDE = re.compile(r"/|\.\./|[A-Za-z]:/")
_MOST_PROBED = 200


@dataclass
class PathMapper:
    root: Path
    known: set[str]  # paths of the repository: the diff's, then those of the reports mapped so far
    prefixes: Sequence[tuple[str, str]] = ()
    ignore: Sequence[str] = ()

    def map_report(self, report: Report, sources: Sequence[str] = ()) -> Report:
        paths = {name: self._joined(name, sources) for name in report}
        checkout = self._checkout_of([path for path in paths.values() if is_outside(path)])
        paths = {name: path.removeprefix(checkout) for name, path in paths.items()}
        if sources and all(map(is_outside, paths.values())):
            paths = {name: self._rewritten(name) for name in report}
        self.known.update(path for path in paths.values() if not is_outside(path))
        return merged(
            (paths[name], lines) for name, lines in report.items() if self.includes(paths[name])
        )

    def includes(self, path: str) -> bool:
        return not any(fnmatchcase(path, pattern) for pattern in self.ignore)

    def _joined(self, name: str, sources: Sequence[str]) -> str:
        """Cobertura does not say which of its source folders a file is in."""
        if not sources or is_outside(_tidy(name).removeprefix("../")):
            return self._rewritten(name)
        choices = [self._rewritten(f"{source}/{name}") for source in sources]
        return max(choices, key=self._longest_known_tail) if len(choices) > 1 else choices[0]

    def _rewritten(self, name: str) -> str:
        path = _tidy(name)
        for old, new in self.prefixes:
            folder = f"{_tidy(old).rstrip('/')}/" if old else ""
            if path.startswith(folder) and (old or not is_outside(path)):
                return _tidy(posixpath.join(new, path.removeprefix(folder)))
        return path

    def _checkout_of(self, paths: Sequence[str]) -> str:
        """The folder that was the repository's root where the report was made, or nothing."""
        probed = set(paths[:: len(paths) // _MOST_PROBED + 1])
        votes: Counter[str] = Counter()
        for path in paths:
            for folder, tail in _splits(path):
                found = tail in self.known or (path in probed and self._is_here(tail))
                # A bare name such as util.c proves little, unless its folder holds most files.
                if found and ("/" in tail or _holds_most(folder, probed)):
                    votes[folder] += 1
        here = f"{self.root.as_posix().rstrip('/')}/"
        if not votes and any(path.startswith(here) for path in paths):
            return here
        return max(votes, key=lambda folder: (votes[folder], -len(folder)), default="")

    def _longest_known_tail(self, path: str) -> int:
        tails = (path, *(tail for _, tail in _splits(path)))
        return next((len(tail) for tail in tails if tail in self.known or self._is_here(tail)), 0)

    def _is_here(self, path: str) -> bool:
        # Path.is_file would raise on a name that is too long.
        return not is_outside(path) and os.path.isfile(self.root / path)  # noqa: PTH113


def is_outside(path: str) -> bool:
    return _OUTSIDE.match(path) is not None


def lookalikes(changed: Collection[str], reported: Collection[str]) -> dict[str, str]:
    """For changed files that no report holds, a reported path that differs only by a prefix."""
    by_tail = {tail: path for path in reported for _, tail in _splits(path)}
    found = {}
    for path in changed:
        shorter = (tail for _, tail in _splits(path) if tail in reported)
        if other := by_tail.get(path) or next(shorter, None):
            found[path] = other
    return found


def _tidy(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _splits(path: str) -> Iterator[tuple[str, str]]:
    """Each folder of a path with what follows it, the shortest folder first."""
    for slash in re.finditer("/", path[:4096]):
        yield path[: slash.end()], path[slash.end() :]


def _holds_most(folder: str, paths: Collection[str]) -> bool:
    top = folder[: folder.find("/", 1) + 1]  # leaves system headers out of the count
    neighbours = [path for path in paths if path.startswith(top)]
    return 2 * sum(path.startswith(folder) for path in neighbours) > len(neighbours)
