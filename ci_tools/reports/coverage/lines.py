"""What reports say about the lines of source files, and where those files are in the repository."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from ci_tools.model.coverage import Totals

State = Literal["hit", "miss", "partial"]

_OUTSIDE = re.compile(r"/|\.\./|[A-Za-z]:/")
_MOST_PROBED = 200


@dataclass
class FileLines:
    """One file's coverage by line number. LCOV names each branch; Cobertura only counts them."""

    ran: dict[int, bool] = field(default_factory=dict)
    named_branches: dict[int, dict[str, bool]] = field(default_factory=dict)
    took_every_branch: dict[int, bool] = field(default_factory=dict)

    def note_line(self, line: int, ran: bool) -> None:
        self.ran[line] = ran or self.ran.get(line, False)

    def note_branch(self, line: int, name: str, taken: bool) -> None:
        branches = self.named_branches.setdefault(line, {})
        branches[name] = taken or branches.get(name, False)

    def note_branch_count(self, line: int, all_taken: bool) -> None:
        self.took_every_branch[line] = all_taken or self.took_every_branch.get(line, False)

    def absorb(self, other: "FileLines", move: Callable[[int], int | None] | None = None) -> None:
        """Add another's lines. `move` gives a line's number here, or None if it is gone."""
        for old, ran in other.ran.items():
            if (line := move(old) if move else old) is None:
                continue
            self.note_line(line, ran)
            if old in other.named_branches:
                for name, taken in other.named_branches[old].items():
                    self.note_branch(line, name, taken)
            if old in other.took_every_branch:
                self.note_branch_count(line, other.took_every_branch[old])

    def branches_at(self, line: int) -> bool:
        return line in self.named_branches or line in self.took_every_branch

    def state(self, line: int) -> State:
        if not self.ran[line]:
            return "miss"
        if not self.branches_at(line) or self.took_every_branch.get(line):
            return "hit"
        named = self.named_branches.get(line)
        return "hit" if named and all(named.values()) else "partial"


Report = dict[str, FileLines]  # by path


def merged(files: Iterable[tuple[str, FileLines]]) -> Report:
    """Merge reports of one file, so that a line is covered if any run covered it."""
    by_path: dict[str, list[FileLines]] = {}
    for path, lines in files:
        by_path.setdefault(path, []).append(lines)
    return {path: _union(parts) for path, parts in by_path.items()}


def combined(*reports: Report) -> Report:
    return merged(file for report in reports for file in report.items())


def totals_of(selections: Iterable[tuple[FileLines, Collection[int]]]) -> Totals:
    """Count the given lines of each file."""
    states: Counter[State] = Counter()
    files = branches = 0
    for file, lines in selections:
        files += bool(lines)
        branches += sum(map(file.branches_at, lines))
        states.update(map(file.state, lines))
    count, hits = states.total(), states["hit"]
    percent = hits * 10_000 // count / 100 if count else None
    return Totals(files, count, branches, hits, states["miss"], states["partial"], percent)


def _union(parts: list[FileLines]) -> FileLines:
    if len(parts) == 1:
        return parts[0]
    union = FileLines()
    for part in parts:
        union.absorb(part)
    return union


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
        """Choose the source folder that a file is in, since Cobertura does not say."""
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
        """Guess the folder that was the repository's root where the report was made."""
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
    """Find, for each changed file, a reported path that differs only by a prefix."""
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
    """Yield each folder of a path with what follows it, the shortest folder first."""
    for slash in re.finditer("/", path[:4096]):
        yield path[: slash.end()], path[slash.end() :]


def _holds_most(folder: str, paths: Collection[str]) -> bool:
    top = folder[: folder.find("/", 1) + 1]  # leaves system headers out of the count
    neighbours = [path for path in paths if path.startswith(top)]
    return 2 * sum(path.startswith(folder) for path in neighbours) > len(neighbours)
