"""Gives each structured operation its loops and its body, which named ones leave unprinted."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ci_tools.mlir.affine import AffineMap
from ci_tools.mlir.parse import Block, Operation
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import read_type, width_of

_CONTRACTIONS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "mmt4d": "MKmk,NKnk,MNmn",
    "batch_mmt4d": "bMKmk,bNKnk,bMNmn",
}
# These spell out the layouts of the image and of the filter.
_CONVOLUTION = re.compile(r"(depthwise_)?conv_\dd_([ngcdhw]+)_([gfcdhwm]+)(?:_q)?")
_POOLING = re.compile(r"pooling_([ncdhw]+)_(sum|max|min)(?:_unsigned)?")
_SPATIAL = "dhw"
# The scalar operation that an elementwise one applies to floats, and to integers.
_ELEMENTWISE = {
    **{name: (f"arith.{name}f", f"arith.{name}i") for name in ("add", "sub", "mul")},
    **{name: (f"math.{name}", "") for name in ("exp", "log", "ceil", "floor", "round", "sqrt")},
    **{name: (f"math.{name}", "") for name in ("rsqrt", "tanh", "erf", "powf")},
    "abs": ("math.absf", "math.absi"),
    "negf": ("arith.negf", ""),
    "div": ("arith.divf", "arith.divsi"),
    "select": ("arith.select", "arith.select"),
    **dict.fromkeys(("max", "max_signed"), ("arith.maximumf", "arith.maxsi")),
    **dict.fromkeys(("min", "min_signed"), ("arith.minimumf", "arith.minsi")),
    "div_unsigned": ("", "arith.divui"),
    "max_unsigned": ("arith.maximumf", "arith.maxui"),
    "min_unsigned": ("arith.minimumf", "arith.minui"),
}
_SHORT_BODY = re.compile(r"linalg\.(?:map|reduce) \{ ([\w.]+)")
_KIND = re.compile(r"elementwise(?: kind=#linalg\.elementwise_kind| )<(\w+)>")


@dataclass(frozen=True)
class Loops:
    """The loop nest of a structured operation."""

    maps: tuple[AffineMap, ...]  # of the inputs, then of the outputs
    sizes: tuple[int, ...]
    reduced: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.sizes)


def loops_of(operation: Operation, shapes: Sequence[tuple[int, ...] | None]) -> Loops | None:
    """Return its loops, given its operands' shapes, or None if a map or a size is unknown."""
    maps = operation.maps or _implied_maps(operation)
    if len(maps) != len(shapes):
        return None
    sizes: dict[int | None, int] = {}
    for indexing, shape in zip(maps, shapes, strict=True):
        sizes |= dict(zip(indexing.plain, shape or (), strict=False))
    loops = range(len(maps[0].variables))
    if any(loop not in sizes for loop in loops):
        return None
    kept = frozenset.intersection(*(indexing.used for indexing in maps[-len(operation.outs) :]))
    reduced = tuple(loop for loop in loops if loop not in kept)
    return Loops(tuple(maps), tuple(sizes[loop] for loop in loops), reduced)


def is_named(name: str) -> bool:
    """Say whether `body_of` knows what this operation of linalg computes."""
    short = name.removeprefix("linalg.")
    is_listed = short in (*_ELEMENTWISE, "copy", "fill", "map", "reduce", "elementwise", "contract")
    return name.startswith("linalg.") and (is_listed or bool(named_maps(name, "")))


def body_of(operation: Operation) -> Block:
    """Return the block that computes one step, from an element of each operand."""
    return operation.regions[0][0] if operation.regions else _implied_body(operation)


