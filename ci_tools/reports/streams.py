"""Guards standard output and standard error for as long as a command runs."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from threading import RLock
from typing import Any, TextIO

from ci_tools.reports.workflow_commands import Defuser, in_actions
from ci_tools.util.secrets import scrub


class _Guard(io.BufferedIOBase):
    name = "<guarded>"

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._defuser = Defuser() if in_actions() else None
        self._lock = RLock()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any, /) -> int:
        plain = bytes(memoryview(data))
        with self._lock:
            self._send(self._defuser.defuse(plain) if self._defuser else plain)
        return len(plain)

    def write_command(self, line: str) -> None:
        with self._lock:
            if self._defuser:
                if not self._defuser.is_at_line_start:
                    self.write(b"\n")
                self._send(f"{line}\n".encode(errors="replace"))

    def _send(self, data: bytes) -> None:
        try:
            self._stream.buffer.write(data)
            self._stream.buffer.flush()
        except BrokenPipeError:
            # The reader closed the pipe, as `head` does. Carry on, to write the reports.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())


class _ScrubbedText(io.TextIOWrapper):
    """Data for a script, such as JSON, is scrubbed by its fields and then written as bytes."""

    def write(self, text: str, /) -> int:
        super().write(scrub(text) if isinstance(text, str) else text)
        return len(text)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Scrub text, take a closed pipe for no error, and let only `issue` send workflow commands."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if hasattr(stream, "buffer"):
                stream.flush()
                guard: Any = _Guard(stream)
                text = _ScrubbedText(guard, "utf-8", "backslashreplace", write_through=True)
                stack.enter_context(redirect(text))
        yield


def issue(command: str, stream: TextIO) -> None:
    """Sends a workflow command. Outside a GitHub Actions step it does nothing."""
    guard: object = getattr(stream, "buffer", None)
    if isinstance(guard, _Guard):
        guard.write_command(command)
