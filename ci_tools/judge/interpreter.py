"""Runs blocks of operations, and holds the registry that says what each operation computes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ci_tools.judge.precision import NarrowSum, Precision
from ci_tools.judge.values import Parameters, UnsupportedError, Value, array_of, defined, tainted
from ci_tools.mlir import named_ops
from ci_tools.mlir.parse import Block, Module, Operation, Region
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.model.tensors.tensor import Array
from ci_tools.util import cancel

# It returns the operation's result, a list of them, or an Exit.
Handler = Callable[["Frame", Operation], Any]
Observer = Callable[[Operation, Sequence[Any]], None]

OPERATIONS: dict[str, Handler] = {}
_SURPRISES = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def evaluates(*names: str) -> Callable[[Handler], Handler]:
    """Register the decorated function as what these operations compute."""

    def register(handler: Handler) -> Handler:
        OPERATIONS.update(dict.fromkeys(names, handler))
        return handler

    return register


def elementwise(name: str, compute: Callable[..., Any]) -> None:
    """Register `compute(frame, operation, *arrays)`, which treats each element by itself."""

    def handler(frame: "Frame", operation: Operation) -> Value:
        operands = frame.operands(operation)
        return tainted(compute(frame, operation, *map(array_of, operands)), operands)

    OPERATIONS[name] = handler


class Exit(NamedTuple):
    """How a block ends: with values for the block of that label, or else for its region's owner."""

    values: Sequence[Any]
    label: str | None = None


@dataclass
class State:
    """What lasts from one call of a module to the next."""

    module: Module
    precision: Precision
    parameters: Parameters
    observe: Observer | None = None
    globals: dict[str | None, Any] = field(default_factory=dict)
    constants: dict[Operation, Value] = field(default_factory=dict)  # the small ones, read once
    narrow_sums: dict[Operation, NarrowSum] = field(default_factory=dict)


@dataclass
class Frame:
    """The values of one call of a function.

    The body of a loop nest runs for many positions at once. Each of its scalars is then an array
    with an axis for each loop, and `positions` has the index in each loop.
    """

    state: State
    values: dict[str, Any] = field(default_factory=dict)
    positions: Sequence[Array] | None = None
    active: Any = True  # the positions that have taken the branch that is running
    special: Precision | None = None  # that of the operation around it, if not the module's

    @property
    def precision(self) -> Precision:
        return self.special or self.state.precision

    def __getitem__(self, name: str) -> Array:
        """Return a value of which every element is needed."""
        return defined(self.values[name])

    def operands(self, operation: Operation) -> list[Any]:
        return [self.values[name] for name in operation.operands]

    def integers(self, items: Sequence[str]) -> list[int]:
        """Return numbers that are each given as a literal or as a value's name."""
        return [int(self[item].item() if item.startswith("%") else item) for item in items]

    def call(self, function: Operation, arguments: Sequence[Any]) -> Sequence[Any]:
        if not function.regions:
            raise UnsupportedError(function, f"declares {function.symbol} without a body")
        return replace(self, values={}).run(function.regions[0], arguments)

    def apply(
        self, body: Block, arguments: Sequence[Any], positions: Sequence[Array] = ()
    ) -> Sequence[Value]:
        """Run a body of scalar operations on whole arrays."""
        return replace(self, positions=positions, active=True).run((body,), arguments)

    def run(self, region: Region, arguments: Sequence[Any] = ()) -> Sequence[Any]:
        """Run a region, and return what it yields."""
        block = region[0]
        while True:
            self.values.update(zip(block.arguments, arguments, strict=False))
            arguments, label = self._run_block(block, frees=len(region) == 1)
            if label is None:
                return arguments
            block = next(other for other in region if other.label == label)

    def _run_block(self, block: Block, *, frees: bool) -> Exit:
        is_outermost = self.positions is None
        cancel.check()
        for operation, finished in zip(block.operations, block.last_uses, strict=True):
            results = self._evaluate(operation)
            is_last = isinstance(results, Exit)
            if not is_last:
                self.values.update(zip(operation.results, results, strict=False))
            if is_outermost and not is_last:
                cancel.check()
                if self.state.observe:
                    self.state.observe(operation, results)
            for name in finished if frees else ():
                self.values.pop(name, None)
            if isinstance(results, Exit):
                return results
        return Exit(())

    def _evaluate(self, operation: Operation) -> Exit | list[Any]:
        handler = OPERATIONS.get(operation.name)
        if not handler and named_ops.is_named(operation.name):
            handler = OPERATIONS["linalg.generic"]
        if not handler:
            raise UnsupportedError(operation, "is unknown to the evaluator")
        special = self.precision.special_for(operation)
        try:
            results = handler(replace(self, special=special) if special else self, operation)
        except MemoryError:
            raise UnsupportedError(operation, "needs more memory than the evaluator has") from None
        except (*_SURPRISES, UnreadableError) as error:
            problem = f"has a form that the evaluator does not know ({error})"
            raise UnsupportedError(operation, problem) from error
        if isinstance(results, Exit):
            return results
        results = results if isinstance(results, list | tuple) else [results]
        return [np.asarray(value) if isinstance(value, np.generic) else value for value in results]
