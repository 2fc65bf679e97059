"""Defines tile configurations, reads their names, and writes them as the compiler's attributes.

Names start as those of IREE's old dispatch profiler did. Attributes are spelt as the compiler under
test spells its own.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ci_tools.mlir.root_op import GpuLimits, Intrinsic, LoopRoles, RootOp
from ci_tools.mlir.syntax import attribute
from ci_tools.mlir.tuning_spec import (
    intrinsic_rows,
    with_lists,
    with_llvm_attribute,
    with_subgroup_counts,
)
from ci_tools.model.dispatches import DEFAULT_TILE_CONFIG
from ci_tools.model.tensors.dtypes import bits_of
from ci_tools.util.errors import UsageError, suggest

PREFIX = "tile_config_"
DEFAULT_NAME = DEFAULT_TILE_CONFIG
SIMT = "simt_ffma"
SIMD = "simd_vector"
# Each family of matrix instructions, and how IREE's names for its intrinsics start.
MATRIX_FAMILIES = {
    "tensorcore_mmasync": ("NV_MMA_SYNC_",),
    "tensorcore_mfma": ("MFMA_",),
    "tensorcore_wmma": ("NV_WMMA_", "WMMA"),
}
FAMILIES = (*MATRIX_FAMILIES, SIMT, SIMD)
SWITCHES = ("vd", "nopad", "reorder", "direct")
_OPERANDS = "abc"
_SIZE = "[1-9][0-9]{0,4}"
_NAME = re.compile(rf"({_SIZE})x({_SIZE})_({_SIZE})(?:x([1-9][0-9]?))?((?:_[a-z0-9]+){{0,12}})")
_SIZES = re.compile(rf"(sg|v)({_SIZE})x({_SIZE})|(i)({_SIZE})x({_SIZE})x({_SIZE})")
_PROMOTE = re.compile(r"p(none|abc|ab|ac|bc|a|b|c)")
_WAVES = re.compile(r"waves([1-9][0-9]?)")
_EXAMPLE = "Write it like 128x256_64x2, or 128x256_64x2_tensorcore_mmasync_sg2x4."


class UnfitError(Exception):
    """The target or the operation cannot take a configuration. The message says why."""


@dataclass(frozen=True)
class TileConfig:
    """A workgroup's M x N tile, the K that it sums at a time, and how it does so."""

    m: int
    n: int
    k: int
    stages: int = 1
    family: str | None = None  # None: the target's best for the operation's types
    subgroups: tuple[int, ...] | None = None  # along M and N
    vector: tuple[int, ...] | None = None  # what one thread, or one CPU register tile, computes
    intrinsic: tuple[int, ...] | None = None  # M, N and K
    promote: tuple[int, ...] = (0, 1)  # the operands that pass through shared memory
    switches: frozenset[str] = frozenset()
    waves: int | None = None  # the fewest that an AMD GPU must be able to hold on each EU

    @property
    def tile(self) -> str:
        return f"{self.m}x{self.n}_{self.k}x{self.stages}"

    @property
    def details(self) -> list[str]:
        """List the parts of the name after the tile and the family, such as `sg2x4`."""
        sized = (("sg", self.subgroups), ("v", self.vector), ("i", self.intrinsic))
        words = [word + "x".join(map(str, sizes)) for word, sizes in sized if sizes]
        if self.promote != (0, 1):
            words.append(f"p{''.join(_OPERANDS[index] for index in self.promote) or 'none'}")
        words += [switch for switch in SWITCHES if switch in self.switches]
        return [*words, f"waves{self.waves}"] if self.waves else words

    @property
    def name(self) -> str:
        return PREFIX + "_".join(filter(None, (self.tile, self.family, *self.details)))


def usual_subgroups(m: int, n: int) -> tuple[int, int]:
    """Return the subgroups along M and N when a name gives none, as in the old profiler."""
    return {(256, 128): (4, 2), (128, 256): (2, 4)}.get((m, n), (2, 2))


