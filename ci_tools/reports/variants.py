"""Sets the variants of each `matrix` side by side."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ci_tools.model.results import CaseResult
from ci_tools.reports.dispatch_tables import in_columns
from ci_tools.reports.wording import measure_of

_COLUMNS = (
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
            metric for metric in _COLUMNS if any(metric in result.metrics for result in results)
        ]
        rows = [
            (labels, [result.outcome, *(_cell(result, metric, results) for metric in metrics)])
            for result, labels in members
        ]
        titles = ["outcome", *(measure_of(metric).name for metric in metrics)]
        yield VariantTable(group, list(names), titles, rows)


def _cell(result: CaseResult, metric: str, siblings: Sequence[CaseResult]) -> str:
    """Format a metric. A time is also given as a multiple of the fastest."""
    if (value := result.metrics.get(metric)) is None:
        return ""
    fastest = (
        min(sibling.metrics.get(metric, value) for sibling in siblings)
        if metric == "time_ms"
        else 0
    )
    return measure_of(metric).show(value) + (f" ({value / fastest:.2f}x)" if fastest else "")
