"""Reads a unified diff: which lines were added, and where the others moved."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ci_tools.util.errors import BadFileError
from ci_tools.util.text import strip_ansi

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_ESCAPE = re.compile(rb'\\(?:[0-3][0-7]{2}|[abfnrtv"\\])')
_TIMESTAMP = re.compile(r"(\t.*|(?<! ) +\d{4}-\d\d-\d\d \d\d:\d\d.*)$")
_SIDES = ("a/", "b/", "c/", "i/", "o/", "w/")  # git's, with diff.mnemonicPrefix too
_FIX = "Make it with `git diff BASE...HEAD`."


@dataclass
class FileChange:
    old: str | None = None  # None for a new file
    new: str | None = None  # None for a deleted one
    added: list[int] = field(default_factory=list)  # numbered as in the new file
    removed: list[int] = field(default_factory=list)  # numbered as in the old

    def mover(self) -> Callable[[int], int | None]:
        """Return a function from a line's old number to its new one, or None if it is gone."""
        gone = set(self.removed)
        inserted_before = [line - index for index, line in enumerate(self.added)]

        def move(line: int) -> int | None:
            rank = line - bisect_right(self.removed, line)  # among the lines that were kept
            return None if line in gone else rank + bisect_right(inserted_before, rank)

        return move


def parse_diff(text: str, origin: str) -> list[FileChange]:
    # Only a line feed ends a line: sources hold form feeds and stray carriage returns.
    rows = strip_ansi(text).removesuffix("\n").split("\n" if "\n" in text else "\r")
    lines = enumerate((row.removesuffix("\r") for row in rows), 1)
    changes: list[FileChange] = []
    moved: dict[str, str] = {}  # git's `rename` and `copy` headers for the file at hand
    old_name: str | None = None
    is_git = False
    for number, line in lines:
        if line.startswith("diff --git "):
            moved, is_git = {}, True
        elif line.startswith(("rename from ", "rename to ", "copy from ", "copy to ")):
            kind, side, name = line.split(" ", 2)
            moved[side] = _unquoted(name)
            if side == "to":
                changes.append(FileChange(moved.get("from") if kind == "rename" else None))
                changes[-1].new = moved["to"]
        elif line.startswith("+++ ") and old_name is not None:
            if "to" not in moved:
                changes.append(FileChange(*_paths(old_name, _name(line), is_git)))
        elif line.startswith("@@"):
            if not changes or not (hunk := _HUNK.match(line)):
                problem = f"{line[:60]!r} is not a hunk of a diff between two commits. {_FIX}"
                raise BadFileError(origin, number, problem)
            if not _read_hunk(changes[-1], hunk, lines):
                problem = f"this hunk's lines do not fit its header; was it cut or edited? {_FIX}"
                raise BadFileError(origin, number, problem)
        old_name = _name(line) if line.startswith("--- ") else None
    if text.strip() and not changes and not is_git:
        raise BadFileError(origin, None, f"not a unified diff. {_FIX}")
    _refuse_repeats(changes, origin)
    return changes


def _read_hunk(change: FileChange, hunk: re.Match[str], lines: Iterator[tuple[int, str]]) -> bool:
    old, new = int(hunk[1]), int(hunk[3])
    old_end, new_end = old + int(hunk[2] or 1), new + int(hunk[4] or 1)
    while old < old_end or new < new_end:
        mark = next(lines, (0, "the end"))[1][:1]
        if mark == "+":
            change.added.append(new)
            new += 1
        elif mark == "-":
            change.removed.append(old)
            old += 1
        elif mark in (" ", ""):  # editors trim the space of an empty context line
            old, new = old + 1, new + 1
        elif mark != "\\":  # "\ No newline at end of file"
            return False
    return (old, new) == (old_end, new_end)


def _name(header: str) -> str:
    return _unquoted(_TIMESTAMP.sub("", header[4:]).strip())


def _unquoted(name: str) -> str:
    """Decode a name that Git wrote as a C string, with UTF-8 bytes in octal."""
    if len(name) < 2 or not name[0] == name[-1] == '"':
        return name
    data = _ESCAPE.sub(
        lambda found: codecs.decode(found[0], "unicode_escape").encode("latin-1"),
        name[1:-1].encode(),
    )
    return data.decode(errors="replace")


def _paths(old: str, new: str, is_git: bool) -> tuple[str | None, str | None]:
    if "/dev/null" in (old, new):
        old, new = (name[2:] if name.startswith(_SIDES) else name for name in (old, new))
    elif old != new:  # the same name on both sides means --no-prefix
        old_rest, new_rest = old.partition("/")[2], new.partition("/")[2]
        if (old_rest and old_rest == new_rest) or (old[:2], new[:2]) == ("a/", "b/"):
            old, new = old_rest, new_rest
        elif not is_git:  # diff -u file.c.orig file.c
            old = new
    return _path(old), _path(new)


def _path(name: str) -> str | None:
    return None if name == "/dev/null" else name.removeprefix("./")


def _refuse_repeats(changes: list[FileChange], origin: str) -> None:
    """Refuse a series of commits, whose earlier line numbers are not those of the head."""
    seen = set()
    for path in (change.new for change in changes if change.new):
        if path in seen:
            problem = f"changes {path!r} twice, so it is a series of patches. {_FIX}"
            raise BadFileError(origin, None, problem)
        seen.add(path)
