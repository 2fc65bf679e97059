"""Mappings and lists that remember the line of each of their entries."""

from typing import Any, TypeVar

T = TypeVar("T")


class LineDict(dict[str, Any]):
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
    __slots__ = ("line", "lines")

    def __init__(self, line: int | None = None) -> None:
        self.line = line
        self.lines: dict[int, int] = {}


def listed(value: T | list[T] | None) -> list[T]:
    """The items, where a lone value stands for a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def line_of(container: object, key: str | int | None = None) -> int | None:
    """The line of an entry, else of its container, else None for plain data."""
    lines: dict[Any, int] = getattr(container, "lines", {})
    return lines.get(key) or getattr(container, "line", None)
