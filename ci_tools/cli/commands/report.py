"""The `iree-ci report` command."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Setting
from ci_tools.cli.suite_options import job_summary_path

if TYPE_CHECKING:
    from ci_tools.run.request import Request


@click.command("report", cls=Command, section="Run", is_uploaded=True)
@options.path_argument("sources", metavar="RESULTS...", nargs=-1, required=True)
@options.out
@options.repeatable(
    "--expect-sku",
    cls=Setting,
    metavar="NAME",
    help="Fail when this SKU has no results at all. Repeatable.",
)
@options.comparing
@job_summary_path
@options.cache_dir
@options.quiet
@options.as_json
def command(sources: tuple[str, ...], out: Path, expect_sku: tuple[str, ...], **given: Any) -> int:
    """Merge shards and SKUs, compare with a baseline, and write every report.

    RESULTS is a results.json, its folder, a folder that holds many, or a workflow run. A missing
    or duplicated shard fails. A SKU that only the baseline has is shown with its age.

    \b
    Examples:
      iree-ci report shard-1 shard-2 --out merged
      iree-ci report artifacts --baseline branch:iree-ci-history --expect-sku mi300x --out merged
    """
    from ci_tools.cli.request import request_from

    return merge_and_report(request_from(given), sources, out, expect_sku)


def merge_and_report(
    request: Request, sources: tuple[str, ...], out: Path, expect_sku: tuple[str, ...]
) -> int:
    from msgspec.structs import replace

    from ci_tools.github.step import publish
    from ci_tools.regression.baseline import carry_forward
    from ci_tools.regression.baseline_source import open_comparer
    from ci_tools.regression.kept_baseline import gather_kept_files, with_kept_baselines
    from ci_tools.regression.merge import merge
    from ci_tools.regression.results_source import find_results, read_all, runs_of
    from ci_tools.reports.folder import hold_folder
    from ci_tools.reports.job_summary import remove_job_summary, write_job_summary
    from ci_tools.reports.search import is_among
    from ci_tools.reports.terminal import open_request
    from ci_tools.toolchain.backends.registry import canonical_name

    is_input = is_among(out, sources)
    with (
        hold_folder(out, request.baseline_options.baseline, is_input=is_input) as folder,
        open_request(request) as (config, terminal),
        _gc_disabled(),
    ):
        remove_job_summary(request.job_summary_path)
        found = find_results(sources, config, out, is_input=is_input)
        # Read the baseline first, so that its raw bytes are freed before the results are loaded.
        head = runs_of(found) if request.baseline_options.baseline else ()
        comparer = open_comparer(request.baseline_options, config, head)
        results = merge(read_all(found), [canonical_name(sku) for sku in expect_sku])
        results = replace(
            results,
            problems=tuple(dict.fromkeys((*found.problems, *results.problems))),
            notices=tuple(dict.fromkeys((*found.notices, *results.notices))),
        )
        if comparer:
            results = carry_forward(comparer.results(results), comparer.baseline)
            results = with_kept_baselines(results, comparer, out)
            del comparer  # a large baseline need not share the memory with the reports
        if not is_input:
            folder.clear()
        gather_kept_files([path.parent for path in found.paths], out)
        if request.job_summary_path:
            write_job_summary(results, Path(request.job_summary_path))
        return publish(results, folder, terminal, as_json=request.as_json)


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Pause the garbage collector. It takes a quarter of the time, and results hold no cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