@lru_cache(maxsize=1 << 10)
def _implied_body(operation: Operation) -> Block:
    name, header = operation.name.removeprefix("linalg."), operation.header
    *sources, element = (read_type(kind).element for _, kind in (*operation.ins, *operation.outs))
    inputs = [f"%$in{index}" for index in range(len(sources))]  # names that no printer gives
    is_unsigned = name.endswith("_unsigned") or "cast_unsigned" in header
    lines: list[str] = []

    def emit(scalar: str, *operands: str, source: str = "") -> str:
        if scalar in _ELEMENTWISE:
            scalar = _ELEMENTWISE[scalar][element.startswith("i")]
        if element.startswith("c"):
            scalar = scalar.replace("arith", "complex").removesuffix("f")
        if element == "i1":
            scalar = {"arith.addi": "arith.ori"}.get(scalar, scalar)
        types = f"{source} to {element}" if source else element
        lines.append(f"%${len(lines)} = {scalar} {', '.join(operands)} : {types}")
        return f"%${len(lines) - 1}"

    def cast(index: int) -> str:
        if sources[index] == element:
            return inputs[index]
        return emit(
            _cast(sources[index], element, is_unsigned), inputs[index], source=sources[index]
        )

    if short := _SHORT_BODY.search(header):
        result = emit(short[1], *(["%$out", *inputs] if name == "reduce" else inputs))
    elif name in ("copy", "fill"):
        result = cast(0)
    elif name in _ELEMENTWISE or name == "elementwise":
        kind = found[1] if (found := _KIND.search(header)) else name
        result = emit("mul", *inputs * 2) if kind == "square" else emit(kind, *inputs)
    elif pooling := _POOLING.fullmatch(name):
        combine = pooling[2].replace("sum", "add") + ("_unsigned" if is_unsigned else "")
        result = emit(combine, "%$out", cast(0))
    elif len(inputs) == 4:  # with a zero point for each factor
        factors = (emit("sub", cast(index), cast(index + 2)) for index in (0, 1))
        result = emit("add", "%$out", emit("mul", *factors))
    else:
        result = emit("add", "%$out", emit("mul", cast(0), cast(1)))
    operations = map(Operation, [*lines, f"linalg.yield {result}"])
    return Block("", (*inputs, "%$out"), tuple(operations))


def _cast(source: str, target: str, is_unsigned: bool) -> str:
    sign, widens = "u" if is_unsigned else "s", width_of(target) > width_of(source)
    match source[0], target[0]:
        case ("c", _) | (_, "c"):
            raise UnreadableError("it converts complex numbers")
        case "i", "i":
            return f"arith.ext{sign}i" if widens else "arith.trunci"
        case "i", _:
            return f"arith.{sign}itofp"
        case _, "i":
            return f"arith.fpto{sign}i"
    return "arith.extf" if widens else "arith.truncf"


def _implied_maps(operation: Operation) -> Sequence[AffineMap]:
    if maps := named_maps(operation.name, operation.header):
        zero_points = [AffineMap(maps[0].variables, ())] * (len(operation.ins) - 2)
        return [*maps[:2], *zero_points, maps[2]]
    if not is_named(operation.name):
        return []
    ranks = [len(read_type(kind).shape) for _, kind in (*operation.ins, *operation.outs)]
    loops = tuple(f"d{loop}" for loop in range(max(ranks)))
    reduced = operation.integers("dimensions") if operation.name == "linalg.reduce" else ()
    kept = tuple(name for loop, name in enumerate(loops) if loop not in reduced)
    return [AffineMap(loops, loops if rank == len(loops) else kept[:rank]) for rank in ranks]


def named_maps(name: str, header: str) -> list[AffineMap]:
    """Return the maps of the two inputs and the output, or none if the operation is not known."""
    name = name.removeprefix("linalg.").removeprefix("quantized_")
    if name in ("conv_1d", "conv_2d", "conv_3d"):
        axes = _SPATIAL[-int(name[5]) :]
        return _windowed(axes, axes, axes, header)
    if name in _CONTRACTIONS:
        return _maps([list(letters) for letters in _CONTRACTIONS[name].split(",")])
    if found := _CONVOLUTION.fullmatch(name):
        depthwise, image, window = found.groups()
        result = image + "m" * ("m" in window) if depthwise else image.replace("c", "f")
        return _windowed(image, window, result, header)
    if found := _POOLING.fullmatch(name):
        window = "".join(axis for axis in found[1] if axis in _SPATIAL)
        return _windowed(found[1], window, found[1], header)
    return []


def _windowed(image: str, window: str, result: str, header: str) -> list[AffineMap]:
    spatial = [axis for axis in image if axis in _SPATIAL]

    def per_axis(key: str) -> dict[str, str]:
        found = re.search(rf"{key} = dense<([^>]*)>", header)
        numbers = re.findall(r"\d+", found[1]) if found else ["1"]
        return dict(zip(spatial, numbers * len(spatial), strict=False))

    strides, dilations = per_axis("strides"), per_axis("dilations")
    read = [
        f"{letter} * {strides[letter]} + k{letter} * {dilations[letter]}"
        if letter in spatial
        else letter
        for letter in image
    ]
    return _maps(
        [read, [f"k{letter}" if letter in spatial else letter for letter in window], list(result)]
    )


def _maps(operands: list[list[str]]) -> list[AffineMap]:
    left, right, result = operands
    loops = tuple(dict.fromkeys(letter for letter in (*result, *right, *left) if letter.isalpha()))
    return [AffineMap(loops, tuple(indices)) for indices in operands]
