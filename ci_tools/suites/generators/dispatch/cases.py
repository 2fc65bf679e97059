"""Expands `generate: {kind: dispatch, ...}` into cases, whose files are all generated."""

import itertools
import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta, Struct, defstruct
from msgspec.structs import fields, replace

from ci_tools.model.case import Benchmark, Case, GeneratedFile, Module, Tolerance, Value
from ci_tools.model.target import Target
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.suites.generators.dispatch.description import Data, Dispatch, Epilogue, Fusion
from ci_tools.suites.generators.dispatch.element_types import least_size, parse_sizes
from ci_tools.suites.generators.dispatch.inputs import is_exact, require_checkable
from ci_tools.suites.generators.dispatch.operations import (
    OPERATIONS,
    DispatchOperation,
)
from ci_tools.suites.resolve import blaming
from ci_tools.toolchain.flags import REPEAT_FLAG
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import line_of
from ci_tools.util.errors import UsageError, suggest

_MOST_CASES = 10_000  # of one entry
# Earlier releases varied these. A case is the same as a stored one only while it still has them.
_PLAIN_PROGRAM: dict[str, Any] = {"function": "main", "attributes": "", "preamble": ""}
_DATA_TILING = "--iree-opt-data-tiling"

# Alternative values for some of an operation's fields. An entry gives every combination.
Choices = Sequence[dict[str, Any]]
Sizes = tuple[str, ...]  # each a number, a range, or a comma list of them


def case_of(dispatch: Dispatch, target: Target, flags: tuple[str, ...] = ()) -> Case:
    """Return the case that compiles a dispatch with these flags, and checks its result."""
    require_checkable(dispatch)
    described = msgspec.json.decode(msgspec.json.encode(dispatch))
    source = _file("program", f"{dispatch.name}.mlir", dispatch=described, **_PLAIN_PROGRAM)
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
        dispatch.name, modules, "main", inputs=inputs, expect=(expected,), tolerances=(tolerance,)
    )


def _file(recipe: str, name: str, *needs: GeneratedFile, **params: Any) -> GeneratedFile:
    return GeneratedFile(f"dispatch.files.{recipe}", name, params, needs)


def _part(whole: GeneratedFile, name: str, kind: TensorType, offset: int) -> Value:
    return Value(str(kind), _file("part", name, whole, type=str(kind), offset=offset))


class _Keys(Struct, frozen=True, kw_only=True):
    """The keys that every operation takes. A list gives a case for each item."""

    op: str
    shapes: tuple[str, ...] = ()  # such as 33x65x17, in place of a key for each size
    dtype: tuple[str, ...] = ("f32",)
    accumulator: str | None = None
    result: str | None = None
    fuse: tuple[dict[str, Fusion], ...] = ({},)
    force_fusion: tuple[bool, ...] = (False,)
    epilogue: tuple[Epilogue, ...] = ()  # one chain, not alternatives
    data: Data = "whole"
    seed: Annotated[int, Meta(ge=0)] = 0
    data_tiling: tuple[bool | None, ...] = (None,)  # None leaves it to the flags and the compiler
    repeat: Annotated[int, Meta(ge=1, le=10_000)] | None = None


@cache
def _keys_of(operation: type[DispatchOperation]) -> type[_Keys]:
    """Add a key for each field of the operation."""
    kinds = {field.name: field.type for field in fields(operation) if field.name != "types"}
    kinds |= dict.fromkeys(operation.size_keys(), Sizes)
    kinds |= {name: GenericAlias(tuple, (kinds[name], ...)) for name in operation.word_keys()}
    own = [(name, kind, ()) for name, kind in kinds.items()]
    return cast(type[_Keys], defstruct("Keys", own, bases=(_Keys,), frozen=True, kw_only=True))


