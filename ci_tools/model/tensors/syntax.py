"""iree-run-module's value syntax, read strictly: what it would silently misread is an error."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, cast

from ci_tools.model.case import File, Value
from ci_tools.model.tensors.dtypes import (
    NAMES,
    TensorError,
    TensorType,
    bits_of,
    is_integer,
    numpy_dtype,
)

IGNORED = ("(ignored)", "(null)")
_FROM_FILE = re.compile(r"(?:([^=@+]*)=\s*)?([@+*])(.+)", re.DOTALL)
_NAMED = re.compile(r"(.+?\.(?:npz|safetensors)(?:\?[^:]*)?)(?::(.+))?", re.I)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INTEGER = re.compile(r"([-+]?)(0x[0-9a-f]{1,32}|0[0-7]{0,32}|[1-9]\d{0,32})", re.I | re.ASCII)
_SMALLEST_MAXIMUM = 240  # of the float types, so that most numbers need no NumPy
_BOOLEANS = {"0": 0, "00": 0, "false": 0, "1": 1, "01": 1, "true": 1}


@dataclass(frozen=True)
class Inline:
    """A value that is spelt out. One element fills the tensor; no type means a primitive."""

    type: TensorType | None
    elements: tuple[int | float, ...] | bytes


def parse_value(text: str, to_file: Callable[[str], File]) -> Value:
    """Checks a value, and splits off the path or URL that it names."""
    text = text.strip()
    match = _FROM_FILE.fullmatch(text)
    if not match or _is_inline(match):
        if text not in IGNORED:
            parse_inline(text)
        return Value(text)
    kind, mode, name = (match[1] or "").strip(), match[2], match[3].strip()
    if kind:
        TensorType.parse(kind.removeprefix("&"))
    tensor = None
    if named := _NAMED.fullmatch(name):
        name, tensor = named[1], named[2] and named[2].strip()
    if tensor and mode != "@":
        raise TensorError(f"{mode} reads on through a file, so it takes no name. Use @.")
    return Value(kind, to_file(name), cast(Literal["@", "+", "*"], mode), tensor)


def holds_named_tensors(path_or_url: str) -> bool:
    return bool(_NAMED.fullmatch(path_or_url))


def _is_inline(match: re.Match[str]) -> bool:
    """`+5`, `2xf32=+1 +2` and `*16=...` start like file references."""
    if match[2] == "*":
        return bool(re.match(r"\d+=", match[3]))
    return match[2] == "+" and bool(_FLOAT.fullmatch(re.split(r"[\s,]", match[3])[0]))


@lru_cache(maxsize=64)  # a case's values are read at each of its stages
def parse_inline(text: str) -> Inline:
    is_empty_tensor = text.removeprefix("0x") in NAMES  # 0xf32 is not a number in hex
    if "=" not in text and _INTEGER.fullmatch(text) and not is_empty_tensor:
        return Inline(None, (_integer(text, "i64"),))
    if "=" not in text and _FLOAT.fullmatch(text):
        return Inline(None, (float(text),))
    type_text, _, content = text.removeprefix("&").partition("=")
    kind = TensorType.parse(type_text)
    words = re.findall(r"[^\s,\[\]]+", content)
    if not words:
        return Inline(kind, (0,))
    if kind.dtype.startswith(("c", "*")):
        return Inline(kind, _hexadecimal("".join(words), kind))
    if len(words) not in (1, kind.size):
        problem = f"{kind} has {kind.size:,} elements, but {len(words):,} are given"
        raise TensorError(f"{problem}. Give all of them, or one to fill it with.")
    return Inline(kind, tuple(parse_number(word, kind.dtype) for word in words))


def parse_number(word: str, dtype: str) -> int | float:
    """Refuses one that the type cannot hold."""
    return _integer(word, dtype) if is_integer(dtype) else _float(word, dtype)


def _float(word: str, dtype: str) -> float:
    if not _FLOAT.fullmatch(word):
        raise TensorError(f"{word[:40]!r} is not a number of type {dtype}. Write it like -1.5e-3.")
    number = float(word)
    # Rounded to NaN or infinity, an expected value would pass the very overflow it should catch.
    if abs(number) > _SMALLEST_MAXIMUM and not _fits(
        number, dtype, is_infinity="i" in word.lower()
    ):
        raise TensorError(
            f"{word[:40]} does not fit {dtype}. Use a smaller number or a wider type."
        )
    return number


def _fits(number: float, dtype: str, *, is_infinity: bool) -> bool:
    import numpy as np

    with np.errstate(over="ignore"):
        held = float(np.array(number, numpy_dtype(dtype)))
    return math.isinf(held) if is_infinity else math.isfinite(held)


def _integer(word: str, dtype: str) -> int:
    if dtype == "i1":
        if word.lower() not in _BOOLEANS:
            raise TensorError(f"{word[:40]!r} is not an i1. Write 0 or 1.")
        return _BOOLEANS[word.lower()]
    match = _INTEGER.fullmatch(word)
    if not match:
        raise TensorError(f"{word[:40]!r} is not an {dtype}. Write a whole number.")
    digits = match[2].lower()
    number = int(match[1] + digits, 16 if "x" in digits else 8 if digits[0] == "0" else 10)
    bits = bits_of(dtype)
    lowest = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    highest = 2 ** (bits - 1 if dtype.startswith("s") else bits) - 1
    if not lowest <= number <= highest:
        raise TensorError(
            f"{word} does not fit {dtype}. Use {lowest} to {highest}, or a wider type."
        )
    return number - 2**bits if dtype.startswith("i") and number >= 2 ** (bits - 1) else number


def _hexadecimal(digits: str, kind: TensorType) -> bytes:
    if len(digits) != 2 * kind.byte_count or not re.fullmatch(r"[0-9a-fA-F]*", digits):
        raise TensorError(f"{kind} is spelt as {kind.byte_count} bytes in hex. Or use a .npy file.")
    return bytes.fromhex(digits)
