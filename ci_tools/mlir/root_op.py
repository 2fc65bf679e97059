"""Reads a dispatch's root op, the one that tile sizes attach to, and the limits of the target.

Everything comes from the IR at `--compile-to=executable-configurations`, so that nothing about a
release or a GPU has to be known in advance. It is read as text, since a build tree may have no
Python bindings. A test checks that this reader and the bindings agree.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ci_tools.mlir.affine import maps_in
from ci_tools.mlir.named_ops import named_maps
from ci_tools.mlir.syntax import VALUE, attribute, results_of, split_list
from ci_tools.mlir.types import elements_in, sizes_of

OpKind = Literal["contraction", "convolution", "attention", "reduction"]

_OPERATION = re.compile(
    r"= (linalg\.\w+|iree_linalg_ext\.\w*attention) "
    r".*\bins\([^:]*: ([^)]*)\) outs\([^:]*: ([^)]*)\)"
)
_MAP = re.compile(r"affine_map<\([^)]*\) -> \(([^)]*)\)>")
_INTRINSIC = re.compile(r"\w+?_(B?[FI]\d+)_(\d+)x(\d+)x(\d+)_([A-Z0-9]+)")
_NAMED = re.compile(r"linalg\.((batch_)?matmul|conv_2d_(nchw_fchw|nhwc_hwcf|nhwc_fhwc))")
_UNKNOWN_SIZE = 64  # stands for a dynamic size that nobody has told us


@dataclass(frozen=True)
class Intrinsic:
    """A matrix instruction of the GPU."""

    name: str
    shape: tuple[int, ...]  # M, N and K
    operand: str  # in lower case
    accumulator: str


@dataclass(frozen=True)
class GpuLimits:
    subgroup_size: int
    threads: int
    shared_bytes: int
    intrinsics: tuple[Intrinsic, ...]


@dataclass(frozen=True)
class Loops:
    """The size of each loop, and which loops are a matmul's batch, M, N and K, innermost last."""

    sizes: tuple[int, ...]
    batch: tuple[int, ...]
    m: tuple[int, ...]
    n: tuple[int, ...]
    k: tuple[int, ...]
    dynamic: tuple[int, ...] = ()  # the loops whose sizes the compiler does not know

    def extent(self, part: tuple[int, ...]) -> int:
        return math.prod(self.sizes[loop] for loop in part)


@dataclass(frozen=True)
class Consumer:
    """An operation that applies a reduction's result to a larger tensor, as a norm does."""

    loops: Loops  # its K are the loops along which that result is repeated
    lowering: str | None


@dataclass(frozen=True)
class RootOp:
    """The root op as it is when specs are applied, with the compiler's own configuration."""

    kind: OpKind
    name: str
    operands: tuple[str, ...]  # MLIR types, inputs first
    dtypes: tuple[str, ...]  # of those that are tensors
    maps: tuple[str, ...]
    loops: Loops
    lowering: str  # the compiler's own choices, as attributes
    translation: str
    decomposition: str | None
    gpu: GpuLimits | None  # None on a CPU
    counts_stages: bool  # older releases only switch prefetching on or off
    consumer: Consumer | None = None


def read_root_op(
    configured: str, *, has_stages_flag: bool, real_sizes: Sequence[int] = ()
) -> RootOp | None:
    """None where no contraction, convolution or attention is left to configure.

    `real_sizes` are those that its loops have in a run, for where some are dynamic.
    """
    translation = ""
    for line in configured.splitlines():
        translation = attribute("translation_info", line) or translation
        found = _OPERATION.search(line)
        if not found or "lowering_config" not in line:
            continue
        operands = _operands(found)
        listed = attribute("indexing_maps", line)
        results = _MAP.findall(listed) if listed else _usual_maps(found[1], line)
        kind = _kind(found[1], results)
        if kind is None or len(results) != len(operands):
            continue
        tensors = [
            (operand, result)
            for operand, result in zip(operands, results, strict=True)
            if operand.startswith("tensor<")
        ]
        loops = _loops(kind, tensors, real_sizes)
        if not loops.k:
            continue
        decomposition = attribute("decomposition_config", line)
        domain = ", ".join(f"d{loop}" for loop in range(len(loops.sizes)))
        return RootOp(
            kind=kind,
            name=found[1],
            operands=operands,
            dtypes=tuple(elements_in(" ".join(operands))),
            maps=tuple(f"affine_map<({domain}) -> ({result})>" for result in results),
            loops=loops,
            lowering=attribute("lowering_config", line.replace(decomposition or "\n", "")) or "",
            translation=translation,
            decomposition=decomposition,
            gpu=_limits(configured),
            counts_stages="prefetch_num_stages" in translation
            or (has_stages_flag and "prefetch_shared_memory" not in translation),
        )
    return None


