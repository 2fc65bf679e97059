"""Exports a PyTorch module with iree-turbine: its program, its weights and its example inputs."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from iree.compiler import tools
from iree.compiler.ir import Context
from iree.turbine import aot

from .calls import MistakeError
from .torch_model import Model, save_tensors


def export(load: Callable[[], Any], folder: Path) -> dict[str, Any]:
    model = Model(load)
    # One tensor given twice must become two arguments.
    copies = [_copy_of(example) for example in model.examples]
    save_tensors({str(at): copy for at, copy in enumerate(copies)}, folder / "inputs.safetensors")
    arguments, keywords = model.arguments(copies)
    with torch.no_grad():
        program = torch.export.export(
            model.module, arguments, keywords, dynamic_shapes=model.dynamic_shapes, strict=False
        )
        program = _write_mlir(program, folder / "model.mlir")
    signature = program.graph_signature
    if not (signature.user_outputs or signature.user_inputs_to_mutate):
        raise MistakeError("the module gives no tensor. Return what should be checked")
    save_tensors(_externalised(program), folder / "weights.safetensors")
    values = (node.meta.get("val") for node in program.graph.nodes)
    sizes = (value.numel() for value in values if isinstance(value, torch.Tensor))
    # A dynamic size counts as the example's, and one that depends on the data as none.
    examples = (size if isinstance(size, int) else size.node.hint or 0 for size in sizes)
    return {"elements": sum(examples)}


def _copy_of(example: Any) -> Any:
    copy = example.detach().clone(memory_format=torch.contiguous_format)
    vars(copy).update(vars(example))  # which is where `mark_dynamic` leaves its marks
    return copy


def _write_mlir(program: Any, path: Path) -> Any:
    """Write the program as iree-turbine would, but with what IREE cannot import decomposed."""
    table = aot.current_aot_decompositions()
    available = {**torch._decomp.decomposition_table, **torch.export.default_decompositions()}
    context = Context()
    context.load_all_available_dialects()

    def decomposable() -> dict[str, Any]:
        used = {node.target for node in program.graph.nodes if node.op == "call_function"}
        left = (used & available.keys()) - table.keys()
        return {_mlir_name(operation): operation for operation in left}

    def unknown() -> set[str]:
        return {name for name in decomposable() if not context.is_registered_operation(name)}

    unwanted, written = unknown(), None
    while True:
        table |= {op: available[op] for name, op in decomposable().items() if name in unwanted}
        program = program.run_decompositions(table)
        if unwanted := unknown():
            continue
        names = (_mlir_name(node.target) for node in program.graph.nodes)
        primitives = (name for name in names if name.startswith("torch.prims."))
        if written and not all(map(context.is_registered_operation, primitives)):
            return written  # IREE's error should name the user's operation, and not a piece of it
        _externalised(written := program)
        aot.export(program).save_mlir(path)
        if not (unwanted := _refused_in(path) & decomposable().keys()):
            return program


def _mlir_name(operation: Any) -> str:
    return f"torch.{operation}".removesuffix(".default")


def _refused_in(path: Path) -> set[str]:
    """Name the operation that IREE's import stops at, and its users, which may be the cause."""
    try:
        tools.compile_file(str(path), extra_args=["--compile-to=input"], output_file=os.devnull)
    except tools.CompilerToolError as error:
        if place := re.search(r"\.mlir:(\d+):\d+: error", str(error)):
            lines = path.read_text().splitlines()
            results = re.findall(r"%\w+", lines[int(place[1]) - 1].partition("=")[0])
            near = (line for line in lines if set(results) & set(re.findall(r"%\w+", line)))
            return set(re.findall(r"torch\.aten\.[\w.]+", " ".join(near)))
    return set()


def _externalised(program: Any) -> dict[str, Any]:
    """Make a parameter of each tensor that the program holds and only reads. Return them."""
    held, signature = program.state_dict | program.constants, program.graph_signature
    used = {node.name for node in program.graph.nodes if node.op == "placeholder" and node.users}
    mutated = set(signature.buffers_to_mutate.values())
    weights: dict[int, tuple[str, Any]] = {}  # by identity, since weights may be tied
    for given in signature.input_specs:
        tensor = held.get(given.target)
        is_read = given.arg.name in used and given.target not in mutated
        if is_read and isinstance(tensor, torch.Tensor) and tensor.numel() > 1:
            name, _ = weights.setdefault(id(tensor), (given.target, tensor))
            aot.ExternalTensorTrait(external_scope="model", external_name=name).set(tensor)
    return dict(weights.values())
