"""Shares a tuning's time among its steps, and cuts off a step that overruns."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ci_tools.util import cancel

_LEAST_FOR_PROOF, _MOST_FOR_PROOF = 0.2, 0.68  # shares of the whole budget
# Shares of the search's time, at which rounds end, a late round is cut off, and verifying is.
_ROUNDS, _LAST_ROUND, _VERIFYING = 0.62, 0.72, 1.05
_FINAL_TIMING = 0.12  # the share that timing the finalists gets, however late it starts


@dataclass(frozen=True)
class Schedule:
    """The deadlines of one search, in seconds since the tuning began."""

    rounds_end: float
    rounds_cutoff: float
    verifying_cutoff: float
    end: float
    least_for_final_timing: float  # a duration


class TimeBudget:
    """The seconds that a tuning may take, counted from when this is made."""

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
    def until(self, moment: float | None = None) -> Iterator[None]:
        """Kill the block's processes at that moment, or at the budget's end, and go on after it."""
        deadline = self.seconds if moment is None else min(moment, self.seconds)
        with cancel.move_on_after(deadline - self.spent):
            yield

    def schedule(self, proof_seconds: float | None) -> Schedule:
        """Plan a search that starts now, and keep time for a proof, if one is to follow."""
        reserve = 0.0
        if proof_seconds is not None:
            least, most = _LEAST_FOR_PROOF * self.seconds, _MOST_FOR_PROOF * self.seconds
            reserve = min(max(proof_seconds, least), most)
        now, span = self.spent, max(self.left - reserve, self.left / 4)
        return Schedule(
            rounds_end=now + _ROUNDS * span,
            rounds_cutoff=now + _LAST_ROUND * span,
            verifying_cutoff=now + _VERIFYING * span,
            end=now + span,
            least_for_final_timing=_FINAL_TIMING * span,
        )
