"""The `iree-ci fuzz` command."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import ExitCode

if TYPE_CHECKING:
    from ci_tools.debug.fuzz.findings import Record

_USUAL_BUDGET_SECONDS = 600
_LINE_EVERY_SECONDS = 10


@click.command("fuzz", cls=Command, section="Investigate")
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Which programs. Default: 0."
)
@options.count("--count", help="How many programs, in all shards together.")
@click.option(
    "--budget",
    type=options.FiniteRange(0, min_open=True),
    metavar="SECONDS",
    help=f"How long all of it may take. Default, without --count: {_USUAL_BUDGET_SECONDS}.",
)
@options.out_folder("--out", default="iree-ci-fuzz", help="Where the findings go.")
@options.path_option(
    "--like",
    metavar="CASE",
    help="Draw operations, types and shapes from this model file, suite, or SUITE:ID.",
)
@options.repeatable(
    "--known",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    metavar="PATH",
    help="An earlier --out, or the file that `accept` keeps. Its causes do not fail. Repeatable.",
)
@options.toolchain_option("--base-toolchain", help="Keep only programs that this one gets right.")
@options.shard
@options.sku
@options.toolchain
@options.compile_flag
@options.specs
@options.network
@options.jobs
@options.timeout
@options.compile_only
@options.device_options
@options.as_json
def command(
    seed: int,
    count: int | None,
    budget: float | None,
    out: Path,
    like: str | None,
    known: tuple[Path, ...],
    **given: Any,
) -> int:
    """Run random programs to find the compiler's bugs, and reduce one program for each cause.

    Exits with 1 for a finding that is not known.

    \b
    Examples:
      iree-ci fuzz --budget 300
      iree-ci fuzz --seed 7 --count 2000 --sku mi300x --compile-only --known iree-ci-known.yaml
      iree-ci fuzz --like model.mlir --toolchain ../build --base-toolchain 3.14.0
    """
    seconds = budget or (math.inf if count else _USUAL_BUDGET_SECONDS)
    deadline = time.monotonic() + seconds
    from ci_tools.cli.request import request_from
    from ci_tools.debug.fuzz.findings import read_known
    from ci_tools.debug.fuzz.search import Fuzzer, Settings, palette_like
    from ci_tools.reports.folder import hold_folder
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.reports.wording import fuzz_tally
    from ci_tools.suites.generators.fuzz.cases import USUAL
    from ci_tools.util import cancel
    from ci_tools.util.secrets import scrub

    request = request_from(given)
    causes, earlier = read_known(known)
    with hold_folder(out) as folder, open_request(request) as (config, terminal):
        said_at = time.monotonic()

        def say(text: str) -> None:
            terminal.say(scrub(text))

        def progress(record: Record, seconds_left: float) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= _LINE_EVERY_SECONDS:
                said_at = time.monotonic()
                say(f"{fuzz_tally([record.summary()])}, {seconds_left:.0f} s left")

        # With a warm cache, a budget would reach programs that the known run never tried.
        repeated = [
            run.reached for run in earlier if (run.seed, run.sku) == (seed, config.target.sku)
        ]
        if not count and (count := min(filter(None, repeated), default=None)):
            terminal.notice(f"--known has this seed, so its {count:,} programs are run again")
        settings = Settings(
            seed,
            count,
            deadline,
            request.selection.shard or (1, 1),
            palette_like(like, config) if like else USUAL,
            causes,
            request.baseline_options.base_toolchain,
            out,
            say,
            progress,
        )
        fuzzer = Fuzzer(config, settings)
        folder.clear()
        results, record = fuzzer.run(), fuzzer.record
        with cancel.deferred():
            folder.finish(results)
        say(f"\n{fuzz_tally([record.summary()])}")
        for finding in record.findings:
            news = "known" if finding.known else "NEW"
            say(f"\n{news} {finding.id}, in {finding.count:,} of them\n  {finding.summary}")
            say(f"  {finding.issue or finding.suite}")
        say(f"\nReports: {out}")
    if request.as_json:
        print_json(record)
    if record.interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.OK if all(finding.known for finding in record.findings) else ExitCode.FAILED
