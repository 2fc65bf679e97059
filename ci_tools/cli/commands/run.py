"""The `iree-ci run` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Running, Setting
from ci_tools.cli.suite_options import job_summary_path, suite_options

if TYPE_CHECKING:
    from ci_tools.model.changes import BaselineOptions
    from ci_tools.regression.live import LiveComparison
    from ci_tools.run.config import Config
    from ci_tools.run.request import Request


@click.command("run", cls=Command, section="Run", is_uploaded=True)
@options.suites
@options.selection
@options.compiling
@options.compile_only
@options.device_options
@options.bundle
@options.out
@options.out_folder(
    "--save-outputs",
    cls=Setting,
    type=options.NEW_FOLDER,
    help="Write each case's results as DIR/ID/output_N.npy.",
)
@click.option(
    "--retries",
    cls=Running,
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Try a failed case again. One that then passes is reported as flaky.",
)
@options.flag(
    "--resume", cls=Setting, help="Keep the verdicts that --out already holds, and do the rest."
)
@options.flag("-x", "--fail-fast", cls=Running, help="After the first failure, begin nothing more.")
@options.samples(help="Processes to time per benchmark. Default: its own, or 5.")
@options.comparing
@options.measuring
@suite_options
@job_summary_path
@options.quiet
@options.as_json
def command(out: Path, **given: Any) -> int:
    """Fetch, pick the spec, compile, run, compare, time and report.

    SUITE is a built-in name, a YAML file, or a folder in one of IREE's formats. Default: smoke.
    A YAML case with no `expect` is compared with a reference that is independent of the compiler,
    unless it has `reference: none`.

    \b
    Examples:
      iree-ci run
      iree-ci run sdxl -k punet --sku mi300x --out results
      iree-ci run sdxl --baseline results --out candidate
    """
    from ci_tools.cli.request import request_from

    return run_suites(request_from(given), out)


def run_suites(request: Request, out: Path) -> int:
    """Run a request, write its reports into `out`, and return the exit code."""
    from msgspec.structs import replace

    from ci_tools.github.step import publish
    from ci_tools.reports.folder import hold_folder
    from ci_tools.reports.job_summary import remove_job_summary, write_job_summary
    from ci_tools.reports.terminal import open_request
    from ci_tools.run.runner import run_cases

    with (
        hold_folder(out, request.baseline_options.baseline) as folder,
        open_request(request) as (config, terminal),
    ):
        cases, selection = request.choose(config.target)
        comparison = _comparison(request.baseline_options, config, out)
        folder.clear(keep_journal=request.resume)
        remove_job_summary(request.job_summary_path)
        results = run_cases(
            cases,
            config,
            comparison,
            selection=selection,
            suite_options=request.suite_options,
            journal_folder=out,
            resume=request.resume,
            save_outputs=Path(request.save_outputs) if request.save_outputs else None,
            fail_fast=request.fail_fast,
        )
        results = replace(results, run=replace(results.run, suites=request.suites))
        if comparison:
            results = comparison.conclude(results)
        if request.job_summary_path:
            write_job_summary(results, Path(request.job_summary_path))
        return publish(results, folder, terminal, as_json=request.as_json)


def _comparison(options: BaselineOptions, config: Config, out: Path) -> LiveComparison | None:
    from ci_tools.model.changes import BaselineOptions

    if options == BaselineOptions():
        return None
    # Imported only now, so that a run with no baseline starts sooner.
    from ci_tools.regression.baseline_source import open_comparer
    from ci_tools.regression.live import LiveComparison

    comparer = open_comparer(options, config)
    return LiveComparison(comparer, config, out) if comparer else None