def read_reductions(configured: str) -> list[RootOp]:
    """Those of a dispatch for a GPU. None is read unless each has one result and static sizes."""
    operations = [it for it in map(_OPERATION.search, configured.splitlines()) if it]
    found = [_reduction(it, operations, configured) for it in operations if '"reduction"' in it[0]]
    return [it for it in found if it] if all(found) else []


def _reduction(
    found: re.Match[str], operations: Sequence[re.Match[str]], configured: str
) -> RootOp | None:
    (result, *others), operands = results_of(found.string.lstrip()), _operands(found)
    loops, gpu = _loops_around(found, len(operands) - 1), _limits(configured)
    if others or not (loops and gpu):
        return None
    consumer = None
    for user in operations:
        inputs = VALUE.findall(user[0].rpartition(" ins(")[2].partition(" : ")[0])
        if result in inputs and (around := _loops_around(user, inputs.index(result))):
            consumer = Consumer(around, attribute("lowering_config", user.string))
    return RootOp(
        kind="reduction",
        name=found[1],
        operands=operands,
        dtypes=tuple(elements_in(" ".join(operands))),
        maps=(),
        loops=loops,
        lowering=attribute("lowering_config", found.string) or "",
        translation=attribute("translation_info", configured) or "",
        decomposition=None,
        gpu=gpu,
        counts_stages=False,
        consumer=consumer,
    )


def _operands(found: re.Match[str]) -> tuple[str, ...]:
    return (*split_list(found[2]), *split_list(found[3]))


def _loops_around(found: re.Match[str], operand: int) -> Loops | None:
    """With the loops that index that operand as M, and the others as K, if there are any."""
    maps = maps_in(attribute("indexing_maps", found[0]) or "")
    sizes: dict[int | None, int | None] = {}
    for indexing, kind in zip(maps, _operands(found), strict=False):
        sizes |= zip(indexing.plain, sizes_of(kind), strict=False)
    every = range(len(maps[0].variables) if maps else 0)
    k = tuple(loop for loop in every if loop not in maps[operand].used)
    if not k or not all(map(sizes.get, every)):
        return None
    m = tuple(loop for loop in every if loop not in k)
    return Loops(tuple(sizes[loop] or 0 for loop in every), (), m, (), k)


def _usual_maps(name: str, line: str) -> list[str]:
    """Named operations print no maps while those are the usual ones."""
    maps = named_maps(name, line) if _NAMED.fullmatch(name) else []
    loops = {it: f"d{loop}" for loop, it in enumerate(maps[0].variables)} if maps else {}
    return [re.sub(r"[a-z]+", lambda it: loops[it[0]], ", ".join(it.results)) for it in maps]


def _kind(name: str, results: list[str] | tuple[str, ...]) -> OpKind | None:
    if name.endswith("attention"):
        return "attention"
    if len(results) != 3:
        return None
    return "convolution" if "+" in results[0] else "contraction"


def _loops(kind: OpKind, tensors: list[tuple[str, str]], real_sizes: Sequence[int]) -> Loops:
    sizes: dict[int, int | None] = {}
    used = []
    for tensor, result in tensors:
        used.append({int(loop) for loop in re.findall(r"d(\d+)", result)})
        for size, index in zip(sizes_of(tensor), result.split(", "), strict=False):
            if re.fullmatch(r"d\d+", index):
                sizes[int(index[1:])] = size or sizes.get(int(index[1:]))
    if kind == "attention":
        # Keys are what attention's tiles reduce over; the head dimension is never tiled.
        query, key, value = used[:3]
        parts = [query & key & value, query - key, value - key, (key & value) - query]
    else:
        left, right, out = used
        parts = [left & right & out, (left & out) - right, (right & out) - left, left & right - out]
        if kind == "convolution" and max(out, default=0) in parts[1]:
            parts[1:3] = parts[2], parts[1]  # channels first: the filter becomes the left operand
    every = range(max(set().union(*used), default=-1) + 1)
    batch, m, n, k = (tuple(sorted(part)) for part in parts)
    real = real_sizes if len(real_sizes) == len(every) else [_UNKNOWN_SIZE] * len(every)
    dynamic = tuple(loop for loop in every if sizes.get(loop, 1) is None)
    return Loops(tuple(sizes.get(loop, 1) or real[loop] for loop in every), batch, m, n, k, dynamic)


def _limits(configured: str) -> GpuLimits | None:
    processor = attribute("wgp", configured)
    if processor is None:
        return None
    numbers = dict(re.findall(r"(\w+) = \[?(\d+)", processor))
    names = re.findall(r"<(\w+)>", attribute("mma", processor) or "")
    return GpuLimits(
        subgroup_size=int(numbers["subgroup_size_choices"]),
        threads=int(numbers["max_thread_count_per_workgroup"]),
        shared_bytes=int(numbers["max_workgroup_memory_bytes"]),
        intrinsics=tuple(
            Intrinsic(it[0], tuple(map(int, it.groups()[1:4])), it[5].lower(), it[1].lower())
            for it in map(_INTRINSIC.fullmatch, names)
            if it
        ),
    )