def parse_config(name: str) -> TileConfig:
    found = _NAME.fullmatch(name.strip().lower().removeprefix(PREFIX))
    if not found:
        raise UsageError(f"{name[:100]!r} is not a tile configuration. {_EXAMPLE}")
    words = found[5].split("_")[1:]
    family = "_".join(words[:2]) if "_".join(words[:2]) in FAMILIES else None
    sizes: dict[str, tuple[int, ...]] = {}
    promote: tuple[int, ...] = (0, 1)
    waves = None
    for word in words[2 if family else 0 :]:
        if sized := _SIZES.fullmatch(word):
            kind, *numbers = filter(None, sized.groups())
            sizes[kind] = tuple(map(int, numbers))
        elif _PROMOTE.fullmatch(word):
            promote = tuple(index for index, letter in enumerate(_OPERANDS) if letter in word)
        elif counted := _WAVES.fullmatch(word):
            waves = int(counted[1])
        elif word not in SWITCHES:
            examples = ("sg2x2", "v4x4", "i32x32x8", "pabc", "waves2")
            hint = suggest(word, (*FAMILIES, *SWITCHES, *examples))
            raise UsageError(
                f"the tile configuration {name!r} has an unknown part {word!r}. {hint}"
            )
    m, n, k, stages = (int(number or 1) for number in found.groups()[:4])
    switches = frozenset(words) & frozenset(SWITCHES)
    layout = (sizes.get("sg"), sizes.get("v"), sizes.get("i"))
    return TileConfig(m, n, k, stages, family, *layout, promote, switches, waves)


_WAVES_PER_EU = "amdgpu-waves-per-eu"


@dataclass(frozen=True)
class Attributes:
    """What a matcher gives an operation, as MLIR text."""

    lowering: str  # its lowering_config
    translation: str  # its dispatch's translation_info
    decomposition: str | None = None  # attention's decomposition_config
    consumer: str | None = None  # the lowering_config of a reduction's consumer


def compilers_own(op: RootOp) -> Attributes:
    consumer = op.consumer.lowering if op.consumer else None
    return Attributes(op.lowering, op.translation, op.decomposition, consumer)


def gpu_lowering(fields: Mapping[str, object]) -> str:
    return f"#iree_gpu.lowering_config<{{{_listed(fields)}}}>"


def gpu_translation(op: RootOp, pipeline: str, threads: int, **options: object) -> str:
    """Write a translation_info for TileAndFuse or VectorDistribute, as this release spells it."""
    assert op.gpu
    is_attribute = (attribute("pipeline", op.translation) or "").startswith("#iree_gpu.pipeline<")
    spelt = f"#iree_gpu.pipeline<{pipeline}>" if is_attribute else f"LLVMGPU{pipeline}"
    more = f", {{gpu_pipeline_options = #iree_gpu.pipeline_options<{_listed(options)}>}}"
    return (
        f"#iree_codegen.translation_info<pipeline = {spelt} workgroup_size = [{threads}, 1, 1] "
        f"subgroup_size = {op.gpu.subgroup_size}{more if options else ''}>"
    )


def intrinsics_for(op: RootOp, family: str) -> list[Intrinsic]:
    """List the target's matrix instructions of this family that fit the operation's types."""
    left, right, *_, result = (dtype.lower() for dtype in op.dtypes)
    accumulator = "f32" if op.kind == "attention" else result
    return [
        intrinsic
        for intrinsic in (op.gpu.intrinsics if op.gpu else ())
        if intrinsic.name.startswith(MATRIX_FAMILIES.get(family, ()))
        and (intrinsic.operand, intrinsic.operand, intrinsic.accumulator)
        == (left, right, accumulator)
    ]


def best_family(op: RootOp) -> str:
    if op.gpu is None:
        return SIMD
    for family in MATRIX_FAMILIES:
        # IREE lists NVIDIA's WMMA, but neither picks it nor compiles it in a tuned pipeline.
        offered = intrinsics_for(op, family)
        if any(not intrinsic.name.startswith("NV_WMMA") for intrinsic in offered):
            return family
    return SIMT


def is_amd(op: RootOp) -> bool:
    """Tell whether the target is an AMD GPU, by the names of its matrix instructions."""
    intrinsics = op.gpu.intrinsics if op.gpu else ()
    return any(intrinsic.name.startswith(("MFMA_", "WMMA")) for intrinsic in intrinsics)


