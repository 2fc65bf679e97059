"""Reads a dispatch's root op, the one that tile sizes attach to, and the limits of the target.

Everything comes from the IR at `--compile-to=executable-configurations`, so that nothing about a
release or a GPU has to be known in advance. It is read as text, since a build tree may have no
Python bindings. A test checks that this reader and the bindings agree.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ci_tools.mlir.affine import AffineMap
from ci_tools.mlir.named_ops import loops_of, named_maps
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.syntax import SYMBOL, VALUE, UnreadableError, attribute, without_locations
from ci_tools.mlir.types import elements_in, sizes_of
from ci_tools.util.files import key_of

OpKind = Literal["contraction", "convolution", "attention", "reduction"]

_STRUCTURED = re.compile(r"linalg\.\w+|iree_linalg_ext\.\w*attention")
_TUNABLE_NAMED = re.compile(r"linalg\.((batch_)?matmul|conv_2d_(nchw_fchw|nhwc_hwcf|nhwc_fhwc))")
_INTRINSIC = re.compile(r"\w+?_(B?[FI]\d+)_(\d+)x(\d+)x(\d+)_([A-Z0-9]+)")
_UNKNOWN_SIZE = 64  # stands for a dynamic size that nobody has told us
_FUNCTION = re.compile(rf"^ *func\.func {SYMBOL.pattern}", re.MULTILINE)
# What the dispatch computes, without the offsets and bindings that its neighbours decide.
_COMPUTING = re.compile(r"\b(?:linalg|iree_linalg_ext|math)\.|\barith\.\w+.*\bb?f\d+\b|\bscf\.")


class Configuration(Struct, frozen=True):
    """How the compiler configured a dispatch, in a form that two builds can compare."""

    tiles: str
    code: str  # a hash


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
class LoopRoles:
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

    loops: LoopRoles  # its K are the loops along which that result is repeated
    lowering: str | None


@dataclass(frozen=True)
class RootOp:
    """The root op as it is when specs are applied, with the compiler's own configuration."""

    kind: OpKind
    name: str
    operands: tuple[str, ...]  # MLIR types, inputs first
    dtypes: tuple[str, ...]  # of those that are tensors
    maps: tuple[str, ...]
    loops: LoopRoles
    lowering: str  # the compiler's own choices, as attributes
    translation: str
    decomposition: str | None
    gpu: GpuLimits | None  # None on a CPU
    counts_stages: bool  # older releases only switch prefetching on or off
    consumer: Consumer | None = None


def read_root_op(
    configured: str, *, has_stages_flag: bool, real_sizes: Sequence[int] = ()
) -> RootOp | None:
    """Read the first contraction, convolution or attention that is configured, if there is one.

    `real_sizes` are those that its loops have in a run, for where some are dynamic.
    """
    for operation, translation in _structured_operations(configured):
        header, operands = operation.header, _operand_types(operation)
        maps = operation.maps
        if not maps and _TUNABLE_NAMED.fullmatch(operation.name):
            maps = tuple(named_maps(operation.name, header))
        kind = _kind(operation.name, maps)
        if "lowering_config" not in header or kind is None or len(maps) != len(operands):
            continue
        if not (loops := _roles(kind, operands, maps, real_sizes)).k:
            continue
        decomposition = attribute("decomposition_config", header)  # with lowerings of its own
        return RootOp(
            kind=kind,
            name=operation.name,
            operands=operands,
            dtypes=tuple(elements_in(" ".join(operands))),
            maps=tuple(map(_printed, maps)),
            loops=loops,
            lowering=attribute("lowering_config", header.replace(decomposition or "\n", "")) or "",
            translation=translation,
            decomposition=decomposition,
            gpu=_limits(configured),
            counts_stages="prefetch_num_stages" in translation
            or (has_stages_flag and "prefetch_shared_memory" not in translation),
        )
    return None


def read_reductions(configured: str) -> list[RootOp]:
    """Read a GPU dispatch's reductions. None is read unless each has one result and fixed sizes."""
    found, gpu = _structured_operations(configured), _limits(configured)
    reductions = []
    for operation, translation in found:
        if '"reduction"' not in operation.header:
            continue
        operands = _operand_types(operation)
        loops = _roles_around(operation, len(operands) - 1)
        if len(operation.results) != 1 or not (loops and gpu):
            return []
        reduction = RootOp(
            kind="reduction",
            name=operation.name,
            operands=operands,
            dtypes=tuple(elements_in(" ".join(operands))),
            maps=(),
            loops=loops,
            lowering=attribute("lowering_config", operation.header) or "",
            translation=translation,
            decomposition=None,
            gpu=gpu,
            counts_stages=False,
            consumer=_consumer(operation.results[0], [user for user, _ in found]),
        )
        reductions.append(reduction)
    return reductions


