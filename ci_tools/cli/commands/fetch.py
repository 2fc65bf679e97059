"""The `iree-ci fetch` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Setting
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import ExitCode, UsageError
from ci_tools.util.shipped import built_in_suites


@click.command("fetch", cls=Command, section="Run")
@options.suites
@options.selection
@options.sku
@options.network
@options.flag("--compile-only", cls=Setting, help="Only what compiling needs.")
@options.flag("--pin", help="Record each file's SHA-256 beside its suite.")
@options.flag(
    "--refresh",
    help="Download unpinned files again. With --pin, move the pins to what is served now.",
)
@suite_options
@options.as_json
def command(pin: bool, refresh: bool, **given: Any) -> int:
    """Download what the selected cases need into the cache.

    \b
    Examples:
      iree-ci fetch models
      iree-ci fetch my_suite.yaml --pin
    """
    from ci_tools.cli.request import request_from
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.run.schedule import fetch_all, remote_files
    from ci_tools.suites.load import pins_beside, record_pins

    request = request_from(given)
    pins = request.suite_options.pins
    with open_request(request, refresh=refresh) as (config, terminal):
        is_new = pins is not None and not Path(pins).exists()
        cases = request.cases(config.target, use_pins=not (pin and (refresh or is_new)))
        if pin and not pins and any(case.suite in built_in_suites() for case in cases):
            raise UsageError("a built-in suite has no place for pins. Name one with --pins FILE.")
        fetched = fetch_all(remote_files(cases, config), config)
        found = {
            file.url: artifact
            for file, artifact in fetched.items()
            if not isinstance(artifact, str)
        }
        failures = [problem for problem in fetched.values() if isinstance(problem, str)]
        for suite in dict.fromkeys(case.suite for case in cases) if pin else ():
            files = remote_files([case for case in cases if case.suite == suite], config)
            path = Path(pins) if pins else pins_beside(Path(suite))
            record_pins(
                path, {file.url: found[file.url].sha256 for file in files if file.url in found}
            )
            terminal.say(f"pinned in {path}")
    for problem in failures:
        click.echo(f"error: {problem}", err=True)
    if request.as_json:
        print_json(
            [
                {"url": url, "path": str(artifact.path), "sha256": artifact.sha256}
                for url, artifact in found.items()
            ]
        )
    else:
        click.echo(f"{len(found)} of {len(fetched)} remote files are in the cache")
    return ExitCode.INFRASTRUCTURE if failures else ExitCode.OK
