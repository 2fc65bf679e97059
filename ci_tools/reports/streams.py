"""Guards standard output and standard error, whose lines a GitHub Actions runner may act on."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from threading import RLock
from typing import Any, TextIO

# The runner takes `::` after any leading whitespace, and the old `##[` anywhere in a line.
_LINE_START = rb"[\r\n][^!-~\r\n]*"
_LEADING_COLONS = re.compile(b"(" + _LINE_START + b":):")
_OPEN_LINE = re.compile(_LINE_START + rb"(:?)\Z")


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def format_command(name: str, message: str = "", **properties: object) -> str:
    pairs = ",".join(
        f"{key}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
        if value is not None
    )
    return f"::{name}{' ' if pairs else ''}{pairs}::{_escape(message)}"


def _scrubbed(text: str) -> str:
    from ci_tools.util.secrets import scrub  # slow to import, for --help

    return scrub(text)


def _escape(text: str) -> str:
    return _scrubbed(text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


class Defuser:
    """Rewrites a stream so that no line of it is a command, however it is cut into writes.

    Unlike `stop-commands`, this adds no lines to data that a script reads, and has no race between
    standard output and standard error. JSON keeps its meaning: `\\u005b` is its spelling of `[`.
    """

    def __init__(self) -> None:
        self._before = b"\n"  # as much of the earlier writes as matters

    @property
    def is_at_line_start(self) -> bool:
        return self._before == b"\n"

    def defuse(self, data: bytes) -> bytes:
        # Only a command's last character is changed, so nothing needs to be held back.
        whole = _LEADING_COLONS.sub(rb"\1\\:", self._before + data).replace(b"##[", rb"##\u005b")
        written = whole[len(self._before) :]
        open_line = _OPEN_LINE.search(whole)
        self._before = b"\n" + open_line[1] if open_line else whole[-2:]
        return written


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
        super().write(_scrubbed(text) if isinstance(text, str) else text)
        return len(text)


@contextmanager
def guarded_streams(*, scrubs: bool = True) -> Iterator[None]:
    """Scrub text, take a closed pipe for no error, and let only `issue` send workflow commands."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if hasattr(stream, "buffer"):
                stream.flush()
                guard: Any = _Guard(stream)
                wrapper = _ScrubbedText if scrubs else io.TextIOWrapper
                text = wrapper(guard, "utf-8", "backslashreplace", write_through=True)
                stack.enter_context(redirect(text))
        yield


def issue(command: str, stream: TextIO) -> None:
    """Send a workflow command. Outside a GitHub Actions step, do nothing."""
    guard: object = getattr(stream, "buffer", None)
    if isinstance(guard, _Guard):
        guard.write_command(command)
