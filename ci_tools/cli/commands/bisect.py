"""The `iree-ci bisect` command."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import CiError, UsageError

if TYPE_CHECKING:
    from ci_tools.debug.bisect.measure import Metric
    from ci_tools.model.case import Stage

_GIT_ABORT = 128  # `git bisect run` would take our own 2 or 4 for a bad commit
# As in model/case.py, which is too slow for --help to import.
_STAGES = ("fetch", "import", "spec", "compile", "run", "compare", "benchmark")


class _Command(Command):
    """With --git-run, any error of ours aborts git's search, so that no commit takes the blame."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        under_git = "--git-run" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not under_git:
                raise
            error.show()
            ctx.exit(_GIT_ABORT)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if not ctx.params["git_run"]:
                raise
            is_bug = not isinstance(error, CiError | OSError)
            click.echo(traceback.format_exc() if is_bug else f"error: {error}", err=True)
            return _GIT_ABORT


@click.command("bisect", cls=_Command, section="Investigate")
@options.suites
@options.selection
@click.option("--good", metavar="VERSION", help="One end, as --toolchain takes it, or `installed`.")
@click.option("--bad", metavar="VERSION", help="The other end. It may be the older one.")
@options.repeatable("--among", metavar="VERSION", help="Search these, oldest first. Repeatable.")
@options.flag("--nightlies", help="Search the nightlies between the releases too.")
@click.option(
    "--metric",
    type=click.Choice(["correctness", "dispatch_count", "time_ms"]),
    default="correctness",
    show_default=True,
    help="What changed.",
)
@click.option(
    "--limit",
    type=options.FiniteRange(0),
    metavar="N",
    help="A count or a time above this is bad. Default: from the two ends.",
)
@click.option(
    "--stage",
    type=click.Choice(_STAGES),
    help="A failure at any other stage is stepped over. Default: the bad end's.",
)
@options.flag(
    "--git-run",
    help="Judge --toolchain alone, for `git bisect run`: exit 0 good, 1 bad, 125 skip, 128 abort.",
)
@options.flag("--invert", help="With --git-run, swap 0 and 1, to find a fix.")
@options.min_effect
@options.compiling
@options.compile_only
@options.device_options
@options.samples(help="The fewest rounds of timing per build.")
@suite_options
@options.as_json
def command(
    git_run: bool,
    good: str | None,
    bad: str | None,
    among: tuple[str, ...],
    nightlies: bool,
    metric: Metric,
    stage: Stage | None,
    limit: float | None,
    invert: bool,
    **given: Any,
) -> int:
    """Find the release, nightly or commit in which a case broke, or was fixed.

    Exits with 0 when it names one build, and 1 when it cannot.

    \b
    Examples:
      iree-ci bisect suite.yaml --only demo/net --good 3.9.0 --bad 3.14.0
      git bisect run iree-ci bisect suite.yaml --only demo/net --git-run --toolchain build
    """
    from ci_tools.cli.request import request_from
    from ci_tools.debug.bisect.search import judge_for_git, search

    request = request_from(given)
    if git_run:
        if good or bad or among or nightlies:
            problem = (
                "--git-run judges one build, so it takes no --good, --bad, --among or --nightlies"
            )
            raise UsageError(f"{problem}. Name it with --toolchain alone.")
        return judge_for_git(request, metric, stage, limit, invert)
    if not (good and bad) or request.options.toolchain or invert:
        raise UsageError("give --good and --bad. --toolchain and --invert go with --git-run.")
    return search(request, good, bad, among, nightlies, metric, stage, limit)
