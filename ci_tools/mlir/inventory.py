"""Lists the distinct dispatches of a module at the `flow` phase, with their shapes and work."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.dispatches import Dispatch, Operand, kernel_of
from ci_tools.mlir.host import Integers, Launch, integers_defined_by
from ci_tools.mlir.named_ops import Loops, loops_of, named_maps
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.types import elements_in, sizes_of
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.model.tensors.dtypes import NAMES, bits_of
from ci_tools.util.files import key_of

Shape = tuple[int, ...]

_SOFTMAX_FLOPS = 5  # per element
_PLUMBING = re.compile(r"\.dispatch\.|\.(?:empty|constant|yield|fill|dim|index)$|^util\.")
_FREE = re.compile(r"arith\.(?:ext|trunc|index_cast|bitcast)|tensor\.extract")
_BY_IMPORTANCE = ("copy", "elementwise", "reduction", "", "matmul", "convolution", "attention")


@dataclass(frozen=True)
class SizedKernel:
    """A kernel at the sizes of one launch. Shapes that stay unknown are left out."""

    operations: Sequence[Operation]
    shapes: Mapping[str, Shape]

    def loops(self, operation: Operation) -> Loops | None:
        """Return the loop nest of a structured operation, if all its sizes are known."""
        operands = (*operation.ins, *operation.outs)
        shapes = [self.shapes.get(name) if "tensor<" in kind else () for name, kind in operands]
        return loops_of(operation, shapes) if operation.outs else None

    def count(self, name: str) -> int | None:
        """Return the number of a tensor's elements, if its shape is known."""
        return math.prod(self.shapes[name]) if name in self.shapes else None


@mlir.reading("a dispatch")
def _read_kernel(function: Operation, arguments: Sequence[int | None]) -> SizedKernel:
    """Read a dispatch's function. `arguments` has the value of each operand that is an integer."""
    given = zip(function.signature()[0], arguments, strict=False)
    integers = {name: value for name, value in given if value is not None}
    shapes: dict[str, Shape] = {}
    for operation in function.body[:-1]:
        integers |= integers_defined_by(operation, integers)
        if operation.name == "tensor.dim":
            source, axis = operation.operands
            if source in shapes and axis in integers:
                integers[operation.results[0]] = shapes[source][integers[axis]]
        for index, result in enumerate(operation.results):
            shape = shapes.get(operation.outs[index][0]) if index < len(operation.outs) else None
            if (shape := shape or _shape_of(operation, shapes, integers)) is not None:
                shapes[result] = shape
    return SizedKernel(function.body[:-1], shapes)


def _numbers(items: Sequence[str], integers: Integers) -> Shape | None:
    """Return the numbers, each a literal or a value's name, if all are known."""
    if any(item.startswith("%") and item not in integers for item in items):
        return None
    return tuple(integers[item] if item.startswith("%") else int(item) for item in items)


def _shape_of(operation: Operation, shapes: Mapping[str, Shape], known: Integers) -> Shape | None:
    """Return the shape of a result that has no `outs` to take it from."""
    name, operands = operation.name, operation.operands
    if not operation.types or not operation.types[-1].is_tensor or name == "tensor.extract":
        return None
    sizes = operation.types[-1].shape
    dynamic: Sequence[str] = ()
    if None not in sizes:
        return tuple(size or 0 for size in sizes)
    if name == "tensor.empty":
        dynamic = operands
    elif name.endswith(("tensor.load", "extract_slice")):
        dynamic = [size for size in operation.lists[1] if size.startswith("%")]
    elif name == "tensor.expand_shape":
        return _numbers(operation.lists[-1], known)
    elif name == "tensor.collapse_shape" and (source := shapes.get(operands[0])):
        return tuple(math.prod(source[int(axis)] for axis in group) for group in operation.lists)
    elif name in ("tensor.cast", "tensor.insert_slice"):
        return shapes.get(operands[name != "tensor.cast"])
    if len(dynamic) != sizes.count(None):
        return None
    rest = iter(dynamic)
    return _numbers([next(rest) if size is None else str(size) for size in sizes], known)


@dataclass(frozen=True)
class Work:
    """What a kernel computes, and how much arithmetic that takes."""

    op: str
    root: Operation | None  # None for a plain copy
    shape: tuple[int, ...] | None  # of the root's loops
    flops: int | None  # None where a size is unknown
    fused: tuple[str, ...]


def _work_of(kernel: SizedKernel) -> Work:
    steps = [step for step in kernel.operations if step.outs and not _PLUMBING.search(step.name)]
    fused = tuple(name for step in kernel.operations for name in _names(step))
    if not steps:
        return Work("copy", None, next(iter(kernel.shapes.values()), None), 0, fused)
    counts = [_flops(step, kernel) for step in steps]
    ops = [_op(step, kernel) for step in steps]
    ranks = [_BY_IMPORTANCE.index(op if op in _BY_IMPORTANCE else "") for op in ops]
    first = max(range(len(steps)), key=lambda index: (ranks[index], counts[index] or 0))
    root = steps[first]
    shape = loops.sizes if (loops := kernel.loops(root)) else kernel.shapes.get(root.outs[0][0])
    flops = None if None in counts else sum(count or 0 for count in counts)
    return Work(ops[first], root, shape, flops, fused)


