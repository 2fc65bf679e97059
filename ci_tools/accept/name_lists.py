"""Adds and removes many names in a JSON list, with one parse for each of the two."""

import json
from bisect import bisect_left
from collections.abc import Mapping
from os.path import commonprefix

from ci_tools.accept.suite_file import SuiteFile
from ci_tools.util.documents.spans import Span


class NameLists:
    """The names that are to be in, or out of, the lists of one file. `apply` makes the edits."""

    def __init__(self, source: SuiteFile) -> None:
        self.source = source
        self.log: list[tuple[str, str, bool]] = []
        self._listed: dict[str, set[str]] = {}

    def ask(self, key: str, name: str, *, wanted: bool) -> None:
        if key not in self._listed:
            names = self.source.root.get(key)
            self._listed[key] = {str(it.value) for it in names.listed()} if names else set()
        if wanted != (name in self._listed[key]):
            self._listed[key] ^= {name}
            self.log.append((key, name, wanted))

    def undo_to(self, length: int) -> None:
        while len(self.log) > length:
            key, name, _ = self.log.pop()
            self._listed[key] ^= {name}

    def apply(self) -> None:
        by_key: dict[str, dict[str, bool]] = {}
        for key, name, wanted in self.log:
            by_key.setdefault(key, {})[name] = wanted
        for key, names in by_key.items():
            _update(self.source, key, names)


def _update(source: SuiteFile, key: str, wanted: Mapping[str, bool]) -> None:
    names = _list_at(source, key)
    unwanted = [at for at, it in enumerate(names.items) if not wanted.get(str(it.value), True)]
    source.remove_items(names, unwanted)
    names = _list_at(source, key)
    new = sorted({name for name in wanted if wanted[name]} - {it.value for it in names.items})
    known = _known(names)
    # One that goes first moves every span, so it goes in alone.
    if first := [name for name in new if not known or not _place(name, known)][:1]:
        source.insert(names, json.dumps(first[0], ensure_ascii=False), 0)
        names = _list_at(source, key)
        known = _known(names)
    places = ((_place(name, known) or 1, name) for name in new if name not in first)
    for index, name in sorted(places, reverse=True):  # backwards, so that the spans stay valid
        source.insert(names, json.dumps(name, ensure_ascii=False), index)


def _list_at(source: SuiteFile, key: str) -> Span:
    names = source.root.get(key)
    assert names
    return names


def _known(names: Span) -> list[tuple[str, int]]:
    return sorted((str(item.value), index) for index, item in enumerate(names.items))


def _place(name: str, known: list[tuple[str, int]]) -> int:
    """Beside the most similar name, which keeps a sorted list sorted."""
    after = bisect_left(known, (name, 0))
    nearest, index = max(
        known[max(after - 1, 0) : after + 1],
        key=lambda it: len(commonprefix([it[0], name])),  # noqa: RUF071
    )
    return index + (nearest < name)
