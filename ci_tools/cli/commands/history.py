"""The `iree-ci history` command."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Group
from ci_tools.util.errors import ExitCode, UsageError
from ci_tools.util.text import counted

_SETTINGS = ("min-effect", "accepted")  # the others would narrow what is read
_reading = options.group(
    options.path_argument("store", metavar="STORE"),
    click.option("--sku", metavar="NAME", help="Only this SKU."),
    click.option("-k", "keywords", metavar="EXPR", help="Only cases whose id holds these words."),
)
_surveying = options.group(
    _reading,
    options.repeatable(
        "--metric",
        metavar="NAME",
        help="Repeatable. Default: time_ms, dispatch_count, module_bytes and spills.",
    ),
    click.option(
        "--last",
        type=click.IntRange(1, 1000),
        default=100,
        show_default=True,
        metavar="N",
        help="Read this many runs of each SKU.",
    ),
    options.min_effect,
    options.accepted,
    options.as_json,
)


@click.group("history", cls=Group, section="CI")
def command() -> None:
    """Store and read past runs, with no server.

    STORE is a folder, or branch:NAME on the checkout's origin, or branch:NAME@REMOTE.

    \b
    Examples:
      iree-ci history add iree-ci-results --to branch:iree-ci-history
      iree-ci history steps branch:iree-ci-history
    """


@command.command(settings=())
@options.path_argument("sources", metavar="RESULTS...", nargs=-1, required=True)
@options.path_option(
    "--to", "store", required=True, metavar="STORE", help="A folder, or branch:NAME."
)
@options.cache_dir
@options.as_json
def add(sources: tuple[str, ...], store: str, **given: Any) -> None:
    """Add a run, given whole or as all of its shards. Many jobs may add at once.

    \b
    Example:
      iree-ci history add iree-ci-results --to history
    """
    from ci_tools.cli.request import request_from
    from ci_tools.regression.history_store import files_of, open_store
    from ci_tools.regression.merge import merge, separate_runs
    from ci_tools.regression.results_source import find_results, read_all
    from ci_tools.reports.terminal import open_request, print_json

    request = request_from(given)
    with open_request(request) as (config, _):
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


@command.command(settings=_SETTINGS)
@_surveying
def show(**given: Any) -> None:
    """Show each case's metrics over time.

    \b
    Example:
      iree-ci history show history --sku mi300x -k punet --metric time_ms
    """
    from ci_tools.cli.request import request_from, take_struct
    from ci_tools.regression.history_views import Query, survey, track_lines
    from ci_tools.reports.terminal import print_json

    query = take_struct(Query, given)
    request = request_from(given)
    found, _ = survey(query, request.baseline_options)
    if request.as_json:
        print_json(found)
    else:
        click.echo("\n".join(track_lines(found)))


@command.command(settings=_SETTINGS)
@_surveying
@options.flag(
    "--fail-on-step",
    help="Exit with 1 for a step or creep for the worse that is neither accepted nor undone.",
)
def steps(fail_on_step: bool, **given: Any) -> int:
    """Find lasting steps and slow creep, with the commits around each.

    \b
    Example:
      iree-ci history steps branch:iree-ci-history --fail-on-step
    """
    from ci_tools.cli.request import request_from, take_struct
    from ci_tools.regression.history_views import Query, describe, survey
    from ci_tools.reports.terminal import print_json

    query = take_struct(Query, given)
    request = request_from(given)
    series, found = survey(query, request.baseline_options)
    standing = sum(shift.standing for shift in found)
    if request.as_json:
        print_json(found)
    else:
        for shift in found:
            click.echo(describe(shift))
        click.echo(f"{len(series)} series: {len(found)} shifted, {standing} still for the worse")
    return ExitCode.FAILED if fail_on_step and standing else ExitCode.OK


@command.command(settings=())
@_reading
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Default: standard output.",
)
def export(store: str, sku: str | None, keywords: str | None, output: Path | None) -> None:
    """Write each SKU's newest run as github-action-benchmark's customSmallerIsBetter JSON.

    \b
    Example:
      iree-ci history export history --output benchmarks.json
    """
    from ci_tools.regression.history_views import Query, benchmark_action_rows
    from ci_tools.util.files import write_atomically

    text = json.dumps(benchmark_action_rows(Query(store, sku, keywords).runs()), indent=2)
    if output:
        write_atomically(output, text + "\n")
    else:
        click.echo(text.encode())


def _refuse_partial(problems: Sequence[str]) -> None:
    if problems:
        raise UsageError(f"a history takes only whole runs. {' '.join(problems)}")
