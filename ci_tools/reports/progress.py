"""Shows progress: as live bars in a terminal, and as an occasional line in a log."""

import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ci_tools.util.files import format_bytes

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_LINE_EVERY_SECONDS = 10.0
_HEARTBEAT_SECONDS = 30.0


class Bars:
    """Named bars, each gone when it is full."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._live: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._last_line: dict[str, float] = {}

    def cases(self, done: int, total: int, doing: str) -> None:
        if sys.stderr.isatty():
            self._draw("cases", doing, done, total, f"{done}/{total}")

    def download(self, url: str, received: int, total: int | None) -> None:
        amount = f"{format_bytes(received)} of {format_bytes(total) if total else 'unknown size'}"
        if sys.stderr.isatty():
            self._draw(url, url.rpartition("/")[2], received, total, amount)
        elif received == total or self._is_line_due(url):
            print(f"fetching {url}: {amount}", file=sys.stderr, flush=True)

    def steps(self, doing: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._draw(doing, doing, done, total, f"{done}/{total}")
        elif self._is_line_due(doing):
            print(f"{doing}, {done} of {total}", file=sys.stderr, flush=True)

    def close(self) -> None:
        with self._lock:
            if self._live:
                self._live.stop()
            self._live = None
            self._tasks.clear()

    def _is_line_due(self, name: str) -> bool:
        now = time.monotonic()
        if is_due := now - self._last_line.setdefault(name, now) > _LINE_EVERY_SECONDS:
            self._last_line[name] = now
        return is_due

    def _draw(self, name: str, label: str, done: int, total: int | None, amount: str) -> None:
        with self._lock:
            live = self._live = self._live or _start_live()
            if name not in self._tasks:
                self._tasks[name] = live.add_task(label, total=total, amount=amount)
            live.update(
                self._tasks[name],
                description=label,
                completed=done,
                amount=amount,
                visible=done != total,
            )


class Heartbeat:
    """Where there are no bars, says what is going on whenever a case has been at it for long."""

    def __init__(self, every_seconds: float = _HEARTBEAT_SECONDS) -> None:
        self._every_seconds = every_seconds
        self._stages: dict[str, tuple[str, float]] = {}
        self._stopped = threading.Event()
        self._started = threading.Lock()

    def at(self, case_id: str, stage: str) -> None:
        self._stages[case_id] = (stage, time.monotonic())
        if not sys.stderr.isatty() and self._started.acquire(blocking=False):
            with suppress(RuntimeError):  # near a limit on threads, the run matters more
                threading.Thread(target=self._beat, daemon=True).start()

    def forget(self, case_id: str) -> None:
        self._stages.pop(case_id, None)

    def stop(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        while not self._stopped.wait(self._every_seconds):
            # The latest is at work. Earlier ones may only be waiting for their turn on a device.
            stages = sorted(self._stages.copy().items(), key=lambda pair: pair[1][1])
            for case_id, (stage, since) in stages[-1:]:
                if (seconds := time.monotonic() - since) >= self._every_seconds:
                    print(f"{case_id}: at {stage} for {seconds:.0f} s", file=sys.stderr, flush=True)


def _start_live() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    live = Progress(
        BarColumn(24),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    with suppress(RuntimeError):  # with no thread to spare, the bars stand still
        live.start()
    return live
