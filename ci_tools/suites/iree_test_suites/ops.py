"""onnx_ops and torch_ops: a folder per case, with its MLIR and a file that describes its call."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from ci_tools.model.case import (
    Benchmark,
    Case,
    GeneratedFile,
    Golden,
    LocalFile,
    Location,
    Tolerance,
    Value,
)
from ci_tools.suites.iree_test_suites.config import HarnessConfig, configs
from ci_tools.suites.iree_test_suites.files import JsonFile, Listing
from ci_tools.suites.resolve import LoadContext, file_at
from ci_tools.suites.yaml.schema import Amount
from ci_tools.util import limits
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import line_of
from ci_tools.util.errors import BadFileError

FLAG_FILE = "run_module_io_flags.txt"

CASE_FILE = "run_module_io.json"

NumpyType = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool", "complex64", "complex128",
]  # fmt: skip


def load_onnx_ops(top: Path, listing: Listing, context: LoadContext) -> list[Case]:
    prefix = len(str(_root_of(top, listing)).rstrip("/")) + 1
    folders = [folder for folder, names in listing.items() if FLAG_FILE in names]
    cases = []
    for config in configs(context):
        for text in folders:
            folder, name = Path(text), text[prefix:]
            source = _source(text, listing[text])
            flags = config.run_flags(folder)
            flags.add_file(folder / FLAG_FILE)
            case = replace(
                flags.case(name + config.suffix, (config.module(source, folder),)),
                format="onnx_ops",
                origin=Location(f"{text}/{FLAG_FILE}"),
                **config.expectations(name, "compare"),
            )
            cases.append(case.judged_by_default())
    return cases


def _root_of(top: Path, listing: Listing) -> Path:
    """Return the folder that ids start from. Configs list ids, so a subfolder must keep them."""
    start = top.parent if FLAG_FILE in listing[str(top)] else top
    for folder in (start, *start.parents):
        is_above_cases = top.is_relative_to(folder / "onnx") and (folder / "onnx/node").is_dir()
        if folder.name == "onnx_ops" or is_above_cases or any(folder.glob("configs/onnx_ops*")):
            return folder
        if folder == top and any((top / name).is_dir() for name in ("configs", "onnx")):
            return top
    return start


def _source(folder: str, names: list[str]) -> LocalFile:
    sources = [name for name in names if ".mlir" in name and not name.endswith("~")]
    if len(sources) != 1:
        found = ", ".join(sources) or "none"
        raise BadFileError(folder, None, f"a case needs one .mlir file, and has {found}. Keep one.")
    return LocalFile(f"{folder}/{sources[0]}")


class Formula(Struct, frozen=True):
    shape: list[Annotated[int, Meta(ge=0)]]
    dtype: NumpyType = "float32"
    coeff: float = 1.0
    offset: float = 0.0


class ExpectedOutput(Struct, frozen=True):
    url: str | None = None
    value: str | None = None  # a file in the case's folder


class CaseFile(Struct, frozen=True):
    mode: Literal["compare", "benchmark"] = "compare"
    function_name: str = "main"
    file_name: str = "test.mlir"
    vmfb_name: str = "out.vmfb"
    flat_args: list[Any] = []
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    expected_output: list[ExpectedOutput] | None = None
    rtol: Amount = 1e-5
    atol: Amount = 1e-8
    equal_nan: bool = False


def load_torch_ops(listing: Listing, context: LoadContext) -> list[Case]:
    files = [
        JsonFile.read(Path(folder, CASE_FILE))
        for folder, names in listing.items()
        if CASE_FILE in names
    ]
    return [
        _case(file, config).judged_by_default() for config in configs(context) for file in files
    ]


def _case(file: JsonFile, config: HarnessConfig) -> Case:
    test = decode(file.data, CaseFile, file.path, 1)  # here an unknown key has always been an error
    folder = file.path.parent
    name = f"{folder.parent.name}/{folder.name}"
    flags = config.run_flags(folder)
    flags.function = test.function_name
    flags.inputs += _inputs(test, file)
    flags.warnings += file.warnings
    module = config.module(file_at(test.file_name, folder), folder)
    case = replace(
        flags.case(name + config.suffix, (module,)),
        markers=(test.mode,),
        format="torch_ops",
        origin=Location(str(file.path)),
        **config.expectations(name, test.mode),
    )
    if test.mode == "benchmark":
        golden = config.settings.golden_times_ms.get(name)
        factor = config.settings.tolerance_factor
        return replace(
            case,
            benchmark=Benchmark(tuple(flags.benchmark_flags), 1, "first", needs_golden=True),
            goldens=() if golden is None else (Golden("time_ms", golden, factor),),
        )
    places = [output.url or output.value for output in test.expected_output or ()]
    unchecked = [
        f"expected output {index} has neither `url` nor `value`, so it is not checked"
        for index, place in enumerate(places)
        if not place
    ]
    return replace(
        case,
        expect=tuple(
            Value("", file_at(place, folder)) if place else Value("(ignored)") for place in places
        ),
        tolerances=(Tolerance(test.atol, test.rtol, equal_nan=test.equal_nan),),
        warnings=(*case.warnings, *unchecked),
    )


def _inputs(test: CaseFile, file: JsonFile) -> list[Value]:
    """Return the arguments. They share one random stream, so each skips the earlier draws."""
    values, drawn = [], 0
    for index, argument in enumerate(test.flat_args):
        params: dict[str, Any]
        if isinstance(argument, dict):
            line = line_of(argument)
            formula = decode(argument.get("Formula", argument), Formula, file.path, line)
            size = math.prod(formula.shape)
            if len(formula.shape) > limits.TENSOR_RANK or size * 4 > limits.TENSOR_BYTES:
                raise BadFileError(file.path, line, "this shape is too large. Make it smaller.")
            params = {"seed": test.seed, "drawn": drawn, **to_builtins(formula)}
            drawn += size
        else:
            params = {"literal": to_builtins(argument)}
        values.append(
            Value("", GeneratedFile("torch_inputs.argument", f"input_{index}.npy", params))
        )
    return values
