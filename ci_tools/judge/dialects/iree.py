"""IREE's `util`, `hal` and `flow` dialects, and the calls of `func`. Fences mean nothing here."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ci_tools.judge.dialects.arith import constant
from ci_tools.judge.dialects.scf import leave
from ci_tools.judge.dialects.tensor import (
    extracted,
    inserted,
    reshaped,
    sizes_of,
    window,
    window_of,
)
from ci_tools.judge.interpreter import Frame, evaluates
from ci_tools.judge.loops import whole
from ci_tools.judge.values import Buffer, UndefinedBehaviourError, Value, uninitialised
from ci_tools.mlir.constants import from_bytes
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.types import Type, numpy_type, width_of
from ci_tools.model.tensors.tensor import Array

evaluates("util.return", "func.return", "return")(leave)


@evaluates("util.call", "func.call", "call")
def _call(frame: Frame, operation: Operation) -> Sequence[Any]:
    return frame.call(frame.state.module.by_symbol[operation.symbol], frame.operands(operation))


@evaluates("util.optimization_barrier", "util.assume.int")
def unchanged(frame: Frame, operation: Operation) -> list[Any]:
    """Return the first operands as they are, one for each result."""
    return frame.operands(operation)[: len(operation.results)]


@evaluates("util.global.address")
def _address(frame: Frame, operation: Operation) -> str | None:
    return operation.symbol


@evaluates("util.global.load", "util.global.load.indirect")
def _load(frame: Frame, operation: Operation) -> Any:
    """Read an initial value at each load, so that no weight stays in memory after its use."""
    symbol = operation.symbol or frame.operands(operation)[0]
    if symbol in frame.state.globals:
        return frame.state.globals[symbol]
    if operation.types[-1].element.startswith("!"):  # a device, say
        return None
    return constant(frame, frame.state.module.by_symbol[symbol])


@evaluates("util.global.store", "util.global.store.indirect")
def _store(frame: Frame, operation: Operation) -> None:
    value, *address = frame.operands(operation)
    frame.state.globals[operation.symbol or address[0]] = value


@evaluates("util.align")
def _align(frame: Frame, operation: Operation) -> Any:
    value, alignment = (frame[name] for name in operation.operands)
    return -(-value // alignment) * alignment


@evaluates("util.null", "util.status.check_ok")
def nothing(frame: Frame, operation: Operation) -> None:
    """Stand for an operation that has no bearing on any value."""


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


evaluates("flow.return")(leave)
evaluates("flow.tensor.trace")(nothing)
evaluates(
    *(f"flow.tensor.{name}" for name in ("clone", "barrier", "transfer", "tie_shape", "encode")),
    *(f"{dialect}.dispatch.workload.ordinal" for dialect in ("flow", "iree_tensor_ext")),
    *(f"iree_tensor_ext.compute_barrier.{end}" for end in ("start", "end")),
    *(f"iree_encoding.{name}_encoding" for name in ("set", "unset")),
    "flow.dispatch.tie_shape",
)(unchanged)


@evaluates("flow.tensor.reshape")
def _reshape(frame: Frame, operation: Operation) -> Value:
    return reshaped(operation, frame.operands(operation)[0], sizes_of(frame, operation.types[-1]))


@evaluates("flow.tensor.bitcast", "iree_tensor_ext.bitcast")
def _bitcast(frame: Frame, operation: Operation) -> Array:
    source, target = operation.types
    stored = frame[operation.operands[0]].astype(numpy_type(source.element), order="C")
    raw = stored.reshape(-1).view("uint8")
    if 1 < (bits := width_of(source.element)) < 8:
        fields = np.unpackbits(raw[:, None], axis=1, count=bits, bitorder="little")
        raw = np.packbits(fields, bitorder="little")
    return from_bytes(raw, Type(target.element, tuple(sizes_of(frame, target))))


@evaluates("flow.tensor.slice")
def _slice(frame: Frame, operation: Operation) -> Value:
    source, numbers = frame.operands(operation)[0], frame.integers(operation.operands[1:])
    rank = len(source.shape)
    box = window(operation, source.shape, numbers[:rank], numbers[rank:])
    return extracted(source, box, operation.types[-1])


@evaluates("flow.tensor.update")
def _update(frame: Frame, operation: Operation) -> Value:
    source, target = frame.operands(operation)[:2]
    offsets = frame.integers(operation.operands[2:])
    return inserted(source, target, window(operation, target.shape, offsets, source.shape))


@evaluates("flow.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.load")
def _load_binding(frame: Frame, operation: Operation) -> Value:
    source = frame.operands(operation)[0].value
    return extracted(source, window_of(frame, operation, source.shape), operation.types[-1])


@evaluates("flow.dispatch.tensor.store", "iree_tensor_ext.dispatch.tensor.store")
def _store_binding(frame: Frame, operation: Operation) -> None:
    value, binding = frame.operands(operation)[:2]
    box = window_of(frame, operation, binding.value.shape)
    binding.value = inserted(value, binding.value, box)
    binding.stored.append(box)


@evaluates("flow.dispatch.region")
def _region(frame: Frame, operation: Operation) -> Sequence[Any]:
    return frame.run(operation.regions[0])


@evaluates("flow.dispatch")
def _dispatch(frame: Frame, operation: Operation) -> list[Value]:
    executable, entry = operation.symbols[:2]
    nested = frame.state.module.by_symbol[executable].walk()
    kernel = next(
        inner for _, inner in nested if inner.name == "func.func" and inner.symbol == entry
    )
    return _launched(frame, operation, lambda arguments: frame.call(kernel, arguments))


@evaluates("flow.dispatch.workgroups")
def _workgroups(frame: Frame, operation: Operation) -> list[Value]:
    return _launched(frame, operation, lambda arguments: frame.call(operation, arguments))


def _launched(
    frame: Frame, operation: Operation, run: Callable[[list[Any]], object]
) -> list[Value]:
    """Run a dispatch's code on a binding for each of its tensors, and return its results."""
    names = operation.tuples[0]
    arguments = [
        Buffer(frame.values[name], kind.element) if kind.is_tensor else frame.values[name]
        for name, kind in zip(names, operation.types, strict=False)
    ]
    results = []
    for kind in operation.result_types:
        if not kind.tied:
            empty = uninitialised(operation, sizes_of(frame, kind), kind.element)
            arguments.append(Buffer(empty, kind.element))
        results.append(arguments[names.index(kind.tied) if kind.tied else -1])
    run(arguments)
    return [binding.value for binding in results]
