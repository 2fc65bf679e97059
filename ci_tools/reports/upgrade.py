"""The table of an upgrade: each case under the base's version of IREE and under this run's."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, get_args

from ci_tools.model.changes import UPGRADE_METRICS, Change
from ci_tools.model.dispatches import DispatchChange
from ci_tools.model.results import GREEN, RED, CaseResult
from ci_tools.reports.causes import Tone, failure_notes
from ci_tools.reports.next_steps import Reader
from ci_tools.reports.tables import added_time, short_name
from ci_tools.reports.wording import measure_of, tolerance_used, worst_first
from ci_tools.util.text import counted

TITLES = ("Tolerance used", "Time", "Memory", "Dispatches", "Module")  # of UPGRADE_METRICS
_MOVED = ("regressed", "improved", "accepted")
_NAMED_DISPATCHES = 2


class Cell(NamedTuple):
    """A metric on both sides, in our own words and numbers."""

    text: str = ""
    verdict: str = ""  # only where the change is large enough to count
    ratio: float | None = None  # of the new value to the old


class UpgradeRow(NamedTuple):
    case: CaseResult
    verdict: str  # such as `pass → fail`
    tone: Tone
    cells: Sequence[Cell]
    notes: Sequence[str]  # why it fails, and the dispatches that explain its figures
    is_changed: bool


class UpgradeTable(NamedTuple):
    title: str  # with versions, which are users' text
    rows: Sequence[UpgradeRow]  # those that changed first, and the worst of them first
    changed: int
    bisections: Sequence[str]  # a command for each case that broke


def upgrade_table(reader: Reader) -> UpgradeTable | None:
    """Return the table, if the baseline ran with another version of IREE."""
    upgrades = {base.sku: base.upgrade for base in reader.results.baselines if base.upgrade}
    if not upgrades:
        return None
    rows = sorted(map(_row, worst_first(reader.results.cases)), key=_rank)
    changed = [row.case for row in rows if row.is_changed]
    lines = (
        reader.bisect(case, upgrades[case.label]) for case in changed if case.label in upgrades
    )
    versions = ", ".join(dict.fromkeys(f"{one.old} → {one.new}" for one in upgrades.values()))
    title = f"IREE {versions}: {len(changed):,} of {counted(len(rows), 'case')} changed"
    return UpgradeTable(title, rows, len(changed), list(filter(None, lines)))


def _rank(row: UpgradeRow) -> tuple[bool, int, bool]:
    """Put the rows that changed first: the worst of them, and among the gains those in time."""
    is_faster = row.cells[UPGRADE_METRICS.index("time_ms")].verdict == "improved"
    return not row.is_changed, get_args(Tone).index(row.tone), not is_faster


def _row(case: CaseResult) -> UpgradeRow:
    now = "regressed" if case.cause == "regression" else case.outcome
    before = (case.versus.base_outcome or "absent") if case.versus else now
    cells = [_cell(case, metric) for metric in UPGRADE_METRICS]
    notes = [*_explanation(case), *(f"warning: {warning}" for warning in case.warnings)]
    if case.outcome in RED:
        notes[:0] = failure_notes(case, but=UPGRADE_METRICS)
    elif case.outcome != "pass" and before != now:
        is_expected = case.outcome == "xfail" and before in (*GREEN, "xpass")
        notes.insert(
            0, f"broke, as the suite expects: {case.reason}" if is_expected else case.reason
        )
    is_changed = before != now or any(cell.verdict for cell in cells)
    verdict = now if before == now else f"{before} → {now}"
    return UpgradeRow(case, verdict, _tone(case, cells), cells, notes, is_changed)


def _tone(case: CaseResult, cells: Sequence[Cell]) -> Tone:
    transition = case.versus.transition if case.versus else None
    if case.outcome in RED:
        return "bad"
    is_worse = transition in ("newly failing", "newly skipped", "newly unchecked")
    if is_worse or any(cell.verdict == "notice" for cell in cells):
        return "warning"
    is_better = transition == "fixed" or any(cell.verdict == "improved" for cell in cells)
    return "good" if is_better else "plain"


def _cell(case: CaseResult, metric: str) -> Cell:
    measure, change = measure_of(metric), case.versus.change(metric) if case.versus else None
    old, new = (
        case.versus.base_metrics.get(metric) if case.versus else None,
        case.metrics.get(metric),
    )
    if change:  # times that were taken in turns are better than those of two runs
        old, new = change.base, change.head
    show = tolerance_used if metric == "tolerance_used" else measure.show
    before, after = ("n/a" if value is None else show(value) for value in (old, new))
    if metric == "tolerance_used" and old is not None and new is None:
        after = "NaN" if any(comparison.nans for comparison in case.comparisons) else after
    ratio = new / old if old and new is not None else None
    if before == after or not (case.versus and case.versus.base_outcome):
        return Cell("" if after == "n/a" else after, ratio=ratio)
    counting = (*_MOVED, "notice") if metric == "tolerance_used" else _MOVED
    verdict = change.verdict if change and change.verdict in counting else ""
    remarks = [f"{ratio - 1:+.0%}"] if ratio and change and metric == "time_ms" else []
    remarks += ["inconclusive"] if change and change.verdict == "inconclusive" else []
    aside = f" ({', '.join(remarks)})" if remarks else ""
    return Cell(f"{before} → {after}{aside}", verdict, ratio)


def _explanation(case: CaseResult) -> Iterator[str]:
    """Name the dispatches that account for most of a change in time, or else in their count."""
    if not (
        moved := {change.metric: change for change in case.changes if change.verdict in _MOVED}
    ):
        return
    differing = case.dispatch_changes
    is_timed = any(dispatch.cost_ms is not None for dispatch in differing)
    if change := (moved.get("time_ms") if is_timed else None) or moved.get("dispatch_count"):
        differing = tuple(dispatch for dispatch in differing if _part_in(change, dispatch) > 0)
        differing = tuple(sorted(differing, key=partial(_part_in, change), reverse=True))
    for dispatch in differing[:_NAMED_DISPATCHES]:
        parts = [added_time(dispatch)] if change and change.metric == "time_ms" else []
        if dispatch.base_calls != dispatch.head_calls:
            parts.append(f"calls {dispatch.base_calls:,} → {dispatch.head_calls:,}")
        elif kinds := [detail.partition(":")[0] for detail in dispatch.details]:
            parts.append(f"other {', '.join(kinds)}")
        yield f"{short_name(dispatch.name)} ({dispatch.op} {dispatch.shape}): {', '.join(parts)}"
    if (more := len(differing) - _NAMED_DISPATCHES) > 0:
        yield f"and {counted(more, 'more dispatch', 'more dispatches')}"


def _part_in(change: Change, dispatch: DispatchChange) -> float:
    """Return how far a dispatch moves the metric in the direction that the whole case went."""
    calls = dispatch.head_calls - dispatch.base_calls
    added = (dispatch.cost_ms or 0) if change.metric == "time_ms" else calls
    return added if change.head > change.base else -added
