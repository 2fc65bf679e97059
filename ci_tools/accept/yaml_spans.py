"""Finds where each value of a YAML file is written."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from ci_tools.util import limits
from ci_tools.util.documents.spans import Span
from ci_tools.util.errors import BadFileError

COMMENT = r"(?<=\s)#[^\r\n]*"
_ENDS = (yaml.SequenceEndEvent, yaml.MappingEndEvent)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@lru_cache(maxsize=4)  # the cases of one entry are each looked up in the same excerpt
def parse_yaml(text: str, path: Path) -> Span:
    """An alias is not followed: what it stands for belongs to another place."""

    def span_of(event: Any, events: Iterator[Any], depth: int) -> Span:
        start, end, line = event.start_mark.index, event.end_mark.index, event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return Span("alias", start, end)
        if isinstance(event, yaml.ScalarEvent):
            return Span("scalar", start, start + len(text[start:end].rstrip()), event.value)
        if depth > limits.DOCUMENT_DEPTH or not isinstance(event, yaml.CollectionStartEvent):
            raise BadFileError(path, line, "not a suite. Check the file.")
        is_list = isinstance(event, yaml.SequenceStartEvent)
        span = Span("list" if is_list else "mapping", start, end, bracketed=bool(event.flow_style))
        while type(inner := next(events)) not in _ENDS:
            key = None if is_list else span_of(inner, events, depth + 1)
            span.items.append(span_of(inner if is_list else next(events), events, depth + 1))
            span.items[-1].key = key
        span.end = inner.end_mark.index if span.bracketed else span.items[-1].end
        return span

    openings = (yaml.StreamStartEvent, yaml.DocumentStartEvent)
    events = (event for event in yaml.parse(text, _LOADER) if not isinstance(event, openings))
    try:
        return span_of(next(events), events, 0)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = "only valid YAML can be edited. Check the file, and indent it with spaces."
        raise BadFileError(path, mark.line + 1 if mark else None, problem) from error
