"""Code coverage as Markdown."""

from ci_tools.model.coverage import (
    Coverage,
    Flag,
    PatchFile,
    Ranges,
    Threshold,
    Totals,
    change_in_points,
)
from ci_tools.reports.markdown import Page, code, fence, folded
from ci_tools.util.text import counted

_FILES_IN_VIEW = 10
_RANGES_PER_CELL = 12
_FILE_COLUMNS = ("File with uncovered lines", "Patch:", "Missing", "Partial")
_GOOD_DIRECTION = {"files": 0, "lines": 0, "branches": 0, "hits": 1, "misses": -1, "partials": -1}


def coverage_headline(coverage: Coverage) -> str:
    """Return a line such as `patch 83.67%, project 78.00% (-0.07%)`."""
    project = f"project {_percent(coverage.project)}{_change(coverage.base, coverage.project)}"
    has_patch = coverage.patch is not None and coverage.patch.lines
    return f"patch {_percent(coverage.patch)}, {project}" if has_patch else project


def render_coverage(coverage: Coverage, most_bytes: int = 60_000) -> str:
    page = Page(most_bytes, "`coverage.json`")
    mark = "" if not coverage.thresholds else "✅ " if coverage.passed() else "❌ "
    page.add(f"## {mark}Coverage: {coverage_headline(coverage)}")
    page.add(" ".join(filter(None, (_patch_sentence(coverage), _project_sentence(coverage)))))
    page.add_blocks(map(_verdict, coverage.thresholds), len(coverage.thresholds), "thresholds", 0.5)
    warnings = (f"⚠️ {code(warning, 600)}" for warning in coverage.warnings)
    page.add_blocks(warnings, len(coverage.warnings), "warnings", 0.3)
    files = [file for file in coverage.files if file.patch.hits < file.patch.lines]
    worst, rest = files[:_FILES_IN_VIEW], files[_FILES_IN_VIEW:]
    page.add_table(_FILE_COLUMNS, map(_file_row, worst), len(worst), "files", share=0.6)
    page.add(folded("Project totals", fence(_totals_grid(coverage.base, coverage.project), "diff")))
    flags = map(_flag_row, coverage.flags)
    columns = ("Flag", "Project:", "Patch:", "Change:", "")
    page.add_table(columns, flags, len(coverage.flags), "flags", share=0.6)
    title = f"{counted(len(rest), 'more file')} with uncovered lines"
    page.add_table(_FILE_COLUMNS, map(_file_row, rest), len(rest), "files", share=0.5, fold=title)
    count = len(coverage.unmeasured)
    paths = ([code(path)] for path in coverage.unmeasured)
    title = f"⚠️ {counted(count, 'changed file')} that this run did not measure"
    page.add_table(("File",), paths, count, "unmeasured files", share=0.5, fold=title)
    count = len(coverage.indirect)
    losses = ((code(loss.path), _lines(loss.lines)) for loss in coverage.indirect)
    title = f"{counted(count, 'file')} lost coverage on unchanged lines"
    page.add_table(("File", "Lines"), losses, count, "indirect losses", fold=title)
    return page.text()


def _patch_sentence(coverage: Coverage) -> str:
    patch = coverage.patch
    if patch is None:
        return ""
    if not patch.lines:
        return "The reports measure none of the changed lines."
    start = f"Patch coverage is **{_percent(patch)}**, with"
    if patch.hits == patch.lines:
        return f"{start} every changed line covered ({patch.lines})."
    uncovered = counted(patch.misses + patch.partials, "line")
    kinds = f"{patch.misses} missing, {patch.partials} partial"
    return f"{start} **{uncovered}** of {patch.lines} not covered ({kinds})."


def _project_sentence(coverage: Coverage) -> str:
    base = f", from {_percent(coverage.base)} at the base" if coverage.base else ""
    return f"Project coverage is **{_percent(coverage.project)}**{base}."


def _verdict(threshold: Threshold) -> str:
    start = f"{'✅' if threshold.passed else '❌'} `--{threshold.name} {threshold.limit:g}`"
    if threshold.measured is None:
        return f"{start}: nothing was measured."
    unit = " points" if threshold.name == "max-drop" else "%"
    return f"{start} is {'met' if threshold.passed else 'not met'}: {threshold.measured:.2f}{unit}."


def _file_row(file: PatchFile) -> tuple[str, ...]:
    cells = (
        f"{count} ({_lines(lines)})" if count else ""
        for count, lines in ((file.patch.misses, file.missing), (file.patch.partials, file.partial))
    )
    return code(file.path), _percent(file.patch), *cells


def _flag_row(flag: Flag) -> tuple[str, ...]:
    change = change_in_points(flag.base, flag.project)
    note = "carried forward from the base; did not run" if flag.carried_forward else ""
    shown = "n/a" if change is None else f"{change:+.2f}%"
    return code(flag.name, 64), _percent(flag.project), _percent(flag.patch), shown, note


def _totals_grid(base: Totals | None, head: Totals) -> str:
    """Lay out the totals for a `diff` fence, where GitHub colours rows that start with + or -."""
    if base is None:
        rows = [f"  {name.title():<9}{getattr(head, name):>10}" for name in _GOOD_DIRECTION]
        return "\n".join((f"  {'Coverage':<9}{_percent(head):>10}", *rows))

    def row(name: str, old: object, new: object, change: str, gain: float) -> str:
        mark = "+" if gain > 0 else "-" if gain < 0 else " "
        return f"{mark} {name:<9}{old:>10}{new:>10}{change:>10}".rstrip()

    points = change_in_points(base, head) or 0
    moved = f"{points:+.2f}%" if points else ""
    rows = [
        row("", "base", "head", "change", 0),
        row("Coverage", _percent(base), _percent(head), moved, points),
    ]
    for name, direction in _GOOD_DIRECTION.items():
        old, new = getattr(base, name), getattr(head, name)
        change = f"{new - old:+}" if new != old else ""
        rows.append(row(name.title(), old, new, change, direction * (new - old)))
    return "\n".join(rows)


def _lines(ranges: Ranges) -> str:
    shown = [f"L{a}" if a == b else f"L{a}-{b}" for a, b in ranges[:_RANGES_PER_CELL]]
    return ", ".join(shown) + (", …" if len(ranges) > _RANGES_PER_CELL else "")


def _percent(totals: Totals | None) -> str:
    return "n/a" if totals is None or totals.percent is None else f"{totals.percent:.2f}%"


def _change(base: Totals | None, head: Totals) -> str:
    change = change_in_points(base, head)
    return f" ({change:+.2f}%)" if change else ""
