"""Cancel scopes, which stop every wait, download, child process and long computation inside them.

Scopes nest, and cancelling one cancels those inside it. A signal cancels the outermost. Work that
is given to `Workers` stays in the scope that gave it.
"""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ci_tools.util.errors import CancelledError

_POLL_SECONDS = 0.05

OnStep = Callable[[int, int], None]  # done, total. It may raise to stop the work
_on_step: ContextVar[OnStep | None] = ContextVar("on_step", default=None)


@dataclass
class Scope:
    """It takes no lock, since a signal handler cancels it."""

    parent: "Scope | None" = None
    deadline: float = math.inf  # on the monotonic clock

    def cancel(self) -> None:
        self.deadline = -math.inf

    @property
    def is_cancelled(self) -> bool:
        return time.monotonic() >= self.deadline or bool(self.parent and self.parent.is_cancelled)


_PROCESS = Scope()
_current = ContextVar("scope", default=_PROCESS)
_is_deferred = ContextVar("is_deferred", default=False)


@contextmanager
def scope(seconds: float = math.inf) -> Iterator[Scope]:
    """Run the block in a new scope, which cancels itself after that many seconds."""
    inner = Scope(_current.get(), time.monotonic() + seconds)
    token = _current.set(inner)
    try:
        yield inner
    finally:
        _current.reset(token)


@contextmanager
def move_on_after(seconds: float) -> Iterator[Scope]:
    """Cut the block off after that many seconds, and go on after it. An interrupt still raises."""
    outer = _current.get()
    with scope(seconds) as inner:
        try:
            yield inner
        except CancelledError:
            if outer.is_cancelled or not inner.is_cancelled:
                raise


def install_signal_handlers() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _on_signal)


def _on_signal(*_: object) -> None:
    is_repeated = _PROCESS.is_cancelled
    _PROCESS.cancel()
    if not _is_deferred.get() and not is_repeated:
        raise CancelledError


@contextmanager
def deferred() -> Iterator[None]:
    """Keep a signal from raising inside the block, so that it can finish writing a record."""
    token = _is_deferred.set(True)
    try:
        yield
    finally:
        _is_deferred.reset(token)


def is_requested() -> bool:
    return _current.get().is_cancelled


def check() -> None:
    if is_requested():
        raise CancelledError


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while not is_requested() and (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
    check()


@contextmanager
def following(on_step: OnStep) -> Iterator[None]:
    """Call `on_step` for each `step` that this thread takes inside the block."""
    token = _on_step.set(on_step)
    try:
        yield
    finally:
        _on_step.reset(token)


def step(done: int, total: int) -> None:
    check()
    if on_step := _on_step.get():
        on_step(done, total)
