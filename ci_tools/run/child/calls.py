"""Makes a case's calls on a Python function, and saves what they give."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


class MistakeError(Exception):
    """The user's code is not of the form that is needed. A traceback would not help."""


def methods_of(target: Any) -> Callable[[Any], Any]:
    """Return a lookup of what in a reference stands for each function of the module."""
    instance = target() if isinstance(target, type) else target

    def method(function: Any) -> Any:
        is_routine = inspect.isroutine(instance)
        found = instance if is_routine or not function else getattr(instance, function, instance)
        if not callable(found):
            raise MistakeError(
                f"{type(instance).__name__} has no method {function or '__call__'}. Add it"
            )
        return found

    return method


def make_calls(method: Callable[[Any], Any], request: dict[str, Any], out: Path) -> None:
    """Save the results, and each value that was written in place or replaced by a result."""
    import numpy as np

    files = {name: out.with_name(file) for name, file in request["values"].items()}
    given = {name: np.load(file) for name, file in files.items()}
    values, saved, named = dict(given), {}, {}
    for place, step in enumerate(request["steps"]):
        function = method(step["function"])
        for _ in range(step["repeat"]):
            returned = function(
                *(values[given] if isinstance(given, str) else given for given in step["inputs"])
            )
            results = [as_array(leaf) for leaf in _flattened(returned)]
            if len(results) < len(step["results"]):
                counts = f"{len(results)} results, and `results` names {len(step['results'])}"
                raise MistakeError(f"call {place} gives {counts}. Return them all")
            values.update(zip(step["results"], results))  # noqa: B905 (Python 3.9)
        saved.update({f"result {place} {at}": result.copy() for at, result in enumerate(results)})
        named.update({name: f"result {place} {at}" for at, name in enumerate(step["results"])})
    for name, result in named.items():
        if values[name].tobytes() != saved[result].tobytes():
            saved[f"written {name}"] = values[name]
    for name, array in given.items():
        if array.tobytes() != np.load(files[name]).tobytes():
            saved[f"written {name}"] = values[name]
        elif values[name] is not array:
            saved[f"replaced {name}"] = values[name]
    np.savez(out, **saved)


def _flattened(returned: Any) -> list[Any]:
    """List nested results in the order in which an exporter lays them out."""
    if isinstance(returned, Mapping):
        returned = tuple(returned.values())
    if isinstance(returned, (tuple, list)):
        return [leaf for part in returned for leaf in _flattened(part)]
    return [] if returned is None else [returned]


def as_array(result: Any) -> Any:
    """Copy a result into an array, since the reference may write to the same memory again."""
    import numpy as np

    if hasattr(result, "detach"):  # PyTorch's, which NumPy cannot take in bf16 or fp8
        result = result.detach().cpu()
        result = (
            result.float() if result.is_floating_point() and result.element_size() < 4 else result
        )
        result = result.numpy()
    array = np.array(result)
    if "float8" in array.dtype.name or array.dtype.name == "bfloat16":
        return array.astype("float32")
    if array.dtype.kind not in "biufc":
        raise MistakeError(f"it returned a {type(result).__name__}. Return arrays of numbers")
    return array
