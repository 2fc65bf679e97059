"""Shows and exports how the metrics of the runs in a history have moved."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ci_tools.model.case import Frozen
from ci_tools.model.changes import BaselineOptions, LevelShift
from ci_tools.model.results import SIMULATED_SUFFIX, CaseResult, Results
from ci_tools.regression.accepted import Accepted, default_path, read_levels
from ci_tools.regression.baseline import Baseline, samples_of
from ci_tools.regression.compare import TRACKED, one_series
from ci_tools.regression.history_store import by_sku, entries_of, open_store, read_runs, recent
from ci_tools.regression.measures import movement
from ci_tools.regression.slowdown import METRIC
from ci_tools.regression.statistics import creep
from ci_tools.reports.tables import in_columns
from ci_tools.suites.selection import parse_expression
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.errors import NothingSelectedError, suggest

_UNITS = {METRIC: "ms", "dispatch_count": "dispatches", "module_bytes": "bytes", "spills": "spills"}

_BARS = "▁▂▃▄▅▆▇█"
_PLOTTED_RUNS = 40


class Point(Struct):
    commit: str | None
    started: str
    value: float


class Track(Struct):
    """One metric of one case, oldest first. Times are those of the machine that ran it last."""

    sku: str
    id: str
    metric: str
    points: list[Point]
    steps: tuple[LevelShift, ...]


class Shift(Struct):
    sku: str
    id: str
    metric: str
    kind: Literal["step", "creep"]
    before: float
    after: float
    last_before: Point
    first_after: Point
    accepted: bool
    standing: bool  # whether it is worse, not accepted, and not undone since


def tracks(
    history: Baseline, metrics: Sequence[str], accepted: Accepted, min_effect: float
) -> Iterator[Track]:
    for sku, earlier in sorted(history.skus.items()):
        for case_id, past in sorted(earlier.cases.items()):
            machine = past.timed[-1].machine if past.timed else ()
            for metric in metrics:
                series = one_series(earlier, past, metric, machine, accepted, min_effect)
                points = [
                    Point(earlier.runs[place].commit, earlier.runs[place].started, value)
                    for place, value in zip(series.runs, series.values, strict=True)
                ]
                if points:
                    yield Track(sku, case_id, metric, points, series.steps)


def shifts(track: Track, accepted: Accepted, min_effect: float) -> Iterator[Shift]:
    points, steps = track.points, track.steps
    slack = 1 + min_effect if track.metric in (METRIC, "module_bytes") else 1
    name = (track.sku, track.id, track.metric)
    for index, step in enumerate(steps):
        holds = all(later.after > step.before * slack for later in steps[index:])
        around = points[step.index - 1], points[step.index]
        standing = holds and not step.accepted
        yield Shift(*name, "step", step.before, step.after, *around, step.accepted, standing)
    since = points[steps[-1].index :] if steps else points
    if slack > 1 and (levels := creep([point.value for point in since], min_effect)):
        known = accepted.mark(*name, LevelShift(0, *levels), min_effect).accepted
        yield Shift(*name, "creep", *levels, since[0], since[-1], known, not known)


def benchmark_action_rows(runs: Iterable[Results]) -> list[dict[str, Any]]:
    """Return the latest values as github-action-benchmark's `customSmallerIsBetter` rows."""
    rows: dict[str, dict[str, Any]] = {}
    for results in runs:
        run = results.run
        for case in results.cases:
            for metric in _UNITS.keys() & case.metrics.keys():
                name = f"{run.label} {case.id} {metric}"
                rows[name] = {"name": name, "unit": _UNITS[metric], "value": case.metrics[metric]}
                rows[name]["extra"] = f"IREE {run.toolchain.release or 'of unknown release'}"
                if metric == METRIC and (samples := samples_of(case)):
                    rows[name]["range"] = f"± {(max(samples) - min(samples)) / 2:.3g}"
    return [rows[name] for name in sorted(rows)]


class Query(Frozen, frozen=True):
    """Which stored runs, cases and metrics to read."""

    store: str
    sku: str | None = None
    keywords: str | None = None
    metric: tuple[str, ...] = ()
    last: int = 1  # runs of each SKU

    def runs(self) -> Iterator[Results]:
        """Yield the last runs of the SKU, or of each SKU, with the cases that match."""
        matches = parse_expression(self.keywords or "", "-k")

        def is_wanted(case: CaseResult) -> bool:
            return matches(lambda word: word.lower() in case.id.lower())

        with open_store(self.store) as store:
            if not (entries := entries_of(store)):
                fix = "`iree-ci history add` adds one."
                raise NothingSelectedError(f"{store.label} has no runs. {fix}")
            if self.sku:
                real, suffix, _ = self.sku.partition(SIMULATED_SUFFIX)
                sku, known = canonical_name(real) + suffix, by_sku(entries)
                if sku not in known:
                    fix = suggest(sku, known)
                    raise NothingSelectedError(f"{store.label} has no {sku} runs. {fix}")
                entries = known[sku]
            for results in read_runs(store, recent(entries, self.last)):
                yield replace(results, cases=tuple(filter(is_wanted, results.cases)))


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
