"""Lays out tables: a case's dispatches, those that differ from the base, and its variants."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from ci_tools.model.case import Location
from ci_tools.model.dispatches import DispatchChange, DispatchRow
from ci_tools.model.results import CaseResult
from ci_tools.reports.markdown import code, table
from ci_tools.reports.wording import measure_of
from ci_tools.util.text import counted

_Cell = Callable[[DispatchRow], str]
_LEFT = ("dispatch", "op", "shape", "types", "matcher", "source")

NAMED = 5  # the dispatches that a report names for one case

_VARIANT_METRICS = (
    "time_ms",
    "dispatch_count",
    "module_bytes",
    "spills",
    "cosine",
    "psnr",
    "wrong_share",
    "top_k",
    "tolerance_used",
)


def in_columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[str]:
    """Yield a line for each row. The columns numbered in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    for row in rows:
        cells = (pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        yield "  ".join(cells).rstrip()


def dispatch_lines(rows: Sequence[DispatchRow], top: int | None) -> Iterator[str]:
    """Yield the table of `iree-ci dispatches`, without the columns that are empty."""
    is_timed = any(row.share is not None for row in rows)
    columns: dict[str, _Cell] = {
        "share": lambda row: "" if row.share is None else f"{row.share:.1%}",
        "work": lambda row: "" if is_timed else f"{row.work_share:.1%}",
        "calls": lambda row: str(row.calls),
        "ms/call": lambda row: figure(row.time_ms),
        "GFLOP/s": lambda row: figure(row.gflops),
        "GB/s": lambda row: figure(row.gbytes_per_second),
        "dispatch": lambda row: short_name(row.name),
        "op": lambda row: row.op,
        "shape": lambda row: row.shape,
        "types": lambda row: row.types,
        "VGPRs": lambda row: figure(row.vgprs),
        "spills": lambda row: figure(row.spills),
        "matcher": lambda row: row.matcher or "",
        "source": lambda row: place(row.location),
    }
    shown, rest = rows[:top], rows[top:] if top else ()
    table = {title: [cell(row) for row in shown] for title, cell in columns.items()}
    yield from aligned({title: cells for title, cells in table.items() if any(cells)}, _LEFT)
    if rest:
        share = sum(row.share or 0 if is_timed else row.work_share for row in rest)
        yield f"and {len(rest):,} more, with {share:.1%} together. --top 0 shows them all."
    yield from (f"note: {short_name(row.name)}: {row.note}" for row in rows if row.note)


def total_line(rows: Sequence[DispatchRow], model_ms: float | None) -> str:
    calls = counted(sum(row.calls for row in rows), "call")
    line = f"{counted(len(rows), 'distinct dispatch', 'distinct dispatches')}, {calls} a run"
    if all(row.time_ms is None for row in rows):
        return f"{line}, ranked by estimated work."
    total = sum((row.time_ms or 0) * row.calls for row in rows)
    whole = f", {total / model_ms:.0%} of the case's {figure(model_ms)} ms" if model_ms else ""
    return f"{line}. Timed alone, they add up to {figure(total)} ms{whole}."


def aligned(columns: dict[str, list[str]], left: Sequence[str]) -> Iterator[str]:
    """Lay out columns under their titles. Those whose title is not in `left` hold numbers."""
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    return in_columns(rows, [number for number, title in enumerate(columns) if title not in left])


def short_name(name: str) -> str:
    """Return a name such as `main_dispatch_7`, without the summary that the compiler appends."""
    start, marker, rest = name.partition("_dispatch_")
    return start + marker + rest.partition("_")[0]


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def place(location: Location | None) -> str:
    return f"{PurePath(location.file).name}:{location.line}" if location else ""


def why_untimed(changes: Sequence[DispatchChange]) -> str:
    """Say why some of these dispatches have no time. Return nothing if all have one."""
    if all(change.cost_ms is not None for change in changes):
        return ""
    if any(change.base_ms is not None for change in changes):
        return "some are missing, for dispatches that could not be run alone"
    if any(change.head_ms is not None for change in changes):
        return "the base's are missing. They need its build, from --base-checkout or --base-bundle"
    return "none was taken. They need `run --baseline` on a device, with the compiler at hand"


def change_lines(changes: Sequence[DispatchChange]) -> Iterator[str]:
    for change in changes:
        cost = f"{added_time(change)} a run: " if change.cost_ms is not None else ""
        where = f" at {place(change.location)}" if change.location else ""
        yield f"{change.change:<7} {change.name}{where}"
        yield f"        {cost}{_calls_and_times(change)}"
        yield from (f"        {detail}" for detail in change.details)


def change_table(case_id: str, changes: Sequence[DispatchChange]) -> str:
    """Return a Markdown table of a case's dispatches that differ from the base."""
    rows = [
        (
            code(change.name, 120),
            added_time(change),
            _calls_and_times(change),
            "; ".join(code(detail, 200) for detail in change.details[:4]) or change.change,
        )
        for change in changes[:NAMED]
    ]
    header = (f"Dispatch of {code(case_id, 120)}", "Per run", "Calls", "What changed")
    more = len(changes) - len(rows)
    rest = f"\n\n{more:,} more differ: `iree-ci diff` lists them." if more else ""
    return table(header, rows) + rest


def added_time(change: DispatchChange) -> str:
    cost = change.cost_ms
    return "not timed" if cost is None else f"{'+' * (cost > 0)}{figure(cost)} ms"


def _calls_and_times(change: DispatchChange) -> str:
    def side(calls: int, ms: float | None) -> str:
        return counted(calls, "call") if ms is None else f"{calls:,} x {figure(ms)} ms"

    base, head = side(change.base_calls, change.base_ms), side(change.head_calls, change.head_ms)
    return {"added": head, "removed": base}.get(change.change, f"{base} → {head}")


class VariantTable(NamedTuple):
    """A row for each variant, in the suite's order. Its first cells are the suite's own text."""

    group: str
    names: list[str]  # of the matrix
    titles: list[str]  # of the other columns
    rows: list[tuple[list[str], list[str]]]  # a variant's labels, and its other cells

    def lines(self) -> Iterator[str]:
        """Lay out the table as plain text."""
        rows = [[*self.names, *self.titles], *([*labels, *cells] for labels, cells in self.rows)]
        return in_columns(rows)


def variant_tables(cases: Iterable[CaseResult]) -> Iterator[VariantTable]:
    """Yield a table for each matrix of one SKU that ran more than one variant."""
    groups: dict[tuple[str, tuple[str, ...]], list[tuple[CaseResult, list[str]]]] = {}
    for result in cases:
        if variant := result.case and result.case.variant:
            key = (variant.group, tuple(variant.labels))
            groups.setdefault(key, []).append((result, list(variant.labels.values())))
    for (group, names), members in groups.items():
        if len(members) < 2:
            continue
        results = [result for result, _ in members]
        if len({tuple(labels) for _, labels in members}) < len(members):  # each generates several
            names, members = ("case",), [(result, [result.id]) for result in results]
        metrics = [
            metric
            for metric in _VARIANT_METRICS
            if any(metric in result.metrics for result in results)
        ]
        rows = [
            (
                labels,
                [result.outcome, *(_variant_cell(result, metric, results) for metric in metrics)],
            )
            for result, labels in members
        ]
        titles = ["outcome", *(measure_of(metric).name for metric in metrics)]
        yield VariantTable(group, list(names), titles, rows)


def _variant_cell(result: CaseResult, metric: str, siblings: Sequence[CaseResult]) -> str:
    """Format a metric. A time is also given as a multiple of the fastest."""
    if (value := result.metrics.get(metric)) is None:
        return ""
    fastest = (
        min(sibling.metrics.get(metric, value) for sibling in siblings)
        if metric == "time_ms"
        else 0
    )
    return measure_of(metric).show(value) + (f" ({value / fastest:.2f}x)" if fastest else "")
