"""Evaluates a module in NumPy: a whole program, or the function inside one dispatch.

    module = Module.parse(text)  # what `iree-compile --compile-to=input` prints
    evaluator = Evaluator(module, WIDE, weights=[("model", Path("model.irpa"))])
    results = evaluator.call("main", inputs).results

Evaluate once with WIDE and once with OWN_TYPES to learn how much rounding moves a result. A program
that has no value raises UndefinedBehaviourError or UnsupportedError, which name the operation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ci_tools.judge import dialects  # noqa: F401 (importing them fills the registry)
from ci_tools.judge.interpreter import Frame, Observer, State
from ci_tools.judge.precision import WIDE, NarrowSum, Precision
from ci_tools.judge.values import (
    Buffer,
    Parameters,
    UndefinedBehaviourError,
    UnsupportedError,
    defined,
    uninitialised,
    unsigned,
    wrapped,
)
from ci_tools.mlir.parse import Module, Operation
from ci_tools.mlir.types import element_of, numpy_type, read_type
from ci_tools.model.tensors.dtypes import NAMES, TensorType, is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import Array, Tensor

_VIEW, _BUFFER, _FENCE = "!hal.buffer_view", "!hal.buffer", "!hal.fence"


@dataclass(frozen=True)
class Evaluated:
    """What one call gave. `dtype` is the program's type, but floats are held as f32 or f64."""

    results: tuple[Tensor, ...]
    written: dict[int, Tensor]  # the arguments that it changed in place, by position


class Evaluator:
    """A loaded module, whose globals keep their values from one call to the next.

    `weights` gives each file of parameters with its scope. `observe(operation, results)` is called
    after each operation outside the bodies of loop nests; a result is an array, or another kind of
    value from `values.py`. `progress(done, total)` counts the operations of the longest function.
    """

    def __init__(
        self,
        module: Module,
        precision: Precision = WIDE,
        *,
        weights: Sequence[tuple[str | None, Path]] = (),
        observe: Observer | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        observe = _with_progress(module, observe, progress) if progress else observe
        self._state = State(module, precision, Parameters(weights), observe)
        self.module, self._is_initialised = module, False

    @property
    def narrow_sums(self) -> list[NarrowSum]:
        """List the sums so far that their own types cannot hold. No result has that loss."""
        return list(self._state.narrow_sums.values())

    def call(self, name: str | None, inputs: Sequence[Tensor]) -> Evaluated:
        """Call a function, or with no name the only public one. Fences are left out of `inputs`."""
        function = self._state.module.function(name)
        parameters, returned = function.signature()
        kinds = [kind for kind in parameters.values() if kind != _FENCE]
        if len(kinds) != len(inputs):
            raise UnsupportedError(function, f"takes {len(kinds)} inputs, not {len(inputs)}")
        arguments = [_argument(function, *pair) for pair in zip(kinds, inputs, strict=True)]
        with np.errstate(all="ignore"):
            self._initialise()
            fences = [None] * (len(parameters) - len(kinds))
            values = Frame(self._state).call(function, [*arguments, *fences])
            pairs = zip(values, returned, strict=True)
            results = tuple(self._result(function, value, kind) for value, kind in pairs)
            written = {
                index: self._result(function, argument, _VIEW)
                for index, argument in enumerate(arguments)
                if isinstance(argument, Buffer) and argument.stored
            }
        for argument, number in function.output_storage.items():
            index = list(parameters).index(argument)
            if parameters[argument] == _BUFFER and inputs[index].type != results[number].type:
                raise UnsupportedError(function, "stores a result in a buffer of another type")
            written[index] = results[number]
        return Evaluated(results, written)

    def launch(
        self, kernel: Operation, operands: Sequence[Tensor], fresh: Sequence[TensorType]
    ) -> list[Any]:
        """Run a dispatch's function, and return its arguments with each binding as a Buffer.

        `fresh` has the type of each result that does not take over an operand's storage.
        """
        values = [
            *map(held, operands),
            *(uninitialised(kernel, kind.shape, _signless(kind.dtype)) for kind in fresh),
        ]
        kinds = map(read_type, kernel.signature()[0].values())
        arguments = [
            Buffer(value, kind.element) if kind.is_tensor else value
            for value, kind in zip(values, kinds, strict=True)
        ]
        with np.errstate(all="ignore"):
            Frame(self._state).call(kernel, arguments)
        return arguments

    def _initialise(self) -> None:
        if not self._is_initialised:
            self._is_initialised = True
            for operation in self._state.module.operations:
                if operation.name == "util.initializer":
                    Frame(self._state).call(operation, ())

    def _result(self, function: Operation, value: Any, kind: str) -> Tensor:
        dtype = element_of(kind) or read_type(kind).element
        if isinstance(value, Buffer):
            value, dtype = value.value, value.element
        dtype = "i64" if dtype == "index" else dtype
        if dtype not in NAMES:
            raise UnsupportedError(function, f"returns values of type {dtype}")
        if dtype.startswith("ui"):
            return Tensor(unsigned(defined(value), _signless(dtype)), dtype)
        return Tensor(self._state.precision.widened(defined(value), _signless(dtype)), dtype)


def held(tensor: Tensor) -> Array:
    """Return a tensor's array as the evaluator holds it."""
    if is_integer(tensor.dtype):
        return wrapped(tensor.array, _signless(tensor.dtype))
    return np.asarray(tensor.array)


def in_own_type(exact: Tensor) -> Tensor:
    """Round a result, which the evaluator holds wider, to the program's type."""
    with np.errstate(all="ignore"):
        return Tensor(exact.array.astype(numpy_dtype(exact.dtype)), exact.dtype)


def _signless(dtype: str) -> str:
    return read_type(dtype).element


def _argument(function: Operation, spelt: str, given: Tensor) -> Any:
    if spelt in (_VIEW, _BUFFER):
        return Buffer(held(given), _signless(given.dtype))
    kind, array = read_type(spelt), held(given)
    if not kind.is_tensor:
        if array.size != 1:
            raise UnsupportedError(function, f"takes {spelt}, and is given {given.type}")
        return array.reshape(()).astype(numpy_type(kind.element))
    sizes = zip(kind.shape, array.shape, strict=False)
    if len(kind.shape) != array.ndim or any(size not in (None, real) for size, real in sizes):
        raise UndefinedBehaviourError(function, f"takes {spelt}, and is given {given.type}")
    if _signless(given.dtype) == kind.element:
        return array
    if array.itemsize != numpy_type(kind.element).itemsize:
        if is_integer(given.dtype) != kind.element.startswith("i"):
            raise UndefinedBehaviourError(function, f"takes {spelt}, and is given {given.type}")
        return array.astype(numpy_type(kind.element))  # the compiler has demoted or promoted it
    return array.view(numpy_type(kind.element))


def _with_progress(
    module: Module, observe: Observer | None, progress: Callable[[int, int], None]
) -> Observer:
    bodies = [function.regions[0][0] for function in module.operations if function.regions]
    longest = max((body.operations[:-1] for body in bodies), key=len, default=())
    numbers = {id(operation): number for number, operation in enumerate(longest, 1)}

    def both(operation: Operation, results: Sequence[Any]) -> None:
        if observe:
            observe(operation, results)
        if id(operation) in numbers:
            progress(numbers[id(operation)], len(numbers))

    return both
