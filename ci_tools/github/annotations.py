"""Turns failures and warnings into GitHub annotations on the repository's files."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ci_tools.model.case import Location
from ci_tools.model.results import RED, CaseResult
from ci_tools.reports.causes import failure_of
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.wording import spec_phrase, worst_first
from ci_tools.util.text import shorten

Level = Literal["error", "warning"]
PER_STEP = 10  # of each level; GitHub shows no more

# GitHub cuts a message at 4,096 UTF-16 units, and a character can take two.
_REASON_CHARACTERS = 1100
_REPRO_CHARACTERS = 800
_TITLE_CHARACTERS = 200
_PATH_CHARACTERS = 1000
_LAST_LINE = 2**31 - 1


@dataclass(frozen=True)
class Annotation:
    level: Level
    title: str
    text: str
    path: str | None = None  # relative to the repository
    line: int | None = None
    repro: str = ""

    @property
    def message(self) -> str:
        text = shorten(self.text, _REASON_CHARACTERS) or self.title
        fits = 0 < len(self.repro) <= _REPRO_CHARACTERS  # half a command is worse than none
        return f"{text}\nReproduce: {self.repro}" if fits else text


def annotations_of(reader: Reader) -> list[Annotation]:
    """Return the annotations, errors first. Cases with the same message and line share one."""
    groups: dict[object, list[Annotation]] = {}
    for found in _findings(reader):
        groups.setdefault((found.level, found.path, found.line, found.text), []).append(found)
    merged = []
    for first, *rest in groups.values():
        more = f" and {len(rest)} more" if rest else ""
        merged.append(replace(first, title=first.title[:_TITLE_CHARACTERS] + more))
    return sorted(merged, key=lambda annotation: annotation.level != "error")


def split_for_step(found: list[Annotation]) -> tuple[list[Annotation], list[Annotation]]:
    """Split the annotations into those that a step can show, and the rest."""
    errors, warnings = (
        [annotation for annotation in found if annotation.level == level]
        for level in get_args(Level)
    )
    return errors[:PER_STEP] + warnings[:PER_STEP], errors[PER_STEP:] + warnings[PER_STEP:]


def place_in(
    workspaces: Iterable[str], *candidates: Location | None
) -> tuple[str | None, int | None]:
    """Return the relative path and line of the first candidate that is inside a workspace."""
    for location in filter(None, candidates):
        file = posixpath.normpath(location.file)
        for workspace in filter(None, workspaces):
            path = file.removeprefix(f"{workspace.rstrip('/')}/")
            if path != file and len(path) <= _PATH_CHARACTERS and path.isprintable():
                return path, min(max(location.line or 1, 1), _LAST_LINE)
    return None, None


def _findings(reader: Reader) -> Iterator[Annotation]:
    results = reader.results
    for problem in results.problems:
        yield Annotation("error", "The results are incomplete", reader.local(problem))
    for notice in results.notices:
        yield Annotation("warning", "iree-ci", reader.local(notice))
    # A bundle's paths are those of the hosted runner that compiled it, which reports too.
    here = os.environ.get("GITHUB_WORKSPACE", "")
    workspaces = [*results.workspaces(), here]
    for case in worst_first(results.cases):
        name = f"{case.id} on {case.label}" if results.parts or case.simulated else case.id
        origin = case.case.origin if case.case else None
        if case.outcome in RED and case.cause != "interrupted":
            # A lost device or host is one problem, however many cases it stopped.
            is_shared = case.outcome == "error" and case.stage != "fetch"
            path, line = (None, None) if is_shared else place_in(workspaces, case.location, origin)
            finding = failure_of(case)
            what = finding.title if case.cause else f"{case.outcome} at {case.stage}"
            text = reader.local(finding.reason) or f"{finding.title}: {finding.figures}"
            if case.likely_cause:
                text += f"\nLikely cause: {reader.local(case.likely_cause)}"
            yield Annotation("error", f"{name}: {what}", text, path, line, reader.reproduce(case))
        for warning in _warnings(case):
            place = place_in(workspaces, origin, case.location)
            yield Annotation("warning", name, reader.local(warning), *place)


def _warnings(case: CaseResult) -> Iterator[str]:
    if case.outcome == "flaky":
        yield f"flaky: {case.reason}"
    if case.versus and case.versus.transition in ("newly skipped", "newly unchecked"):
        yield f"{case.versus.transition}: {case.reason}"
    yield from (change.summary for change in case.changes if change.verdict == "notice")
    yield from (f"spec: {spec_phrase(spec)}" for spec in case.all_specs if spec.fallback)
    yield from case.warnings