def functions_in(printed: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each function, and the text from there to the next."""
    parts = _FUNCTION.split(printed)
    return zip((name.strip('"') for name in parts[1::2]), parts[2::2], strict=True)


def configurations_in(printed: str) -> dict[str, Configuration]:
    found = {}
    for name, text in functions_in(printed):
        with suppress(UnreadableError):
            lines = without_locations(text.partition("\n#loc")[0]).split("\n")
            computing = [VALUE.sub("%", line.strip()) for line in lines if _COMPUTING.search(line)]
            found[name] = Configuration(_tiles(lines), key_of(computing)[:16])
    return found


def _tiles(lines: Sequence[str]) -> str:
    """Describe the pipeline and the tiles. The longest configuration is the root op's."""
    translation = attribute("translation_info", lines[0]) or ""
    lowerings = (attribute("lowering_config", line) or "" for line in lines)
    words = f"{translation} {max(lowerings, key=len)}"
    words = re.sub(r"#iree\w*\.\w+|pipeline = |[<>{}]", " ", words).replace(" = ", "=")
    return " ".join(re.sub(r"(?<=[\d\]]), (?=[\d\[])", ",", words).replace(", ", " ").split())


def _structured_operations(configured: str) -> list[tuple[Operation, str]]:
    """List the operations that have loops, each with the translation_info of its function."""
    found, translation = [], ""
    for outer in Module.parse(configured).operations:
        for _, operation in outer.walk():
            translation = attribute("translation_info", operation.header) or translation
            if _STRUCTURED.fullmatch(operation.name) and operation.results and operation.ins:
                found.append((operation, translation))
    return found


def _operand_types(operation: Operation) -> tuple[str, ...]:
    return tuple(kind for _, kind in (*operation.ins, *operation.outs))


def _printed(indexing: AffineMap) -> str:
    """Print the map as MLIR does, with its loops named d0, d1 and so on."""
    names = {variable: f"d{loop}" for loop, variable in enumerate(indexing.variables)}
    results = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), ", ".join(indexing.results))
    return f"affine_map<({', '.join(names.values())}) -> ({results})>"


def _kind(name: str, maps: Sequence[AffineMap]) -> OpKind | None:
    if name.endswith("attention"):
        return "attention"
    if len(maps) != 3:
        return None
    return "convolution" if any("+" in result for result in maps[0].results) else "contraction"


def _roles(
    kind: OpKind, operands: Sequence[str], maps: Sequence[AffineMap], real_sizes: Sequence[int]
) -> LoopRoles:
    """Sort the loops into batch, M, N and K, by the operands that each one indexes."""
    sizes: dict[int, int | None] = {}
    used = []
    for operand, indexing in zip(operands, maps, strict=True):
        if operand.startswith("tensor<"):
            used.append(indexing.used)
            for loop, size in zip(indexing.plain, sizes_of(operand), strict=False):
                if loop is not None:
                    sizes[loop] = size or sizes.get(loop)
    if kind == "attention":
        # Keys are what attention's tiles reduce over; the head dimension is never tiled.
        query, key, value = used[:3]
        parts = [query & key & value, query - key, value - key, (key & value) - query]
    else:
        left, right, out = used
        parts = [left & right & out, (left & out) - right, (right & out) - left, left & right - out]
        if kind == "convolution" and max(out, default=0) in parts[1]:
            parts[1:3] = parts[2], parts[1]  # channels first: the filter becomes the left operand
    every = range(len(maps[0].variables))
    batch, m, n, k = (tuple(sorted(part)) for part in parts)
    real = real_sizes if len(real_sizes) == len(every) else [_UNKNOWN_SIZE] * len(every)
    dynamic = tuple(loop for loop in every if sizes.get(loop, 1) is None)
    known = tuple(sizes.get(loop, 1) or real[loop] for loop in every)
    return LoopRoles(known, batch, m, n, k, dynamic)


def _roles_around(operation: Operation, operand: int) -> LoopRoles | None:
    """Take the loops that index that operand as M, and the others, if there are any, as K."""
    shapes = [tuple(size or 0 for size in sizes_of(kind)) for kind in _operand_types(operation)]
    loops = loops_of(operation, shapes) if operation.maps else None
    if loops is None or not all(loops.sizes):
        return None
    every, used = range(len(loops.sizes)), loops.maps[operand].used
    k = tuple(loop for loop in every if loop not in used)
    return LoopRoles(loops.sizes, (), tuple(sorted(used)), (), k) if k else None


def _consumer(result: str, operations: Sequence[Operation]) -> Consumer | None:
    """Find the last operation that repeats the result along some of its loops."""
    for user in reversed(operations):
        inputs = [value for value, _ in user.ins]
        if result in inputs and (loops := _roles_around(user, inputs.index(result))):
            return Consumer(loops, attribute("lowering_config", user.header))
    return None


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
        intrinsics=tuple(filter(None, map(_intrinsic, names))),
    )


def _intrinsic(name: str) -> Intrinsic | None:
    if not (found := _INTRINSIC.fullmatch(name)):
        return None
    accumulator, m, n, k, operand = found.groups()
    return Intrinsic(name, (int(m), int(n), int(k)), operand.lower(), accumulator.lower())
