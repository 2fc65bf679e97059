"""What a model offers and needs: its functions with their signatures, and its parameters."""

from dataclasses import dataclass

from ci_tools.mlir.interface import parameter_declarations, parameter_names, signatures
from ci_tools.mlir.parse import Module
from ci_tools.mlir.syntax import UnreadableError, reading
from ci_tools.mlir.types import element_of, sizes_of
from ci_tools.model.tensors.dtypes import NAMES, TensorType
from ci_tools.model.tensors.values import same_elements
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact, suffix_of
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.compiler import WITHOUT_DATA, CompileJob, Compiler
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.onnx_import import import_onnx
from ci_tools.util.errors import UsageError

_SPELLINGS = {"complex<f32>": "cf64", "complex<f64>": "cf128", "!torch.tensor<": "!torch.vtensor<"}
_NUMBERS = {"index": "i64", "!torch.int": "i64", "!torch.float": "f64", "!torch.bool": "i1"}


@dataclass(frozen=True)
class Slot:
    """An argument or a result."""

    declared: str
    dtype: str | None  # None where no value of a suite can have this type
    sizes: tuple[int | None, ...] | None  # None for a plain number, and within for a dynamic size

    def __str__(self) -> str:
        if self.dtype is None or self.sizes is None:
            return self.declared
        return "x".join([*("?" if size is None else str(size) for size in self.sizes), self.dtype])

    def fits(self, kind: TensorType) -> bool:
        if self.dtype is None or self.sizes is None or len(self.sizes) != len(kind.shape):
            return False
        pairs = zip(self.sizes, kind.shape, strict=True)
        return same_elements(self.dtype, kind.dtype) and all(a in (None, b) for a, b in pairs)


@dataclass(frozen=True)
class Signature:
    name: str
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]


@dataclass(frozen=True)
class Outline:
    functions: tuple[Signature, ...]
    parameters: dict[str, set[str]]  # the names that each scope must hold
    declarations: str  # of those, as MLIR text
    source: Artifact  # as MLIR
    imported_weights: Artifact | None  # which an ONNX model's import has split off


def outline_of(
    label: str, source: Artifact, compiler: Compiler, cache: Cache, budget: Budget
) -> Outline:
    """Read a model as the toolchain prints it, so that bytecode and any text read alike."""
    is_onnx, toolchain, weights = suffix_of(label) == ".onnx", compiler.toolchain, None
    try:
        if is_onnx:
            imported = import_onnx(source, None, toolchain, cache, budget)
            source, weights = imported.source, imported.weights
        text = compiler.optimised(source, budget, *WITHOUT_DATA, label=label)
        with reading("it"):
            module = Module.parse(text)
            if any(operation.name.startswith("vhlo.") for operation in module.operations):
                # Only the compiler's import turns portable StableHLO into plain functions.
                text = compiler.input_phase(CompileJob(source, ()), budget, *WITHOUT_DATA)
                module = Module.parse(text)
            functions = tuple(
                Signature(name, tuple(map(_slot, arguments)), tuple(map(_slot, results)))
                for name, (arguments, results) in signatures(module).items()
            )
    except (ToolError, UnreadableError) as error:
        fix = "Correct it, export it again, or name the release that it is for with --toolchain"
        raise UsageError(f"cannot read {label}: {error}. {fix}.") from error
    if not functions:
        raise UsageError(f"{label} has no public function to call. Make one public.")
    if is_onnx:  # its own weights are split off, and passed on every run
        return Outline(functions, {}, "", source, weights)
    return Outline(functions, parameter_names(module), parameter_declarations(module), source, None)


def _slot(declared: str) -> Slot:
    kind = declared
    for spelling, ours in _SPELLINGS.items():
        kind = kind.replace(spelling, ours)
    if dtype := element_of(kind):
        return Slot(declared, dtype.removeprefix("s"), tuple(sizes_of(kind)))
    return Slot(declared, kind if kind in NAMES else _NUMBERS.get(kind), None)