def with_family(config: TileConfig, op: RootOp) -> TileConfig:
    return replace(config, family=config.family or best_family(op))


def overhangs(config: TileConfig, op: RootOp) -> bool:
    """Tell whether a side of the tile is over 32, and at least twice that of the result."""
    sides = ((config.m, op.loops.m), (config.n, op.loops.n))
    return any(tile > 32 and tile >= 2 * op.loops.extent(part) for tile, part in sides)


def attributes_of(config: TileConfig, op: RootOp) -> Attributes:
    """Write the configuration for this op.

    Raises UnfitError for what is known to be impossible. The compiler judges the rest.
    """
    gpu, loops = op.gpu, op.loops
    if (gpu is None) != (config.family == SIMD):
        raise UnfitError(f"{config.family} is not for a {'GPU' if gpu else 'CPU'}")
    if not loops.m or not loops.n:
        raise UnfitError("the compiler folds away a dimension of 1, which leaves no MxN tile")
    if overhangs(config, op):
        size = f"{loops.extent(loops.m)}x{loops.extent(loops.n)}"
        raise UnfitError(f"a {config.m}x{config.n} tile is too large for a result of {size}")
    if gpu is None:
        _refuse_others(config, "v")
        return _on_cpu(config, op)
    if config.waves and not is_amd(op):
        raise UnfitError("waves per EU are a setting of AMD GPUs")
    if op.kind == "attention":
        _refuse_others(config, "sg", "waves")
        attributes = _attention(config, op, gpu)
    elif (needed := shared_memory_bytes(config, op)) > gpu.shared_bytes:
        raise UnfitError(
            f"it needs {needed} bytes of shared memory, and a workgroup has {gpu.shared_bytes}"
        )
    elif config.family == SIMT:
        _refuse_others(config, "v", "p", "nopad", "reorder", "direct", "waves")
        attributes = _on_threads(config, op, gpu)
    else:
        _refuse_others(config, "sg", "i", "p", "vd", "nopad", "reorder", "waves")
        attributes = _on_matrix_cores(config, op, gpu)
    if not config.waves:
        return attributes
    translation = with_llvm_attribute(attributes.translation, _WAVES_PER_EU, str(config.waves))
    return replace(attributes, translation=translation)


def _refuse_others(config: TileConfig, *allowed: str) -> None:
    for word in config.details:
        if (word[0] if word[0] == "p" else word.rstrip("0123456789x")) not in allowed:
            raise UnfitError(f"{word} means nothing for this operation with {config.family}")