def expand(params: dict[str, Any], target: Target, path: Path) -> list[Case]:
    entry = _GenerateEntry(params, path)
    keys, choices = entry.keys, entry.choices(target)
    variants = (keys.fuse, keys.force_fusion, keys.data_tiling)
    count = math.prod(map(len, choices)) * math.prod(map(len, variants))
    if not 0 < count <= _MOST_CASES:
        fix = "Give fewer sizes, or split it" if count else "Fill in or remove each empty list"
        raise UsageError(f"this entry stands for {count:,} cases, not 1 to {_MOST_CASES:,}. {fix}.")
    cases: dict[str, Case] = {}
    for parts, (fusions, forced, tiled) in itertools.product(
        itertools.product(*choices), itertools.product(*variants)
    ):
        operation = entry.operation(**{key: value for part in parts for key, value in part.items()})
        dispatch = Dispatch(operation, fusions, keys.epilogue, keys.data, keys.seed, forced)
        case = _case(dispatch, target, tiled, keys.repeat)
        if (earlier := cases.get(case.id, case)) != case:  # `data_tiling` has false and null
            renamed = f"{case.id}_data_tiling_{'false' if tiled is None else 'null'}"
            cases[renamed] = replace(earlier, id=renamed)
        cases[case.id] = case
    return list(cases.values())


def _case(dispatch: Dispatch, target: Target, tiled: bool | None, repeat: int | None) -> Case:
    settings = {_DATA_TILING: tiled, REPEAT_FLAG: repeat}
    flags = tuple(
        f"{name}={value}".lower() for name, value in settings.items() if value is not None
    )
    case = case_of(dispatch, target, flags=flags)
    if repeat:
        work = dispatch.operation
        case = replace(
            case, benchmark=Benchmark(batch_size=repeat, flops=work.flops, bytes=work.bytes)
        )
    case = replace(case, markers=(dispatch.operation.op(),))
    if tiled:
        return replace(case, id=f"{case.id}_data_tiled", markers=(*case.markers, "data_tiling"))
    return case


class _GenerateEntry:
    """One `generate` entry. Its errors name the line of the key at fault."""

    def __init__(self, params: dict[str, Any], path: Path) -> None:
        self._params, self._path = params, path
        with self._at("op"):
            op = str(params.get("op", "")).strip().lower()
            if op not in OPERATIONS:
                problem = f"a dispatch needs an `op`, and {op!r} is not one"
                raise UsageError(f"{problem}. {suggest(op, OPERATIONS)}")
        self.operation = OPERATIONS[op]
        self.keys = decode(params, _keys_of(self.operation), path)
        self._shape_keys = [field.name for field in fields(self.operation) if field.required]

    def choices(self, target: Target) -> list[Choices]:
        operation, keys, choices = self.operation, self.keys, self._shapes()
        sizes, words = operation.size_keys(), operation.word_keys()
        given = [key for key in operation.__struct_fields__ if key in self._params]
        choices += [
            self._sizes(key) for key in given if key in sizes and key not in self._shape_keys
        ]
        choices += [[{key: word} for word in getattr(keys, key)] for key in given if key in words]
        choices.append([{key: getattr(keys, key) for key in given if key not in sizes + words}])
        with self._at("dtype"):
            types = [
                operation.types_for(target, dtype, keys.accumulator, keys.result)
                for dtype in keys.dtype
            ]
        return [*choices, [{"types": choice} for choice in types]]

    def _shapes(self) -> list[Choices]:
        names = self._shape_keys
        given = [name for name in names if name in self._params]
        if len(given) != (0 if self.keys.shapes else len(names)):
            raise UsageError(f"give either `shapes` or all of {', '.join(names)}, and not both.")
        if given:
            return [self._sizes(name) for name in names]
        with self._at("shapes"):
            return [[self._shape(text) for text in self.keys.shapes]]

    def _shape(self, text: str) -> dict[str, int]:
        names, sizes = self._shape_keys, text.lower().replace(" ", "").split("x")
        if len(sizes) != len(names) or not all(re.fullmatch(r"[0-9]+", size) for size in sizes):
            raise UsageError(f"{text[:60]!r} is not a shape. Write {' x '.join(names)} in numbers.")
        return {name: parse_sizes(size)[0] for name, size in zip(names, sizes, strict=True)}

    def _sizes(self, name: str) -> Choices:
        with self._at(name):
            sizes = parse_sizes(",".join(getattr(self.keys, name)), least_size(name))
        return [{name: size} for size in sizes]

    def _at(self, key: str) -> AbstractContextManager[None]:
        return blaming(self._path, line_of(self._params, key))
