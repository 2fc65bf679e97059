"""A parsed document: where each value is written, and data that remembers its lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Span:
    """A value, and the offsets at which its text starts and ends."""

    kind: Literal["scalar", "list", "mapping", "alias"]
    start: int
    end: int
    value: Any = None  # in JSON, only of a scalar
    items: "list[Span]" = field(default_factory=list)  # the values that are written inside it
    key: "Span | None" = None  # where this is the value of a mapping
    bracketed: bool = True  # false for YAML's indented lists and mappings
    by_key: "dict[str, Span] | None" = None  # of a mapping, with what `<<` merges into it
    target: "Span | None" = None  # of an alias

    @property
    def lead(self) -> int:
        """Return where the entry starts, key included."""
        return (self.key or self).start

    def get(self, key: str) -> "Span | None":
        """Return the value of a key, which an alias or a merge may bring from another place."""
        return ((self.target or self).by_key or {}).get(key)

    def listed(self) -> "list[Span]":
        """Return the items, where a lone value stands for a list of one."""
        written = self.target or self
        return written.items if written.kind == "list" else [self]


class LineDict(dict[str, Any]):
    """A mapping that knows its own line, and that of each key."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int | None = None) -> None:
        self.line = line
        self.lines: dict[str, int] = {}

    def without(self, key: str) -> "LineDict":
        copy = LineDict(self.line)
        copy.update({name: value for name, value in self.items() if name != key})
        copy.lines = self.lines
        return copy


class LineList(list[Any]):
    """A list that knows its own line, and that of each item."""

    __slots__ = ("line", "lines")

    def __init__(self, line: int | None = None) -> None:
        self.line = line
        self.lines: dict[int, int] = {}


def listed(value: T | list[T] | None) -> list[T]:
    """Return the items, where a lone value stands for a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def line_of(container: object, key: str | int | None = None) -> int | None:
    """Return the line of an entry, else of its container, else None for plain data."""
    lines: dict[Any, int] = getattr(container, "lines", {})
    return lines.get(key) or getattr(container, "line", None)


def texts_in(value: object, *, with_keys: bool = False) -> Iterator[str]:
    """Yield every string at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in(
            list(value.items() if with_keys else value.values()), with_keys=with_keys
        )
    elif isinstance(value, list | tuple):
        for part in value:
            yield from texts_in(part, with_keys=with_keys)
