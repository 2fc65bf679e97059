"""A thread pool that makes do with the threads that it can get."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[], None]]  # a future, and the call that settles it


class Workers(Executor):
    """Near a limit on processes it has fewer threads; with none, `submit` does the work itself.

    The standard pool raises there, with the task queued and its future lost.
    """

    def __init__(self, most: int, name: str = "worker") -> None:
        self._most, self._name = most, name
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._idle = threading.Semaphore(0)
        self._is_shut = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        # The copied context keeps the work, and the future's callbacks, in this cancel scope.
        task = (future, partial(copy_context().run, _settle, future, partial(fn, *args, **kwargs)))
        with self._lock:
            if self._is_shut:
                raise RuntimeError("the pool is shut down")
            if not self._idle.acquire(blocking=False) and len(self._threads) < self._most:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                with suppress(RuntimeError):
                    thread.start()
                    self._threads.append(thread)
            if self._threads:
                self._tasks.put(task)
                return future
        task[1]()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
        with suppress(queue.Empty):
            while cancel_futures:
                if task := self._tasks.get_nowait():
                    task[0].cancel()
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _serve(self) -> None:
        while task := self._tasks.get():
            task[1]()
            del task  # its result may be large
            self._idle.release()


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
