"""The `iree-ci diff` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import ExitCode, NothingSelectedError
from ci_tools.util.text import counted

if TYPE_CHECKING:
    from ci_tools.regression.diff import CaseDiff

_METRICS = ("dispatch_count", "peak_memory_bytes", "spills")


@click.command("diff", cls=Command, section="Investigate", settings=())
@options.path_argument("base", metavar="BASE")
@options.path_argument("head", metavar="HEAD")
@options.flag("--no-timing", help="Only read the results. Build and run nothing.")
@options.top(default=20, help="How many dispatches to show for a case; 0 for all. JSON has all.")
@options.cache_dir
@options.as_json
def command(base: str, head: str, no_timing: bool, top: int, **given: Any) -> int:
    """Show the dispatches that were added, removed or changed between two runs.

    BASE and HEAD are each a results.json, its folder, or a workflow run. Dispatches are matched by
    content. Those that differ are timed in turns, where this machine can build and run both sides.

    \b
    Examples:
      iree-ci diff before after
      iree-ci diff before after --json
    """
    from ci_tools.cli.request import request_from
    from ci_tools.model.results_file import read_results
    from ci_tools.regression.diff import StoredRun, diff_runs, shared_cases
    from ci_tools.regression.results_source import locate_results
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.toolchain.github_api.runs import run_name

    request = request_from(given)
    with open_request(request) as (config, terminal):
        paths = [locate_results(text, config) for text in (base, head)]
        before, after = (StoredRun(read_results(path), path.parent) for path in paths)
        if not (shared := list(shared_cases(before.results, after.results))):
            raise NothingSelectedError(f"{base} and {head} have no case on one SKU in common.")
        for text, cases in zip((base, head), zip(*shared, strict=True), strict=True):
            if lacking := [
                case.id
                for case in cases
                if case.metrics.get("dispatch_count") and not case.dispatches
            ]:
                terminal.notice(
                    f"{text} does not list the dispatches of {counted(len(lacking), 'case')}, such "
                    f"as {lacking[0]}, so they are not compared. Run it again with this iree-ci"
                )
        # A fork may have written a workflow run's results, so nothing in them is run here.
        is_local = not (run_name(base) or run_name(head))
        found = diff_runs(before, after, config, timed=is_local and not no_timing)
        for case in [] if request.as_json else found:
            terminal.say("\n  ".join(_lines(case, top)) + "\n")
        terminal.say(f"Dispatches differ in {len(found):,} of {counted(len(shared), 'case')}.")
    if request.as_json:
        print_json([_as_json(case) for case in found])
    return ExitCode.OK


def _as_json(case: CaseDiff) -> dict[str, object]:
    from msgspec.structs import asdict

    dispatches = [asdict(change) | {"cost_ms": change.cost_ms} for change in case.dispatches]
    return {"id": case.head.id, "sku": case.head.sku, "dispatches": dispatches}


def _lines(case: CaseDiff, top: int) -> Iterator[str]:
    from ci_tools.regression.measures import movement
    from ci_tools.reports.tables import change_lines

    base, head = case.base.metrics, case.head.metrics
    yield f"{case.head.id} on {case.head.label}"
    if case.time:
        yield case.time.summary
    elif "time_ms" in base and "time_ms" in head:
        recorded = f"{base['time_ms']:.4g} and {head['time_ms']:.4g}"
        yield f"time_ms was recorded as {recorded}, by runs that did not take turns"
    for metric in _METRICS:
        if metric in base and metric in head and base[metric] != head[metric]:
            yield movement(metric, base[metric], head[metric])
    yield from change_lines(case.dispatches[: top or None])
    if top and len(case.dispatches) > top:
        yield f"and {len(case.dispatches) - top:,} more. --top 0 shows them all."
