"""What a function's interface uses of IREE's `hal` dialect. Fences mean nothing here."""

from typing import Any

import numpy as np

from ci_tools.judge.dialects.tensor import reshaped, sizes_of
from ci_tools.judge.dialects.util import nothing, unchanged
from ci_tools.judge.interpreter import Frame, evaluates
from ci_tools.judge.loops import whole
from ci_tools.judge.values import Buffer, UndefinedBehaviourError, Value
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import numpy_type
from ci_tools.model.tensors.tensor import Array

evaluates("hal.devices.get", "hal.fence.create", "hal.fence.join", "hal.fence.signal")(nothing)
evaluates("hal.tensor.barrier", "hal.tensor.transients")(unchanged)


@evaluates("hal.fence.await")
def _await(frame: Frame, operation: Operation) -> Array:
    return np.zeros((), "int32")


@evaluates("hal.tensor.import")
def _import(frame: Frame, operation: Operation) -> Value:
    buffer, kind = frame.operands(operation)[-1], operation.types[-1]
    value = reshaped(operation, buffer.value, sizes_of(frame, kind))
    if buffer.element == kind.element:
        return value
    if numpy_type(buffer.element) != numpy_type(kind.element):
        raise UndefinedBehaviourError(operation, f"takes {kind.element}, not {buffer.element}")
    return value


@evaluates("hal.tensor.export")
def _export(frame: Frame, operation: Operation) -> Buffer:
    return Buffer(frame.operands(operation)[0], operation.types[0].element)


@evaluates("hal.tensor.alias")
def _alias(frame: Frame, operation: Operation) -> Any:
    value, buffer = frame.operands(operation)[-1], frame.values[operation.uses[-1]]
    buffer.value, buffer.element = value, operation.types[0].element
    buffer.stored.append(whole(value.shape))
    return value


@evaluates("hal.buffer_view.dim")
def _dim(frame: Frame, operation: Operation) -> Array:
    (buffer,), (axis,) = frame.operands(operation), frame.integers(operation.lists[0])
    return np.asarray(buffer.value.shape[axis])
