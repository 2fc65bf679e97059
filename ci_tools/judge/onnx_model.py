"""Turns the MLIR that iree-import-onnx made back into an ONNX model, for ONNX Runtime to judge.

The importer writes one `torch.operator` for each node and converts nothing, so this loses nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ci_tools.judge.values import Parameters
from ci_tools.mlir.constants import ParameterName, literal_attributes, read_constant
from ci_tools.mlir.parse import Block, Module, Operation
from ci_tools.mlir.syntax import UnreadableError, reading
from ci_tools.mlir.types import element_of, sizes_of
from ci_tools.model.tensors.dtypes import numpy_dtype
from ci_tools.model.tensors.tensor import Array

_LATEST_IR_VERSION = 10  # that every supported ONNX Runtime reads
_SUBGRAPHS = {"If": ("else_branch", "then_branch")}  # in the importer's order; others have a `body`


@reading("its ONNX graph")
def write_onnx_model(
    printed: str, name: str | None, weights: Sequence[tuple[str, Path]], path: Path
) -> None:
    """Write the function of that name, from a module as iree-opt prints it."""
    module = Module.parse(printed)
    function = module.function(name)
    opset = function.integers("torch.onnx_meta.opset_version")[0]
    graph = _GraphWriter(module, Parameters(weights)).graph(
        function.regions[0][0], function.signature()[0].values(), {}
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_LATEST_IR_VERSION
    )
    path.write_bytes(model.SerializeToString())


class _GraphWriter:
    def __init__(self, module: Module, parameters: Parameters) -> None:
        self._module, self._parameters = module, parameters
        self._numbers = count()

    def graph(self, block: Block, kinds: Iterable[str], outer: Mapping[str, str]) -> Any:
        """Write a block as a graph. `outer` has ONNX's name for each value that it can see."""
        names = {**outer, **{value: self._new_name() for value in block.arguments}}
        inputs = [
            _typed(names[value], kind) for value, kind in zip(block.arguments, kinds, strict=True)
        ]
        nodes = []
        *operations, end = block.operations
        for operation in operations:
            names |= {value: self._new_name() for value in operation.results}
            if operation.name == "torch.constant.none":
                names[operation.results[0]] = ""  # an optional input that is left out
            elif operation.name != "util.global.load":
                nodes.append(self._node(operation, block, names))
        # A graph may return an input, or one value twice.
        copies = [
            helper.make_node("Identity", [names[v]], [self._new_name()]) for v in end.operands
        ]
        outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in copies]
        return helper.make_graph([*nodes, *copies], self._new_name(), inputs, outputs)

    def _node(self, operation: Operation, block: Block, names: Mapping[str, str]) -> Any:
        outputs = [names[value] for value in operation.results]
        if operation.name == "torch_c.from_builtin_tensor":
            load = block.definitions[operation.operands[0]]
            tensor = _tensor(self._weights(self._module.by_symbol[load.symbol]), operation)
            return helper.make_node("Constant", [], outputs, value=tensor)
        dialect, _, kind = operation.name.partition(".")
        if dialect != "onnx":
            raise UnreadableError(f"it holds {operation.name}, which is not ONNX")
        attributes = {
            key.removeprefix("torch.onnx."): _tensor(value, operation)
            if isinstance(value, np.ndarray)
            else value
            for key, value in literal_attributes(operation, self._module.resources).items()
        }
        for key, region in zip(_SUBGRAPHS.get(kind, ("body",)), operation.regions, strict=False):
            attributes[key] = self.graph(region[0], region[0].types, names)
        inputs = [names[value] for value in operation.operands]
        given = {key: value for key, value in attributes.items() if value != []}
        return helper.make_node(kind, inputs, outputs, **given)

    def _weights(self, declaration: Operation) -> Array:
        kind, value = read_constant(declaration, self._module.resources)
        array = self._parameters.read(value, kind) if isinstance(value, ParameterName) else value
        if array is None:
            raise UnreadableError(f"no file of weights holds {declaration.symbol}")
        return array

    def _new_name(self) -> str:
        return f"v{next(self._numbers)}"


def _dtype(kind: str) -> Any:
    if (element := element_of(kind)) is None:
        raise UnreadableError(f"it has a value of type {kind}")
    return numpy_dtype(element)


def _typed(name: str, kind: str) -> Any:
    element = helper.np_dtype_to_tensor_dtype(_dtype(kind))
    return helper.make_tensor_value_info(name, element, sizes_of(kind))


def _tensor(array: Array, operation: Operation) -> Any:
    """Give an array the sign of the operation's result, since MLIR's constants have none."""
    if array.dtype.kind == "i":
        array = array.view(_dtype(operation.last_type))
    return numpy_helper.from_array(np.array(array))
