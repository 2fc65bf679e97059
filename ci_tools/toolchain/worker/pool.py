"""Starts device workers, and keeps the idle ones for the next call on their device."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.locate import python_for
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.toolchain.worker import child
from ci_tools.util.process import WorkerProcess

_MOST_IDLE = 256
_MARGIN_SECONDS = 0.5  # a worker this near to leaving is not given more work
_BINDINGS = "_runtime.*.so"
_SAME_BUILD_SECONDS = 600


@dataclass(frozen=True)
class WorkerKind:
    """Calls of one kind may share a worker."""

    argv: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]
    device: str
    runtime: tuple[object, ...]  # changes when the bindings are built again
    idle_seconds: float


class CannotStartError(Exception):
    """Holds the last thing that the worker said."""


@lru_cache(maxsize=8)
def find_bindings(toolchain: Toolchain) -> Path | None:
    """Return the Python extension of the very runtime that iree-run-module is, if there is one.

    So a wrapper script has none, and nor has a tree whose tools were built again without it.
    """
    if (tool := toolchain.find("iree-run-module")) is None:
        return None
    tool = tool.resolve()
    if in_wheel := next(tool.parent.glob(_BINDINGS), None):
        return in_wheel
    in_tree = (tool.parents[1] / "runtime/bindings/python/iree/_runtime_libs").glob(_BINDINGS)
    oldest = tool.stat().st_mtime - _SAME_BUILD_SECONDS
    return next((path for path in in_tree if path.stat().st_mtime >= oldest), None)


class WorkerPool:
    """The workers of one run. Closing the idle ones ends them all, once no call is under way."""

    def __init__(self, cache: Cache, *, offline: bool) -> None:
        self._cache, self._offline = cache, offline
        self._pythons: dict[Path, tuple[str, tuple[Path, ...]]] = {}  # by the bindings
        self._lock = threading.Lock()
        self._idle: list[tuple[WorkerKind, WorkerProcess, float]] = []  # with when each will leave
        self._unusable: dict[WorkerKind, str] = {}  # and why

    def python_of(self, toolchain: Toolchain, bindings: Path) -> tuple[str, tuple[Path, ...]]:
        """Return the Python for a toolchain's workers, and the folders for its path."""
        if bindings not in self._pythons:
            python, libraries = python_for(
                bindings, toolchain.installation, self._cache, offline=self._offline
            )
            self._pythons[bindings] = python, (bindings.parents[2], *libraries)
        return self._pythons[bindings]

    @contextmanager
    def worker(self, kind: WorkerKind, timeout: float, *, fresh: bool) -> Iterator[WorkerProcess]:
        """Yield a worker that is the caller's alone. Closing it keeps it from being used again."""
        if fresh:
            self.close_idle(kind.device)
        worker = self.take(kind, timeout)
        try:
            yield worker
        finally:
            with self._lock:
                self._idle.append((kind, worker, time.monotonic() + kind.idle_seconds))

    def take(self, kind: WorkerKind, timeout: float) -> WorkerProcess:
        """Return an idle worker or a new one, which the pool then knows no more of."""
        return self._take(kind) or self._start(kind, timeout)

    def close_idle(self, device: str | None = None) -> None:
        """Close the idle workers of one device, or of all."""
        with self._lock:
            closing = [idle for idle in self._idle if device in (None, idle[0].device)]
            self._idle = [idle for idle in self._idle if idle not in closing]
        for _, worker, _ in closing:
            worker.close()

    def _take(self, kind: WorkerKind) -> WorkerProcess | None:
        with self._lock:
            for entry in list(self._idle):
                _, worker, leaves = entry
                is_spent = not worker.is_alive or leaves - time.monotonic() < _MARGIN_SECONDS
                if is_spent or len(self._idle) > _MOST_IDLE:
                    self._idle.remove(entry)
                    worker.close()
            if mine := next((idle for idle in reversed(self._idle) if idle[0] == kind), None):
                self._idle.remove(mine)
        return mine[1] if mine else None

    def _start(self, kind: WorkerKind, timeout: float) -> WorkerProcess:
        if kind in self._unusable:
            raise CannotStartError(self._unusable[kind])
        worker = WorkerProcess(kind.argv, dict(kind.environment), child.MARK)
        greeting, finished = worker.ask(b"", timeout)
        if greeting is None:
            why = finished.last_line or "it did not answer"
            # A device may come back. Bindings that do not fit will not.
            if any(
                sign in finished.stderr for sign in ("ImportError", "NotFoundError", "Attribute")
            ):
                self._unusable[kind] = why
            raise CannotStartError(why)
        return worker
