"""Workflow commands: the lines of a step's output that the runner acts on."""

import os
import re

from ci_tools.util.secrets import scrub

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


def _escape(text: str) -> str:
    return scrub(text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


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
