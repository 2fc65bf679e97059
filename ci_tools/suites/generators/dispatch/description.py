"""A dispatch: an operation, what is fused before and after it, and the data that it is given."""

from dataclasses import dataclass
from typing import Literal

from ci_tools.model.case import Frozen
from ci_tools.model.tensors.dtypes import TensorError, TensorType
from ci_tools.suites.generators.dispatch.operations import AnyOperation, Contraction, Convolution
from ci_tools.util.errors import UsageError, suggest

# None of these keeps zero as zero, so tile padding that passes through one changes the result.
Fusion = Literal["shift", "exp", "dequantize"]
SHIFT = 4
ZERO_POINT = -5
QUANTUM = 0.5

Epilogue = Literal[
    "bias",
    "relu",
    "silu",
    "triangle",
    "stripes",
    "pad",
    "concat_rows",
    "concat_columns",
    "concat_self",
    "conv3x3",
]
# These work on the accumulator. The others follow the cast to the result's type.
ELEMENTWISE = ("bias", "relu", "silu", "triangle", "stripes")
MASKED_VALUE = -7  # not zero, which an untouched buffer might hold by luck
_NEIGHBOUR_SIZE = 3  # of the tensor that is concatenated: odd, so that what follows is unaligned
_SECOND_FILTERS = 32
_MOST_EPILOGUES = 8

Data = Literal["whole", "real"]


@dataclass(frozen=True)
class EpilogueStep:
    """One step of an epilogue, with the types that it has at its place in the chain."""

    name: Epilogue
    source: TensorType
    result: TensorType
    argument: str = ""  # the name of the further argument that it takes, if any
    argument_type: TensorType | None = None
    axes: tuple[int, ...] = ()  # those that it works along


class Dispatch(Frozen, frozen=True):
    operation: AnyOperation
    fusions: dict[str, Fusion] = {}  # by operand
    epilogue: tuple[Epilogue, ...] = ()
    data: Data = "whole"  # only a contraction can get whole numbers
    seed: int = 0
    force_fusion: bool = False  # IREE would give most producers a dispatch of their own

    def __post_init__(self) -> None:
        self._check_fusions()
        self._check_epilogue()
        if self.data == "real" and self.operation.types.operand == "i8":
            raise UsageError("i8 holds no real numbers. Leave `data` out.")
        try:
            for kind in (*self.arguments.values(), self.result):
                kind.checked()
        except TensorError as error:
            raise UsageError(str(error)) from error

    @property
    def name(self) -> str:
        fused = [
            f"{self.fusions[operand]}_{operand}"
            for operand in self.operation.operands
            if operand in self.fusions
        ]
        parts = [self.operation.name, *fused, *self.epilogue]
        if self.data == "real" and isinstance(self.operation, Contraction):
            parts.append("real")
        if self.force_fusion:
            parts.append("forced")
        return "_".join(parts)

    @property
    def arguments(self) -> dict[str, TensorType]:
        """Return the arguments of the generated function, by name."""
        arguments = {
            name: TensorType(kind.shape, "i8") if self.fusions.get(name) == "dequantize" else kind
            for name, kind in self.operation.operands.items()
        }
        return arguments | {
            step.argument: step.argument_type for step in self.steps if step.argument_type
        }

    @property
    def result(self) -> TensorType:
        shape = self.steps[-1].result.shape if self.epilogue else self.operation.result.shape
        return TensorType(shape, self.operation.types.result)

    @property
    def steps(self) -> list[EpilogueStep]:
        steps: list[EpilogueStep] = []
        shape, types = self.operation.result.shape, self.operation.types
        for index, name in enumerate(self.epilogue):
            source = TensorType(shape, types.accumulator if name in ELEMENTWISE else types.result)
            repeat = self.epilogue[:index].count(name)
            steps.append(self._step(name, source, str(repeat + 1) if repeat else ""))
            shape = steps[-1].result.shape
        return steps

    def _step(self, name: Epilogue, source: TensorType, suffix: str) -> EpilogueStep:
        shape, dtype = source.shape, source.dtype
        rows, columns, channels = self.operation.result_axes
        plane = (rows, columns)

        def resized(sizes: dict[int, int]) -> TensorType:
            return TensorType(tuple(sizes.get(i, size) for i, size in enumerate(shape)), dtype)

        if name == "bias":
            bias = TensorType((shape[channels],), dtype)
            return EpilogueStep(name, source, source, f"bias{suffix}", bias, (channels,))
        if name == "pad":
            return EpilogueStep(name, source, resized({i: shape[i] + 2 for i in plane}), axes=plane)
        if name == "concat_self":
            return EpilogueStep(
                name, source, resized({channels: 2 * shape[channels]}), axes=(channels,)
            )
        if name in ("concat_rows", "concat_columns"):
            axis = rows if name == "concat_rows" else channels
            joined, other = (resized({axis: _NEIGHBOUR_SIZE + extra}) for extra in (shape[axis], 0))
            return EpilogueStep(name, source, joined, f"{name[7:]}{suffix}", other, (axis,))
        if name == "conv3x3":
            second = self.second_convolution(source)
            return EpilogueStep(
                name, source, second.result, f"next{suffix}", second.operands["filter"]
            )
        return EpilogueStep(name, source, source, axes=plane)

    def second_convolution(self, source: TensorType) -> Convolution:
        """Return what the `conv3x3` epilogue does to its source."""
        first = self.operation
        is_f32 = first.types.operand == first.types.result == "f32"
        if not (isinstance(first, Convolution) and is_f32):
            raise UsageError("conv3x3 follows only an f32 convolution. Change one, or remove it.")
        n, h, w, c = (source.shape[first.image_order.index(axis)] for axis in "nhwc")
        return Convolution(n, h, w, c, _SECOND_FILTERS, layout=first.layout)

    def _check_fusions(self) -> None:
        operands, dtype = self.operation.fusable, self.operation.types.operand
        for operand in self.fusions:
            if operand not in operands:
                raise UsageError(f"there is no operand {operand!r}. {suggest(operand, operands)}")
        if dtype.startswith("f8") and self.fusions:
            raise UsageError("nothing is fused into fp8 operands. Use f32, f16 or bf16.")
        if dtype == "i8" and set(self.fusions.values()) - {"shift"}:
            raise UsageError("only `shift` is fused into i8 operands. Use it, or a float type.")

    def _check_epilogue(self) -> None:
        if len(self.epilogue) > _MOST_EPILOGUES:
            raise UsageError(f"an epilogue has at most {_MOST_EPILOGUES} steps. Shorten it.")
        late = [name not in ELEMENTWISE for name in self.epilogue]
        if late != sorted(late):
            problem = f"{', '.join(ELEMENTWISE)} work on the accumulator"
            raise UsageError(f"{problem}. Put them before {self.epilogue[late.index(True)]}.")
        if "silu" in self.epilogue and self.operation.types.accumulator == "i32":
            raise UsageError("silu needs a float accumulator. Use relu, or a float type.")
