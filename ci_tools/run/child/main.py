"""Does one task on a user's Python file: calls a reference, or exports or runs a PyTorch module.

The folder that it is given holds request.json and any inputs. It gets the files that the task
makes, and answer.json.
"""

import inspect
import json
import sys
import traceback
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .calls import MistakeError, make_calls, methods_of
from .reads import Reads, is_own, module_files


def main(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text())
    file, task = Path(request["file"]), request["task"]
    answer: dict[str, Any] = {}
    definition: dict[str, Any] = {}  # the place of a problem that is on no line of the user's

    def load() -> Any:
        target = _load(file, request["name"])
        if inspect.isfunction(target) and is_own(target.__code__.co_filename):
            definition.update(file=target.__code__.co_filename, line=target.__code__.co_firstlineno)
        return target

    try:
        if task == "reference":
            if find_spec("numpy") is None:
                raise MistakeError(f"{sys.executable} has no NumPy. Install it there")
            make_calls(methods_of(load()), request, folder / "outputs.npz")
        elif task == "export":
            reads = Reads(folder)
            from .torch_export import export

            answer = export(load, folder)
            answer |= reads.summary()
        else:
            from .torch_judge import judge

            answer = judge(load, request, folder)
        answer["imported"] = sorted(filter(is_own, module_files()))
    except MistakeError as error:
        answer = {"problem": str(error)}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        answer = _failure(error)
    (folder / "answer.json").write_text(json.dumps(definition | answer))


def _load(file: Path, name: str) -> Any:
    """Import the file, as part of its package if it is in one, and return what it calls `name`."""
    cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        # Python would take stale bytecode for a file that was edited within the same second.
        if is_own(loader.path):
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return cached_code(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]
    root, packages = file.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    sys.argv = [str(file)]
    sys.path[:0] = dict.fromkeys([str(file.parent), str(root)])
    module = type(sys)(".".join([*packages, file.stem]))
    module.__file__, module.__package__ = str(file), ".".join(packages)
    if packages:
        import_module(module.__package__)
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    if not hasattr(module, name):
        own = (key for key, value in vars(module).items() if inspect.getmodule(value) is module)
        listed = ", ".join(own) or "nothing"
        raise MistakeError(f"it has no {name!r}. It defines: {listed}")
    return getattr(module, name)


def _failure(error: BaseException) -> dict[str, Any]:
    """Describe an exception by its first paragraph, and the last of the user's lines before it."""
    text = str(error.msg if isinstance(error, SyntaxError) else error).strip()
    first, _, rest = text.partition("\n\n")
    summary = " ".join(first.split())
    answer: dict[str, Any] = {"problem": f"{type(error).__name__}: {summary[:400]}"}
    if isinstance(error, ModuleNotFoundError):
        answer["missing"] = (error.name or "").partition(".")[0]
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames[-1:] if "/torch/" not in frame.filename]
    shown = traceback.format_list([one for one in frames if is_own(one.filename)] or last)
    if isinstance(error, SyntaxError):
        shown = traceback.format_exception_only(type(error), error)[:-1]
    answer["log"] = "".join(shown) + (text if summary[400:] else rest)
    cause: BaseException | None = error
    while cause and "line" not in answer:  # PyTorch wraps some errors in its own
        frames = traceback.extract_tb(cause.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(cause, SyntaxError) and cause.filename:
            places.append((cause.filename, cause.lineno))
        for file, line in places:
            if is_own(file):
                answer.update(file=file, line=line)
        cause = cause.__cause__ or cause.__context__
    return answer