def shared_memory_bytes(config: TileConfig, op: RootOp) -> int:
    """Return what a matmul's tiles take. Stages add nothing: IREE prefetches into registers."""
    elements = (config.m * config.k, config.k * config.n, config.m * config.n)
    return sum(elements[operand] * bits_of(op.dtypes[operand]) // 8 for operand in config.promote)


def _on_matrix_cores(config: TileConfig, op: RootOp, gpu: GpuLimits) -> Attributes:
    intrinsic = _intrinsic(config, op)
    loops = _as_matmul(op)
    counts = config.subgroups or usual_subgroups(config.m, config.n)
    workgroup, subgroup, basis = _per_loop(loops), _per_loop(loops), [1] * len(loops.sizes)
    sides = zip((loops.m, loops.n), (config.m, config.n), counts, intrinsic.shape, strict=False)
    for part, tile, count, unit in sides:
        if tile % (count * unit):
            raise UnfitError(f"a tile of {tile} does not divide among {count} subgroups of {unit}")
        tiles = _spread(tile, [loops.sizes[loop] for loop in part], unit)
        units = [*tiles[:-1], tiles[-1] // unit]
        shares = _spread(tile // count // unit, units)
        for loop, size, whole, share in zip(part, tiles, units, shares, strict=True):
            workgroup[loop], subgroup[loop], basis[loop] = size, share, whole // share
    if config.k % intrinsic.shape[2]:
        raise UnfitError(f"a K tile of {config.k} is no multiple of that of {intrinsic.name}")
    padded = [size or 1 for size in workgroup[:-1]] + [config.k]
    ragged = any(size % tile for size, tile in zip(loops.sizes, padded, strict=True))
    ragged |= any(padded[loop] > 1 for loop in loops.dynamic if loop < len(padded))
    fields: dict[str, object] = {
        "mma_kind": f"#iree_gpu.mma_layout<{intrinsic.name}>",
        "promote_operands": list(config.promote),
        "workgroup": workgroup,
    }
    untiled = [int(loop in loops.k) for loop in range(len(workgroup) - 1)]
    if "vd" not in config.switches:
        fields |= {"subgroup": subgroup, "reduction": [*untiled, config.k // intrinsic.shape[2]]}
        if ragged:
            fields["padding"] = padded
        if "MMA_SYNC" in intrinsic.name:
            fields["convert_acc_gemm"] = "unit"
    elif ragged or op.kind == "convolution":
        raise UnfitError("VectorDistribute takes only matmuls that its tiles divide")
    else:
        order = list(range(len(basis)))
        fields |= {"subgroup_basis": [basis, order], "reduction": [*untiled, config.k]}
    return _for_gpu(fields, math.prod(counts) * gpu.subgroup_size, config, op, gpu)


def _intrinsic(config: TileConfig, op: RootOp) -> Intrinsic:
    for intrinsic in intrinsics_for(op, config.family or ""):
        if config.intrinsic in (None, intrinsic.shape):
            return intrinsic
    shape = f" of shape {'x'.join(map(str, config.intrinsic))}" if config.intrinsic else ""
    types = f"{op.dtypes[0]} into {op.dtypes[-1]}"
    raise UnfitError(f"the target has no {config.family} instruction{shape} for {types}")


def _as_matmul(op: RootOp) -> LoopRoles:
    """Return the loops as a matmul's. A convolution's K is its window and channels together."""
    loops = op.loops
    first = loops.k[0]
    if loops.k != tuple(range(first, len(loops.sizes))):
        raise UnfitError("its sums are not its innermost loops, so it cannot be tiled as a matmul")
    if op.kind != "convolution":
        return loops
    return replace(loops, sizes=(*loops.sizes[:first], loops.extent(loops.k)), k=(first,))


def _on_threads(config: TileConfig, op: RootOp, gpu: GpuLimits) -> Attributes:
    is_direct = "direct" in config.switches
    if is_direct and op.kind != "convolution":
        raise UnfitError("direct is for convolutions, which it keeps from becoming matmuls")
    loops = op.loops if is_direct else _as_matmul(op)
    each = config.vector or ((8, 8) if config.m * config.n >= 128 * 128 else (4, 4))
    workgroup, thread = _nested_tiles(config, each, loops)
    fields: dict[str, object] = {
        "promote_operands": list(config.promote),
        "workgroup": workgroup,
        "thread": thread,
        "reduction": [*(int(loop in loops.k) for loop in range(len(workgroup) - 1)), config.k],
    }
    threads = config.m * config.n // math.prod(each)
    if threads % gpu.subgroup_size:
        raise UnfitError(f"its {threads} threads do not fill subgroups of {gpu.subgroup_size}")
    return _for_gpu(fields, threads, config, op, gpu)


def _for_gpu(
    fields: dict[str, object], threads: int, config: TileConfig, op: RootOp, gpu: GpuLimits
) -> Attributes:
    _check_threads(threads, gpu)
    pipeline = "VectorDistribute" if "vd" in config.switches else "TileAndFuse"
    options: dict[str, object] = (
        {"prefetch_num_stages": config.stages}
        if op.counts_stages
        else {"prefetch_shared_memory": config.stages > 1}
    )
    options["no_reduce_shared_memory_bank_conflicts"] = "nopad" in config.switches
    options["use_igemm_convolution"] = op.kind == "convolution" and "direct" not in config.switches
    if "reorder" in config.switches:
        options["reorder_workgroups_strategy"] = "<Transpose>"
    return Attributes(gpu_lowering(fields), gpu_translation(op, pipeline, threads, **options))


def _attention(config: TileConfig, op: RootOp, gpu: GpuLimits) -> Attributes:
    """Resize the compiler's own choice, whose two intrinsics are picked to feed each other."""
    loops = op.loops
    if not attribute("subgroup_basis", op.decomposition or "") or config.family == SIMT:
        raise UnfitError("only attention that the compiler puts on matrix instructions is tunable")
    _intrinsic(config, op)
    count, across = config.subgroups or (4, 1)
    if across != 1 or config.stages != 1:
        raise UnfitError("attention takes one stage, and subgroups along its queries only: sg4x1")
    rows = max(intrinsic_rows(op.decomposition or ""))
    if config.m % (count * rows):
        raise UnfitError(f"a tile of {config.m} does not divide among {count} subgroups of {rows}")
    _check_threads(count * gpu.subgroup_size, gpu)
    workgroup, _ = _nested_tiles(config, (1, 1), loops)
    reduction = [config.k if loop == loops.k[-1] else 0 for loop in range(len(loops.sizes))]
    basis = [count if loop == loops.m[-1] else 1 for loop in range(len(loops.sizes))]
    return Attributes(
        with_lists(op.lowering, workgroup=workgroup, reduction=reduction),
        with_lists(op.translation, workgroup_size=[count * gpu.subgroup_size, 1, 1]),
        with_subgroup_counts(op.decomposition or "", basis),
    )


def _on_cpu(config: TileConfig, op: RootOp) -> Attributes:
    """Resize the compiler's own choice, and so keeps its pipeline."""
    loops = op.loops
    if not attribute("vector_common_parallel", op.lowering):
        raise UnfitError("this compiler's CPU tile syntax is older than that of IREE 3.9")
    if config.stages != 1:
        raise UnfitError("a CPU has no prefetch stages. Write the K tile like 16x1")
    rows = 4 if op.kind == "attention" else 8  # each of which holds a whole head
    inner = config.vector or (math.gcd(config.m, rows), math.gcd(config.n, 16))
    outer, vector = _nested_tiles(config, inner, loops)
    reduction = [int(loop in loops.k) for loop in range(len(loops.sizes))]
    reduction[max(loops.k, key=lambda loop: (loops.sizes[loop], loop))] = config.k
    lowering = with_lists(
        op.lowering,
        distribution=outer,
        cache_parallel=outer,
        vector_common_parallel=vector,
        vector_reduction=reduction,
    )
    return Attributes(lowering, op.translation)


def _nested_tiles(
    config: TileConfig, inner: Sequence[int], loops: LoopRoles
) -> tuple[list[int], list[int]]:
    """Return, for each loop, the configuration's tile and the smaller one inside it."""
    outer_tiles, inner_tiles = _per_loop(loops), _per_loop(loops)
    for part, tile, small in zip((loops.m, loops.n), (config.m, config.n), inner, strict=True):
        if tile % small:
            raise UnfitError(f"a tile of {tile} is no multiple of its inner tile of {small}")
        tiles = _spread(tile, [loops.sizes[loop] for loop in part], small)
        for loop, size in zip(part, tiles, strict=True):
            outer_tiles[loop], inner_tiles[loop] = size, small if loop == part[-1] else 1
    return outer_tiles, inner_tiles


def _per_loop(loops: LoopRoles) -> list[int]:
    return [int(loop in loops.batch) for loop in range(len(loops.sizes))]


def _spread(tile: int, sizes: Sequence[int], unit: int = 1) -> list[int]:
    """Factor a tile over nested loops, innermost first. That one gets a multiple of `unit`.

    What does not divide stays on the innermost loop, which is then padded.
    """
    factors: list[int] = []
    rest = tile
    for size in reversed(sizes):
        factors.insert(0, math.gcd(rest, size))
        rest //= factors[0]
    return factors if rest == 1 and factors[-1] % unit == 0 else [*[1] * (len(sizes) - 1), tile]


def _check_threads(threads: int, gpu: GpuLimits) -> None:
    if threads > gpu.threads:
        raise UnfitError(f"it needs {threads} threads, and a workgroup has {gpu.threads}")


def _listed(fields: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key} = {str(value).lower() if isinstance(value, bool) else value}"
        for key, value in fields.items()
    )
