"""`iree-ci matrix`: splits the cases into the jobs of a GitHub Actions matrix."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import msgspec

from ci_tools.app.request import Request
from ci_tools.app.results_source import locate_baseline
from ci_tools.backends.registry import target_named
from ci_tools.github.step import set_outputs
from ci_tools.model.target import Target
from ci_tools.suites.jobs import MOST_JOBS, Job, jobs_for, parse_runners
from ci_tools.suites.sharding import save_durations
from ci_tools.util.errors import UsageError
from ci_tools.util.files import write_atomically


def matrix(
    request: Request,
    skus: tuple[str, ...],
    shards: int | None,
    shard_seconds: float | None,
    runners: tuple[str, ...],
    baseline: str | None,
    out: Path | None,
) -> None:
    if baseline and not out:
        raise UsageError("--baseline needs --out, since every job must get the same durations.")
    targets = targets_named(skus)
    durations = request.selection.durations
    if baseline and not durations:
        with request.open() as (config, _):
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
    click.echo(as_matrix(jobs))


def targets_named(skus: Iterable[str]) -> list[Target]:
    names = " ".join(skus).replace(",", " ").split() or ["cpu"]
    return list(dict.fromkeys(map(target_named, names)))


def split_into_jobs(
    request: Request,
    targets: Sequence[Target],
    runners: Sequence[str],
    shards: int | None,
    shard_seconds: float | None,
    durations: str | None,
) -> list[Job]:
    if request.selection.shard:
        raise UsageError("a matrix holds every shard. Give --shards N, not --shard.")
    labels = parse_runners(runners)
    most = shards or (MOST_JOBS // len(targets) if shard_seconds and durations else 1)
    jobs = [
        job
        for target in targets
        for job in jobs_for(
            target,
            request.cases(target),
            labels,
            most_shards=most,
            shard_seconds=shard_seconds,
            durations=durations,
        )
    ]
    if len(jobs) > MOST_JOBS:
        problem = f"that makes {len(jobs)} jobs, and GitHub allows {MOST_JOBS}"
        raise UsageError(f"{problem}. Lower --shards.")
    return jobs


def as_matrix(jobs: Sequence[Job]) -> str:
    return msgspec.json.encode({"include": jobs}).decode()
