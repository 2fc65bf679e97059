"""summary.md: the overview, a table for each SKU, and the particulars of each failure."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from ci_tools.model.changes import BaselineRecord
from ci_tools.model.results import (
    RED,
    WORST_FIRST,
    Carried,
    CarriedCase,
    CaseResult,
    Results,
    SpecRecord,
)
from ci_tools.reports.causes import CaseGroup, failure_groups, failure_notes
from ci_tools.reports.comment import add_overview
from ci_tools.reports.markdown import Page, code, fence, folded, prose, table
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.specs import SpecUse, spec_uses
from ci_tools.reports.tables import variant_tables
from ci_tools.reports.wording import (
    carried_phrase,
    main_news,
    measure_of,
    news_tally,
    remarks,
    tally,
    worst_first,
)
from ci_tools.util.text import counted, shorten

_ROWS_IN_VIEW = 12
_MATCHER_CHARACTERS = 800
_MARKS = {"pass": "✅", "flaky": "⚠️", **dict.fromkeys(RED, "❌")}
_METRICS = {
    "time_ms": "Time:",
    "dispatch_count": "Dispatches:",
    "module_bytes": "Module:",
    "spills": "Spills:",
}
_COMMAND_CHARACTERS = 6000
_LOG_CHARACTERS = 1500
_MEMBER_ROWS = 50


def render_summary(
    results: Results, most_bytes: int = 1_000_000, reader: Reader | None = None
) -> str:
    """Render summary.md within a size, cutting the least bad. The default fits a step summary."""
    reader = reader or Reader(results)
    page = Page(most_bytes, "`report.html` and `results.json`")
    overview = add_overview(page, reader, most_causes=30)
    parts = sorted(results.by_sku(), key=lambda part: not part.counts().keys() & set(RED))
    skus = {part.run.label: part.cases for part in parts}
    failures = failure_groups(results.cases)
    if len(skus) > 1:
        rows = ((code(sku, 40), tally(cases), news_tally(cases)) for sku, cases in skus.items())
        page.add_table(("SKU", "Outcomes", "Changes"), rows, len(skus), "SKUs", share=0.3)
    # Each table leaves an equal share to those after it; the failures count as half of the page.
    shares = (len(skus) + len(results.carried)) * (2 if failures else 1)
    baselines = {record.sku: record for record in results.baselines}
    for index, (sku, cases) in enumerate(skus.items()):
        _add_sku(page, sku, cases, baselines.get(sku), 1 / (shares - index))
        if not overview.upgrade:
            _add_cases(page, cases, 1 / (shares - index))
    for index, carried in enumerate(results.carried, len(skus)):
        _add_carried(page, carried, 1 / (shares - index))
    details = (
        ("" if place else "### Details\n\n")
        + folded(group.title, "\n\n".join(_details(group, reader)), group.first.id)
        for place, group in enumerate(failures)
    )
    page.add_blocks(details, len(failures), "details of failures")
    return page.text()


def _outcome_cell(case: CaseResult) -> str:
    return ", ".join(
        filter(None, (f"{_MARKS.get(case.outcome, '⚪')} {case.outcome}", main_news(case)))
    )


def _add_sku(
    page: Page, sku: str, cases: Sequence[CaseResult], baseline: BaselineRecord | None, share: float
) -> None:
    page.add(f"### {code(sku, 40)}: {tally(cases)}")
    uses = spec_uses(cases)
    if sku != "cpu" or any(use.spec.file for use in uses):
        header = ("Spec", "Why", "Cases:", "Matchers that fired", "Never fired", "Covers")
        page.add_table(header, map(_spec_row, uses), len(uses), "specs", share=share / 2)
    if removed := baseline.removed if baseline else ():
        rows, title = ([code(name)] for name in removed), f"{counted(len(removed), 'case')} removed"
        page.add_table(("Case",), rows, len(removed), "removed cases", share=share / 4, fold=title)
    for variants in variant_tables(cases):
        columns = (*(code(name, 40) for name in variants.names), *variants.titles)
        cells = ([*map(code, labels), *others] for labels, others in variants.rows)
        page.add_blocks([f"Variants of {code(variants.group)}:"], 1, "matrices", share / 4)
        page.add_table(columns, cells, len(variants.rows), "variant rows", share=share / 4)


def _add_cases(page: Page, cases: Sequence[CaseResult], share: float) -> None:
    metrics = _metrics_in(cases)
    has_specs = any(spec.file for case in cases for spec in case.all_specs)
    titles = ["Case", "Outcome", *(_METRICS[name] for name in metrics)]
    if has_specs:
        titles.append("Spec")
    leading = {group.first.id for group in failure_groups(cases)}
    warned = sum(bool(case.warnings) for case in cases)
    fold = counted(len(cases), "case") + (f", ⚠️ {warned:,} with warnings" if warned else "")
    page.add_table(
        (*titles, "Notes"),
        (_case_row(case, metrics, has_specs, case.id in leading) for case in worst_first(cases)),
        len(cases),
        "case rows",
        share=share,
        fold=fold if len(cases) > _ROWS_IN_VIEW else "",
    )


def _add_carried(page: Page, carried: Carried, share: float) -> None:
    origin = f" Last run at {code(carried.commit[:12])}." if carried.commit else ""
    page.add(f"### {code(carried.sku, 40)}: {carried_phrase(carried)}")
    page.add(f"It had {tally(carried.cases)}.{origin}")
    metrics = _metrics_in(carried.cases)
    rows = (
        (code(case.id), f"was {case.outcome}", *(_amount(case, name) for name in metrics))
        for case in sorted(carried.cases, key=lambda case: WORST_FIRST.index(case.outcome))
    )
    header = ("Case", "Outcome", *(_METRICS[name] for name in metrics))
    title = counted(len(carried.cases), "carried-forward case")
    page.add_table(header, rows, len(carried.cases), "carried rows", share=share, fold=title)


def _metrics_in(cases: Iterable[CaseResult | CarriedCase]) -> list[str]:
    present = {name for case in cases for name in case.metrics}
    return [name for name in _METRICS if name in present]


def _spec_row(use: SpecUse) -> tuple[str, ...]:
    fired = ", ".join(f"{name} x{count}" for name, count in use.spec.matched.items())
    dead = code(", ".join(use.spec.dead), _MATCHER_CHARACTERS)
    matchers = (
        code(fired, _MATCHER_CHARACTERS) or ("⚠️ none" if use.spec.file else ""),
        f"{len(use.spec.dead)}: {dead}" if dead else "",
    )
    return _spec_cell(use.spec), code(use.spec.why), str(len(use.cases)), *matchers, use.coverage


def _spec_cell(spec: SpecRecord, prefix_to_drop: str = "") -> str:
    if not spec.file:
        return "untuned"
    name = code(PurePosixPath(spec.file).name.removeprefix(prefix_to_drop))
    return f"{name} ⚠️ fallback" if spec.fallback else name


def _case_row(
    case: CaseResult, metrics: Sequence[str], has_specs: bool, leads_group: bool
) -> list[str]:
    cells = [code(case.id), _outcome_cell(case), *(_with_delta(case, name) for name in metrics)]
    if has_specs:
        cells.append(_spec_cell(case.spec, "attention_and_matmul_spec_") if case.spec else "")
    # The overview has each failure's reason, and the columns have their own metrics' changes.
    notes = remarks(case, but=metrics)
    if leads_group and case.cause == "regression":  # with what the verdict rests on
        notes.insert(0, f"`{case.reason}`")
    elif case.outcome in RED:
        notes[:0] = failure_notes(case, but=metrics)
    elif case.outcome != "pass" or any(comparison.measures for comparison in case.comparisons):
        notes.insert(0, case.reason)
    return [*cells, " · ".join(prose(note, 200) for note in notes[:5])]


def _amount(case: CaseResult | CarriedCase, metric: str) -> str:
    return measure_of(metric).show(case.metrics[metric]) if metric in case.metrics else ""


def _with_delta(case: CaseResult, metric: str) -> str:
    change = case.versus.change(metric) if case.versus else None
    if change is None:
        return _amount(case, metric)
    show = measure_of(metric).show
    is_count = measure_of(metric).is_count or change.share is None
    delta = f"{change.head - change.base:+g}" if is_count else f"{change.share:+.1%}"
    if change.verdict in ("unchanged", "inconclusive"):
        return f"{show(change.head)} ({delta}, {change.verdict})"
    return f"{show(change.base)} → {show(change.head)} (**{delta}**)"


def _details(group: CaseGroup, reader: Reader) -> Iterator[str]:
    case = group.first
    yield f"{code(case.id)} on {code(case.label, 40)}:" if case.sku else f"{code(case.id)}:"
    said = "\n".join((case.reason, *remarks(case)))
    yield fence(shorten(reader.local(said), _LOG_CHARACTERS))
    if rerun := reader.rerun(case):
        yield fence(shorten(rerun, _COMMAND_CHARACTERS), "sh")
    if case.commands:
        commands = shorten(reader.from_root("\n".join(case.commands)), _COMMAND_CHARACTERS)
        yield from ("With IREE's tools alone:", fence(commands, "sh"))
    if case.log:
        yield from ("Log:", fence(shorten(reader.from_root(case.log), _LOG_CHARACTERS)))
    if not group.has_one_reason:
        others = group.members[1 : 1 + _MEMBER_ROWS]
        rows = ((code(other.id), prose(reader.local(other.reason), 200)) for other, _ in others)
        yield table(("The others", "Reason"), rows)
