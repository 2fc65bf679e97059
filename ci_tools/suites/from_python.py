"""Writes a suite of one case from Python's own objects, so that every command can take it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ci_tools.model.case import label_of
from ci_tools.model.tensors.dtypes import TensorError, fits_npy
from ci_tools.model.tensors.tensor import Array, Tensor, write_raw
from ci_tools.model.tensors.values import parse_value
from ci_tools.suites.resolve import LoadContext, file_at
from ci_tools.suites.yaml.loader import load_yaml_suite
from ci_tools.toolchain.cache.artifacts import is_url
from ci_tools.util.errors import BadFileError, UsageError, readable
from ci_tools.util.text import shorten


def write_suite(folder: Path, keys: Mapping[str, Any]) -> Path:
    """Write the suite and its tensors into the folder. `keys` are its case's; None is left out."""
    case = {key: value for key, value in keys.items() if value is not None}
    for key in ("inputs", "expect"):
        if key in case:
            case[key] = _values(key, case[key], folder)
    if "weights" in case:
        case["weights"] = _with_absolute_paths(case["weights"])
    suite = {"name": "check", "cases": [msgspec.to_builtins(case, enc_hook=_as_builtin)]}
    path = folder / "suite.yaml"
    path.write_text(yaml.safe_dump(suite, sort_keys=False).replace("${", "$${"))
    try:
        load_yaml_suite(path, LoadContext())
    except BadFileError as error:  # the caller never saw this file, so its lines are no help
        raise UsageError(error.problem) from None
    return path


def file_case(model: object, inputs: object) -> dict[str, Any]:
    """Return the keys of a case that calls the model in this file."""
    if not isinstance(model, str | os.PathLike):
        problem = f"{shorten(repr(model), 200)} cannot be checked"
        raise UsageError(f"{problem}. Give an .mlir or .onnx file, or a torch.nn.Module.")
    name = os.fspath(model)
    if not (is_url(name) or os.path.isfile(_absolute(name))):  # noqa: PTH113 (long names)
        raise UsageError(f"the model {shorten(name, 200)!r} is not a file. Check the path.")
    stem = readable(Path(name.partition("?")[0]).stem)
    return {"id": stem, "source": _absolute(name), "inputs": inputs}


def _values(key: str, given: object, folder: Path) -> list[Any]:
    if isinstance(given, Mapping) and not given.keys() & {"random", "path", "url"}:
        raise UsageError(f"the values of `{key}` have no names. Give a list, in their order.")
    values = []
    for index, item in enumerate(given if isinstance(given, list | tuple) else [given]):
        try:
            values.append(_value(item, folder / f"{key}_{index}"))
        except (TensorError, UsageError) as error:
            raise UsageError(f"{key}[{index}]: {error}") from None
    return values


def _value(item: Any, stem: Path) -> Any:
    """Return a value as a suite spells it. A tensor is saved as `stem`, with a suffix."""
    if isinstance(item, os.PathLike):
        item = f"@{os.fspath(item)}"
    if isinstance(item, str):
        value = parse_value(item, lambda name: file_at(name, Path.cwd()))
        if value.file is None:
            return str(item)
        kind, name = value.text and f"{value.text}=", f":{value.name}" if value.name else ""
        return f"{kind}{value.mode}{label_of(value.file)}{name}"
    if isinstance(item, Mapping):
        return _with_absolute_paths(item, is_path=False)
    if hasattr(item, "__array__"):
        tensor = Tensor.of(_as_array(item))
        if _is_plain_zeros(tensor):
            return f"{tensor.type}=0"  # in a file, a judge would take these zeros for real data
        if fits_npy(tensor.dtype):
            np.save(stem.with_suffix(".npy"), tensor.array)
            return f"@{stem.name}.npy"
        write_raw(tensor, stem.with_suffix(".bin"))
        return f"{tensor.type}=@{stem.name}.bin"
    if isinstance(item, int | float):
        return str(int(item) if isinstance(item, bool) else item)
    problem = f"a value of type {type(item).__name__} has no element type"
    raise UsageError(f'{problem}. Give an array, a tensor, or text such as "2xf32=1 2".')


def _is_plain_zeros(tensor: Tensor) -> bool:
    array = tensor.array
    can_be_spelt = array.size > 0 and (array.dtype.kind in "biuf" or tensor.dtype == "bf16")
    return can_be_spelt and not (array.any() or np.signbit(array).any())


def _as_array(item: Any) -> Array:
    if not hasattr(item, "detach"):
        return np.asarray(item)
    import ml_dtypes

    # PyTorch gives NumPy no bf16 or fp8, but f32 holds both exactly.
    narrow = getattr(ml_dtypes, str(item.dtype).removeprefix("torch."), None)
    try:
        array: Array = (item.float() if narrow else item).numpy(force=True)
    except (TypeError, RuntimeError) as error:  # a sparse, quantised or meta tensor
        raise UsageError(f"this tensor has no plain data: {error}") from None
    return array.astype(narrow) if narrow else array


def _with_absolute_paths(entry: Any, *, is_path: bool = True) -> Any:
    """Start an entry's paths at the working directory, since the suite lies elsewhere."""
    if isinstance(entry, Mapping):
        has_keys = not is_path or entry.keys() & {"path", "url", "random", "written"}
        return {
            key: _with_absolute_paths(part) if key in ("path", "of") or not has_keys else part
            for key, part in entry.items()
        }
    if isinstance(entry, list | tuple):
        return [_with_absolute_paths(part) for part in entry]
    return _absolute(os.fspath(entry)) if isinstance(entry, str | os.PathLike) else entry


def _absolute(name: str) -> str:
    return label_of(file_at(name, Path.cwd()))


def _as_builtin(item: object) -> object:
    if isinstance(item, np.generic):
        return item.item()
    raise UsageError(f"a suite's key cannot hold {item!r}. Give text or a number.")
