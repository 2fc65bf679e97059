"""The `iree-ci run` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Running, Setting
from ci_tools.cli.suite_options import job_summary_path, suite_options

if TYPE_CHECKING:
    from ci_tools.run.request import Request

# These are also the keywords of `api.run`.
run_options = options.group(
    options.suites,
    options.selection,
    options.compiling,
    options.compile_only,
    options.device_options,
    options.bundle,
    options.out,
    options.out_folder(
        "--save-outputs",
        cls=Setting,
        type=options.NEW_FOLDER,
        help="Write each case's results as DIR/ID/output_N.npy.",
    ),
    click.option(
        "--retries",
        cls=Running,
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Try a failed case again. One that then passes is reported as flaky.",
    ),
    options.flag(
        "--resume", cls=Setting, help="Keep the verdicts that --out already holds, and do the rest."
    ),
    options.flag(
        "-x", "--fail-fast", cls=Running, help="After the first failure, begin nothing more."
    ),
    options.samples(help="Rounds of timing per benchmark. Default: its own, or 5."),
    options.comparing,
    options.measuring,
    suite_options,
    job_summary_path,
    options.quiet,
)


@click.command("run", cls=Command, section="Run", is_uploaded=True)
@run_options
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
    """Run a request, show it in the terminal, and return the exit code."""
    from ci_tools.github.step import publish
    from ci_tools.regression.run_request import run_request
    from ci_tools.reports.terminal import Terminal

    with (
        Terminal(quiet=request.quiet, to_stderr=request.as_json) as terminal,
        run_request(request, out, terminal) as (results, folder),
    ):
        return publish(results, folder, terminal, as_json=request.as_json)
