"""The `iree-ci dispatches` command."""

from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import ExitCode, NothingSelectedError


@click.command("dispatches", cls=Command, section="Investigate")
@options.suites
@options.selection
@options.compiling
@options.compile_only
@options.device_options
@options.bundle
@options.samples(help="Rounds that time each dispatch. Default: 1 on a GPU, else 3.")
@options.top(default=30, help="How many to show; 0 for all. JSON has all.")
@suite_options
@options.as_json
def command(top: int, **given: Any) -> int:
    """List the distinct dispatches of one case, each with its time and its share.

    With --compile-only, they are ranked by estimated work.

    \b
    Examples:
      iree-ci dispatches punet-mini
      iree-ci dispatches punet-blocks --only punet-blocks/640-f16 --sku mi300x --compile-only
    """
    from ci_tools.cli.request import request_from
    from ci_tools.model.results import Results, RunRecord
    from ci_tools.reports.tables import dispatch_lines, total_line
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.run.dispatch_study import study_dispatches

    request = request_from(given)
    with open_request(request) as (config, terminal):
        study = study_dispatches(request.one_case(config.target), config)
        if stopped := study.stopped:
            if stopped.outcome == "skip":
                raise NothingSelectedError(f"{stopped.id} is skipped here: {stopped.reason}.")
            terminal.say(f"{stopped.id} failed at {stopped.stage}: {stopped.reason}")
            code = Results(run=RunRecord(stopped.sku), cases=(stopped,)).exit_code()
            return code or ExitCode.FAILED  # an expected failure leaves nothing to list either
        if request.as_json:
            print_json(study.rows)
        else:
            terminal.say("\n".join(dispatch_lines(study.rows, top or None)))
        terminal.say(f"\n{total_line(study.rows, study.model_ms)}")
    return ExitCode.OK
