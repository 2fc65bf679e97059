"""Patch and project coverage, from the head's reports, the base's, and the diff between them."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence

from ci_tools.model.coverage import (
    Coverage,
    Flag,
    IndirectLoss,
    PatchFile,
    Ranges,
    Threshold,
    ThresholdName,
    Totals,
    change_in_points,
)
from ci_tools.reports.coverage.diff import FileChange
from ci_tools.reports.coverage.lines import (
    FileLines,
    Report,
    combined,
    lookalikes,
    merged,
    totals_of,
)
from ci_tools.reports.coverage.readers import NO_FLAG

Added = Mapping[str, Sequence[int]]  # the new lines of each changed file


def measure(
    head: Mapping[str, Report],
    base: Mapping[str, Report],
    changes: Sequence[FileChange] | None,
    limits: Mapping[ThresholdName, float | None],
) -> Coverage:
    """Measure coverage from reports by flag. With no diff, `changes` is None."""
    added = {change.new: change.added for change in changes or () if change.new and change.added}
    carried = {
        flag: _moved(report, changes or ())
        for flag, report in base.items()
        if flag != NO_FLAG and flag not in head
    }
    fresh, before = combined(*head.values()), combined(*base.values())
    after = combined(fresh, *carried.values())
    project, base_totals = _project(after), _project(before) if base else None
    patch = None if changes is None else _patch(fresh, added)
    unmeasured = _unmeasured(added, fresh, after)
    # With no file in common, a near miss is likelier a wrong prefix than another file.
    mismatched = {} if added.keys() & after.keys() else lookalikes(unmeasured, fresh)
    flags = (
        Flag(
            name,
            _project(report),
            None if changes is None or name in carried else _patch(report, added),
            _project(base[name]) if name in base else None,
            name in carried,
        )
        for name, report in sorted({**head, **carried}.items())
        if name != NO_FLAG
    )
    change = change_in_points(base_totals, project)
    measured: dict[ThresholdName, float | None] = {
        "min-patch": patch.percent if patch else None,
        "min-project": project.percent,
        "max-drop": None if change is None else 0 - change,
    }
    return Coverage(
        project=project,
        base=base_totals,
        patch=patch,
        files=_patch_files(fresh, added),
        indirect=() if changes is None else _indirect(_moved(before, changes), after),
        unmeasured=unmeasured,
        flags=tuple(flags),
        thresholds=tuple(
            _threshold(name, limit, measured[name], paths_agree=not mismatched)
            for name, limit in limits.items()
            if limit is not None
        ),
        warnings=_warnings(mismatched, changes, carried),
    )


def _threshold(
    name: ThresholdName, limit: float, measured: float | None, *, paths_agree: bool
) -> Threshold:
    if measured is None:  # passes only for a patch that changes no measured line
        return Threshold(name, limit, None, name == "min-patch" and paths_agree)
    passed = measured <= limit if name == "max-drop" else measured >= limit
    return Threshold(name, limit, measured, passed)


def _warnings(
    mismatched: Mapping[str, str], changes: Sequence[FileChange] | None, carried: Collection[str]
) -> tuple[str, ...]:
    warnings = [
        f"The diff changes {path}, and the reports hold {other}. "
        "If they are one file, map the folders with --path-prefix OLD=NEW."
        for path, other in list(mismatched.items())[:3]
    ]
    if changes is not None and not changes:
        warnings.append("The diff changes no lines that count. Check its commits, and --ignore.")
    if changes is None and carried:
        warnings.append("Carried-forward lines keep the base's numbers. Pass --diff to move them.")
    return tuple(warnings)


def _moved(report: Report, changes: Iterable[FileChange]) -> Report:
    """Renumber the base's lines as the head has them, and drop those that were replaced."""
    by_old_path = {change.old: change for change in changes}
    files = []
    for path, lines in report.items():
        change = by_old_path.get(path)
        if change is None:
            files.append((path, lines))
        elif change.new:
            files.append((change.new, FileLines()))
            files[-1][1].absorb(lines, change.mover())
    return merged(files)


def _project(report: Report) -> Totals:
    return totals_of((file, file.ran) for file in report.values())


def _touched(report: Report, added: Added) -> dict[str, list[int]]:
    """Return the added lines that hold code."""
    return {
        path: [line for line in lines if line in report[path].ran]
        for path, lines in added.items()
        if path in report
    }


def _patch(report: Report, added: Added) -> Totals:
    return totals_of((report[path], lines) for path, lines in _touched(report, added).items())


def _patch_files(report: Report, added: Added) -> tuple[PatchFile, ...]:
    files = [
        PatchFile(
            path,
            totals_of([(report[path], lines)]),
            _ranges(line for line in lines if report[path].state(line) == "miss"),
            _ranges(line for line in lines if report[path].state(line) == "partial"),
        )
        for path, lines in _touched(report, added).items()
        if lines
    ]
    return tuple(sorted(files, key=lambda file: (file.patch.hits - file.patch.lines, file.path)))


def _indirect(before: Report, after: Report) -> tuple[IndirectLoss, ...]:
    lost = {
        path: [
            line
            for line in before[path].ran.keys() & after[path].ran.keys()
            if after[path].state(line) != "hit" and before[path].state(line) == "hit"
        ]
        for path in before.keys() & after.keys()
    }
    paths = sorted(filter(lost.get, lost), key=lambda path: (-len(lost[path]), path))
    return tuple(IndirectLoss(path, _ranges(lost[path])) for path in paths)


def _unmeasured(added: Added, fresh: Report, every: Collection[str]) -> tuple[str, ...]:
    """Return the changed files that no report holds, though one holds their suffix."""
    suffixes = {posixpath.splitext(path)[1] for path in every}
    return tuple(
        path for path in added if path not in fresh and posixpath.splitext(path)[1] in suffixes
    )


def _ranges(lines: Iterable[int]) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for line in sorted(lines):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == line - 1 else line
        ranges.append((first, line))
    return tuple(ranges)
