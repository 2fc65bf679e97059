"""The configurations to try on a root op: the profiler's wide sweep, with the likeliest first."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ci_tools.profile.attributes import Attributes, attributes_of, with_family
from ci_tools.profile.configuration import (
    PREFIX,
    TileConfig,
    UnfitError,
    usual_subgroups,
)
from ci_tools.profile.root_op import RootOp
from ci_tools.profile.sweeps import every_configuration
from ci_tools.tune.reductions import reduction_configurations

_MOST_CANDIDATES = 4000  # for one root op; no budget reaches the rest


@dataclass(frozen=True)
class Candidate:
    name: str
    attributes: Attributes
    config: TileConfig | None = None  # None for a reduction's, and one read from another spec
    origin: str = ""  # the matcher of that other spec


def candidate_of(config: TileConfig, op: RootOp) -> Candidate | None:
    """None where the operation cannot take it."""
    complete = with_family(config, op)
    with suppress(UnfitError):
        return Candidate(complete.name.removeprefix(PREFIX), attributes_of(complete, op), complete)
    return None


def candidates_for(op: RootOp) -> list[Candidate]:
    if op.kind == "reduction":
        return [Candidate(*it) for it in reduction_configurations(op)]
    made = filter(None, (candidate_of(config, op) for config in every_configuration(op)))
    unique: dict[Attributes, Candidate] = {}
    for candidate in itertools.islice(made, _MOST_CANDIDATES):
        unique.setdefault(candidate.attributes, candidate)
    return list(unique.values())


def distance(one: TileConfig, other: TileConfig) -> float:
    """About how many doublings and switches lie between them."""
    pairs = zip(_sizes(one), _sizes(other), strict=True)
    switched = len(one.switches ^ other.switches) + (one.intrinsic != other.intrinsic)
    switched += (one.promote != other.promote) + (one.waves != other.waves)
    return switched + sum(abs(math.log2(a / b)) for a, b in pairs)


def _sizes(config: TileConfig) -> Sequence[int]:
    layout = config.vector or config.subgroups or usual_subgroups(config.m, config.n)
    return (config.m, config.n, config.k, config.stages, *layout)
