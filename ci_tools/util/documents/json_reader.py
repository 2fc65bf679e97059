"""Reads JSON and JSON5, keeping the position of every value.

Errors need lines and `accept` needs offsets. The json5 library gives neither, and is 100 times as
slow on IREE's configs, so it reads only the single values that are not plain JSON, such as `0x1F`.
"""

import json
import re
from bisect import bisect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ci_tools.util import limits
from ci_tools.util.documents.text import read_text
from ci_tools.util.documents.tree import LineDict, LineList, Span
from ci_tools.util.errors import BadFileError

COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?>(?:\s+|{COMMENT})*)
    ("(?>(?:[^"\\\r\n]+|\\\r\n|\\.)*)" | '(?>(?:[^'\\\r\n]+|\\\r\n|\\.)*)' | [\w$.+-]+ | . | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"(?!\d)[\w$]+")
_LONGEST_ODD_WORD = 10_000


def parse_json(text: str, path: Path) -> Span:
    return _Parser(text, path).document()


def read_json(path: Path, on_duplicate: Callable[[BadFileError], None]) -> Any:
    """Read a file as data with lines. Of two values for one key the last wins, as in Python."""
    text = read_text(path)
    line_ends = [found.start() for found in re.finditer("\n", text)]

    def line(offset: int) -> int:
        return bisect(line_ends, offset) + 1

    def plain(span: Span) -> Any:
        if span.kind == "scalar":
            return span.value
        if span.kind == "list":
            items = LineList(line(span.start))
            items.extend(map(plain, span.items))
            items.lines = {index: line(item.start) for index, item in enumerate(span.items)}
            return items
        mapping = LineDict(line(span.start))
        for item in span.items:
            key = item.key.value if item.key else ""
            if key in mapping:
                problem = f"{key!r} is given twice, so line {mapping.lines[key]} has no effect."
                on_duplicate(BadFileError(path, line(item.lead), f"{problem} Keep one."))
            mapping[key], mapping.lines[key] = plain(item), line(item.lead)
        return mapping

    return plain(parse_json(text, path))


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self._text = text
        self._path = path
        self._tokens = _TOKEN.finditer(text)
        self._values = 0
        self._advance()

    def document(self) -> Span:
        root = self._value(0)
        if self._word:
            raise self._unexpected("the end of the file")
        return root

    def _advance(self) -> None:
        token = next(self._tokens)
        self._word = token[1]
        self._start, self._end = token.span(1)

    def _value(self, depth: int) -> Span:
        self._values += 1
        if self._values > limits.DOCUMENT_NODES:
            raise self._error(f"over {limits.DOCUMENT_NODES:,} values. Split the file.")
        if self._word not in ("[", "{"):
            return self._take(self._scalar())
        if depth >= limits.DOCUMENT_DEPTH:
            raise self._error(f"nested over {limits.DOCUMENT_DEPTH} deep. Flatten it.")
        closer = "]" if self._word == "[" else "}"
        span = Span("list" if closer == "]" else "mapping", self._start, self._end)
        self._advance()
        while self._word != closer:
            key = self._key() if closer == "}" else None
            span.items.append(self._value(depth + 1))
            span.items[-1].key = key
            if self._word == ",":
                self._advance()
            elif self._word != closer:
                raise self._unexpected(f"',' or {closer!r}")
        span.end = self._end
        if closer == "}":
            span.by_key = {item.key.value: item for item in span.items if item.key}
        self._advance()
        return span

    def _key(self) -> Span:
        is_name = _NAME.fullmatch(self._word)
        if not is_name and not self._word.startswith(("'", '"')):
            raise self._unexpected("a key or '}'")
        key = self._take(self._word if is_name else self._scalar())
        if self._word != ":":
            raise self._unexpected("':'")
        self._advance()
        return key

    def _take(self, value: Any) -> Span:
        span = Span("scalar", self._start, self._end, value)
        self._advance()
        return span

    def _scalar(self) -> Any:
        word = self._word
        if len(word) > 1 and word[0] in "\"'" and "\\" not in word:
            return word[1:-1]
        try:
            return json.loads(word)
        except ValueError:
            import json5

        try:
            return json5.loads(word if len(word) <= _LONGEST_ODD_WORD else "")
        except ValueError:
            raise self._unexpected("a value") from None

    def _unexpected(self, wanted: str) -> BadFileError:
        found = repr(self._word[:40]) if self._word else "the end of the file"
        fix = "Check the commas, quotes and brackets."
        return self._error(f"not valid JSON: expected {wanted}, but found {found}. {fix}")

    def _error(self, problem: str) -> BadFileError:
        return BadFileError(self._path, self._text.count("\n", 0, self._start) + 1, problem)
