"""The record of a triage as it grows, and the terminal that hears of its progress."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import structs

from ci_tools.debug.triage.record import Triage

_SAY_EVERY_SECONDS = 5.0


class Findings:
    def __init__(self, record: Triage, say: Callable[[str], None], budget_seconds: float) -> None:
        self.record = record
        self.say = say
        self.budget_seconds = budget_seconds
        self._said_at = 0.0

    def update(self, **fields: Any) -> None:
        self.record = structs.replace(self.record, **fields)

    def note(self, text: str) -> None:
        self.update(notes=tuple(dict.fromkeys((*self.record.notes, text))))

    def progress(self, text: str) -> None:
        """Said only now and then."""
        if time.monotonic() - self._said_at > _SAY_EVERY_SECONDS:
            self._said_at = time.monotonic()
            self.say(f"  {text}")
