"""`iree-ci fetch`: downloads the files of the selected cases, and pins their hashes."""

from pathlib import Path

import click

from ci_tools.app.request import Request, print_json
from ci_tools.run.fetching import fetch_all, remote_files
from ci_tools.suites.pins import pins_beside, record_pins
from ci_tools.util.errors import ExitCode, UsageError
from ci_tools.util.shipped import built_in_suites


def fetch(request: Request, pin: bool, refresh: bool) -> int:
    pins = request.suite_options.pins
    with request.open(refresh=refresh) as (config, terminal):
        is_new = pins is not None and not Path(pins).exists()
        cases = request.cases(config.target, use_pins=not (pin and (refresh or is_new)))
        if pin and not pins and any(case.suite in built_in_suites() for case in cases):
            raise UsageError("a built-in suite has no place for pins. Name one with --pins FILE.")
        fetched = fetch_all(remote_files(cases, config), config)
        found = {file.url: it for file, it in fetched.items() if not isinstance(it, str)}
        failures = [problem for problem in fetched.values() if isinstance(problem, str)]
        for suite in dict.fromkeys(case.suite for case in cases) if pin else ():
            files = remote_files([case for case in cases if case.suite == suite], config)
            path = Path(pins) if pins else pins_beside(Path(suite))
            record_pins(path, {it.url: found[it.url].sha256 for it in files if it.url in found})
            terminal.say(f"pinned in {path}")
    for problem in failures:
        click.echo(f"error: {problem}", err=True)
    if request.as_json:
        print_json(
            [{"url": url, "path": str(it.path), "sha256": it.sha256} for url, it in found.items()]
        )
    else:
        click.echo(f"{len(found)} of {len(fetched)} remote files are in the cache")
    return ExitCode.INFRASTRUCTURE if failures else ExitCode.OK
