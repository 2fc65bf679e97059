"""Draws the overview as Markdown: the comment on a pull request, and the top of summary.md."""

from collections.abc import Sequence

from ci_tools.model.changes import Difference
from ci_tools.reports.markdown import Page, code, fence, folded, prose
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.overview import Entry, Fact, Member, Overview, overview_of
from ci_tools.reports.tables import change_table
from ci_tools.reports.upgrade import TITLES, UpgradeRow, UpgradeTable
from ci_tools.util.text import and_more, counted

_OPEN_CAUSES = 3
_MOST_LINES = 6
_NAMED_CASES = 3
_MARKS = {"bad": "❌", "warning": "⚠️", "good": "🟢", "plain": "⚪"}
_BREAK = "  \n"


def render_overview(reader: Reader, most_bytes: int) -> str:
    page = Page(most_bytes, "the run's summary and `report.html`")
    add_overview(page, reader)
    return page.text()


def add_overview(page: Page, reader: Reader, most_causes: int = 10) -> Overview:
    overview = overview_of(reader)
    mark = "✅" if overview.tone == "good" else _MARKS[overview.tone]
    page.add(f"## {mark} {overview.headline}")
    context = (_context(overview, reader.link), _differences(overview.differences, reader))
    page.add(_BREAK.join(filter(None, context)))
    problems = [f"❌ {prose(reader.local(problem))}" for problem in overview.problems]
    page.add_lines(problems, "problems", 0.3, _MOST_LINES)
    if overview.upgrade:
        _add_upgrade(page, overview.upgrade, overview, reader)
    open_causes = 0 if overview.upgrade else _OPEN_CAUSES
    failures = (
        _failure(entry, overview, reader, is_open=place < open_causes)
        for place, entry in enumerate(overview.failures[:most_causes])
    )
    page.add_blocks(failures, overview.cause_count, "causes of failure", 0.6)
    for what, entries in overview.remarks.items():
        lines = [_remark(entry, overview, reader) for entry in entries]
        page.add_lines(lines, what, 0.3, _MOST_LINES)
    return overview


def _add_upgrade(page: Page, upgrade: UpgradeTable, overview: Overview, reader: Reader) -> None:
    def cells(row: UpgradeRow) -> list[str]:
        name = _names([Member(row.case.id, row.case.label)], overview)
        figures = (f"**{cell.text}**" if cell.verdict else cell.text for cell in row.cells)
        notes = " · ".join(prose(reader.local(note), 160) for note in row.notes[:4])
        return [name, f"{_MARKS[row.tone]} {row.verdict}", *figures, notes]

    header = ("Case", "Verdict", *(f"{title}:" for title in TITLES), "Why")
    changed, same = upgrade.rows[: upgrade.changed], upgrade.rows[upgrade.changed :]
    page.add(f"### {prose(upgrade.title)}")
    page.add_table(header, map(cells, changed), len(changed), "changed cases", share=0.6)
    page.add_commands("Find where each one broke:", upgrade.bisections, "bisect commands", 0.3)
    title = f"{counted(len(same), 'case')} with no change that counts"
    page.add_table(header, map(cells, same), len(same), "unchanged cases", share=0.6, fold=title)


def _context(overview: Overview, link: str | None) -> str:
    skus = [code(sku, 40) for sku in overview.skus[:_MOST_LINES]]
    facts = (
        overview.commit and f"Commit {code(overview.commit[:12])}",
        and_more(skus, len(overview.skus)),
        overview.version and f"IREE {code(overview.version, 40)}",
        overview.against_the_base and f"against the base: **{overview.against_the_base}**",
        link and f"[logs and reports]({link})",
    )
    return " · ".join(filter(None, facts))


def _differences(differences: Sequence[Difference] | None, reader: Reader) -> str:
    if differences is None:
        return ""
    if not differences:
        return "IREE, flags, specs and machine are the same as the base's."

    def said(difference: Difference) -> str:
        what = prose(difference.what)
        base, head = (code(reader.local(side), 120) for side in (difference.base, difference.head))
        if base and head:
            return f"{what} {base} → {head}"
        return f"{what} {head} added" if head else f"{what} {base} removed"

    shown = [said(difference) for difference in differences[:_MOST_LINES]]
    return f"Differs from the base: {and_more(shown, len(differences), '; ')}"


def _failure(entry: Entry, overview: Overview, reader: Reader, *, is_open: bool) -> str:
    lines = [f"❌ **{entry.title}**"] if is_open else []
    lines += [_names(entry.members, overview), *(_fact(fact, reader) for fact in entry.facts)]
    blocks = [_BREAK.join(lines)]
    if entry.example and entry.dispatches:
        blocks.append(change_table(entry.example.id, entry.dispatches))
    if entry.steps:
        first, *others = entry.steps
        blocks.append(fence(first.command, "sh"))
        blocks.append(_BREAK.join(f"{step.purpose}: {code(step.command, 2000)}" for step in others))
    body = "\n\n".join(filter(None, blocks))
    return body if is_open else folded(f"❌ {entry.title}", body, reader.local(entry.gist))


def _remark(entry: Entry, overview: Overview, reader: Reader) -> str:
    lead = f"**{entry.title}**" if entry.title else prose(reader.local(entry.text))
    if entry.members:
        lead += f": {_names(entry.members, overview)}"
    facts = [_fact(fact, reader) for fact in entry.facts]
    steps = [f"{step.purpose}: {code(step.command, 2000)}" for step in entry.steps]
    return ". ".join((f"{_MARKS[entry.tone]} {lead}", *facts, *steps))


def _names(members: Sequence[Member], overview: Overview) -> str:
    """Name the worst few cases. Figures that all of them share are given once."""
    is_shared = len(members) > 1 and len({member.figures for member in members}) == 1
    names = [
        code(member.id, 120)
        + (f" on {code(member.sku, 40)}" if overview.has_many_skus else "")
        + (f" ({prose(member.figures)})" if member.figures and not is_shared else "")
        for member in members[:_NAMED_CASES]
    ]
    shared = f" (each {prose(members[0].figures)})" if is_shared and members[0].figures else ""
    return and_more(names, len(members)) + shared


def _fact(fact: Fact, reader: Reader) -> str:
    return f"{fact.label}: {(code if fact.is_quoted else prose)(reader.local(fact.text), 500)}"
