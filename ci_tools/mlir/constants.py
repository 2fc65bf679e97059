"""Reads the data of constants, and crops it so that it still fits when sizes shrink."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import Type, numpy_type, read_type, sizes_of, width_of
from ci_tools.model.tensors.tensor import Array

_CONSTANT = re.compile(
    r'(?:dense_resource<(?P<name>[^>]*)>|dense<(?P<data>"0x\w*"|\[[^<>]*\])>)'
    r" : (?P<type>tensor<(?:\d+x)+)"
)
_ALIGNMENT_BYTES = 4  # that open a resource's blob
_LITERAL = re.compile(
    rf"""parameter\.named<(?:(?P<scope>{mlir.STRING})::)?(?P<key>{mlir.STRING})
    | dense_resource<(?P<resource>[^>]*)> | dense<"0x(?P<hex>[^"]*)"> | dense<(?P<list>[^>]*)>
    | \#util\.byte_pattern<(?P<byte>\d+)> | (?P<unset>\#util\.uninitialized)
    | (?:constant|[=}}])\ (?P<scalar>true|false|-?\d[\w.+-]*|\[[^\]]*\])(?=\ :|$)""",
    re.VERBOSE,
)


class ParameterName(NamedTuple):
    """The name of a tensor that is kept in a file of weights."""

    scope: str
    key: str


def read_constant(
    operation: Operation, resources: Mapping[str, str]
) -> tuple[Type, Array | ParameterName | None]:
    """Return the type and the value of a constant or a global. It is None if uninitialised."""
    text = operation.text
    found = _LITERAL.search(text)
    if found and found["scalar"] in ("true", "false"):
        return Type("i1"), np.asarray(found["scalar"] == "true")
    kind = read_type(text.rpartition(" : ")[2].partition(" -> ")[0])
    if not found and " = " in mlir.split_list(text, " : ")[0].rpartition("}")[2]:
        raise UnreadableError("its value has an unknown form")
    if not found:
        return kind, _shaped(np.zeros(1, numpy_type(kind.element)), kind)
    if found["unset"]:
        return kind, None
    if found["key"]:
        return kind, ParameterName((found["scope"] or "")[1:-1], found["key"][1:-1])
    if found["resource"]:
        if found["resource"] not in resources:
            raise UnreadableError("its data was left out of the file")
        blob = bytes.fromhex(resources[found["resource"]][3:-1])
        return kind, from_bytes(np.frombuffer(blob, "uint8", offset=_ALIGNMENT_BYTES), kind)
    if found["hex"]:
        return kind, from_bytes(np.frombuffer(bytes.fromhex(found["hex"]), "uint8"), kind)
    if found["byte"]:
        size = numpy_type(kind.element).itemsize
        return kind, from_bytes(np.full(size, int(found["byte"]), "uint8"), kind)
    words = re.findall(r"[\w.+-]+", found["list"] or found["scalar"] or "")
    return kind, _shaped(_numbers(words, kind.element), kind)


def literal_attributes(operation: Operation, resources: Mapping[str, str]) -> dict[str, Any]:
    """Read an operation's attributes that are numbers, strings, tensors, or lists of those."""

    def literal(text: str) -> Any:
        if text.startswith('"'):
            return text[1:-1]
        if text.startswith("["):
            return [literal(item) for item in mlir.split_list(text[1:-1])]
        kind, value = read_constant(Operation(f"constant {text}"), resources)
        if not isinstance(value, np.ndarray):
            raise UnreadableError(f"{operation.name} has an attribute with no value")
        return value if kind.is_tensor else value.item()

    return {key: literal(text) for key, text in operation.attributes.items()}


def from_bytes(raw: Array, kind: Type) -> Array:
    """Read bytes as a tensor. Their number tells whether elements of under 8 bits are packed."""
    count, bits = math.prod(size or 0 for size in kind.shape), width_of(kind.element)
    if bits < 8 and raw.size != count and raw.size == -(-count * bits // 8):
        fields = np.unpackbits(raw, count=count * bits, bitorder="little").reshape(count, bits)
        raw = np.packbits(fields, axis=1, bitorder="little").ravel()
    if kind.element == "i1":
        return _shaped(raw != 0, kind)
    if bits < 8 and kind.element.startswith("i"):
        raw = (raw << (8 - bits)).view("int8") >> (8 - bits)
    return _shaped(raw.view(numpy_type(kind.element)), kind)


def _shaped(flat: Array, kind: Type) -> Array:
    shape = [size or 0 for size in kind.shape]
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def _numbers(words: Sequence[str], element: str) -> Array:
    dtype = numpy_type(element)
    if element.startswith("i"):
        whole = [int({"true": "1", "false": "0"}.get(word, word)) % 2**64 for word in words]
        spare = 64 - width_of(element)
        return np.asarray((np.array(whole, "uint64").view("int64") << spare) >> spare, dtype)
    if element.startswith("c"):
        return np.asarray(_numbers(words, f"f{width_of(element) // 2}").view(dtype))
    numbers = np.array([0 if "x" in word else float(word) for word in words]).astype(dtype)
    for index, word in enumerate(words):
        if "x" in word:  # the bits of an infinity or a NaN
            numbers.view(f"uint{8 * dtype.itemsize}")[index] = int(word, 16)
    return numbers


def cropped_constants(
    texts: Sequence[str], resources: Mapping[str, str], sizes: Mapping[int, int]
) -> tuple[list[str], dict[str, str]]:
    """Crop the constants in the texts and the resources, and leave their types as they are.

    The compiler does not check a blob against its type, so one that cannot be cropped raises.
    """
    blobs: dict[str, str] = {}

    def crop(found: re.Match[str]) -> str:
        old = [size or 0 for size in sizes_of(found["type"])]
        new = [sizes.get(size, size) for size in old]
        name, data = found["name"], found["data"]
        if name in resources:
            blob = _cropped_hex(resources[name], old, new, _ALIGNMENT_BYTES)
            if blobs.setdefault(name, blob) != blob:
                raise UnreadableError(f"the resource {name} is used with several shapes")
        elif data:
            data = _cropped_hex(data, old, new) if data[0] == '"' else _cropped_list(data, new)
            return f"dense<{data}> : {found['type']}"
        return found[0]

    return [_CONSTANT.sub(crop, text) for text in texts], {**resources, **blobs}


def _cropped_hex(quoted: str, old: list[int], new: list[int], header: int = 0) -> str:
    if old == new:
        return quoted
    raw = bytes.fromhex(quoted[3:-1])
    data = np.frombuffer(raw, "uint8", offset=header)
    if not data.size or data.size % (math.prod(old) or data.size + 1):
        raise UnreadableError("a constant's elements are not whole bytes")
    kept = data.reshape(*old, -1)[tuple(map(slice, new))]
    return f'"0x{(raw[:header] + kept.tobytes()).hex().upper()}"'


def _cropped_list(text: str, shape: list[int]) -> str:
    if not shape:
        return text
    items = mlir.split_list(text[1:-1])[: shape[0]]
    return f"[{', '.join(_cropped_list(item, shape[1:]) for item in items)}]"
