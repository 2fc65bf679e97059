"""iree-ci triage"""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Setting
from ci_tools.cli.options import device_options
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import ExitCode

if TYPE_CHECKING:
    from ci_tools.run.request import Request

_DEFAULT_SECONDS = 600


@click.command("triage", cls=Command, section="Investigate")
@options.suites
@options.selection
@options.compiling
@options.compile_only
@device_options
@options.out_folder(
    "--out", default="iree-ci-triage", help="Where the reproducer and the report go."
)
@options.toolchain_option(
    "--trusted-toolchain",
    cls=Setting,
    help="A toolchain that is right, or `installed`. Default: the NumPy evaluator.",
)
@options.repeatable(
    "--trusted-flag",
    cls=Setting,
    metavar="FLAG",
    help="A compiler flag of the trusted side. Repeatable. Default: plain CPU flags.",
)
@click.option(
    "--budget",
    cls=Setting,
    type=options.FiniteRange(0),
    metavar="SECONDS",
    help="How long all of it may take. 0 skips the reduction, and sets no limit. "
    f"Default: {_DEFAULT_SECONDS}, with a reduction that stops early.",
)
@suite_options
@options.as_json
def command(
    out: Path,
    trusted_toolchain: str | None,
    trusted_flag: tuple[str, ...],
    budget: float | None,
    **given: Any,
) -> int:
    """Find the pass and the layer that break a case, and write a reproducer and a bug report.

    Exits with 1 when the case fails, and 0 when it does not.

    \b
    Examples:
      iree-ci triage models --only models/minilm --sku mi300x --out triage
      iree-ci triage suite.yaml --only demo/net --toolchain 3.4.0 --trusted-toolchain 3.5.0
    """
    from ci_tools.cli.request import request_from

    return triage_case(request_from(given), out, trusted_toolchain, trusted_flag, budget)


def triage_case(
    request: Request,
    out: Path,
    trusted_toolchain: str | None,
    trusted_flag: tuple[str, ...],
    budget: float | None,
) -> int:
    started = time.monotonic()  # the budget covers the imports too
    from ci_tools.debug.triage.issue import closing_lines
    from ci_tools.debug.triage.page import write_pages
    from ci_tools.debug.triage.trusted import Trust
    from ci_tools.debug.triage.workflow import Settings, triage
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.util import cancel

    with open_request(request) as (config, terminal):
        trust = Trust(trusted_toolchain, trusted_flag)
        seconds = _DEFAULT_SECONDS if budget is None else budget
        settings = Settings(trust, seconds, out, terminal.say, started, is_brief=budget is None)
        record, verdict = triage(request.one_case(config.target), config, settings)
        with cancel.deferred():
            page = write_pages(record, verdict, request, config, out)
        report = out / ("issue.md" if record.reproducer else "triage.json")
        terminal.say("\n".join(["", *closing_lines(record), f"Report: {report}"]))
        if page:
            terminal.say(f"Page: {page}")
    if request.as_json:
        print_json(record)
    if record.stopped == "interrupted":
        return ExitCode.INTERRUPTED
    return ExitCode.OK if record.status == "does-not-fail" else ExitCode.FAILED
