"""The `iree-ci matrix` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command, Setting
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import UsageError


@click.command("matrix", cls=Command, section="CI")
@options.suites
@options.selection
@options.repeatable(
    "--sku",
    "skus",
    cls=Setting,
    metavar="NAME",
    help="A SKU to test. Repeatable, or a list with commas. Default: cpu.",
)
@options.count("--shards", cls=Setting, help="At most N jobs for each SKU.")
@click.option(
    "--shard-seconds",
    cls=Setting,
    type=options.FiniteRange(1),
    metavar="SECONDS",
    help="Use only as many shards as give each this much work. Needs durations.",
)
@options.repeatable(
    "--runner",
    "runners",
    cls=Setting,
    takes_table=True,
    metavar="SKU=LABEL,...",
    help="The runner labels of a SKU, a gfx target or rocm. Repeatable.",
)
@click.option(
    "--baseline",
    metavar="RESULTS",
    help="Take the durations from a workflow run, such as merge-base. Needs --out.",
)
@options.out_folder(
    "--out",
    help="Write matrix.json here, and the durations.json that every job must pass to --durations.",
)
@options.network
@suite_options
@options.as_json
def command(
    skus: tuple[str, ...],
    shards: int | None,
    shard_seconds: float | None,
    runners: tuple[str, ...],
    baseline: str | None,
    out: Path | None,
    **given: Any,
) -> None:
    """Print a GitHub Actions matrix as JSON: a job for each SKU and shard, with runner labels.

    In a step it also sets the outputs matrix, count, gpu-matrix, gpu-count and skus.

    \b
    Example:
      iree-ci matrix smoke dispatch --sku cpu --sku mi300x --shards 4
    """
    from ci_tools.cli.request import request_from
    from ci_tools.github.matrix import as_matrix, split_into_jobs, targets_named
    from ci_tools.github.step import set_outputs
    from ci_tools.regression.results_source import locate_baseline
    from ci_tools.reports.terminal import open_request
    from ci_tools.suites.selection import save_durations
    from ci_tools.util.files import write_atomically

    request = request_from(given)
    if baseline and not out:
        raise UsageError("--baseline needs --out, since every job must get the same durations.")
    targets = targets_named(skus)
    durations = request.selection.durations
    if baseline and not durations:
        with open_request(request) as (config, _):
            found = locate_baseline(baseline, config).path
        durations = str(found) if found else None
    if out:
        save_durations(durations, out / "durations.json")
    jobs = split_into_jobs(request, targets, runners, shards, shard_seconds, durations)
    on_gpus = [job for job in jobs if job.gpu]
    set_outputs(
        {
            "matrix": as_matrix(jobs),
            "count": len(jobs),
            "gpu-matrix": as_matrix(on_gpus),
            "gpu-count": len(on_gpus),
            "skus": " ".join(target.sku for target in targets),
        }
    )
    if out:
        write_atomically(out / "matrix.json", as_matrix(jobs) + "\n")
    click.echo(as_matrix(jobs).encode())
