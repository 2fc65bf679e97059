"""Turns a dispatch into a case, whose files are all generated."""

from typing import Any

import msgspec

from ci_tools.model.case import Case, GeneratedFile, Module, Tolerance, Value
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.suites.generators.dispatch.description import Dispatch, dispatch_of
from ci_tools.suites.generators.dispatch.inputs import is_exact, require_checkable
from ci_tools.suites.generators.dispatch.operations import AnyOperation


def case_of(
    subject: Dispatch | AnyOperation,
    target: Target,
    function: str = "main",
    attributes: str = "",
    preamble: str = "",
    flags: tuple[str, ...] = (),
) -> Case:
    """The arguments after `target` affect only the module, so tile configurations share data."""
    dispatch = dispatch_of(subject)
    require_checkable(dispatch)
    described = msgspec.json.decode(msgspec.json.encode(dispatch))
    source = _file(
        "program",
        f"{dispatch.name}.mlir",
        dispatch=described,
        function=function,
        attributes=attributes,
        preamble=preamble,
    )
    arguments = {
        name: _file("argument", f"{name}.bin", dispatch=described, argument=name)
        for name in dispatch.arguments
    }
    inputs = tuple(Value(str(kind), arguments[name]) for name, kind in dispatch.arguments.items())
    result = dispatch.result
    if is_exact(dispatch):
        expected = Value(
            str(result), _file("exact", "expected.bin", *arguments.values(), dispatch=described)
        )
        tolerance = Tolerance(atol=0.0, rtol=0.0)
    else:
        tf32 = target.backend == "cuda" and dispatch.operation.types.operand == "f32"
        both = _file("bounded", "answer.bin", *arguments.values(), dispatch=described, tf32=tf32)
        expected = _part(both, "expected.bin", result, 0)
        bound = _part(both, "bound.bin", TensorType(result.shape, "f32"), result.byte_count)
        tolerance = Tolerance(bound=bound)
    modules = (Module(source, flags),)
    return Case(
        dispatch.name, modules, function, inputs=inputs, expect=(expected,), tolerances=(tolerance,)
    )


def _file(recipe: str, name: str, *needs: GeneratedFile, **params: Any) -> GeneratedFile:
    return GeneratedFile(f"dispatch.files.{recipe}", name, params, needs)


def _part(whole: GeneratedFile, name: str, kind: TensorType, offset: int) -> Value:
    return Value(str(kind), _file("part", name, whole, type=str(kind), offset=offset))
