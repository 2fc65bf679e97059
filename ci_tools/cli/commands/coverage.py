"""The `iree-ci coverage` command."""

from pathlib import Path

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import ExitCode, UsageError


def _percent(text: str) -> float:
    number = float(text.strip().removesuffix("%"))
    if not 0 <= number <= 100:
        raise ValueError(f"{text} is not from 0 to 100.")
    return number


@click.command("coverage", cls=Command, section="CI", settings=(), is_uploaded=True)
@options.path_argument("reports", metavar="[FLAG=]REPORT...", nargs=-1, required=True)
@options.path_option(
    "--base", multiple=True, metavar="[FLAG=]REPORT", help="The base's. Repeatable."
)
@options.path_option(
    "--diff", metavar="PATCH", help="From the base to the head; - is standard input."
)
@options.repeatable(
    "--path-prefix",
    metavar="OLD[=NEW]",
    help="Replace this folder at the start of the reports' paths. Repeatable.",
)
@options.repeatable("--ignore", metavar="GLOB", help="Leave these paths out. Repeatable.")
@click.option(
    "--min-patch", type=_percent, metavar="PERCENT", help="Exit 1 if patch coverage is lower."
)
@click.option(
    "--min-project", type=_percent, metavar="PERCENT", help="Exit 1 if project coverage is lower."
)
@click.option(
    "--max-drop", type=_percent, metavar="POINTS", help="Exit 1 if project coverage fell by more."
)
@options.out_folder(
    "--out", help="Also write coverage.md, and coverage.json for `iree-ci comment`."
)
@options.as_json
def command(
    reports: tuple[str, ...],
    base: tuple[str, ...],
    diff: str | None,
    path_prefix: tuple[str, ...],
    ignore: tuple[str, ...],
    min_patch: float | None,
    min_project: float | None,
    max_drop: float | None,
    out: Path | None,
    as_json: bool,
) -> int:
    """Report patch and project code coverage, as Markdown.

    A REPORT is LCOV or Cobertura. A flag that only the base has is carried forward.

    \b
    Examples:
      iree-ci coverage head.info --base main.info --diff change.patch
      iree-ci coverage cpu=cpu.info mfma=mfma.xml --diff change.patch --min-patch 80
    """
    from ci_tools.model.coverage import MARKDOWN, ThresholdName, remove_coverage, write_coverage
    from ci_tools.reports.coverage.lines import PathMapper
    from ci_tools.reports.coverage.markdown import render_coverage
    from ci_tools.reports.coverage.measure import measure
    from ci_tools.reports.coverage.readers import read_diff, read_reports
    from ci_tools.reports.terminal import print_json
    from ci_tools.util.files import write_atomically

    if min_patch is not None and diff is None:
        raise UsageError("--min-patch needs a patch to measure. Add --diff PATCH.")
    if max_drop is not None and not base:
        raise UsageError("--max-drop needs something to drop from. Add --base REPORT.")
    if out:  # or reports that are refused would leave the earlier figures to be posted
        remove_coverage(out)
    limits: dict[ThresholdName, float | None]
    limits = {"min-patch": min_patch, "min-project": min_project, "max-drop": max_drop}
    changes = None if diff is None else read_diff(diff)
    changed = {path for change in changes or () for path in (change.old, change.new) if path}
    prefixes = [prefix.partition("=")[::2] for prefix in path_prefix]
    mapper = PathMapper(Path.cwd(), changed, prefixes, ignore)
    if changes is not None:
        changes = [change for change in changes if mapper.includes(change.new or change.old or "")]
    coverage = measure(read_reports(reports, mapper), read_reports(base, mapper), changes, limits)
    markdown = render_coverage(coverage)
    if out:
        write_coverage(coverage, out)
        write_atomically(out / MARKDOWN, markdown)
    if as_json:
        print_json(coverage)
    else:
        click.echo(markdown.encode(errors="replace"), nl=False)
    return ExitCode.OK if coverage.passed() else ExitCode.FAILED
