"""What reports say about the lines of source files, and how reports add up."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from ci_tools.model.coverage import Totals

State = Literal["hit", "miss", "partial"]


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
        """`move` gives a line's number here, or None for a line that is gone."""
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
    """A line is covered if any run covered it. The inputs are left as they are."""
    by_path: dict[str, list[FileLines]] = {}
    for path, lines in files:
        by_path.setdefault(path, []).append(lines)
    return {path: _union(parts) for path, parts in by_path.items()}


def combined(*reports: Report) -> Report:
    return merged(file for report in reports for file in report.items())


def totals_of(selections: Iterable[tuple[FileLines, Collection[int]]]) -> Totals:
    """Counts the given lines of each file."""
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
