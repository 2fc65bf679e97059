"""What the compiler's early passes may do to a result that is evaluated in f64.

They reorder sums, which f64 hardly notices. They also fold constant expressions, in the program's
own types. Either can flip a rounding in a quantised model, and so move its whole result.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ci_tools.judge.precision import Precision
from ci_tools.judge.tolerance import Noisy
from ci_tools.mlir.parse import Module, Operation
from ci_tools.model.tensors.tensor import Array

_REORDERING = 2.0**-46  # 64 steps of an f64
_SIZES = ("tensor.dim", "hal.buffer_view.dim")  # which the compiler may infer


class Folded(Precision):
    """Is `Noisy` in each operation that the compiler could fold, and nearly exact in the others."""

    demotes_literals = True

    def __init__(self, module: Module, direction: int) -> None:
        self._direction, self._noisy = direction, Noisy(direction)
        # By identity, since the same text can stand in two bodies.
        self._foldable = {id(operation) for operation in foldable(module)}

    def special_for(self, operation: Operation) -> Precision | None:
        return self._noisy if id(operation) in self._foldable else None

    def rounded(self, exact: Any, element: str, slack: Any = None) -> Array:
        array = np.asarray(exact)
        if self._direction and array.dtype == "float64":
            bits = array.view("uint64")
            move = np.where(bits >> 9 & 1, _REORDERING, -_REORDERING) * self._direction
            # A value that leaves its low bits unused was computed exactly.
            array = np.where(bits & 0xFF, array * (1 + move), array)
        return super().rounded(array, element)


def foldable(module: Module) -> Iterator[Operation]:
    """Yield the operations that are not known to depend on an input or on a file of weights."""
    for function in module.operations:
        if function.regions:
            is_public = " private " not in function.header
            inputs = function.regions[0][0].arguments if is_public else ()
            yield from _foldable_in(module, function, set(inputs))


def _foldable_in(module: Module, outer: Operation, varying: set[str]) -> Iterator[Operation]:
    for operation in (one for body in outer.regions for block in body for one in block.operations):
        origin = module.by_symbol[operation.symbol] if "global.load" in operation.name else None
        is_weight = "parameter.named<" in (origin or operation).header
        if operation.name in _SIZES or (varying.isdisjoint(operation.uses) and not is_weight):
            yield operation
            continue
        if operation.regions:
            arguments = operation.regions[0][0].arguments
            given = [name for name, _ in operation.ins]
            # An argument that has no operand in `ins` is carried from step to step.
            fixed = {new for new, old in zip(arguments, given, strict=False) if old not in varying}
            yield from _foldable_in(module, operation, varying | set(arguments) - fixed)
        varying.update(operation.results)
