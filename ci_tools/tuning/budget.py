"""The budget of a tuning, which cuts work off and does not only ask it to end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ci_tools.toolchain.worker.pool import POOL
from ci_tools.util import cancel


class Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._started = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @contextmanager
    def until(self, moment: float) -> Iterator[None]:
        """Once that much is spent, kills the block's processes and goes on after the block."""
        with cancel.move_on_after(min(moment, self.seconds) - self.spent) as scope:
            yield
        if scope.is_cancelled:
            POOL.close_idle()  # one may be in the middle of an answer
