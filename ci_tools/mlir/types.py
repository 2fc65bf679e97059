"""Reads and rewrites types: scalars, and tensors both builtin and torch."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from ci_tools.mlir.syntax import VALUE, bare_code
from ci_tools.model.tensors.dtypes import NAMES, numpy_dtype

_BUILTIN = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(\w+|complex<\w+>)>")
_TORCH = re.compile(r"!torch\.v?tensor<\[([\d?,]*)\],(\w+|complex<\w+>)>")
_ELEMENT = re.compile(r"tensor<(?:[\d?]+x)*(complex<\w+>|\w+)")
_COMPLEX = {"complex<f32>": "cf64", "complex<f64>": "cf128"}
_SIZES = re.compile(r"(?<=tensor<)(?:(?:\d+|\?)x)+|(?<=tensor<)\[[\d?,]*\]")
_FLOAT = re.compile(r"(?<![\w.])(?:[\d?*x]*x)?(f8E\w+|bf16|f16|f32|f64)\b")
_TENSOR = re.compile(r"(?<![\w.])tensor<((?:(?:\d+|\?)x)*)(complex<\w+>|\w+)")
_SCALAR = re.compile(r"(?:complex<\w+>|!?[\w.]+)?")
_DYNAMIC_SIZES = re.compile(r"\{%[^{}]*\}")


@dataclass(frozen=True)
class Type:
    """A type as an operation spells it, such as `f32` or `%0 as tensor<?x4xf32>{%1}`."""

    element: str  # integers are signless, and complex numbers have IREE's names, as in cf64
    shape: tuple[int | None, ...] = ()
    is_tensor: bool = False
    sizes: tuple[str, ...] = ()  # the values that hold its dynamic sizes, where they follow it
    tied: str | None = None  # the value whose storage it takes over


@lru_cache(maxsize=1 << 14)
def read_type(text: str) -> Type:
    """Read a builtin type. A dispatch's binding gives the type of the tensor in it."""
    tied, sizes = VALUE.match(text), _DYNAMIC_SIZES.search(text)
    tensor, scalar = _TENSOR.search(text), _SCALAR.match(text)
    element = tensor[2] if tensor else scalar[0] if scalar else ""
    return Type(
        element=_COMPLEX.get(element) or re.sub(r"^[su]i", "i", element),
        shape=tuple(sizes_of(tensor[0])) if tensor else (),
        is_tensor=bool(tensor),
        sizes=tuple(VALUE.findall(sizes[0])) if sizes else (),
        tied=tied[0] if tied else None,
    )


@cache
def numpy_type(element: str) -> Any:
    """Return the dtype that stores an element. An integer gets the least signed one that fits."""
    import numpy as np

    if element.startswith("i") and element != "i1":
        widths = [width for width in (8, 16, 32, 64) if width >= width_of(element)]
        return np.dtype(f"int{widths[0]}")
    if small := re.fullmatch(r"f([468])(E\w+)", element):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, f"float{small[1]}_{small[2].lower()}"))
    return numpy_dtype(element)


@cache
def width_of(element: str) -> int:
    """Return the number of bits in a signless integer or a float."""
    return 64 if element == "index" else int(re.findall(r"\d+", element)[0])


def float_types_in(text: str) -> set[str]:
    """Return the float types of 8 to 64 bits that a program uses, alone or as elements."""
    return set(_FLOAT.findall(bare_code(text)))


def element_of(kind: str) -> str | None:
    """Return the element type of a tensor that can be passed to a function, or else None."""
    found = _BUILTIN.fullmatch(kind) or _TORCH.fullmatch(kind)
    name = _COMPLEX.get(found[2], found[2]) if found else None
    return name if name in NAMES else None


def elements_in(text: str) -> list[str]:
    """List the element type of each builtin tensor type, as it is spelt, whatever its encoding."""
    return _ELEMENT.findall(text)


def sizes_of(kind: str) -> list[int | None]:
    """Return the shape of a tensor type, with None for each dynamic size."""
    found = _SIZES.search(kind)
    words = re.findall(r"\d+|\?", found[0]) if found else []
    return [None if word == "?" else int(word) for word in words]


def with_shape(kind: str, shape: tuple[int, ...]) -> str:
    """Return the tensor type with these static sizes."""
    sizes = iter(shape)
    return _SIZES.sub(lambda found: re.sub(r"\d+|\?", lambda _: str(next(sizes)), found[0]), kind)


def resized(text: str, sizes: dict[int, int]) -> str:
    """Change sizes in every tensor type, and where slices and reshapes spell them out."""

    def change(part: str) -> str:
        return re.sub(r"(?<![%\d_#])\d+", lambda size: str(sizes.get(int(size[0]), size[0])), part)

    text = _SIZES.sub(lambda found: change(found[0]), text)
    text = re.sub(r"(?<=stablehlo\.slice )\S+ \[[^\]]*\]", lambda found: change(found[0]), text)
    spelt = r"(output_shape |_slice [^\[\n]*\[[^\]]*\] )(\[[^\]]*\])"
    return re.sub(spelt, lambda found: found[1] + change(found[2]), text)
