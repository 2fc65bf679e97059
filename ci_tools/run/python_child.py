"""Runs a user's Python reference: `python python_child.py FOLDER`, in the user's own environment.

It needs NumPy alone, and imports nothing of ours. FOLDER holds request.json and the inputs, and
gets outputs.npz and answer.json.
"""

import importlib.util
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


class MistakeError(Exception):
    """The reference is not of the form that is needed. A traceback would not help."""


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text())
    answer: dict[str, Any]
    try:
        _make_calls(_load(Path(request["file"]), request["name"]), request, folder)
        answer = {"imported": _modules_below(Path(request["file"]).parent)}
    except MistakeError as error:
        answer = {"problem": str(error)}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == request["file"]]
        lines += [error.lineno] if isinstance(error, SyntaxError) else []
        answer = {
            "problem": f"{type(error).__name__}: {error}",
            "line": lines[-1] if lines else None,
        }
    (folder / "answer.json").write_text(json.dumps(answer))


def _load(file: Path, name: str) -> Callable[[Any], Any]:
    """Import the reference, and return a lookup of what stands for a function of the module."""
    sys.argv = [str(file)]
    sys.path.insert(0, str(file.parent))
    module = sys.modules[file.stem] = type(sys)(file.stem)
    module.__file__ = str(file)
    if importlib.util.find_spec("numpy") is None:
        raise MistakeError(f"{sys.executable} has no NumPy. Install it there")
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    if not hasattr(module, name):
        own = (key for key, value in vars(module).items() if inspect.getmodule(value) is module)
        raise MistakeError(
            f"{file.name} has no {name!r}. It defines: {', '.join(own) or 'nothing'}"
        )
    target = getattr(module, name)
    instance = target() if isinstance(target, type) else target

    def method(function: Any) -> Any:
        is_routine = inspect.isroutine(instance)
        found = instance if is_routine or not function else getattr(instance, function, instance)
        if not callable(found):
            raise MistakeError(f"{name} has no method {function or '__call__'}. Add it")
        return found

    return method


def _make_calls(method: Callable[[Any], Any], request: dict[str, Any], folder: Path) -> None:
    """Save the results, and each value that was written in place or replaced by a result."""
    import numpy as np

    files = {name: folder / file for name, file in request["values"].items()}
    given = {name: np.load(file) for name, file in files.items()}
    values, saved, named = dict(given), {}, {}
    for place, step in enumerate(request["steps"]):
        function = method(step["function"])
        for _ in range(step["repeat"]):
            returned = function(
                *(values[given] if isinstance(given, str) else given for given in step["inputs"])
            )
            results = [_as_array(leaf) for leaf in _flattened(returned)]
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
    np.savez(folder / "outputs.npz", **saved)


def _flattened(returned: Any) -> list[Any]:
    """List nested results in the order in which an exporter lays them out."""
    if isinstance(returned, Mapping):
        returned = tuple(returned.values())
    if isinstance(returned, (tuple, list)):
        return [leaf for part in returned for leaf in _flattened(part)]
    return [] if returned is None else [returned]


def _as_array(result: Any) -> Any:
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


def _modules_below(folder: Path) -> list[str]:
    """List the user's own imported files, so that `repro` can say which of them have changed."""
    modules = filter(inspect.ismodule, list(sys.modules.values()))
    names = {str(vars(module).get("__file__")) for module in modules} - {__file__}
    return sorted(
        name
        for name in names
        if name.startswith(f"{folder}/")
        and name.endswith(".py")
        and not name.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"))
        and Path(name).is_file()
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
