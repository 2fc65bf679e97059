"""Shows how the metrics of the runs in a history have moved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_tools.model.case import Frozen
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import Results
from ci_tools.regression.accepted import Accepted, default_path, read_levels
from ci_tools.regression.baseline import Baseline
from ci_tools.regression.history_store import newest_runs
from ci_tools.regression.measures import movement
from ci_tools.regression.survey import Point, Shift, Track, shifts, tracks
from ci_tools.regression.trends import TRACKED
from ci_tools.reports.columns import in_columns
from ci_tools.util.errors import NothingSelectedError

_BARS = "▁▂▃▄▅▆▇█"
_PLOTTED_RUNS = 40


class Query(Frozen, frozen=True):
    """Which stored runs, cases and metrics to read."""

    store: str
    sku: str | None = None
    keywords: str | None = None
    metric: tuple[str, ...] = ()
    last: int = 1  # runs of each SKU

    def runs(self) -> Iterator[Results]:
        return newest_runs(self.store, self.last, self.sku, self.keywords)


def track_lines(found: Sequence[Track]) -> list[str]:
    rows = [("SKU", "case", "metric", "runs", "latest", "lowest", "highest", "trend")]
    for track in found:
        values = [point.value for point in track.points]
        latest, low, high = (f"{value:.6g}" for value in (values[-1], min(values), max(values)))
        plot = _sparkline(values[-_PLOTTED_RUNS:])
        rows.append((track.sku, track.id, track.metric, str(len(values)), latest, low, high, plot))
    return list(in_columns(rows))


def survey(query: Query, options: BaselineOptions) -> tuple[list[Track], list[Shift]]:
    accepted = Accepted(read_levels(Path(options.accepted or default_path())))
    past = Baseline(query.store)
    for results in query.runs():
        past.add(results)
    found = list(tracks(past, query.metric or TRACKED, accepted, options.least_share))
    if not found:
        raise NothingSelectedError("no stored case has such a metric. Loosen -k or --metric.")
    return found, [
        shift for track in found for shift in shifts(track, accepted, options.least_share)
    ]


def describe(shift: Shift) -> str:
    undone = shift.after > shift.before and not shift.standing
    state = " (accepted)" if shift.accepted else " (undone since)" if undone else ""
    return (
        f"{shift.kind}: {shift.id} on {shift.sku}: "
        f"{movement(shift.metric, shift.before, shift.after)}, "
        f"between {_name(shift.last_before)} and {_name(shift.first_after)}{state}"
    )


def _name(point: Point) -> str:
    return point.commit[:12] if point.commit else point.started[:19]


def _sparkline(values: Sequence[float]) -> str:
    low, span = min(values), max(values) - min(values) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)
