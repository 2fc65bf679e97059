"""Plans the jobs of a GitHub Actions matrix: one for each SKU and shard."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.suites.sharding import costs_of, split
from ci_tools.toolchain.backends.registry import backend_of, canonical_name
from ci_tools.util.errors import UsageError

MOST_JOBS = 256  # GitHub's limit for a matrix
HOSTED_RUNNER = ("ubuntu-latest",)

Labels = Mapping[str, tuple[str, ...]]


class Job(Struct):
    name: str  # fit to be part of an artifact's name
    sku: str
    shard: str  # as --shard takes it
    runner: tuple[str, ...]  # for runs-on
    gpu: bool
    cases: int
    seconds: float | None  # expected, where there are durations


def parse_runners(given: Sequence[str]) -> Labels:
    """Each is NAME=LABEL,LABEL, where NAME is a SKU, a gfx target, rocm, cuda or all."""
    runners = {}
    for text in given:
        name, _, listed = text.partition("=")
        if not (labels := tuple(filter(None, map(str.strip, listed.split(","))))):
            raise UsageError(f"--runner {text} names no labels. Write mi300x=self-hosted,mi300.")
        runners[canonical_name(name)] = labels
    return runners


def jobs_for(
    target: Target,
    cases: Sequence[Case],
    runners: Labels,
    *,
    most_shards: int,
    shard_seconds: float | None,
    durations: str | None,
) -> list[Job]:
    """No job is empty: there are fewer shards where there are fewer cases."""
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
