"""Names the operation that a dispatch is built around, and counts the work that it does."""

import math
import re
from dataclasses import dataclass

from ci_tools.mlir.kernel import Kernel
from ci_tools.mlir.named_ops import named_maps
from ci_tools.mlir.parse import Operation
from ci_tools.model.dispatches import DispatchRecord

# About the ratio of arithmetic to memory traffic at which a GPU is limited by both.
_FLOPS_PER_BYTE = 30
_SOFTMAX_FLOPS = 5  # per element
_PLUMBING = re.compile(r"\.dispatch\.|\.(?:empty|constant|yield|fill|dim|index)$|^util\.")
_FREE = re.compile(r"arith\.(?:ext|trunc|index_cast|bitcast)|tensor\.extract")
_BY_IMPORTANCE = ("copy", "elementwise", "reduction", "", "matmul", "convolution", "attention")


@dataclass(frozen=True)
class Work:
    op: str
    root: Operation | None  # None for a plain copy
    shape: tuple[int, ...] | None  # of the root's loops
    flops: int | None  # None where a size is unknown
    fused: tuple[str, ...]


def work_of(kernel: Kernel) -> Work:
    steps = [step for step in kernel.operations if step.outs and not _PLUMBING.search(step.name)]
    fused = tuple(name for step in kernel.operations for name in _names(step))
    if not steps:
        return Work("copy", None, next(iter(kernel.shapes.values()), None), 0, fused)
    counts = [_flops(step, kernel) for step in steps]
    ops = [_op(step, kernel) for step in steps]
    ranked = [
        (_BY_IMPORTANCE.index(op if op in _BY_IMPORTANCE else ""), count or 0, -index)
        for index, (op, count) in enumerate(zip(ops, counts, strict=True))
    ]
    root = steps[-max(ranked)[2]]
    shape = loops.sizes if (loops := kernel.loops(root)) else kernel.shapes.get(root.outs[0][0])
    flops = None if None in counts else sum(count or 0 for count in counts)
    return Work(_op(root, kernel), root, shape, flops, fused)


def estimated_work(record: DispatchRecord) -> int:
    """Of one call, in FLOPs: its arithmetic, or its memory traffic if that would take longer."""
    return max(record.flops or 0, _FLOPS_PER_BYTE * (record.bytes or 0))


def work_per_run(record: DispatchRecord) -> int:
    """The estimated work of all its calls."""
    return estimated_work(record) * record.calls


def _op(step: Operation, kernel: Kernel) -> str:
    short, loops, arithmetic = step.name.partition(".")[2], kernel.loops(step), _arithmetic(step)
    if short.endswith("attention"):
        return "attention"
    if short.startswith("pooling"):
        return "pooling"
    if not (loops and (short in ("generic", "contract") or named_maps(step.name, ""))):
        return "elementwise" if short == "generic" else short
    if not loops.reduced:
        return "elementwise" if arithmetic or len(step.body) > 1 else "copy"
    multiplies = short != "generic" or any(name.startswith("arith.mul") for name in arithmetic)
    summed = [read for read in loops.maps[: len(step.ins)] if read.used & set(loops.reduced)]
    if not multiplies or len({read.used for read in summed}) < 2:
        return "reduction"
    is_windowed = any("+" in result for read in summed for result in read.results)
    return "convolution" if is_windowed else "matmul"


def _flops(step: Operation, kernel: Kernel) -> int | None:
    if (loops := kernel.loops(step)) is None:
        shape = kernel.shapes.get(step.outs[0][0])
        each = _SOFTMAX_FLOPS if step.name == "linalg.softmax" else 1
        return None if shape is None or step.name == "linalg.generic" else each * math.prod(shape)
    if step.name.endswith("attention"):
        query, key, value = (indexing.used for indexing in loops.maps[:3])
        products = (query | key, (query | key | value) - ((query & key) - value))
        return 2 * sum(math.prod(loops.sizes[loop] for loop in span) for span in products)
    if step.regions:
        return len(_arithmetic(step)) * loops.count
    return loops.count * (2 if loops.reduced and "pooling" not in step.name else 1)


def _arithmetic(step: Operation) -> list[str]:
    names = (inner.name for inner in step.body)
    return [name for name in names if not _PLUMBING.search(name) and not _FREE.match(name)]


def _names(step: Operation) -> list[str]:
    names = (inner.name for inner in (step.body if step.name == "linalg.generic" else [step]))
    return [name.partition(".")[2] for name in names if not _PLUMBING.search(name)]
