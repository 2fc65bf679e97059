"""Turns `generate: {kind: punet}` into a case."""

from pathlib import Path
from typing import Any

import msgspec

from ci_tools.model.case import Case, GeneratedFile, Module, Skip, Tolerance, Value, Weights
from ci_tools.model.target import Target
from ci_tools.suites.generators.punet.network import FUNCTION, SCOPE
from ci_tools.suites.generators.punet.params import FP8, Params
from ci_tools.util.documents.decode import decode

_WITH_FP8 = ("gfx942", "cpu")


class _Asked(Params, frozen=True, forbid_unknown_fields=True):
    expected: bool = True  # whether NumPy computes the result to compare with


def expand(params: dict[str, Any], target: Target, path: Path) -> list[Case]:
    asked = decode(params, _Asked, path)
    model = msgspec.convert(
        {name: getattr(asked, name) for name in Params.__struct_fields__}, Params
    )
    model.check()
    # Through JSON, so that the case is equal to itself once stored and read back.
    recorded = {"model": msgspec.json.decode(msgspec.json.encode(model))}

    def file(recipe: str, name: str, *needs: GeneratedFile, **more: str) -> GeneratedFile:
        return GeneratedFile(f"punet.files.{recipe}", name, recorded | more, needs)

    expected = file("expected", "expected.npy")
    case = Case(
        "",
        (Module(file("program", f"{model.part}.mlir")),),
        FUNCTION,
        weights=(Weights(SCOPE, file("weights", "weights.irpa")),),
        inputs=tuple(Value(file=file("input", f"{name}.npy", input=name)) for name in model.inputs),
        expect=(Value(file=expected),),
        tolerances=(Tolerance(bound=Value(file=file("bound", "bound.npy", expected))),),
        skips=_skips(model, target),
    )
    return [case if asked.expected else msgspec.structs.replace(case, expect=(), tolerances=())]


def _skips(model: Params, target: Target) -> tuple[Skip, ...]:
    if model.has_attention and model.attention == "fp8" and not target.is_one_of(_WITH_FP8):
        return (Skip(f"{target.arch} has no {FP8} arithmetic, which fp8 attention needs"),)
    return ()
