"""IREE's `util` dialect, and the calls of `func`, which it mirrors."""

from collections.abc import Sequence
from typing import Any

from ci_tools.judge.dialects.arith import constant
from ci_tools.judge.dialects.scf import leave
from ci_tools.judge.interpreter import Frame, evaluates
from ci_tools.mlir.parse import Operation

evaluates("util.return", "func.return", "return")(leave)


@evaluates("util.call", "func.call", "call")
def _call(frame: Frame, operation: Operation) -> Sequence[Any]:
    return frame.call(frame.state.module.by_symbol[operation.symbol], frame.operands(operation))


@evaluates("util.optimization_barrier", "util.assume.int")
def unchanged(frame: Frame, operation: Operation) -> list[Any]:
    """Return the first operands as they are, one for each result."""
    return frame.operands(operation)[: len(operation.results)]


@evaluates("util.global.load")
def _load(frame: Frame, operation: Operation) -> Any:
    """An initial value is read at each load, so that no weight stays in memory after its use."""
    if operation.symbol in frame.state.globals:
        return frame.state.globals[operation.symbol]
    if operation.types[0].element.startswith("!"):  # a device, say
        return None
    return constant(frame, frame.state.module.by_symbol[operation.symbol])


@evaluates("util.global.store")
def _store(frame: Frame, operation: Operation) -> None:
    (frame.state.globals[operation.symbol],) = frame.operands(operation)


@evaluates("util.align")
def _align(frame: Frame, operation: Operation) -> Any:
    value, alignment = (frame[name] for name in operation.operands)
    return -(-value // alignment) * alignment


@evaluates("util.null", "util.status.check_ok")
def nothing(frame: Frame, operation: Operation) -> None:
    """Stand for an operation that has no bearing on any value."""
