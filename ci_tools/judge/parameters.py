"""Finds a program's parameters in its files of weights, which are mapped and never loaded whole."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ci_tools.mlir.constants import Parameter, from_bytes
from ci_tools.mlir.types import Type, numpy_type
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.irpa import read_irpa
from ci_tools.model.tensors.named import NamedTensors
from ci_tools.model.tensors.tensor import Array


class Parameters:
    """The files of weights, each with its scope. A file is opened when it is first needed."""

    def __init__(self, files: Sequence[tuple[str | None, Path]] = ()) -> None:
        self._files = files
        self._opened: dict[Path, NamedTensors | dict[str, Array]] = {}

    def read(self, parameter: Parameter, kind: Type) -> Array | None:
        """Return a parameter as the type that the program gives it, or None if no file has it."""
        for scope, path in self._files:
            if (scope or "") != parameter.scope:
                continue
            try:
                if (raw := self._bytes(path, parameter.key)) is not None:
                    if raw.ndim == 2:  # a splat, of which one element is enough
                        size = numpy_type(kind.element).itemsize
                        raw = np.resize(raw[0], size) if raw.shape[1] <= size else raw.ravel()
                    return from_bytes(raw, kind)
            except (ValueError, struct.error) as error:
                problem = f"{parameter.key} cannot be read from {path.name} ({error})"
                raise TensorError(f"{problem}. Give a whole .irpa or .safetensors file.") from error
        return None

    def _bytes(self, path: Path, key: str) -> Array | None:
        if path not in self._opened:
            is_named = path.suffix == ".safetensors"
            self._opened[path] = NamedTensors(path, path.name) if is_named else read_irpa(path)
        opened = self._opened[path]
        if isinstance(opened, dict):
            return opened.get(key)
        return opened.read(key).array.reshape(-1).view("uint8") if key in opened.names else None
