"""Saves a PyTorch module that lives in this process as a `source: {torch: ...}`.

Other processes export and judge it. The user's own code is pickled with it, and not imported there:
its file may be a test, may have been edited since its import, or may not exist, as in a notebook.
"""

import copyreg
import functools
import inspect
import linecache
import marshal
import os
import pkgutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ci_tools.run.child.calls import MistakeError
from ci_tools.run.child.reads import is_own
from ci_tools.util.errors import InfrastructureError, UsageError
from ci_tools.util.files import key_of
from ci_tools.util.packages import installed_version

_PICKLE = "module.pt"
_LOADER = "iree_ci_module.py"  # so named that it hides none of the user's modules
_LOADER_TEXT = '''\
"""Loads the module that `api.check` was given."""

import sys
from pathlib import Path

import torch
from torch.utils import _pytree as pytree


def load():
    sys.path[:0] = {paths!r}
    torch.set_default_dtype({dtype})
    saved = Path(__file__).with_name({pickle!r})
    example, containers = torch.load(saved, map_location="cpu", weights_only=False)
    for kind, flatten, unflatten, with_keys in containers:
        if kind not in pytree.SUPPORTED_NODES:
            pytree.register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=with_keys)
    return example
'''
_CACHED_FUNCTION = type(functools.cache(len))
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of what it pickles by value


def is_module(model: object) -> bool:
    """Tell whether it is a torch.nn.Module, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def save_module(module: Any, inputs: Any, dynamic_shapes: Any, folder: Path) -> dict[str, Any]:
    """Write the module and its inputs into the folder, and return the keys of their case."""
    if not installed_version("cloudpickle"):
        fix = "Install iree-ci with its [torch] extra, or `pip install cloudpickle`."
        raise InfrastructureError(f"checking a module needs the cloudpickle package. {fix}")
    import torch
    from torch.utils import _pytree as pytree

    from ci_tools.run.child.torch_model import refuse_torchscript

    module = getattr(module, "_orig_mod", module)  # without any torch.compile
    name = type(module).__name__
    try:
        refuse_torchscript(module)
    except MistakeError as error:
        raise UsageError(f"{error}.") from None
    try:
        inputs = pytree.tree_map_only(np.ndarray, lambda x: torch.from_numpy(x.copy()), inputs)
    except (TypeError, ValueError) as error:
        raise UsageError(f"inputs: {error}") from None
    # Importing would have registered these, such as a dataclass of inputs.
    kinds = {type(node) for node in _nodes_of(inputs)}
    containers = [tuple(node) for kind, node in pytree.SUPPORTED_NODES.items() if kind in kinds]
    try:
        _save(((module, inputs, dynamic_shapes), containers), folder)
    except OSError:
        raise
    except Exception as error:  # an object's own __reduce__ may raise anything
        fix = 'Leave that out, or name a function that builds it: `source: {torch: "FILE:NAME"}`.'
        raise UsageError(f"{name} or its inputs cannot be pickled: {error}. {fix}") from None
    paths = [os.path.abspath(path) for path in sys.path]  # noqa: PTH100
    text = _LOADER_TEXT.format(paths=paths, dtype=torch.get_default_dtype(), pickle=_PICKLE)
    (folder / _LOADER).write_text(text)
    return {"id": name, "source": {"torch": f"{_LOADER}:load"}}


def _nodes_of(inputs: Any) -> list[Any]:
    from torch.utils import _pytree as pytree

    nodes: list[Any] = []
    pytree.tree_leaves(inputs, is_leaf=nodes.append)
    return nodes


def _save(value: Any, folder: Path) -> None:
    import cloudpickle
    import torch

    own = _own_modules()
    own_names = {"__main__", *(module.__name__ for module in own)}
    importable = _importable_objects(own)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, CodeType):  # cloudpickle would drop the name of its file
                return marshal.loads, (marshal.dumps(_with_source_file(item, folder)),)
            if isinstance(item, _CACHED_FUNCTION) and item.__module__ in own_names:
                return functools.cache, (item.__wrapped__,)  # or else it would be imported
            if is_module(item) and torch.nn.utils.parametrize.is_parametrized(item):
                # Such as with weight_norm. It refuses, as plain pickle could not find its class.
                return copyreg.__newobj__, (type(item),), vars(item)  # type: ignore[attr-defined]
            if id(item) in importable and not isinstance(item, torch.nn.Module | torch.Tensor):
                try:
                    cloudpickle.dumps(item)
                except Exception:  # such as a lock or a custom operation
                    return pkgutil.resolve_name, (importable[id(item)],)
            return super().reducer_override(item)

    pickling = SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
    with _by_value(own):
        torch.save(value, folder / _PICKLE, pickling, cloudpickle.DEFAULT_PROTOCOL)


def _importable_objects(modules: Iterable[ModuleType]) -> dict[int, str]:
    """Return MODULE:NAME by id for their globals, apart from code."""
    # A file that is running now would call `check` again when imported.
    running = {frame.filename for frame in inspect.stack(context=0)}
    return {
        id(item): f"{module.__name__}:{name}"
        for module in modules
        if module.__name__ != "__main__" and module.__file__ not in running
        for name, item in list(vars(module).items())
        if not issubclass(type(item), type | FunctionType | ModuleType)
    }


def _own_modules() -> list[ModuleType]:
    """Return the imported modules that are neither installed nor part of a native package."""
    files = {
        module: str(vars(module).get("__file__"))
        for name, module in list(sys.modules.items())
        if inspect.ismodule(module) and vars(module).get("__name__") == name
    }
    packages = {module: module.__name__.partition(".")[0] for module in files}
    native = {packages[one] for one in files if files[one].endswith(tuple(EXTENSION_SUFFIXES))}
    return [one for one in files if is_own(files[one]) and packages[one] not in native]


@contextmanager
def _by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    import cloudpickle

    with _REGISTRY_LOCK:
        listed = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in modules if module.__name__ not in listed]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


def _with_source_file(code: CodeType, folder: Path) -> CodeType:
    """Give the code of a notebook's cell a file, so that a failure can show its line."""
    if os.path.isfile(code.co_filename) or not (lines := linecache.getlines(code.co_filename)):  # noqa: PTH113
        return code
    path = folder / f"cell_{key_of(lines)[:8]}.py"
    path.write_text("".join(lines))
    inner = (
        _with_source_file(part, folder) if isinstance(part, CodeType) else part
        for part in code.co_consts
    )
    return code.replace(co_filename=str(path), co_consts=tuple(inner))
