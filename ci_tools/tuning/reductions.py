"""Lists the configurations to try on a reduction, with the likeliest first."""

import itertools
import math
from collections.abc import Iterator

from ci_tools.mlir.root_op import LoopRoles, RootOp
from ci_tools.tuning.tiles import (
    Attributes,
    gpu_lowering,
    gpu_translation,
)

_THREADS_TO_FILL_A_GPU = 2**17  # a guess, which only orders them
# Subgroups that share a result, elements read at once, and results to a workgroup.
_SUBGROUPS = (1, 2, 3, 4, 5, 8, 16, 32)
_WIDEST_READ = 16
_ROWS = (4, 32)


def reduction_configurations(op: RootOp) -> list[tuple[str, Attributes]]:
    """Name the ways to share a reduction among a GPU's threads. They have no M x N tile."""
    assert op.gpu
    size, results = op.gpu.subgroup_size, op.loops.extent(op.loops.m)
    widths = _widths(op.loops.sizes[op.loops.k[-1]])

    def guessed_cost(pair: tuple[int, int]) -> float:
        subgroups, width = pair
        return abs(math.log2(results * subgroups * size / _THREADS_TO_FILL_A_GPU)) + 8 / width

    counts = [count for count in _SUBGROUPS if count * size <= op.gpu.threads]
    shared = [
        (f"lanes{subgroups * size}_v{width}", attributes)
        for subgroups, width in sorted(itertools.product(counts, widths), key=guessed_cost)
        if (attributes := _workgroup_for_each_result(op, subgroups, width))
    ]
    # Second comes one on the other pipeline, in case that of the first fails for this dispatch.
    return [*shared[:1], *_thread_for_each_result(op, widths[0]), *shared[1:]]


def _widths(innermost: int) -> list[int]:
    """List how many neighbouring elements a thread might read at once, the most first."""
    return [width for width in range(_WIDEST_READ, 0, -1) if innermost % width == 0][:4]


def _workgroup_for_each_result(op: RootOp, subgroups: int, width: int) -> Attributes | None:
    """Give each result a workgroup, or return None where its threads divide no loop."""
    assert op.gpu
    lanes = op.gpu.subgroup_size
    if not (fields := _across_lanes(op.loops, "partial_reduction", lanes, subgroups, width)):
        return None
    fields["workgroup"] = [int(loop in op.loops.m) for loop in range(len(op.loops.sizes))]
    consumer = None
    if op.consumer:
        if not (own := _across_lanes(op.consumer.loops, "serial", lanes, subgroups, width)):
            return None
        consumer = gpu_lowering(own)
    translation = gpu_translation(op, "VectorDistribute", lanes * subgroups)
    return Attributes(gpu_lowering(fields), translation, consumer=consumer)


def _across_lanes(
    loops: LoopRoles, step_key: str, lanes: int, subgroups: int, width: int
) -> dict[str, object] | None:
    """Lay the threads along the innermost K loop that they divide."""
    every = list(range(len(loops.sizes)))
    each = [width if loop == loops.k[-1] else int(loop in loops.k) for loop in every]
    threads = lanes * subgroups
    fitting = [loop for loop in loops.k if loops.sizes[loop] % (each[loop] * threads) == 0]
    if not fitting or loops.sizes[loops.k[-1]] % width:
        return None

    def along(count: int) -> list[int]:
        return [count if loop == fitting[-1] else 1 for loop in every]

    return {
        "lane_basis": [along(lanes), every],
        "subgroup_basis": [along(subgroups), every],
        "thread": each,
        step_key: [a * b for a, b in zip(each, along(threads), strict=True)],
    }


def _thread_for_each_result(op: RootOp, width: int) -> Iterator[tuple[str, Attributes]]:
    assert op.gpu
    loops, every = op.loops, range(len(op.loops.sizes))
    thread = [int(loop in loops.m) for loop in every]
    if not loops.m:
        return
    for rows in sorted({math.gcd(count, loops.sizes[loops.m[-1]]) for count in _ROWS}):
        fields = {
            "reduction": [width if loop == loops.k[-1] else int(loop in loops.k) for loop in every],
            "thread": thread,
            "workgroup": [rows if loop == loops.m[-1] else thread[loop] for loop in every],
        }
        translation = gpu_translation(op, "TileAndFuse", op.gpu.subgroup_size)
        yield f"rows{rows}_v{width}", Attributes(gpu_lowering(fields), translation)
