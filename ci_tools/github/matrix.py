"""Splits the cases into the jobs of a GitHub Actions matrix."""

from collections.abc import Iterable, Sequence

import msgspec

from ci_tools.model.target import Target
from ci_tools.run.request import Request
from ci_tools.suites.jobs import MOST_JOBS, Job, jobs_for, parse_runners
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.util.errors import UsageError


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
