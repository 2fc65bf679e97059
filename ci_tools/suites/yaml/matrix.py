"""Expands a case's `matrix` into one entry for each combination of its values.

This works on the file as it was parsed, before any type is checked, so that `${name}` can stand
anywhere: in a shape, for a number, or for a whole list of flags.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_tools.model.case import Variant
from ci_tools.util import limits
from ci_tools.util.documents.tree import LineDict, LineList, line_of, listed
from ci_tools.util.errors import BadFileError, suggest

_KEY, _EXCLUDE = "matrix", "exclude"
_NAME = re.compile(r"[A-Za-z_][\w-]*")
# `$${` is a plain `${`. GitHub's spelling, `${{ matrix.name }}`, is read too.
_PLACEHOLDER = re.compile(r"\$\$\{|\$\{\{\s*(?:matrix\.)?([^{}]*?)\s*\}\}|\$\{\s*([^{}]*?)\s*\}")


@dataclass(frozen=True)
class Expanded:
    """A case's entry and the suite's defaults, with no matrix and no placeholder left."""

    entry: Any
    defaults: Any
    variant: Variant | None = None


@dataclass(frozen=True)
class _Choice:
    label: str  # for ids and tables
    value: Any


def expand_matrix(entry: Any, defaults: Any, path: Path) -> Iterator[Expanded]:
    holder = next(
        (mapping for mapping in (entry, defaults) if isinstance(mapping, dict) and _KEY in mapping),
        None,
    )
    if holder is None or not isinstance(entry, dict) or not isinstance(entry.get("id"), str):
        yield Expanded(entry, defaults)
        return
    matrix, line = holder[_KEY], line_of(holder, _KEY)
    entry, defaults = _without_matrix(entry), _without_matrix(defaults)
    if not matrix:  # which lets a case leave the matrix of `defaults`
        yield Expanded(entry, defaults)
        return
    for choices in _combinations(matrix, path, line):
        labels = {name: choice.label for name, choice in choices.items()}
        naming = _Filler(choices, path, as_labels=True)
        case_id = naming.fill(entry["id"], line_of(entry, "id"))
        unnamed = ",".join(f"{name}={labels[name]}" for name in labels if name not in naming.used)
        case_id += f"/{unnamed}" if unnamed else ""
        filler = _Filler({"id": _Choice(case_id, case_id), **choices}, path)
        filled = filler.fill(entry.without("id"), line)
        filled["id"] = case_id
        expanded = Expanded(filled, filler.fill(defaults, line), Variant(entry["id"], labels))
        if name := min(choices.keys() - naming.used - filler.used, default=None):
            problem = f"nothing uses {name!r}, so its variants would all be the same"
            fix = f"Write ${{{name}}} where its value belongs."
            raise BadFileError(path, line_of(matrix, name), f"{problem}. {fix}")
        yield expanded


def _without_matrix(mapping: Any) -> Any:
    return mapping.without(_KEY) if isinstance(mapping, LineDict) else mapping


def _combinations(matrix: Any, path: Path, line: int | None) -> list[dict[str, _Choice]]:
    if not isinstance(matrix, dict) or not matrix.keys() - {_EXCLUDE}:
        problem = "'matrix' needs names with their values. Write it like {batch: [1, 4]}."
        raise BadFileError(path, line, problem)
    axes = {name: _axis(matrix, name, path) for name in matrix if name != _EXCLUDE}
    if math.prod(map(len, axes.values())) > limits.CASES:
        raise BadFileError(path, line, f"over {limits.CASES:,} variants. Use fewer values.")
    excluded, at = listed(matrix.get(_EXCLUDE)), line_of(matrix, _EXCLUDE)
    for rule in excluded:
        if not isinstance(rule, dict) or not rule:
            raise BadFileError(
                path, at, "'exclude' takes combinations. Write it like [{batch: 4}]."
            )
        for name, label in rule.items():
            known = [choice.label for choice in axes[name]] if name in axes else list(axes)
            if name not in axes or label not in known:
                word = str(label if name in axes else name)
                problem = f"the matrix has no {word!r} to exclude. {suggest(word, known)}"
                raise BadFileError(path, line_of(rule, name), problem)
    every = (
        dict(zip(axes, combination, strict=True))
        for combination in itertools.product(*axes.values())
    )
    kept = [
        choices
        for choices in every
        if not any(all(choices[name].label == rule[name] for name in rule) for rule in excluded)
    ]
    if not kept:
        raise BadFileError(path, at, "'exclude' leaves no variant. Exclude fewer.")
    return kept


def _axis(matrix: dict[str, Any], name: str, path: Path) -> list[_Choice]:
    """Read a list of words, which are their own labels, or a mapping of labels to any values."""
    given, line = matrix[name], line_of(matrix, name)
    if name == "id" or not _NAME.fullmatch(name):
        problem = f"{name!r} cannot name a matrix's values. Use a word other than 'id'."
        raise BadFileError(path, line, problem)
    if isinstance(given, dict):
        choices = [_Choice(label, value) for label, value in given.items()]
    else:
        choices = [_Choice(_label(value), value) for value in listed(given)]
    if not choices:
        raise BadFileError(path, line, f"{name!r} has no values. Give it some, or remove it.")
    seen = set()
    for choice in choices:
        if choice.label in seen:
            raise BadFileError(path, line, f"{name!r} has {choice.label!r} twice. Keep one.")
        seen.add(choice.label)
    return choices


def _label(value: Any) -> str:
    parts = value.values() if isinstance(value, dict) else value
    return value if isinstance(value, str) else "+".join(map(_label, parts or ())) or "none"


class _Filler:
    """Copies parsed YAML with its placeholders filled in, and its lines kept."""

    def __init__(self, choices: Mapping[str, _Choice], path: Path, as_labels: bool = False) -> None:
        self._choices, self._path, self._as_labels = choices, path, as_labels
        self.used: set[str] = set()

    def fill(self, data: Any, line: int | None) -> Any:
        if isinstance(data, LineDict):
            mapping = LineDict(data.line)
            mapping.update(
                {key: self.fill(value, line_of(data, key)) for key, value in data.items()}
            )
            mapping.lines = data.lines
            return mapping
        if isinstance(data, LineList):
            items = LineList(data.line)
            for index, item in enumerate(data):
                filled = self.fill(item, line_of(data, index))
                # A placeholder that stands for a list gives its items, which may be none.
                for part in listed(filled) if isinstance(item, str) else [filled]:
                    items.lines[len(items)] = data.lines[index]
                    items.append(part)
            return items
        if not isinstance(data, str):
            return data
        if (whole := _PLACEHOLDER.fullmatch(data)) and not self._as_labels:
            return self._value(whole, line)
        return _PLACEHOLDER.sub(lambda found: self._text(found, line), data)

    def _text(self, found: re.Match[str], line: int | None) -> str:
        if not isinstance(value := self._value(found, line), str):
            problem = f"{found[0]} is not a single value, so it cannot be part of a text"
            raise BadFileError(self._path, line, f"{problem}. Let it stand alone.")
        return value

    def _value(self, found: re.Match[str], line: int | None) -> Any:
        if found.lastindex is None:
            return "${"
        name, *keys = found[found.lastindex].split(".")
        if name not in self._choices:
            problem = f"the matrix has no {name!r}. {suggest(name, self._choices)}"
            raise BadFileError(self._path, line, problem)
        self.used.add(name)
        if self._as_labels and not keys:
            return self._choices[name].label
        value = self._choices[name].value
        for key in keys:
            if not isinstance(value, dict) or key not in value:
                problem = f"the value {self._choices[name].label!r} of {name!r} has no {key!r}"
                raise BadFileError(self._path, line, f"{problem}. Give every value that key.")
            value = value[key]
        return value
