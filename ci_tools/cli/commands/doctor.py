"""The `iree-ci doctor` command."""

from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import ExitCode

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command("doctor", cls=Command, section="Maintain")
@options.sku
@options.toolchain
@options.network
@options.device_options
@options.as_json
def command(**given: Any) -> int:
    """Check the toolchain, devices, SKU, cache and disk.

    \b
    Examples:
      iree-ci doctor
      iree-ci doctor --sku mi300x --json
    """
    from ci_tools.cli.request import request_from
    from ci_tools.debug.doctor import examine
    from ci_tools.reports.terminal import open_request, print_json

    request = request_from(given)
    with open_request(request) as (config, _):
        findings = examine(config)
    if request.as_json:
        print_json(findings)
    else:
        for finding in findings:
            status = click.style(f"{finding.status:<8}", fg=_COLOURS[finding.status])
            click.echo(f"{status} {finding.topic:<10} {finding.text}")
    healthy = all(finding.status != "problem" for finding in findings)
    return ExitCode.OK if healthy else ExitCode.INFRASTRUCTURE
