"""Tells a process that is stuck from one that is slow: the stuck one uses no processor time."""

import time
from contextlib import suppress
from pathlib import Path

_LOOK_EVERY_SECONDS = 1.0
# Places in /proc/PID/stat, counted from the field after the command's name.
_STATE, _GROUP, _TIMES = 0, 2, slice(11, 15)


class IdleWatch:
    """Watches a process group. Without /proc, it never finds one idle."""

    def __init__(self, group: int, seconds: float) -> None:
        self._group, self._seconds = str(group), seconds
        self._looked = self._last_busy = time.monotonic()
        self._ticks: int | None = None

    def is_idle(self) -> bool:
        """Whether the group has only slept for that long. Cheap to ask often."""
        now = time.monotonic()
        if now - self._looked < _LOOK_EVERY_SECONDS:
            return False
        before, self._ticks, self._looked = self._ticks, self._ticks_if_asleep(), now
        if self._ticks is None or self._ticks != before:
            self._last_busy = now
        return now - self._last_busy >= self._seconds

    def _ticks_if_asleep(self) -> int | None:
        members = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, IndexError):  # it has just ended
                fields = path.read_text(errors="replace").rpartition(")")[2].split()
                if fields[_GROUP] == self._group:
                    members.append(fields)
        if not members or any(fields[_STATE] not in "SZ" for fields in members):
            return None
        return sum(int(ticks) for fields in members for ticks in fields[_TIMES])
