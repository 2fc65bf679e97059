"""The `affine` dialect's arithmetic on indices."""

from functools import reduce
from typing import Any

import numpy as np

from ci_tools.judge.interpreter import Frame, elementwise, evaluates
from ci_tools.mlir.parse import Operation
from ci_tools.model.tensors.tensor import Array


def _apply(_: Frame, operation: Operation, *operands: Array) -> Array:
    choose = np.maximum if operation.name == "affine.max" else np.minimum
    return np.asarray(reduce(choose, operation.maps[0](operands)), "int64")


for _name in ("apply", "min", "max"):
    elementwise(f"affine.{_name}", _apply)


@evaluates("affine.delinearize_index")
def _delinearize(frame: Frame, operation: Operation) -> list[Any]:
    rest, digits = frame[operation.operands[0]], []
    for size in frame.integers(operation.tuples[0])[::-1][: len(operation.results) - 1]:
        rest, digit = np.divmod(rest, size)
        digits.append(digit)
    return [rest, *reversed(digits)]


@evaluates("affine.linearize_index")
def _linearize(frame: Frame, operation: Operation) -> Array:
    total, *digits = (frame[name] for name in operation.lists[0])
    sizes = frame.integers(operation.tuples[0])
    for digit, size in zip(digits, sizes[len(sizes) - len(digits) :], strict=True):
        total = total * size + digit
    return total
