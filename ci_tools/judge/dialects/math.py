"""The `math` dialect."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from ci_tools.judge.dialects.arith import Function, exactly, floats
from ci_tools.judge.interpreter import Frame, elementwise
from ci_tools.judge.precision import Precision, format_of
from ci_tools.judge.values import signed, unsigned, wrapped
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import width_of
from ci_tools.model.tensors.tensor import Array

_APPROXIMATION_STEPS = 16  # of f32, for the polynomials that stand in for functions
_KNOTS = 4096  # for each unit of the tables of erf and erfc
_FLAT_FROM = {"erf": 6, "erfc": 28}
# Compilers and GPUs compute these with a subtraction, so a small result keeps few of its digits.
_PERIODIC = ("sin", "cos", "tan")
_CANCELLING = ("log", "log2", "log10", "sinh", "asinh", "acosh", "atanh")


@cache
def _table(name: str) -> Array:
    knots = range(-_FLAT_FROM[name] * _KNOTS, _FLAT_FROM[name] * _KNOTS + 1)
    return np.array([getattr(math, name)(knot / _KNOTS) for knot in knots])


def _error_function(name: str, x: Array) -> Any:
    """Take three terms of the Taylor series at the nearest knot, since NumPy has no erf."""
    x = np.clip(x, -_FLAT_FROM[name], _FLAT_FROM[name])
    knot = np.rint(x * _KNOTS)
    at = knot / _KNOTS
    rest, square = x - at, at * at
    series = rest * (1 + rest * ((2 * square - 1) / 3 * rest - at))
    slope = np.exp(-square) * ((2 if name == "erf" else -2) / math.sqrt(math.pi))
    nearest = _table(name).take(knot.astype("int64") + _FLAT_FROM[name] * _KNOTS, mode="clip")
    return nearest + slope * series


_EXACT: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "copysign")},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
    "absf": np.abs,
    "roundeven": np.rint,
    "round": lambda x: np.copysign(np.trunc(x) + np.trunc(2 * np.modf(x)[0]), x),
    "clampf": np.clip,
}
_RELATIVE: dict[str, Function] = {  # whose approximations are off by a share of their value
    **{name: getattr(np, name) for name in ("exp", "exp2", "sqrt", "cbrt", "cosh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "powf": np.power,
    "fpowi": np.power,
}
_ABSOLUTE: dict[str, Function] = {  # and those that are also off near zero
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "expm1")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: partial(_error_function, name) for name in _FLAT_FROM},
}


def approximated(precision: Precision, name: str, element: str, *arrays: Array) -> Array:
    """Apply a function that devices only approximate."""
    exact = (_RELATIVE.get(name) or _ABSOLUTE[name])(*arrays)
    if name in (*_PERIODIC, *_CANCELLING):
        exact = precision.approximate(exact, arrays[0] if name in _PERIODIC else np.zeros(()))
    if not precision.is_perturbed:
        return precision.rounded(exact, element)
    size, steps = np.abs(exact), _APPROXIMATION_STEPS
    if name in ("exp", "exp2", *_PERIODIC):  # which first scale or reduce their argument
        steps = steps + 2 * np.abs(arrays[0]) * (1 + size if name == "tan" else 1)
    elif name in ("powf", "fpowi"):  # as exp(exponent * log(base))
        steps = steps * (1 + np.abs(arrays[1]) + np.abs(np.log(size)))
    step = format_of("f64" if element == "f64" else "f32").step
    slack = np.nan_to_num(steps * step * (size + (name in _ABSOLUTE)), posinf=0)
    return precision.rounded(exact, element, slack)


def _function(name: str, frame: Frame, operation: Operation, *arrays: Array) -> Array:
    element = operation.types[0].element
    return approximated(frame.precision, name, element, *floats(frame, operation, *arrays))


def _multiply_add(frame: Frame, operation: Operation, *arrays: Array) -> Array:
    left, right, addend = (array.astype("float64") for array in arrays)
    element, exact = operation.types[0].element, left * right
    slack = format_of(element).step * np.abs(exact)  # a device may round the product too
    return frame.precision.rounded(exact + addend, element, slack)


def _integer_power(base: Array, exponent: Array, element: str) -> Any:
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _leading_zeros(whole: Array, element: str) -> Any:
    bits = unsigned(whole, element).astype("uint64")
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return width_of(element) - np.bitwise_count(bits)


def _ones(whole: Array, element: str) -> Any:
    return np.bitwise_count(unsigned(np.asarray(whole), element))


_ON_INTEGERS: dict[str, Function] = {
    "absi": lambda whole, element: np.abs(whole),
    "ipowi": _integer_power,
    "ctlz": _leading_zeros,
    "cttz": lambda whole, element: _ones(~whole & (whole - 1), element),
    "ctpop": _ones,
}


def _on_integers(function: Function, _: Frame, operation: Operation, *arrays: Array) -> Array:
    element = operation.types[0].element
    return wrapped(function(*map(signed, arrays), element), element)


for _name, _compute in _EXACT.items():
    elementwise(f"math.{_name}", partial(exactly, _compute))
for _name in (*_RELATIVE, *_ABSOLUTE):
    elementwise(f"math.{_name}", partial(_function, _name))
for _name, _compute in _ON_INTEGERS.items():
    elementwise(f"math.{_name}", partial(_on_integers, _compute))
elementwise("math.fma", _multiply_add)
