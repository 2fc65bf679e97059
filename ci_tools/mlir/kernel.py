"""Works out the shapes and the loop nests in the function inside a dispatch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.integers import Integers, integers_defined_by
from ci_tools.mlir.named_ops import Loops, loops_of
from ci_tools.mlir.parse import Operation

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """A kernel at the sizes of one launch. Shapes that stay unknown are left out."""

    operations: Sequence[Operation]
    shapes: Mapping[str, Shape]

    def loops(self, operation: Operation) -> Loops | None:
        """Return the loop nest of a structured operation, if all its sizes are known."""
        operands = (*operation.ins, *operation.outs)
        shapes = [self.shapes.get(name) if "tensor<" in kind else () for name, kind in operands]
        return loops_of(operation, shapes) if operation.outs else None


@mlir.reading("a dispatch")
def read_kernel(function: Operation, arguments: Sequence[int | None]) -> Kernel:
    """Read a dispatch's function. `arguments` has the value of each operand that is an integer."""
    given = zip(function.signature()[0], arguments, strict=False)
    integers = {name: value for name, value in given if value is not None}
    shapes: dict[str, Shape] = {}
    for operation in function.body[:-1]:
        integers |= integers_defined_by(operation.text, integers)
        if operation.name == "tensor.dim":
            source, axis = operation.operands
            if source in shapes and axis in integers:
                integers[operation.results[0]] = shapes[source][integers[axis]]
        for index, result in enumerate(operation.results):
            shape = shapes.get(operation.outs[index][0]) if index < len(operation.outs) else None
            if (shape := shape or _shape_of(operation, shapes, integers)) is not None:
                shapes[result] = shape
    return Kernel(function.body[:-1], shapes)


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
