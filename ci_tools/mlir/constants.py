"""Crops the data of constants, so that it still fits their types when sizes shrink."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import sizes_of

_CONSTANT = re.compile(
    r'(?:dense_resource<(?P<name>[^>]*)>|dense<(?P<data>"0x\w*"|\[[^<>]*\])>)'
    r" : (?P<type>tensor<(?:\d+x)+)"
)
_ALIGNMENT_BYTES = 4  # that open a resource's blob


def cropped_constants(
    texts: Sequence[str], resources: Mapping[str, str], sizes: Mapping[int, int]
) -> tuple[list[str], dict[str, str]]:
    """The texts, with their types left as they are, and the resources.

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
