"""Markdown in which untrusted text stays text: all but its plain words goes into code spans."""

import html
import re
from collections.abc import Iterable, Sequence

from ci_tools.util.text import strip_ansi

# The last two ranges reverse the direction of the text that follows them.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WORD = re.compile(r"(\(?)(`[^`]+`|\[[\d., ]+\]|\S+?)([.,;:)]*)(?: |$)")
# GitHub makes nothing of these: no link, mention, reference, emoji or emphasis.
_PLAIN = re.compile(r"[A-Za-z]+(['/-][a-z]+)*|[a-z]{1,3}\d{1,4}[a-z]?|[+-]?\d[\d.,/e+-]{0,11}%?|→")
_MARKUP = re.compile(r"[<>@#&*|\\]|\]\(")
_NOTE_BYTES = 400
_GIST_CHARACTERS = 120
_GAP = "\n\n"


def code(text: str, most: int = 300) -> str:
    line = _one_line(text, most)
    ticks = "`" * (_longest_backtick_run(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def prose(text: str, most: int = 600) -> str:
    """Render a sentence with its names and paths as code. Never start a line with it."""
    line = " ".join(_printable(text).split())
    if _MARKUP.search(line):
        return code(line, most)
    words = []
    for before, word, after in _WORD.findall(line[:most].rstrip()):
        quoted = word[1:-1] if re.fullmatch("`[^`]+`", word) else word
        words.append(before + (word if _PLAIN.fullmatch(word) else code(quoted, most)) + after)
    return " ".join(words) + ("…" if len(line) > most else "")


def fence(text: str, language: str = "") -> str:
    text = _printable(text)
    ticks = "`" * max(3, _longest_backtick_run(text) + 1)
    return f"{ticks}{language}\n{text}\n{ticks}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Join Markdown cells into a table. A column whose title ends in a colon is aligned right."""
    titles = [title.removesuffix(":") for title in header]
    rule = ["--:" if title.endswith(":") else "---" for title in header]
    return "\n".join(map(_row, (titles, rule, *rows)))


def folded(summary_html: str, body: str, gist: str = "") -> str:
    """Fold the body away under a title. The gist follows the title, and may be any text."""
    if line := _one_line(gist, _GIST_CHARACTERS):
        summary_html += f": <code>{html.escape(line, quote=False)}</code>"
    return f"<details><summary>{summary_html}</summary>\n\n{body}\n\n</details>"


class Page:
    """Markdown that stays within a size. Only whole blocks and rows go in, so nothing is left open.

    Give rows and blocks worst first, and lazily: those after the first that does not fit are only
    counted, for the closing note.
    """

    def __init__(self, most_bytes: int, where_the_rest_is: str) -> None:
        self._most_bytes = most_bytes
        self._where = where_the_rest_is
        self._room = most_bytes - min(_NOTE_BYTES, most_bytes // 2)
        self._blocks: list[str] = []
        self._left_out: dict[str, int] = {}

    def add(self, block: str) -> None:
        self.add_blocks([block], 1, "notes")

    def add_blocks(self, blocks: Iterable[str], count: int, what: str, share: float = 1) -> None:
        """Add as many blocks as fit in `share` of the room that is left."""
        for block in self._fitting(blocks, count, what, self._room * share):
            self._append(block)

    def add_lines(self, lines: Sequence[str], what: str, share: float, in_view: int) -> None:
        """Add the lines as one paragraph, with all but the first few folded."""
        count = len(lines)
        room = self._room * share - _size(folded(f"{count:,} more {what}", ""))
        kept = self._fitting((f"{line} " for line in lines), count, what, room)
        if kept:
            self._append(" \n".join(kept[:in_view]).rstrip())
        if rest := kept[in_view:]:
            self._append(folded(f"{len(rest):,} more {what}", " \n".join(rest).rstrip()))

    def add_commands(self, lead: str, commands: Sequence[str], what: str, share: float) -> None:
        """Add as many commands as fit, as one block to copy."""
        room = self._room * share - _size(lead + fence("", "sh"))
        if kept := self._fitting(commands, len(commands), what, room):
            self.add(_GAP.join((lead, fence("\n".join(kept), "sh"))))

    def add_table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        count: int,
        what: str,
        *,
        share: float = 1,
        fold: str = "",
    ) -> None:
        """Add as many rows as fit. `fold` is the HTML of a title to fold them under."""

        def framed(lines: list[str]) -> str:
            body = "\n".join((table(header, ()), *lines))
            return folded(fold, body) if fold else body

        room = self._room * share - _size(framed([]))
        if lines := self._fitting(map(_row, rows), count, what, room):
            self._append(framed(lines))

    def text(self) -> str:
        amounts = ", ".join(f"{what} ({count:,})" for what, count in self._left_out.items())
        notes = (f"_Left out for length: {amounts}. See {self._where}._", "_Cut for length._")
        for note in notes if amounts else ():
            text = _GAP.join((*self._blocks, note))
            if _size(text) <= self._most_bytes:
                return f"{text}\n"
        return f"{_GAP.join(self._blocks)}\n" if self._blocks else ""

    def _fitting(self, items: Iterable[str], count: int, what: str, room: float) -> list[str]:
        kept = []
        for item in items:
            room -= _size(item)
            if room < 0:
                break
            kept.append(item)
        if len(kept) < count:
            self._left_out[what] = self._left_out.get(what, 0) + count - len(kept)
        return kept

    def _append(self, block: str) -> None:
        self._blocks.append(block)
        self._room -= _size(block)


def _size(block: str) -> int:
    return len(block.encode(errors="replace")) + len(_GAP)


def _row(cells: Sequence[str]) -> str:
    """Join cells into a row. A pipe ends a cell even inside a code span, so it is escaped."""
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _one_line(text: str, most: int) -> str:
    line = " ".join(_printable(text).split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def _printable(text: str) -> str:
    return _CONTROL.sub(" ", strip_ansi(text))


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0) if "`" in text else 0
