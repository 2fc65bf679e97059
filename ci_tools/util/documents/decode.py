"""Turns a parsed document into typed structs, with errors that name the line and the fix.

msgspec describes the schema, but its own converter reports neither lines nor spelling hints.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec import inspect

from ci_tools.util.documents.tree import line_of
from ci_tools.util.errors import BadFileError, suggest

T = TypeVar("T")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LISTS = (inspect.ListType, inspect.VarTupleType)
_MAPPINGS = (inspect.DictType, inspect.StructType)


def decode(
    data: object,
    kind: type[T],
    path: Path | str,
    line: int | None = None,
    on_unknown_key: Callable[[BadFileError], None] | None = None,
    name: str = "the file",
) -> T:
    """Convert parsed data to `kind`.

    Numbers and booleans may be given as text, and a list of one as its only item. An unknown key is
    an error, unless `on_unknown_key` is there to be told of it instead. `name` is what a message
    calls `data`.
    """
    decoder = _Decoder(path, on_unknown_key)
    value: T = decoder.convert(data, _type_info(kind), name, line or line_of(data))  # type: ignore[arg-type]
    return value


@cache
def _type_info(kind: type) -> inspect.Type:
    return inspect.type_info(kind)


@cache
def _fields(kind: type) -> dict[str, inspect.Field]:
    info = _type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {field.encode_name: field for field in info.fields}


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


class _Decoder:
    def __init__(self, path: Path | str, on_unknown: Callable[[BadFileError], None] | None) -> None:
        self._path = path
        self._on_unknown = on_unknown

    def convert(self, data: Any, kind: inspect.Type, name: str, line: int | None) -> Any:
        kind = _bare(kind)
        if isinstance(kind, inspect.AnyType):
            return data
        if isinstance(kind, inspect.UnionType):
            return self._union(data, kind, name, line)
        if data is None:
            raise BadFileError(self._path, line, f"{name} is empty. Give it a value or remove it.")
        if isinstance(kind, _LISTS):
            items = data if isinstance(data, list) else [data]
            converted = [
                self.convert(item, kind.item_type, name, line_of(items, index) or line)
                for index, item in enumerate(items)
            ]
            return converted if isinstance(kind, inspect.ListType) else tuple(converted)
        if not isinstance(kind, _MAPPINGS):
            return self._scalar(data, kind, name, line)
        if not isinstance(data, dict):
            raise self._wrong(data, "a mapping of `key: value` pairs", name, line)
        if isinstance(kind, inspect.StructType):
            return self._struct(data, kind.cls, line)
        return {
            self.convert(key, kind.key_type, name, line_of(data, key) or line): self.convert(
                value, kind.value_type, repr(key), line_of(data, key) or line
            )
            for key, value in data.items()
        }

    def _union(self, data: Any, kind: inspect.UnionType, name: str, line: int | None) -> Any:
        if data is None and kind.includes_none:
            return None
        members = [_bare(member) for member in kind.types if type(member) is not inspect.NoneType]
        fitting: list[inspect.Type]
        if isinstance(data, list):
            fitting = [member for member in members if isinstance(member, _LISTS)]
        elif isinstance(data, dict):
            fitting = [member for member in members if isinstance(member, _MAPPINGS)]
        else:
            fitting = [member for member in members if not isinstance(member, _LISTS + _MAPPINGS)]
        *others, last = fitting or members[:1]
        for member in others:
            try:
                return self.convert(data, member, name, line)
            except BadFileError:
                continue
        return self.convert(data, last, name, line)

    def _struct(self, data: dict[str, Any], cls: type, line: int | None) -> Any:
        fields = _fields(cls)
        values = {}
        for key, value in data.items():
            at = line_of(data, key) or line
            if field := fields.get(key):
                values[field.name] = self.convert(value, field.type, repr(key), at)
                continue
            error = BadFileError(self._path, at, f"unknown key {key!r}. {suggest(key, fields)}")
            if self._on_unknown is None:
                raise error
            self._on_unknown(error)
        for key, field in fields.items():
            if field.required and key not in data:
                raise BadFileError(self._path, line, f"the key {key!r} is missing. Add it.")
        return cls(**values)

    def _scalar(self, data: Any, kind: inspect.Type, name: str, line: int | None) -> Any:
        if isinstance(data, dict | list):
            raise self._wrong(data, "a single value", name, line)
        text = str(data)
        if isinstance(kind, inspect.IntType | inspect.FloatType):
            return self._number(text, kind, name, line)
        if isinstance(kind, inspect.BoolType):
            if text.strip().lower() not in _BOOLEANS:
                raise self._wrong(data, "true or false", name, line)
            return _BOOLEANS[text.strip().lower()]
        if isinstance(kind, inspect.LiteralType):
            choices = {str(choice).lower(): choice for choice in kind.values}
            if text.strip().lower() not in choices:
                problem = f"{name} cannot be {text!r}. {suggest(text, map(str, kind.values))}"
                raise BadFileError(self._path, line, problem)
            return choices[text.strip().lower()]
        if "\0" in text:
            raise self._wrong(data, "text with no NUL character", name, line)
        return text

    def _number(
        self, text: str, kind: inspect.IntType | inspect.FloatType, name: str, line: int | None
    ) -> float:
        whole = isinstance(kind, inspect.IntType)
        wanted = "a whole number" if whole else "a number such as 0.5 or 1e-3"
        try:
            number = int(text) if re.fullmatch(r"[-+]?\d{1,30}", text) and whole else float(text)
        except ValueError:
            raise self._wrong(text, wanted, name, line) from None
        if not math.isfinite(number) or (whole and number != int(number)):
            raise self._wrong(text, wanted, name, line)
        if kind.ge is not None and number < kind.ge:
            raise self._wrong(text, f"at least {kind.ge}", name, line)
        if kind.gt is not None and number <= kind.gt:
            raise self._wrong(text, f"more than {kind.gt}", name, line)
        if kind.le is not None and number > kind.le:
            raise self._wrong(text, f"at most {kind.le}", name, line)
        return int(number) if whole else number

    def _wrong(self, data: object, wanted: str, name: str, line: int | None) -> BadFileError:
        found = "a mapping" if isinstance(data, dict) else "a list"
        if not isinstance(data, dict | list):
            found = repr(str(data)[:60])
        return BadFileError(self._path, line, f"{name} is {found}. Make it {wanted}.")
