"""A JSON or YAML file under edit. What an edit does not touch stays as it was, byte for byte."""

import dataclasses
import difflib
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ci_tools.util.documents.spans import Span
from ci_tools.util.documents.text import BYTE_ORDER_MARKS, decode_text, encoding_of, read_bytes
from ci_tools.util.files import replacing


class SuiteFile:
    """Every edit invalidates all spans. After one, look them up again from `root`."""

    def __init__(self, path: Path, parse: Callable[[str, Path], Span], comment: str) -> None:
        data = read_bytes(path)
        decode_text(data, path)  # for its error
        self.path = path
        self._mark = next((mark for mark in BYTE_ORDER_MARKS if data.startswith(mark)), b"")
        self._encoding = BYTE_ORDER_MARKS.get(self._mark) or encoding_of(data)
        self.text = self.original = data[len(self._mark) :].decode(self._encoding)
        self._newline = found[0] if (found := re.search(r"\r\n?|\n", self.text)) else "\n"
        self._parse = parse
        self._parsed: tuple[str, Span] | None = None
        self._comment = re.compile(comment, re.DOTALL)
        # Atomic groups, since before Python 3.11.5 `(?:...)*+` can lose its place.
        self._comma = re.compile(rf"(?>(?:\s|{comment})*),", re.DOTALL)
        self._line_end = re.compile(rf"[ \t]*(,)?(?>(?:[ \t]|{comment})*)(?=[\r\n]|\Z)", re.DOTALL)

    @property
    def root(self) -> Span:
        if self._parsed is None or self._parsed[0] is not self.text:
            self._parsed = self.text, self._parse(self.text, self.path)
        return self._parsed[1]

    def diff(self, name: str) -> str:
        old, new = (
            re.split(r"\r\n?|\n", text.rstrip("\r\n")) for text in (self.original, self.text)
        )
        return "".join(f"{it}\n" for it in difflib.unified_diff(old, new, name, name, lineterm=""))

    def save(self) -> None:
        real = self.path.resolve()
        with replacing(real) as temporary:
            temporary.write_bytes(self._mark + self.text.encode(self._encoding))
            shutil.copymode(real, temporary)

    def start_of(self, container: Span, item: Span) -> int:
        """Where an entry starts, with its key or its dash."""
        return item.lead if container.bracketed or item.key else self._dash(item)

    def replace(self, span: Span, text: str) -> None:
        self._splice(span.start, span.end, text)

    def insert(self, container: Span, entry: str, index: int | None = None) -> None:
        """Adds an item, or a `key: value`, laid out as its neighbours are. By default, last."""
        items = container.items
        index = len(items) if index is None else index
        if not container.bracketed:
            is_list = container.kind == "list"
            column = self._column(self._dash(items[0]) if is_list else items[0].lead)
            end = self._end_of_line(items[-1].end)
            self._splice(end, end, f"{self._newline}{' ' * column}{'- ' * is_list}{entry}")
        elif items:
            self._insert_among(container, entry, index)
        else:
            self._insert_first(container, entry)

    def remove(self, container: Span, item: Span) -> None:
        """Removes an item or a `key: value`. Comments stay, even those inside it."""
        start = self.start_of(container, item)
        gap = self._newline + " " * self._column(start)
        kept = "".join(comment + gap for comment in self._comments_in(item))
        comma = self._comma.match(self.text, item.end) if container.bracketed else None
        if comma:
            self._splice(comma.end() - 1, comma.end(), "")
        self._splice(start, item.end, kept)
        self._close_up(start + len(kept))
        if container.bracketed and not comma and len(container.items) > 1:
            before = self._comma.match(self.text, container.items[-2].end)
            assert before
            self._splice(before.end() - 1, before.end(), "")
            if inline := re.compile(r"[ \t]+(?=[\]}])").match(self.text, before.end() - 1):
                self._splice(*inline.span(), "")
        if empty := re.compile(r"\[\s+\]").match(self.text, container.start):
            self._splice(*empty.span(), "[]")

    def remove_items(self, container: Span, indices: Collection[int]) -> None:
        """From the end backwards, which leaves the spans before each cut valid."""
        left = dataclasses.replace(container, items=list(container.items))
        for index in sorted(indices, reverse=True):
            self.remove(left, left.items[index])
            del left.items[index]

    def append(self, find: Callable[[], Span | None], entries: Sequence[str]) -> None:
        """Adds items to a YAML list, or to a lone value, which becomes one. `find` looks it up."""
        if (span := find()) and span.kind != "list":
            text = self.text[span.start : span.end]
            indented = re.sub(r"(\r\n?|\n)(?![\r\n])", r"\1  ", text)
            self.replace(span, f"[{text}]" if span.bracketed else f"- {indented}")
        span = find()
        assert span
        for entry in reversed(entries):  # each right after what was the last item
            self.insert(span, entry)

    def _insert_among(self, container: Span, entry: str, index: int) -> None:
        items = container.items
        after = items[index - 1].end if index else container.start + 1
        neighbour = items[max(index - 1, 0)].lead
        rest = self._line_end.match(self.text, after)
        if not rest or self.text[self._start_of_line(neighbour) : neighbour].strip():
            self._splice(after, after, f", {entry}" if index else f"{entry}, ")
            return
        # After the comment that ends the line above, and before those over the next item.
        comma = "," if rest[1] or not index else ""
        line = f"{self._newline}{self._indent(neighbour)}{entry}{comma}"
        self._splice(rest.end(), rest.end(), line)
        if not comma:
            self._splice(after, after, ",")

    def _insert_first(self, container: Span, entry: str) -> None:
        indent = self._indent(container.start)
        inside = self.text[container.start + 1 : container.end - 1]
        if indent:
            unit = self._indent(self.root.items[0].lead) or "  "
            entry = f"{self._newline}{indent}{unit}{entry}{self._newline}{indent}"
            inside = inside.rstrip()
        self._splice(container.start + 1, container.end - 1, inside + entry)

    def _close_up(self, at: int) -> None:
        """Drops the spaces after a cut, and its line if nothing else is on it."""
        start, end = self._start_of_line(at), self._end_of_line(at)
        if self.text[start:end].strip():
            self._splice(at, end, self.text[at:end].lstrip(" \t"))
        else:
            self._splice(start, end + (2 if self.text.startswith("\r\n", end) else 1), "")

    def _comments_in(self, item: Span) -> Iterator[str]:
        at = item.lead
        for word in (*_words(item), Span("scalar", item.end, item.end)):
            yield from self._comment.findall(self.text, at, word.start)
            at = word.end

    def _dash(self, item: Span) -> int:
        found = re.compile(rf"-(?>(?:\s|{self._comment.pattern})*)\Z")
        start = self._start_of_line(item.start)
        while not (dash := found.search(self.text, start, item.start)) and start:
            start = self._start_of_line(start - 1)
        return dash.start() if dash else item.start

    def _start_of_line(self, at: int) -> int:
        start = self.text.rfind(self._newline[-1], 0, at) + 1  # which bounds the other search
        return max(start, *(self.text.rfind(end, start, at) + 1 for end in "\r\n"))

    def _end_of_line(self, at: int) -> int:
        found = re.compile(r"[\r\n]").search(self.text, at)
        return found.start() if found else len(self.text)

    def _column(self, at: int) -> int:
        return at - self._start_of_line(at)

    def _indent(self, at: int) -> str:
        line = self.text[self._start_of_line(at) : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _words(span: Span) -> Iterator[Span]:
    if span.key:
        yield span.key
    if span.kind in ("scalar", "alias"):
        yield span
    for item in span.items:
        yield from _words(item)
