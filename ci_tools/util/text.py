"""Puts counts, lists and a tool's output into words that can be shown or stored."""

import re
from collections.abc import Sequence

from ci_tools.util import limits

_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def and_more(shown: Sequence[str], count: int, between: str = ", ") -> str:
    """Join the first few of `count` items, as in `a, b and 3 more`."""
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return between.join(shown) + more


def strip_ansi(text: str) -> str:
    return _ANSI.sub("", text) if "\x1b" in text else text


def shorten(text: str, most: int = limits.LOG_CHARACTERS) -> str:
    """Cut out the middle of a long text, since tools put the cause first and the verdict last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-most // 2 :]}"