def _op(step: Operation, kernel: SizedKernel) -> str:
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


def _flops(step: Operation, kernel: SizedKernel) -> int | None:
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


@dataclass(frozen=True)
class DistinctDispatch:
    """A kernel at one set of sizes. `site` is the first place that launches it."""

    record: DispatchRecord
    module: Module
    site: Dispatch
    integers: Integers  # the site's sizes and scalar operands, as far as they are known
    function: str | None = None  # the one through which the case reaches the site
    module_index: int = 0  # among the case's modules

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def kernel(self) -> Operation:
        return kernel_of(self.module, self.site)

    @property
    def is_sized(self) -> bool:
        """Say whether its sizes follow from those of the case's inputs, and not from any data."""
        indices = [value.name for value in self.site.operands if value.type == "index"]
        sizes = mlir.VALUE.findall(" ".join(value.sizes for value in self.site.values))
        return all(name in self.integers for name in (*self.site.workload, *sizes, *indices))

    def type_of(self, value: Operand) -> str:
        """Return the value's type, with its dynamic sizes filled in."""
        return _sized_type(value, self.integers)


@mlir.reading("a dispatch")
def distinct_dispatches(module: Module, launches: Iterable[Launch]) -> list[DistinctDispatch]:
    """List the distinct dispatches in the order in which they first run."""
    groups: dict[tuple[str, ...], list[Launch]] = {}
    for launch in launches:
        types = (_sized_type(value, launch.integers) for value in launch.dispatch.values)
        groups.setdefault((launch.dispatch.name, *types), []).append(launch)
    found = []
    for (_, *sized), group in groups.items():
        first = next((launch for launch in group if launch.count), group[0])
        record = _record(module, first, sized, group)
        found.append(
            DistinctDispatch(record, module, first.dispatch, first.integers, first.function)
        )
    return found


def _record(
    module: Module, first: Launch, types: Sequence[str], launches: Sequence[Launch]
) -> DispatchRecord:
    site = first.dispatch
    function = kernel_of(module, site)
    kernel = _read_kernel(function, [first.integers.get(value.name) for value in site.operands])
    work = _work_of(kernel)
    tensors = [kind for kind in types if kind.startswith("tensor<")]
    elements = elements_in(" ".join(tensors))
    if work.root:
        operands = (*work.root.ins, *work.root.outs)
        elements = elements_in(" ".join(kind for _, kind in operands))
    moved = []
    for step in kernel.operations:
        if step.name.endswith((".dispatch.tensor.load", ".dispatch.tensor.store")):
            count = _elements_moved(step, kernel)
            moved.append(None if count is None else _bytes(count, step.types[-1].element))
    sizes = sizes_of(tensors[-1]) if work.shape is None else work.shape
    return DispatchRecord(
        name=site.name,
        op=work.op,
        shape="x".join("?" if size is None else str(size) for size in sizes) or "1",
        types="x".join(elements),
        calls=sum(launch.count for launch in launches),
        identity=key_of(function.text.replace(site.name, ""), types)[:16],
        fused=" ".join(work.fused),
        flops=work.flops,
        bytes=None if None in moved else sum(count or 0 for count in moved),
        is_counted=all(launch.is_counted for launch in launches),
        location=(work.root or function).location,
    )


def _elements_moved(transfer: Operation, kernel: SizedKernel) -> int | None:
    """Count what a load or a store touches. A lookup or an update names the whole of its table."""
    name = (transfer.results or transfer.operands)[0]
    if transfer.results:
        others = [step for step in kernel.operations if name in step.uses]
    else:
        others = [step for step in kernel.operations if name in step.results]
    parts = [_elements_picked(name, step, kernel) for step in others]
    picked = sum(filter(None, parts)) if parts and None not in parts else None
    return min((count for count in (kernel.count(name), picked) if count is not None), default=None)


def _elements_picked(name: str, step: Operation, kernel: SizedKernel) -> int | None:
    """Count the elements of a tensor that a step picks out. None if it may touch them all."""
    if step.name == "tensor.extract":
        return 1
    if step.name == "tensor.extract_slice" and name not in step.results:
        return kernel.count(step.results[0])
    if step.name == "iree_linalg_ext.gather" and name == step.ins[0][0]:
        return kernel.count(step.outs[0][0])
    if step.name == "iree_linalg_ext.scatter" and name in (step.outs[0][0], *step.results):
        return kernel.count(step.ins[0][0])
    if name in step.results or name in step.operands or not (loops := kernel.loops(step)):
        return None
    return loops.count * sum(name in inner.operands for _, inner in step.walk())


def _sized_type(value: Operand, integers: Integers) -> str:
    sizes = iter(mlir.VALUE.findall(value.sizes))
    return re.sub(r"\?(?=x)", lambda _: str(integers.get(next(sizes, ""), "?")), value.type)


def _bytes(count: int, element: str) -> int:
    return count * (bits_of(element) if element in NAMES else 64) // 8
