"""The `complex` dialect."""

from functools import partial

import numpy as np

from ci_tools.judge.dialects.arith import Function, exactly, floats
from ci_tools.judge.interpreter import Frame, elementwise
from ci_tools.judge.precision import format_of
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import width_of
from ci_tools.model.tensors.tensor import Array

_STEPS = 8  # each is made of several operations on floats
_EXACT: dict[str, Function] = {
    "re": np.real,
    "im": np.imag,
    "neg": np.negative,
    "conj": np.conj,
    "eq": np.equal,
    "neq": np.not_equal,
}
_INEXACT: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("add", "abs", "angle", "sign", "sqrt", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("log", "log1p", "sin", "cos", "tan", "tanh")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "rsqrt": lambda z: 1 / np.sqrt(z),
}


def _inexact(function: Function, frame: Frame, operation: Operation, *arrays: Array) -> Array:
    exact, element = function(*floats(frame, operation, *arrays)), operation.types[0].element
    if not np.iscomplexobj(exact):
        element = f"f{width_of(element) // 2}"
    slack = _STEPS * format_of(element).step * np.abs(exact)
    return frame.precision.rounded(exact, element, slack)


def _create(frame: Frame, operation: Operation, real: Array, imaginary: Array) -> Array:
    dtype = frame.precision.dtype(operation.types[0].element)
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), dtype)
    result.real, result.imag = real, imaginary
    return result


for _name, _function in _EXACT.items():
    elementwise(f"complex.{_name}", partial(exactly, _function))
for _name, _function in _INEXACT.items():
    elementwise(f"complex.{_name}", partial(_inexact, _function))
elementwise("complex.create", _create)
