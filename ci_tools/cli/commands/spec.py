"""The `iree-ci spec` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Group
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from ci_tools.run.spec_check import SpecCheck


@click.group("spec", cls=Group, section="Tune")
def command() -> None:
    """Show which tuning spec is chosen, and prove that it applies.

    \b
    Example:
      iree-ci spec which punet --sku mi325x
    """


@command.command()
@click.argument("family")
@options.sku
@options.repeatable("--fallback", metavar="SKU", help="As a suite's `fallback`. Repeatable.")
@options.specs
@options.toolchain
@options.network
@options.as_json
def which(family: str, fallback: tuple[str, ...], **given: Any) -> int:
    """Show the spec that FAMILY gets on a SKU, and why.

    \b
    Example:
      iree-ci spec which punet --sku mi325x --json
    """
    from ci_tools.cli.request import request_from
    from ci_tools.model.case import SpecRequest
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.run.spec_choice import choose_spec
    from ci_tools.toolchain.backends.registry import canonical_name

    request = request_from(given)
    wanted = SpecRequest(family, tuple(map(canonical_name, fallback)) or None)
    with open_request(request) as (config, _):
        choice = choose_spec(wanted, config.target, request.options, config.toolchain.release)
    if choice.file is None and choice.required:
        raise UsageError(f"{choice.why}. Name their folder with --spec-dir.")
    if choice.file and not Path(choice.file).is_file():
        raise UsageError(f"--spec {choice.file} does not exist. Check the path.")
    if request.as_json:
        print_json({name: getattr(choice, name) for name in ("file", "why", "fallback", "trail")})
    else:
        click.echo(
            "\n".join([choice.file or "none", choice.why, *(f"  {step}" for step in choice.trail)])
        )
    return ExitCode.OK


@command.command()
@options.suites
@options.selection
@options.compiling
@suite_options
@options.as_json
def check(**given: Any) -> int:
    """Load each case's spec and count the matchers that fire. Needs no GPU.

    \b
    Example:
      iree-ci spec check punet-blocks --sku mi300x
    """
    from ci_tools.cli.request import request_from
    from ci_tools.model.results import RED, Results, RunRecord
    from ci_tools.reports.specs import missed_lines, near_miss_lines
    from ci_tools.reports.terminal import case_lines, open_request, print_json
    from ci_tools.run.spec_check import check_specs, dead_everywhere, largest_missed

    request = request_from(given | {"compile_only": True})
    with open_request(request) as (config, terminal):
        checks = check_specs(request.cases(config.target), config)
        results = [check.result for check in checks]
        for result in results:
            terminal.say(case_lines(result))
            if result.outcome in RED:
                terminal.say(f"          {result.reason}")
            for line in missed_lines(largest_missed(result.dispatches)):
                terminal.say(f"          {line}")
        for file, dead in dead_everywhere(results).items():
            terminal.say(f"\n{file}\n  dead matchers: {', '.join(dead) or 'none'}")
            for line in near_miss_lines(
                dead, (miss for check in checks for miss in check.near_misses)
            ):
                terminal.say(f"    {line}")
    if request.as_json:
        print_json([_as_json(check) for check in checks])
    return Results(run=RunRecord(config.target.sku), cases=tuple(results)).exit_code()


def _as_json(check: SpecCheck) -> dict[str, object]:
    from ci_tools.run.spec_check import largest_missed

    result, shown = check.result, ("id", "outcome", "stage", "reason", "spec", "warnings")
    return {name: getattr(result, name) for name in shown} | {
        "coverage": result.metrics.get("spec_coverage"),
        "missed": largest_missed(result.dispatches),
        "near_misses": check.near_misses,
    }
