"""Splits the cases into a workflow's jobs: one for each SKU and shard, with its runner's labels."""

import math
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.run.request import Request
from ci_tools.suites.selection import costs_of, split
from ci_tools.toolchain.backends.registry import backend_of, canonical_name, target_named
from ci_tools.util.errors import UsageError

_MOST_JOBS = 256  # GitHub's limit for a matrix
HOSTED_RUNNER = ("ubuntu-latest",)
Labels = Mapping[str, tuple[str, ...]]


class Job(msgspec.Struct):
    name: str  # fit to be part of an artifact's name
    sku: str
    shard: str  # as --shard takes it
    runner: tuple[str, ...]  # for runs-on
    gpu: bool
    cases: int
    seconds: float | None  # expected, where there are durations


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
    labels = _parse_runners(runners)
    most = shards or (_MOST_JOBS // len(targets) if shard_seconds and durations else 1)
    jobs = [
        job
        for target in targets
        for job in _jobs_for(
            target,
            request.cases(target),
            labels,
            most_shards=most,
            shard_seconds=shard_seconds,
            durations=durations,
        )
    ]
    if len(jobs) > _MOST_JOBS:
        problem = f"that makes {len(jobs)} jobs, and GitHub allows {_MOST_JOBS}"
        raise UsageError(f"{problem}. Lower --shards.")
    return jobs


def as_matrix(jobs: Sequence[Job]) -> str:
    return msgspec.json.encode({"include": jobs}).decode()


def _parse_runners(given: Sequence[str]) -> Labels:
    """Read each NAME=LABEL,LABEL, where NAME is a SKU, a gfx target, rocm, cuda or all."""
    runners = {}
    for text in given:
        name, _, listed = text.partition("=")
        if not (labels := tuple(filter(None, map(str.strip, listed.split(","))))):
            raise UsageError(f"--runner {text} names no labels. Write mi300x=self-hosted,mi300.")
        runners[canonical_name(name)] = labels
    return runners


def _jobs_for(
    target: Target,
    cases: Sequence[Case],
    runners: Labels,
    *,
    most_shards: int,
    shard_seconds: float | None,
    durations: str | None,
) -> list[Job]:
    """Return a target's jobs. None is empty: there are fewer shards where there are few cases."""
    costs = costs_of(cases, durations)
    if shard_seconds and durations:
        most_shards = min(most_shards, math.ceil(sum(costs.values()) / 1000 / shard_seconds))
    shards = split(cases, most_shards, costs)
    return [
        Job(
            name=f"{target.sku}-{index}-of-{len(shards)}",
            sku=target.sku,
            shard=f"{index}/{len(shards)}",
            runner=_labels(target, runners),
            gpu=target.is_gpu,
            cases=len(shard),
            seconds=sum(costs[case.id] for case in shard) / 1000 if durations else None,
        )
        for index, shard in enumerate(shards, 1)
    ]


def _labels(target: Target, runners: Labels) -> tuple[str, ...]:
    for name in target.names:
        if name in runners:
            return runners[name]
    if not target.is_gpu:
        return HOSTED_RUNNER
    return ("self-hosted", backend_of(target).platform, target.sku)
