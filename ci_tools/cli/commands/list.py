"""The `iree-ci list` command."""

from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options


@click.command("list", cls=Command, section="Run")
@options.suites
@options.selection
@options.sku
@options.network
@options.bundle
@suite_options
@options.as_json
def command(**given: Any) -> None:
    """Show the selected cases. Downloads nothing.

    \b
    Examples:
      iree-ci list sdxl -m punet
      iree-ci list smoke --json
    """
    from ci_tools.cli.request import print_warnings, request_from
    from ci_tools.model.case import label_of
    from ci_tools.reports.terminal import print_json
    from ci_tools.toolchain.backends.machine import Machine

    request = request_from(given)
    target = Machine().target(request.options.sku)
    cases = request.cases(target)
    if not request.as_json:
        print_warnings(cases)
        click.echo("".join(f"{case.id}\n" for case in cases).encode(), nl=False)
        return
    print_json(
        [
            {
                "id": case.id,
                "markers": case.markers,
                "sources": [label_of(module.source) for module in case.modules],
                "skip": case.skip_reason(target),
                "warnings": case.warnings,
                "origin": case.origin,
            }
            for case in cases
        ]
    )
