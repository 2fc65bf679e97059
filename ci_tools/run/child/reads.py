"""Watches what this process reads, so that an export is reused only while all that is unchanged."""

import ast
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = re.compile(r"/(site|dist)-packages(/|$)")
_VOLATILE = re.compile(r"^/(proc|sys|dev)/|/__pycache__(/|$)")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")


def is_own(path: str) -> bool:
    """Tell whether a file is the user's own Python code, and not an installed package's."""
    is_ours = path.startswith((_STANDARD_LIBRARY, f"{Path(__file__).parent}/"))
    is_source = path.startswith("/") and path.endswith(".py")
    return is_source and not (is_ours or _INSTALLED.search(path)) and Path(path).is_file()


def module_files() -> set[str]:
    modules = filter(inspect.ismodule, list(sys.modules.values()))
    names = (str(vars(module).get("__file__")) for module in modules)
    return {name for name in names if name.startswith("/")}


class Reads:
    """From its creation on, notes each path that is opened, looked for or listed."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = str(scratch)
        self._opened: set[str] = set()
        self._read: set[str] = set()  # in other ways, or only looked for
        self._listed = {path for path in sys.path if _INSTALLED.search(path)}
        self._written: set[str] = set()
        self._is_complete = True
        sys.addaudithook(self._on_event)
        sys.meta_path.insert(0, self)
        # Python reports neither a test for a file, nor a link, nor what native code opens.
        _watch(os, "stat", self._read.update)
        _watch(os, "readlink", self._read.update)
        with suppress(ImportError):
            _watch(__import__("safetensors"), "safe_open", self._on_open)

    def find_spec(self, name: str, folders: Any = None, _: Any = None, /) -> None:
        """Note each place where a new file of the user's would change what an import finds."""
        for folder in folders or sys.path:
            for stem in _absolute(Path(folder, name.rpartition(".")[2])):
                if not (_INSTALLED.search(stem) or stem.startswith(_STANDARD_LIBRARY)):
                    self._read.update((f"{stem}.py", f"{stem}/__init__.py"))

    def summary(self) -> dict[str, Any]:
        """Return the paths, and whether nothing else can have swayed the process."""
        sources = module_files()
        for source in filter(is_own, sources):  # for files that other native code may have read
            for node in ast.walk(ast.parse(Path(source).read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    with suppress(OSError, ValueError):
                        if (named := Path(source).parent / node.value).is_file():
                            sources = sources | {str(named)}

        read = self._lasting(self._read | self._opened | sources)
        listed = self._lasting(self._listed)
        return {"read": read, "listed": listed, "is_complete": self._is_complete}

    def _lasting(self, paths: set[str]) -> list[str]:
        kept = (path for path in paths - self._written if not _VOLATILE.search(path))
        return sorted(path for path in kept if not path.startswith(self._scratch))

    def _on_open(self, paths: set[str], flags: int = os.O_RDONLY) -> None:
        if flags & (os.O_WRONLY | os.O_CREAT):
            # What it writes is its own doing, unless it first read what an earlier run had written.
            self._is_complete &= not self._lasting(paths & self._opened)
            self._written |= paths
        else:  # even if it wrote the file, since a later run may find it there and only read it
            self._opened |= paths
            self._written -= paths

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._on_open(_absolute(arguments[0]), arguments[2])
        elif event in ("os.listdir", "os.scandir") and "importlib" not in _callers()[0]:
            self._listed |= _absolute(arguments[0] or ".")
        elif event == "socket.connect":  # what a hub's client fetches is then read from a file
            self._is_complete &= any("huggingface_hub" in caller for caller in _callers())
        elif event in _STARTS_A_PROGRAM:
            outside = (
                caller
                for caller in _callers()
                if _INSTALLED.search(caller) or not caller.startswith((_STANDARD_LIBRARY, "<"))
            )
            self._is_complete &= bool(_INSTALLED.search(next(outside, "")))


def _watch(module: Any, name: str, note: Callable[[set[str]], None]) -> None:
    function = getattr(module, name)

    def watched(*arguments: Any, **keywords: Any) -> Any:
        note(_absolute(next(iter((*arguments, *keywords.values())), None)))
        return function(*arguments, **keywords)

    setattr(module, name, watched)


def _absolute(path: object) -> set[str]:
    """Return the path in full, or nothing for a file descriptor."""
    if isinstance(path, (str, bytes, os.PathLike)):
        return {os.path.abspath(os.fsdecode(path))}  # noqa: PTH100 (`resolve` calls `os.stat`)
    return set()


def _callers() -> list[str]:
    """Return the files of the code that raised an audit event, from the innermost outwards."""
    frame, files = sys._getframe(1).f_back, []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return files
