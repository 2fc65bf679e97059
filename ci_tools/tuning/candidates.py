"""Lists the configurations to try on a root op, with the likeliest first.

`profile` takes a `Sweep`, and `tune` takes `candidates_for`.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from ci_tools.mlir.root_op import Intrinsic, RootOp
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import bits_of
from ci_tools.toolchain.backends.registry import backend_of
from ci_tools.tuning.reductions import reduction_configurations
from ci_tools.tuning.tiles import (
    PREFIX,
    SIMD,
    SIMT,
    Attributes,
    TileConfig,
    UnfitError,
    attributes_of,
    best_family,
    intrinsics_for,
    is_amd,
    overhangs,
    shared_memory_bytes,
    usual_subgroups,
    with_family,
)

Breadth = Literal["classic", "quick", "wide"]
Pair = tuple[int, int]

# The old profiler's, as M, N, K and stages: for 32-bit operands, and for the others.
_CLASSIC_32 = (
    (128, 256, 16, 3), (256, 128, 16, 3), (128, 128, 16, 5), (128, 128, 32, 3), (128, 128, 32, 4),
    (128, 64, 32, 3), (128, 64, 16, 5), (64, 64, 32, 3), (64, 64, 16, 10),
)  # fmt: skip
_CLASSIC_16 = (
    (256, 128, 32, 3), (128, 256, 32, 3), (128, 128, 64, 4), (128, 128, 32, 5), (128, 64, 32, 5),
    (64, 64, 64, 5), (64, 64, 32, 10),
)  # fmt: skip
_QUICK_TILES = ((32, 32), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128))
_WIDE_SIDES = (32, 64, 128, 256)
# For matrix instructions, a wide sweep also takes each of these that divides the problem.
_DIVIDING_SIDES = range(16, 513, 16)
_LAYOUTS = ((2, 2), (1, 2), (2, 1), (1, 4), (4, 1), (2, 4), (4, 2), (1, 8), (8, 1))
# Sums that one thread holds: with fewer it mostly moves data, and with more it spills.
_SUMS_PER_THREAD = range(8, 257)
_WIDE_SWEEP_SIZE = 500  # `profile` tries all of a sweep, so it takes only the likeliest
_VECTOR_DISTRIBUTE = frozenset({"vd"})

# A guess at a large GPU, which only prunes and orders configurations.
_COMPUTE_UNITS, _THREADS_TO_FILL_ONE, _SIMDS_IN_ONE, _REGISTERS_PER_LANE = 128, 384, 4, 512

_MOST_CANDIDATES = 4000  # for one root op; no budget reaches the rest


@dataclass(frozen=True)
class Sweep:
    """A preset range of configurations, in which any sizes given replace the preset's."""

    breadth: Breadth
    m: tuple[int, ...] = ()
    n: tuple[int, ...] = ()
    k: tuple[int, ...] = ()
    stages: tuple[int, ...] = ()

    def configurations(self, op: RootOp) -> Iterable[TileConfig]:
        """Return the configurations for `profile`. Every tile has one, however large the range."""
        if not (self._is_wide and _is_matmul_on_matrix_cores(op)):
            return self.whole_range(op)
        ordered = _likeliest_first(self.whole_range(op), op)
        kept = {config.tile: config for config in reversed(ordered)}
        chosen = set(kept.values())
        for config in ordered:
            if len(chosen) < _WIDE_SWEEP_SIZE:
                chosen.add(config)
        return [config for config in ordered if config in chosen]

    def whole_range(self, op: RootOp) -> Iterator[TileConfig]:
        family = best_family(op)
        if self.breadth == "classic":
            tiles = _CLASSIC_32 if bits_of(op.dtypes[0]) == 32 else _CLASSIC_16
            prefetches = family != SIMD and op.kind != "attention"
            return (
                TileConfig(m, n, k, stages if prefetches else 1, family)
                for m, n, k, stages in tiles
            )
        if family == SIMD:
            return self._for_cpu(op)
        if op.kind == "attention":
            return self._for_attention(op, family)
        return self._for_threads(op) if family == SIMT else self._for_matrix(op, family)

    @property
    def _is_wide(self) -> bool:
        return self.breadth == "wide"

    def _sides(self, op: RootOp, loops: tuple[int, ...]) -> Iterable[int]:
        if not (self._is_wide and _is_matmul_on_matrix_cores(op)):
            return _WIDE_SIDES
        extent = op.loops.extent(loops)
        return sorted({*_WIDE_SIDES, *(side for side in _DIVIDING_SIDES if extent % side == 0)})

    def _grid(
        self, op: RootOp, family: str, quick: tuple[Pair, ...], depths: tuple[int, ...]
    ) -> Iterator[TileConfig]:
        """Yield every combination of sizes and stages, except preset tiles too large for the op."""
        pairs: Iterable[Pair] = quick
        if self._is_wide or self.m or self.n:
            rows, columns = self._sides(op, op.loops.m), self._sides(op, op.loops.n)
            pairs = itertools.product(self.m or rows, self.n or columns)
        depth = op.loops.extent(op.loops.k)
        fitting = self.k or [k for k in depths if k < 2 * depth] or depths[:1]
        stages = self.stages or (1 if family in (SIMD, SIMT) or op.kind == "attention" else 2,)
        for (m, n), k, count in itertools.product(pairs, fitting, stages):
            config = TileConfig(m, n, k, count, family)
            if self.m or self.n or not overhangs(config, op):
                yield config

    def _for_cpu(self, op: RootOp) -> Iterator[TileConfig]:
        vectors = [(8, 16), (4, 32), *([(8, 32), (4, 16), (16, 16)] if self._is_wide else [])]
        tiles = ((16, 32), (32, 32), (64, 64), (128, 128))
        for config in self._grid(op, SIMD, tiles, (4, 16) if self._is_wide else (8,)):
            yield from (replace(config, vector=vector) for vector in vectors)

    def _for_threads(self, op: RootOp) -> Iterator[TileConfig]:
        vectors = [(4, 4), (8, 8), *([(4, 8), (8, 4), (2, 2)] if self._is_wide else [])]
        for config in self._grid(
            op, SIMT, _QUICK_TILES, (8, 16, 32) if self._is_wide else (16, 32)
        ):
            for m, n in vectors:
                if 32 <= config.m * config.n // (m * n) <= 1024:
                    yield replace(config, vector=(m, n))

    def _for_attention(self, op: RootOp, family: str) -> Iterator[TileConfig]:
        head = op.loops.extent(op.loops.n)
        whole_head = self if self.n else replace(self, n=(head,))
        for tile in whole_head._grid(op, family, (), (32, 64, 128)):
            for count in (1, 2, 4, 8) if self._is_wide else (2, 4):
                if 16 <= tile.m // count <= 64 and (self.m or not overhangs(tile, op)):
                    config = replace(tile, subgroups=(count, 1))
                    yield config
                    if self._is_wide:
                        yield from _with_waves(config, op)

    def _for_matrix(self, op: RootOp, family: str) -> Iterator[TileConfig]:
        assert op.gpu
        row_bits = (512, 1024, 2048) if self._is_wide else (512, 1024)
        depths = tuple(bits // bits_of(op.dtypes[0]) for bits in row_bits)
        usual, *others = intrinsics_for(op, family)
        for tile in self._grid(op, family, _QUICK_TILES, depths):
            configs = self._laid_out(tile, usual, op)
            if not self._is_wide:
                for config in configs or [tile]:
                    yield from _on_each_pipeline(config, op)
            elif configs and shared_memory_bytes(tile, op) <= op.gpu.shared_bytes:
                yield from _variations(configs[0], op)
                for other in others:
                    if tile.k % other.shape[2] == 0:
                        configs += self._laid_out(replace(tile, intrinsic=other.shape), other, op)
                for config in configs:
                    yield from _with_every_option(config, op)
            elif self.m or self.n or self.k:
                yield tile  # The user asked for this size, and is told why it cannot be had.

    def _laid_out(self, tile: TileConfig, intrinsic: Intrinsic, op: RootOp) -> list[TileConfig]:
        """Return the tile with each layout of subgroups that divides it."""
        assert op.gpu
        usual = usual_subgroups(tile.m, tile.n)
        layouts = [usual, (2, 2)]
        if self._is_wide:
            sums = tile.m * tile.n // op.gpu.subgroup_size
            layouts += [(m, n) for m, n in _LAYOUTS if sums // (m * n) in _SUMS_PER_THREAD]
        return [
            replace(tile, subgroups=None if (m, n) == usual else (m, n))
            for m, n in dict.fromkeys(layouts)
            if tile.m % (m * intrinsic.shape[0]) == tile.n % (n * intrinsic.shape[1]) == 0
        ]


def _every_configuration(op: RootOp) -> list[TileConfig]:
    """Return all that `tune` may try, with the likeliest first. It is more than a wide sweep."""
    family = best_family(op)
    sweep = Sweep("wide", m=(8, 16, 32, 64, 128), k=(1, 4, 16)) if family == SIMD else Sweep("wide")
    configs = []
    for config in sweep.whole_range(op):
        configs.append(config)
        if family == SIMT:
            direct = {"direct"} if op.kind == "convolution" else set()
            configs.append(replace(config, switches=frozenset({"nopad"})))
            configs.append(replace(config, promote=(), switches=frozenset(direct)))
    return _likeliest_first(configs, op)


def _likeliest_first(configs: Iterable[TileConfig], op: RootOp) -> list[TileConfig]:
    """Sort configurations by a guess at their time.

    On matrix instructions one tile has hundreds of forms. Each further one is put off a little,
    so that a short budget is spent on several good tiles and not on the forms of one.
    """
    costs = {config: _guessed_cost(config, op) for config in configs}
    if _is_matmul_on_matrix_cores(op):
        earlier: Counter[Pair] = Counter()
        for config in sorted(costs, key=costs.__getitem__):
            earlier[config.m, config.n] += 1
            costs[config] *= earlier[config.m, config.n] ** 0.1
    return sorted(costs, key=costs.__getitem__)


def _is_matmul_on_matrix_cores(op: RootOp) -> bool:
    return op.kind != "attention" and best_family(op) not in (SIMD, SIMT)


def _subgroup_counts(config: TileConfig) -> tuple[int, ...]:
    return config.subgroups or usual_subgroups(config.m, config.n)


def _ragged_sides(config: TileConfig, op: RootOp) -> int:
    """Count the sides of the tile, K included, that do not divide the problem."""
    loops = op.loops
    sides = ((loops.m, config.m), (loops.n, config.n), (loops.k, config.k))
    return sum(loops.extent(part) % side != 0 for part, side in sides)


def _on_each_pipeline(config: TileConfig, op: RootOp) -> Iterator[TileConfig]:
    yield config
    if op.kind == "contraction" and not _ragged_sides(config, op):
        yield replace(config, switches=config.switches | _VECTOR_DISTRIBUTE)


def _with_every_option(config: TileConfig, op: RootOp) -> Iterator[TileConfig]:
    """Yield the combinations of pipeline, workgroup order and waves per EU."""
    forms = list(_on_each_pipeline(config, op))
    if "vd" in forms[-1].switches:  # IREE reorders workgroups only in that pipeline
        forms.append(replace(config, switches=_VECTOR_DISTRIBUTE | {"reorder"}))
    for form in forms:
        yield form
        yield from _with_waves(form, op)


def _with_waves(config: TileConfig, op: RootOp) -> Iterator[TileConfig]:
    """Yield copies that ask for more waves per EU than the workgroup's own size forces.

    More waves leave each fewer registers, and the sums may fill only half of those. LLVM ignores
    a number that shared memory rules out.
    """
    assert op.gpu
    subgroups = math.prod(_subgroup_counts(config))
    sums = config.m * config.n // (subgroups * op.gpu.subgroup_size)
    workgroups = op.gpu.shared_bytes // shared_memory_bytes(config, op)  # on one compute unit
    for waves in (2, 4) if is_amd(op) else ():
        is_reachable = subgroups < waves * _SIMDS_IN_ONE <= subgroups * workgroups
        if is_reachable and 2 * sums * waves <= _REGISTERS_PER_LANE:
            yield replace(config, waves=waves)


def _variations(config: TileConfig, op: RootOp) -> Iterator[TileConfig]:
    """Yield copies with one rarer option changed. Together they would multiply the sweep."""
    assert op.gpu
    if config.stages == 2:
        yield replace(config, stages=1)
        yield replace(config, stages=3)
    yield replace(config, switches=frozenset({"nopad"}))
    promoted = replace(config, promote=(0, 1, 2))
    if shared_memory_bytes(promoted, op) <= op.gpu.shared_bytes:
        yield promoted


def _guessed_cost(config: TileConfig, op: RootOp) -> float:
    """Multiply together what slows a kernel down. It need only be right about what to try first."""
    cost = 2.0 ** _ragged_sides(config, op)
    cost *= 1 + 0.08 * len(config.switches & {"nopad", "direct"})
    cost *= 1 + 0.03 * (bool(config.intrinsic) + ("reorder" in config.switches))
    cost *= 1 + 0.03 * (config.waves or 0)
    cost *= 1 + (0.02 if config.family == SIMT else 0.1) * (config.promote != (0, 1))
    traffic = 1 / config.m + 1 / config.n  # operands loaded for each product
    if op.gpu is None:
        rows, columns = config.vector or (8, 16)
        return cost * (1 + 2 * traffic) * (1 + 0.1 * _doublings_outside(rows * columns, 128, 128))
    if config.family == SIMT:
        rows, columns = config.vector or (4, 4)
        cost *= (1 + 1 / rows + 1 / columns) * (1 + 4 * traffic)
        cost *= 1 + 0.04 * _doublings_outside(config.k, 16, 16)  # the whole K tile is unrolled
        return cost * _cost_of_idling(config, op, config.m * config.n // (rows * columns))
    # The ranges are those in which most of IREE's published configurations for SDXL lie.
    subgroups = math.prod(_subgroup_counts(config))
    threads = subgroups * op.gpu.subgroup_size
    columns = config.n + config.k if op.kind == "attention" else config.n  # with its scores
    sums = config.m * columns / threads
    cost *= (1 + 32 * traffic) * (1 + 0.2 * _doublings_outside(sums, 32, 80))
    cost *= 1 + 0.1 * _doublings_outside(subgroups, 4, 8)
    cost *= 1 + 0.1 * _doublings_outside(config.k * bits_of(op.dtypes[0]), 512, 1024)
    cost *= 1 + 0.08 * (config.stages != 2)
    return cost * math.sqrt(_cost_of_idling(config, op, threads))


def _cost_of_idling(config: TileConfig, op: RootOp, threads: int) -> float:
    """Guess how much slower it is because its workgroups do not fill the GPU evenly."""
    loops = op.loops
    groups = loops.extent(loops.batch)
    groups *= math.ceil(loops.extent(loops.m) / config.m)
    groups *= math.ceil(loops.extent(loops.n) / config.n)
    last_wave = math.ceil(groups / _COMPUTE_UNITS) * _COMPUTE_UNITS / groups
    idle = max(1.0, _COMPUTE_UNITS * _THREADS_TO_FILL_ONE / (groups * threads))
    return last_wave * math.sqrt(idle) * math.pow(max(1.0, threads / 256), 0.25)


def _doublings_outside(value: float, low: float, high: float) -> float:
    return max(0.0, math.log2(low / value), math.log2(value / high))


@dataclass(frozen=True)
class Candidate:
    """A configuration that `tune` can try on one root op."""

    name: str
    attributes: Attributes
    config: TileConfig | None = None  # None for a reduction's, and one read from another spec
    origin: str = ""  # the matcher of that other spec


def candidate_of(config: TileConfig, op: RootOp) -> Candidate | None:
    """Make the configuration a candidate, or return None where the op cannot take it."""
    complete = with_family(config, op)
    with suppress(UnfitError):
        return Candidate(complete.name.removeprefix(PREFIX), attributes_of(complete, op), complete)
    return None


def why_not_tunable(target: Target) -> str | None:
    if backend_of(target).is_tunable:
        return None
    return f"iree-ci has no configurations for {target.backend}"


def candidates_for(op: RootOp) -> list[Candidate]:
    """List the distinct candidates for a root op, with the likeliest first."""
    if op.kind == "reduction":
        return [Candidate(name, attributes) for name, attributes in reduction_configurations(op)]
    made = filter(None, (candidate_of(config, op) for config in _every_configuration(op)))
    unique: dict[Attributes, Candidate] = {}
    for candidate in itertools.islice(made, _MOST_CANDIDATES):
        unique.setdefault(candidate.attributes, candidate)
    return list(unique.values())


def distance(one: TileConfig, other: TileConfig) -> float:
    """Count, roughly, the doublings and switches that lie between two configurations."""
    pairs = zip(_sizes(one), _sizes(other), strict=True)
    switched = len(one.switches ^ other.switches) + (one.intrinsic != other.intrinsic)
    switched += (one.promote != other.promote) + (one.waves != other.waves)
    return switched + sum(abs(math.log2(a / b)) for a, b in pairs)


def _sizes(config: TileConfig) -> Sequence[int]:
    layout = config.vector or config.subgroups or usual_subgroups(config.m, config.n)
    return (config.m, config.n, config.k, config.stages, *layout)
