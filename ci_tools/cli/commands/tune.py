"""The `iree-ci tune` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from ci_tools.run.request import Request
    from ci_tools.tuning.tune import TuneOptions


@click.command("tune", cls=Command, section="Tune")
@options.suites
@options.selection
@options.count("--top", default=10, show_default=True, help="How many of the costliest to tune.")
@click.option(
    "--budget",
    type=options.FiniteRange(0, 10**6, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="For all that follows the case's own build, the proof on the whole case included.",
)
@options.path_option(
    "--emit-spec",
    type=click.Path(path_type=Path, resolve_path=True),
    metavar="DIR",
    help="Write the spec here, or add to the one that is here. Default: --out.",
)
@click.option(
    "--family", default="tuned", show_default=True, metavar="NAME", help="The spec's family."
)
@options.path_option(
    "--from",
    "from_spec",
    type=click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True),
    metavar="SPEC",
    help="Try the matchers of this spec first, such as one for another release or SKU.",
)
@options.flag("--resume", help="Go on from the times that an earlier tuning took on this machine.")
@options.out_folder("--out", default="iree-ci-tuning", help="Where the chart and the figures go.")
@options.compiling
@options.compile_only
@options.path_option(
    "--write-bundle",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="With --compile-only, pack the candidates for `tune --bundle` on another machine.",
)
@options.bundle
@options.device_options
@options.samples(help="Rounds that time each dispatch's fastest. Default: 5 to 16.")
@suite_options
@options.as_json
def command(**given: Any) -> int:
    """Tune the costliest dispatches of one case, and prove the spec on the whole case.

    \b
    Examples:
      iree-ci tune models --only models/minilm --top 4 --emit-spec specs --family minilm
      iree-ci tune punet-mini --sku mi300x --compile-only --write-bundle candidates.zip
    """
    import msgspec

    from ci_tools.cli.request import request_from, take_struct
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.run.spec_choice import advice_for_siblings
    from ci_tools.tuning.tune import TuneOptions, Tuning
    from ci_tools.tuning.tune_report import chart, table_lines
    from ci_tools.util.files import write_atomically
    from ci_tools.util.secrets import scrubbed

    asked = take_struct(TuneOptions, given)
    request = request_from(given)
    _check(request, asked)
    with open_request(request) as (config, terminal):
        tuning = Tuning(request.one_case(config.target), config, asked, terminal.say)
        tuned = tuning.run()
        report = asked.out / "tune.json"
        write_atomically(report, msgspec.json.format(msgspec.json.encode(scrubbed(tuned))))
        lines = ["", *table_lines(tuned), f"\n{tuned.status.capitalize()}: {tuned.reason}."]
        if any(row.before_ms for row in tuned.dispatches):
            write_atomically(asked.out / "tune.svg", chart(tuned))
            lines.append(f"Chart: {asked.out / 'tune.svg'}")
        if tuned.spec:
            lines += [f"Wrote {tuned.spec}", *advice_for_siblings(asked.family, config.target)]
        if tuned.status == "unproven":
            lines.append(
                "To prove it, tune the suite's case with --resume and the same --emit-spec."
            )
        terminal.say("\n".join(lines))
        if request.as_json:
            print_json(tuned)
    if tuning.was_stopped:
        return ExitCode.INTERRUPTED
    is_cut_short = tuned.status == "unproven" and not request.options.bundle
    return ExitCode.FAILED if is_cut_short or tuned.status == "failed" else ExitCode.OK


def _check(request: Request, asked: TuneOptions) -> None:
    given = request.options
    if asked.write_bundle and not given.compile_only:
        raise UsageError("--write-bundle leaves the timing to another machine. Add --compile-only.")
    if given.bundle and (asked.from_spec or given.compile_only):
        raise UsageError("a bundle is compiled already. Leave out --from and --compile-only.")
    if given.is_simulated:
        raise UsageError("nothing is timed under simulation. Give --compile-only instead.")
