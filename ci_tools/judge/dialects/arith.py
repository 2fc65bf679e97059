"""The `arith` dialect, and the `affine` dialect's arithmetic on indices."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ci_tools.judge.interpreter import Frame, elementwise, evaluates
from ci_tools.judge.precision import format_of
from ci_tools.judge.values import (
    UndefinedBehaviourError,
    UnsupportedError,
    Value,
    poisoned,
    selected,
    signed,
    uninitialised,
    unsigned,
    wrapped,
)
from ci_tools.mlir.constants import ParameterName, read_constant
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import numpy_type, width_of
from ci_tools.model.tensors.tensor import Array

Function = Callable[..., Any]
_KEPT_ELEMENTS = 1 << 10  # a constant up to this size is read only once
_OTHER_ROUNDINGS = {"downward", "upward", "toward_zero", "to_nearest_away"}

_ROUNDED: dict[str, Function] = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply}
_EXACT: dict[str, Function] = {
    "negf": np.negative,
    "remf": np.fmod,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}
_SIGNED: dict[str, Function] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "divsi": lambda left, right: (left - np.fmod(left, right)) // right,
    "remsi": np.fmod,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda left, right: left // right + (left % right != 0),
}
_UNSIGNED: dict[str, Function] = {
    "maxui": np.maximum,
    "minui": np.minimum,
    "shrui": np.right_shift,
    "divui": np.floor_divide,
    "remui": np.mod,
    "ceildivui": _SIGNED["ceildivsi"],
}


@evaluates("arith.constant", "complex.constant", "util.unfoldable_constant")
@evaluates("flow.tensor.constant", "flow.tensor.dynamic_constant")
def constant(frame: Frame, operation: Operation) -> Value:
    """Return the value that an operation spells out or names. A parameter is only mapped."""
    state = frame.state
    if operation in state.constants:
        return state.constants[operation]
    kind, value = read_constant(operation, state.module.resources)
    if value is None:
        return uninitialised(operation, [size or 0 for size in kind.shape], kind.element)
    if isinstance(value, ParameterName):
        if (array := state.parameters.read(value, kind)) is None:
            problem = f"needs the parameter {value.key} of scope {value.scope!r}, which no file has"
            raise UnsupportedError(operation, problem)
        return array
    if kind.element == "f64" and state.precision.demotes_literals:
        value = value.astype("float32").astype("float64")
    if value.size <= _KEPT_ELEMENTS:
        state.constants[operation] = value
    return value


@evaluates("arith.select")
def _select(frame: Frame, operation: Operation) -> Any:
    condition, if_true, if_false = frame.operands(operation)
    if isinstance(condition, np.ndarray) and not condition.ndim:  # it may choose between buffers
        return if_true if condition else if_false
    return selected(condition, if_true, if_false)


def floats(frame: Frame, operation: Operation, *arrays: Array) -> list[Array]:
    """Return operands of the operation's first type, ready to compute with."""
    return [frame.precision.widened(array, operation.types[0].element) for array in arrays]


def exactly(function: Function, frame: Frame, operation: Operation, *arrays: Array) -> Any:
    """Apply a function of floats whose result needs no rounding."""
    return function(*floats(frame, operation, *arrays))


def rounding(function: Function, frame: Frame, operation: Operation, *arrays: Array) -> Array:
    """Apply a function of floats that devices round correctly."""
    exact = function(*floats(frame, operation, *arrays))
    return frame.precision.rounded(exact, operation.types[-1].element)


def _truncate(frame: Frame, operation: Operation, array: Array) -> Array:
    if not _OTHER_ROUNDINGS.isdisjoint(operation.words):
        raise UnsupportedError(operation, "has a rounding mode that the evaluator does not know")
    source, target = (kind.element for kind in operation.types)
    if source == "f64" and any(array is literal for literal in frame.state.constants.values()):
        # This is how PyTorch's numbers arrive. The compiler makes them f32, so none is noisy there.
        array = array.astype("float32")
        if target == "f32":
            return frame.precision.widened(array, target)
    return rounding(np.asarray, frame, operation, array)


def _divide(frame: Frame, operation: Operation, *arrays: Array) -> Array:
    element, exact = operation.types[0].element, np.divide(*floats(frame, operation, *arrays))
    # GPUs multiply by an approximate reciprocal.
    slack = format_of(element).step * np.abs(exact) if frame.precision.is_perturbed else None
    return frame.precision.rounded(exact, element, slack)


