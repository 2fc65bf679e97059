"""One screen of Markdown: the verdict, what differs from the base, and each cause with its next
step. It is the pull request's comment, and the top of summary.md."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ci_tools.model.changes import Difference
from ci_tools.model.results import CaseResult, Results
from ci_tools.reports.blind_spots import BlindSpot, blind_spots, time_change
from ci_tools.reports.causes import Group, failure_groups, news_groups
from ci_tools.reports.dispatch_tables import change_table
from ci_tools.reports.markdown import Page, code, fence, folded, prose
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.specs import spec_uses
from ci_tools.reports.wording import (
    against_the_base,
    carried_phrase,
    change_figures,
    differences_of,
    has_verified,
    headline,
    spec_phrase,
)
from ci_tools.util.text import and_more, counted

_OPEN_CAUSES = 3
_MOST_LINES = 6
_NAMED_CASES = 3
_MARKS = {"bad": "❌", "warning": "⚠️", "good": "🟢", "plain": "⚪"}
_MORE_ELEMENTS = re.compile(r"; \[[\d, ]*\] is [^;]*(?=;)")  # the worst one is enough here
_BREAK = "  \n"


def add_overview(page: Page, reader: Reader, most_causes: int = 10) -> None:
    results = reader.results
    spots = blind_spots(results)
    page.add(f"## {_mark(results, spots)} {headline(results)}")
    context = [_context(reader), _differences(reader)]
    page.add(_BREAK.join(filter(None, context)))
    _add_lines(page, [f"❌ {prose(reader.local(it))}" for it in results.problems], "problems")
    failures = failure_groups(results.cases)
    shown = (
        _cause(group, reader, is_open=place < _OPEN_CAUSES)
        for place, group in enumerate(failures[:most_causes])
    )
    page.add_blocks(shown, len(failures), "causes of failure", 0.6)
    _add_lines(page, [_blind_spot(it, reader) for it in spots if it.cases], "comparisons")
    _add_lines(page, [_news(group, reader) for group in news_groups(results.cases)], "changes")
    _add_lines(page, list(_notes(reader)), "notices")


def render_overview(reader: Reader, most_bytes: int) -> str:
    page = Page(most_bytes, "the run's summary and `report.html`")
    add_overview(page, reader)
    return page.text()


def _mark(results: Results, spots: Sequence[BlindSpot]) -> str:
    if results.exit_code():
        return "❌"
    if spots:
        return "⚠️"
    return "✅" if has_verified(results) else "⚪"


def _add_lines(page: Page, lines: Sequence[str], what: str) -> None:
    page.add_lines(lines, len(lines), what, 0.3, _MOST_LINES)


def _context(reader: Reader) -> str:
    results, run = reader.results, reader.results.run
    commit = reader.commit or run.commit
    version = run.toolchain.compiler_version or run.toolchain.release
    skus = list(dict.fromkeys(case.label for case in results.cases))
    facts = (
        f"Commit {code(commit[:12])}" if commit else "",
        and_more([code(sku, 40) for sku in skus[:_MOST_LINES]], len(skus)),
        f"IREE {code(version, 40)}" if version else "",
        f"against the base: **{news}**" if (news := against_the_base(results)) else "",
        f"[logs and reports]({reader.link})" if reader.link else "",
    )
    return " · ".join(filter(None, facts))


def _differences(reader: Reader) -> str:
    if (found := differences_of(reader.results)) is None:
        return ""
    if not found:
        return "IREE, flags, specs and machine are the same as the base's."

    def said(it: Difference) -> str:
        base, head = (code(reader.local(side), 120) for side in (it.base, it.head))
        if base and head:
            return f"{prose(it.what)} {base} → {head}"
        return f"{prose(it.what)} {head} added" if head else f"{prose(it.what)} {base} removed"

    shown = [said(it) for it in found[:_MOST_LINES]]
    return f"Differs from the base: {and_more(shown, len(found), '; ')}"


def _cause(group: Group, reader: Reader, *, is_open: bool) -> str:
    lines = [_cases(group, reader), _reason(group, reader)]
    if is_open:
        lines.insert(0, f"❌ **{group.title}**")
    blocks = [_BREAK.join(filter(None, lines))]
    # The worst case's table stands for the group, so that it stays on one screen.
    blocks.append(next(filter(None, (change_table(case) for case, _ in group.members)), ""))
    if steps := reader.steps(group):
        blocks.append(fence(steps[0].command, "sh"))
        blocks.append(_BREAK.join(f"{it.purpose}: {code(it.command, 2000)}" for it in steps[1:]))
    body = "\n\n".join(filter(None, blocks))
    return body if is_open else folded(f"❌ {group.title}", body)


def _cases(group: Group, reader: Reader) -> str:
    """The worst few. Figures that all of them share are given once."""
    figures = {finding.figures for _, finding in group.members}
    is_shared = len(figures) == 1 and len(group.members) > 1
    is_said = is_shared or (len(group.members) == 1 and group.finding.reason)
    named = ((case, "" if is_said else it.figures) for case, it in group.members[:_NAMED_CASES])
    names = _names(named, len(group.members), reader)
    return f"{names} (each {prose(shared)})" if is_shared and (shared := figures.pop()) else names


def _names(cases: Iterable[tuple[CaseResult, str]], count: int, reader: Reader) -> str:
    has_many_skus = (
        len({part.label for part in reader.results.parts}) > 1 or "+" in reader.results.run.sku
    )
    return and_more(
        [
            code(case.id, 120)
            + (f" on {code(case.label, 40)}" if has_many_skus else "")
            + (f" ({prose(figures)})" if figures else "")
            for case, figures in cases
        ],
        count,
    )


def _reason(group: Group, reader: Reader) -> str:
    if not (reason := reader.local(group.finding.reason)):
        return ""
    reason = _MORE_ELEMENTS.sub("", reason)
    # What a tool printed is quoted. What we wrote is a sentence.
    said = code(reason, 400) if group.first.cause in ("refused", "crash") else prose(reason, 400)
    return f"{'Why' if group.has_one_reason else 'The first'}: {said}"


def _news(group: Group, reader: Reader) -> str:
    line = f"{_MARKS[group.finding.tone]} **{group.title}**: {_cases(group, reader)}"
    return ". ".join(filter(None, (line, _reason(group, reader))))


def _blind_spot(spot: BlindSpot, reader: Reader) -> str:
    def figures(case: CaseResult) -> str:
        if not (time := time_change(case)):
            return ""
        seen = f"; the least that would show is {time.detectable:.0%}" if time.detectable else ""
        return change_figures(time) + seen

    named = ((case, figures(case)) for case in spot.cases[:_NAMED_CASES])
    line = f"⚠️ **{spot.title}**: {_names(named, len(spot.cases), reader)}"
    if time := time_change(spot.cases[0]):
        line += f". Measured by: {prose(reader.local(_evidence(time.summary)), 300)}"
    return line


def _evidence(summary: str) -> str:
    """A change's summary is its figures, and then in brackets what they rest on."""
    facts = summary.partition(" (")[2].replace("). ", ". ").removesuffix(")") or summary
    return "; ".join(it for it in facts.split("; ") if not it.startswith("the smallest"))


def _notes(reader: Reader) -> Iterator[str]:
    results = reader.results
    for part in results.by_sku():
        for use in spec_uses(case for case in part.cases if case.spec and case.spec.fallback):
            if use.spec.fallback:
                yield f"⚠️ {prose(f'{part.run.label} fell back to {spec_phrase(use.spec)}')}"
    yield from (f"⚠️ {prose(reader.local(notice))}" for notice in results.notices)
    yield from (f"⚪ {code(it.sku, 40)} {carried_phrase(it)}" for it in results.carried)
    if removed := list(dict.fromkeys(it for base in results.baselines for it in base.removed)):
        names = and_more([code(it, 120) for it in removed[:_NAMED_CASES]], len(removed))
        yield f"⚪ **{counted(len(removed), 'case')} removed**: {names}"
