"""Code coverage of a change, as coverage.json stores it. Its Markdown is made from this record.

A fork's job may have written it, so every number has bounds and every text is treated as hostile.
"""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ci_tools.util.documents.text import read_stored
from ci_tools.util.files import write_atomically

FORMAT = 1

Count = Annotated[int, Meta(ge=0, le=10**12)]
Percent = Annotated[float, Meta(ge=-100, le=100)]
Ranges = tuple[tuple[Count, Count], ...]  # of line numbers, first and last
ThresholdName = Literal["min-patch", "min-project", "max-drop"]

COVERAGE_FILE = "coverage.json"
MARKDOWN = "coverage.md"


class Totals(Struct, frozen=True):
    """Each line is one of a hit, a miss, or a partial: it ran, but not all of its branches did."""

    files: Count = 0
    lines: Count = 0
    branches: Count = 0  # lines that branch
    hits: Count = 0
    misses: Count = 0
    partials: Count = 0
    percent: Percent | None = None  # hits over lines, rounded down to two places


class PatchFile(Struct, frozen=True):
    """The coverage of one file's changed lines."""

    path: str
    patch: Totals
    missing: Ranges = ()
    partial: Ranges = ()


class IndirectLoss(Struct, frozen=True):
    """Lines that the change did not touch, and that were covered only before it."""

    path: str
    lines: Ranges


class Flag(Struct, frozen=True):
    """The coverage of the reports that share a flag."""

    name: str
    project: Totals
    patch: Totals | None = None
    base: Totals | None = None
    carried_forward: bool = False


class Threshold(Struct, frozen=True):
    name: ThresholdName
    limit: Percent
    measured: Percent | None
    passed: bool


class Coverage(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    project: Totals
    base: Totals | None = None
    patch: Totals | None = None
    files: tuple[PatchFile, ...] = ()  # worst first
    indirect: tuple[IndirectLoss, ...] = ()
    unmeasured: tuple[str, ...] = ()  # changed source files that no report of this run holds
    flags: tuple[Flag, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    warnings: tuple[str, ...] = ()

    def passed(self) -> bool:
        return all(threshold.passed for threshold in self.thresholds)

    def has_news(self) -> bool:
        """Return whether there is anything for the change's author to look at."""
        uncovered = self.patch is not None and self.patch.hits < self.patch.lines
        moved = self.base is not None and self.base.percent != self.project.percent
        return uncovered or moved or bool(self.warnings) or not self.passed()


def change_in_points(base: Totals | None, head: Totals) -> float | None:
    """Subtract the percentages as they are shown, so that a reader's own subtraction agrees."""
    if base is None or base.percent is None or head.percent is None:
        return None
    return round(head.percent - base.percent, 2)


def read_coverage(given: Path) -> Coverage:
    """Read coverage.json, given the file or the folder that holds it."""
    return read_stored(
        given / COVERAGE_FILE if given.is_dir() else given, Coverage, "coverage", FORMAT
    )


def write_coverage(coverage: Coverage, folder: Path) -> None:
    write_atomically(folder / COVERAGE_FILE, msgspec.json.encode(coverage) + b"\n")


def remove_coverage(folder: Path) -> None:
    for name in (COVERAGE_FILE, MARKDOWN):
        (folder / name).unlink(missing_ok=True)
