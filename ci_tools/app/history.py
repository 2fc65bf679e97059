"""`iree-ci history`: adds runs to a history, and shows how their metrics moved."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ci_tools.app.found_results import find_results, read_all
from ci_tools.app.request import Request, print_json
from ci_tools.history.layout import files_of
from ci_tools.history.store import newest_runs, open_store
from ci_tools.model.case import Frozen
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import Results
from ci_tools.regression.accepted import Accepted, default_path, read_levels
from ci_tools.regression.baseline import Baseline
from ci_tools.regression.export import benchmark_action_rows
from ci_tools.regression.measures import movement
from ci_tools.regression.merge import merge, separate_runs
from ci_tools.regression.survey import Point, Shift, Track, shifts, tracks
from ci_tools.regression.trends import TRACKED
from ci_tools.reports.columns import in_columns
from ci_tools.util.errors import ExitCode, NothingSelectedError, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.plurals import counted

_BARS = "▁▂▃▄▅▆▇█"
_PLOTTED_RUNS = 40


class Query(Frozen, frozen=True):
    """Which stored runs, cases and metrics to read."""

    store: str
    sku: str | None = None
    keywords: str | None = None
    metric: tuple[str, ...] = ()
    last: int = 1  # runs of each SKU


def add(request: Request, sources: tuple[str, ...], store: str) -> None:
    with request.open() as (config, _):
        found = find_results(sources, config)
        inputs = list(read_all(found))
    _refuse_partial(found.problems)
    files: dict[str, bytes] = {}
    for results in map(merge, separate_runs(inputs)):
        _refuse_partial(results.problems)
        files.update(files_of(results))
    with open_store(store) as opened:
        added = opened.add(files)
    if request.as_json:
        print_json({"store": opened.label, "added": added})
    else:
        there = f"; {len(files) - len(added)} already there" if len(files) > len(added) else ""
        click.echo(f"added {counted(len(added), 'run')} to {opened.label}{there}")


def show(query: Query, options: BaselineOptions, as_json: bool) -> None:
    found, _ = _survey(query, options)
    if as_json:
        print_json(found)
        return
    rows = [("SKU", "case", "metric", "runs", "latest", "lowest", "highest", "trend")]
    for track in found:
        values = [point.value for point in track.points]
        latest, low, high = (f"{it:.6g}" for it in (values[-1], min(values), max(values)))
        plot = _sparkline(values[-_PLOTTED_RUNS:])
        rows.append((track.sku, track.id, track.metric, str(len(values)), latest, low, high, plot))
    click.echo("\n".join(in_columns(rows)))


def steps(query: Query, options: BaselineOptions, fail_on_step: bool, as_json: bool) -> int:
    series, found = _survey(query, options)
    standing = sum(shift.standing for shift in found)
    if as_json:
        print_json(found)
    else:
        for shift in found:
            click.echo(_describe(shift))
        click.echo(f"{len(series)} series: {len(found)} shifted, {standing} still for the worse")
    return ExitCode.FAILED if fail_on_step and standing else ExitCode.OK


def export(query: Query, output: Path | None) -> None:
    text = json.dumps(benchmark_action_rows(_runs(query)), indent=2)
    if output:
        write_atomically(output, text + "\n")
    else:
        click.echo(text)


def _refuse_partial(problems: Sequence[str]) -> None:
    if problems:
        raise UsageError(f"a history takes only whole runs. {' '.join(problems)}")


def _runs(query: Query) -> Iterator[Results]:
    return newest_runs(query.store, query.last, query.sku, query.keywords)


def _survey(query: Query, options: BaselineOptions) -> tuple[list[Track], list[Shift]]:
    accepted = Accepted(read_levels(Path(options.accepted or default_path())))
    past = Baseline(query.store)
    for results in _runs(query):
        past.add(results)
    found = list(tracks(past, query.metric or TRACKED, accepted, options.least_share))
    if not found:
        raise NothingSelectedError("no stored case has such a metric. Loosen -k or --metric.")
    return found, [it for track in found for it in shifts(track, accepted, options.least_share)]


def _describe(shift: Shift) -> str:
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