def _on_integers(name: str, _: Frame, operation: Operation, left: Array, right: Array) -> Value:
    element = operation.types[0].element
    if name in _SIGNED:
        result = wrapped(_SIGNED[name](signed(left), signed(right)), element)
    else:
        result = wrapped(
            _UNSIGNED[name](unsigned(left, element), unsigned(right, element)), element
        )
    if name.startswith("sh"):
        error = UndefinedBehaviourError(operation, "shifts by its type's width or more")
        return poisoned(result, unsigned(right, element) >= width_of(element), error)
    if "div" in name or "rem" in name:
        is_undefined = right == 0
        if name.endswith("divsi"):
            is_undefined = is_undefined | (right == -1) & (left == -(2 ** (width_of(element) - 1)))
        error = UndefinedBehaviourError(operation, "divides by zero, or overflows")
        return poisoned(result, is_undefined, error)
    return result


@evaluates("arith.mulsi_extended", "arith.mului_extended")
def _multiply_extended(frame: Frame, operation: Operation) -> list[Array]:
    element = operation.types[0].element
    factors = [frame[name] for name in operation.operands]
    if operation.name == "arith.mului_extended":
        factors = [unsigned(factor, element) for factor in factors]
    exact = factors[0].astype(object) * factors[1].astype(object)
    halves = (exact % 2**64, (exact >> width_of(element)) % 2**64)
    return [wrapped(np.asarray(half, "uint64"), element) for half in halves]


def _compare_integers(_: Frame, operation: Operation, *arrays: Array) -> Any:
    predicate, element = operation.words[0], operation.types[0].element
    left, right = (unsigned(a, element) if predicate[0] == "u" else signed(a) for a in arrays)
    return getattr(operator, predicate[-2:])(left, right)


def _compare_floats(frame: Frame, operation: Operation, *arrays: Array) -> Any:
    predicate, (left, right) = operation.words[0], floats(frame, operation, *arrays)
    unordered = np.isnan(left) | np.isnan(right)
    if predicate in ("true", "false"):
        return np.full_like(unordered, predicate == "true")
    if predicate in ("ord", "uno"):
        return unordered == (predicate == "uno")
    holds = getattr(operator, predicate[1:])(left, right)
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


def _from_integer(frame: Frame, operation: Operation, whole: Array) -> Array:
    source, target = (kind.element for kind in operation.types)
    whole = unsigned(whole, source) if "ui" in operation.name else signed(whole)
    if target.startswith("i"):
        return wrapped(whole, target)
    return frame.precision.rounded(frame.precision.widened(whole, target), target)


def _to_integer(_: Frame, operation: Operation, number: Array) -> Value:
    target, is_signed = operation.types[-1].element, operation.name == "arith.fptosi"
    whole, span = np.trunc(number.astype("float64")), 2.0 ** width_of(target)
    least = -span / 2 if is_signed else 0
    # The import of ONNX makes ui8 with fptosi, which every device does by keeping the low bits.
    fits = (whole >= least) & (whole < (span if target == "i8" else least + span))
    error = UndefinedBehaviourError(operation, f"converts a number that {target} cannot hold")
    return poisoned(wrapped(whole.astype("int64" if is_signed else "uint64"), target), ~fits, error)


def _bitcast(_: Frame, operation: Operation, array: Array) -> Array:
    source, target = (kind.element for kind in operation.types)
    stored = array.astype(numpy_type(source), copy=False)
    if source.startswith("i"):
        stored = unsigned(stored, source)
    bits = stored.view(numpy_type(target))
    return wrapped(bits, target) if target.startswith("i") else bits


for _name, _function in _ROUNDED.items():
    elementwise(f"arith.{_name}", partial(rounding, _function))
for _name, _function in _EXACT.items():
    elementwise(f"arith.{_name}", partial(exactly, _function))
for _name in (*_SIGNED, *_UNSIGNED):
    elementwise(f"arith.{_name}", partial(_on_integers, _name))
for _name in ("extsi", "extui", "trunci", "index_cast", "index_castui", "sitofp", "uitofp"):
    elementwise(f"arith.{_name}", _from_integer)
elementwise("arith.divf", _divide)
elementwise("arith.cmpi", _compare_integers)
elementwise("arith.cmpf", _compare_floats)
elementwise("arith.extf", partial(exactly, np.asarray))
elementwise("arith.truncf", _truncate)
elementwise("arith.convertf", _truncate)
elementwise("arith.fptosi", _to_integer)
elementwise("arith.fptoui", _to_integer)
elementwise("arith.bitcast", _bitcast)
elementwise("tensor.bitcast", _bitcast)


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
