"""The configurations to try on a root op: the profiler's wide sweep, with the likeliest first."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ci_tools.profile.attributes import Attributes, attributes_of, best_family, with_family
from ci_tools.profile.configuration import (
    PREFIX,
    SIMD,
    SIMT,
    TileConfig,
    UnfitError,
    usual_subgroups,
)
from ci_tools.profile.root_op import RootOp
from ci_tools.profile.sweeps import Sweep
from ci_tools.tensors.dtypes import bits_of
from ci_tools.tune.reductions import reduction_configurations

# A guess at a large GPU, which only puts candidates in order.
_COMPUTE_UNITS, _THREADS_TO_FILL_ONE = 128, 384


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
    configs = sorted(_sweep(op), key=lambda it: _guessed_cost(it, op))
    made = filter(None, (candidate_of(it, op) for it in configs))
    unique: dict[Attributes, Candidate] = {}
    for candidate in made:
        unique.setdefault(candidate.attributes, candidate)
    return list(unique.values())


def distance(one: TileConfig, other: TileConfig) -> float:
    """About how many doublings and switches lie between them."""
    pairs = zip(_sizes(one), _sizes(other), strict=True)
    switched = len(one.switches ^ other.switches) + (one.intrinsic != other.intrinsic)
    switched += one.promote != other.promote
    return switched + sum(abs(math.log2(a / b)) for a, b in pairs)


def _sizes(config: TileConfig) -> Sequence[int]:
    layout = config.vector or config.subgroups or usual_subgroups(config.m, config.n)
    return (config.m, config.n, config.k, config.stages, *layout)


def _sweep(op: RootOp) -> Iterator[TileConfig]:
    family = best_family(op)
    if family == SIMD:
        rows = (8, 16, 32, 64, 128)
        yield from Sweep("wide", k=(1, 4, 16), m=rows).configurations(op)
        return
    for config in Sweep("wide").configurations(op):
        yield config
        if family == SIMT:
            yield replace(config, switches=frozenset({"nopad"}))
            direct = {"direct"} if op.kind == "convolution" else set()
            yield replace(config, promote=(), switches=frozenset(direct))


def _guessed_cost(config: TileConfig, op: RootOp) -> float:
    """A product of what slows a kernel down. It need only be right about what to try first."""
    loops = op.loops
    sides = [
        (loops.extent(part), tile) for part, tile in ((loops.m, config.m), (loops.n, config.n))
    ]
    depth = loops.extent(loops.k)
    cost = math.prod(2.0 if size % tile else 1.0 for size, tile in (*sides, (depth, config.k)))
    cost *= 1 + 0.08 * (len(config.switches) + bool(config.intrinsic))
    cost *= 1 + (0.02 if config.family == SIMT else 0.1) * (config.promote != (0, 1))
    traffic = 1 / config.m + 1 / config.n  # operands loaded for each product
    if op.gpu is None:
        rows, columns = config.vector or (8, 16)
        return cost * (1 + 2 * traffic) * (1 + 0.1 * abs(math.log2(rows * columns / 128)))
    groups = loops.extent(loops.batch) * math.prod(-(-size // tile) for size, tile in sides)
    if config.family == SIMT:
        rows, columns = config.vector or (4, 4)
        threads = config.m * config.n // (rows * columns)
        cost *= (1 + 1 / rows + 1 / columns) * (1 + 4 * traffic)
        cost *= 1 + 0.04 * abs(math.log2(config.k / 16))  # the whole K tile is unrolled
    else:
        subgroups = math.prod(config.subgroups or usual_subgroups(config.m, config.n))
        threads = subgroups * op.gpu.subgroup_size
        cost *= 1 + 0.1 * abs(math.log2(subgroups / 4))  # one for each SIMD of a compute unit
        sums = config.m * (config.n + config.k * (op.kind == "attention")) / threads
        cost *= (1 + 32 * traffic) * (1 + 0.2 * abs(math.log2(sums / 64)))
        cost *= 1 + 0.1 * abs(math.log2(config.k * bits_of(op.dtypes[0]) / 1024))
    last_wave = -(-groups // _COMPUTE_UNITS) * _COMPUTE_UNITS / groups
    idle = max(1.0, _COMPUTE_UNITS * _THREADS_TO_FILL_ONE / (groups * threads))
    return cost * last_wave * math.sqrt(idle) * math.pow(max(1.0, threads / 256), 0.25)
