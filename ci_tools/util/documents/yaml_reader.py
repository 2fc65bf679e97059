"""A strict YAML reader.

Scalars stay text until a schema says what they are, so `1e-3` can be a number, `3.10` stays a
version and `on` stays a word. Duplicate keys are errors, and aliases cannot expand without bound.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from ci_tools.util import limits
from ci_tools.util.documents.text import read_text
from ci_tools.util.documents.tree import LineDict, LineList, Span
from ci_tools.util.errors import BadFileError

COMMENT = r"(?<=\s)#[^\r\n]*"
MERGE_KEY = "<<"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAB_INDENT = re.compile(r"^ *\t", re.MULTILINE)
_NO_BREAK_SPACE = re.compile(r"(^ *-?|:)\xa0", re.MULTILINE)  # where YAML needs a space


def read_yaml(path: Path) -> Any:
    return parse_yaml_text(read_text(path), path)


def parse_yaml_text(text: str, path: Path) -> Any:
    return parse_yaml(text, path).value


def parse_yaml(text: str, path: Path) -> Span:
    try:
        return _Builder(text, path).document()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        fix = "Check the indentation, and quote values that start with @ or hold ': '."
        if line and "${" in "".join(text.split("\n")[line - 1 : line]):
            fix = 'Inside [] or {}, quote a value that holds a placeholder: ["${batch}x4xf32"].'
        if odd := _NO_BREAK_SPACE.search(text):
            place = text.count("\n", 0, odd.start()) + 1
            fix = f"Line {place} has a no-break space, as pasted text does. Use a plain space."
        if _TAB_INDENT.search("\n".join(text.split("\n")[max((line or 1) - 2, 0) : line])):
            fix = "YAML does not allow a tab in an indent. Indent with spaces."
        raise BadFileError(path, line, f"not valid YAML: {problem}. {fix}") from error


class _Builder:
    def __init__(self, text: str, path: Path) -> None:
        self._next = _LOADER(text).get_event
        self._text = text
        self._path = path
        self._anchors: dict[str, tuple[Span, int]] = {}  # the value and its expanded node count
        self._nodes = 0

    def document(self) -> Span:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return Span("scalar", 0, 0)
        root = self._node(self._next(), 0)
        self._next()
        if not isinstance(after := self._next(), yaml.StreamEndEvent):
            raise self._error(after, "a second YAML document starts here. Give it its own file.")
        return root

    def _node(self, event: Any, depth: int) -> Span:
        before = self._nodes
        self._nodes += 1
        kind = type(event)
        start, end = event.start_mark.index, event.end_mark.index
        if kind is yaml.ScalarEvent:
            if event.style in ("|", ">"):  # which end with their line breaks
                end = start + len(self._text[start:end].rstrip())
            is_null = not event.style and event.value in _NULLS
            span = Span("scalar", start, end, None if is_null else event.value)
        elif kind is yaml.AliasEvent:
            target = self._alias(event)
            return Span("alias", start, end, target.value, target=target)
        elif depth >= limits.DOCUMENT_DEPTH:
            raise self._error(event, f"nested over {limits.DOCUMENT_DEPTH} deep. Flatten it.")
        else:
            is_list = kind is yaml.SequenceStartEvent
            span = Span("list" if is_list else "mapping", start, end, bracketed=event.flow_style)
            closer = (self._fill_list if is_list else self._fill_mapping)(span, event, depth)
            span.end = closer.end_mark.index if span.bracketed else span.items[-1].end
        if event.anchor:
            self._anchors[event.anchor] = (span, self._nodes - before)
        self._check_size(event)
        return span

    def _alias(self, event: Any) -> Span:
        if event.anchor not in self._anchors:
            raise self._error(
                event, f"*{event.anchor} is not defined. Define it first, or quote it."
            )
        target, size = self._anchors[event.anchor]
        self._nodes += size
        self._check_size(event)
        return target

    def _fill_list(self, span: Span, start: Any, depth: int) -> Any:
        """Read the items, and return the event that ends the list."""
        items = span.value = LineList(start.start_mark.line + 1)
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            span.items.append(self._node(event, depth + 1))
            items.lines[len(items)] = event.start_mark.line + 1
            items.append(span.items[-1].value)
        return event

    def _fill_mapping(self, span: Span, start: Any, depth: int) -> Any:
        """Read the keys and their values, and return the event that ends the mapping."""
        mapping = span.value = LineDict(start.start_mark.line + 1)
        span.by_key = {}
        parents: list[Span] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key_span = self._node(event, depth + 1)
            item, key = self._node(self._next(), depth + 1), key_span.value
            item.key = key_span
            span.items.append(item)
            if not isinstance(key, str):
                raise self._error(event, "a key must be a word. Check the brackets and colons.")
            if key == MERGE_KEY:
                parents += item.listed()
            elif key in mapping:
                first = mapping.lines[key]
                raise self._error(event, f"duplicate key {key!r}, first on line {first}. Keep one.")
            else:
                mapping[key], span.by_key[key] = item.value, item
                mapping.lines[key] = event.start_mark.line + 1
        for parent in parents:
            if (inherited := (parent.target or parent).by_key) is None:
                raise self._error(start, "'<<' takes a mapping. Point it at one.")
            for key, item in inherited.items():
                if key not in mapping:
                    mapping[key], span.by_key[key] = item.value, item
                    mapping.lines[key] = parent.value.lines[key]
        return event

    def _check_size(self, event: Any) -> None:
        if self._nodes > limits.DOCUMENT_NODES:
            problem = f"with its aliases this holds over {limits.DOCUMENT_NODES:,} values."
            raise self._error(event, f"{problem} Use fewer aliases, or split the file.")

    def _error(self, event: Any, problem: str) -> BadFileError:
        return BadFileError(self._path, event.start_mark.line + 1, problem)
