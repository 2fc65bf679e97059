"""The `iree-ci bundle` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options


@click.command("bundle", cls=Command, section="Run", is_uploaded=True)
@options.suites
@options.selection
@options.compiling
@options.simulate
@options.out_file("--out", required=True, help="The bundle to write.")
@suite_options
@options.quiet
def command(out: Path, **given: Any) -> int:
    """Compile into one file, which `run --bundle` runs on a host with no compiler.

    A case that does not compile is bundled with its failure, and the exit code is 1.

    \b
    Example:
      iree-ci bundle smoke dispatch --sku mi300x --out mi300x.bundle
    """
    from ci_tools.cli.request import request_from
    from ci_tools.reports.terminal import open_request
    from ci_tools.run.bundling import bundle_selected

    request = request_from(given | {"compile_only": True})
    with open_request(request) as (config, terminal):
        results = bundle_selected(request, config, out, with_weights=True)
        terminal.conclude(results, out, "Bundle")
    return results.exit_code()
