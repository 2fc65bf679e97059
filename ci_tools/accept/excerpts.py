"""Edits one case of a YAML suite without parsing all the others again.

The edit is made in an excerpt: the top of the file, the case, its neighbours, which show whether a
shared line may change, and the entries with anchors. If it stays within the case, it is copied
back. Only one that reaches further is made again in the whole file.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from ci_tools.accept.suite_file import SuiteFile

T = TypeVar("T")
_ANCHOR = re.compile(r"(?<![^\s\[{,])&\S")


class Excerpts:
    def __init__(self, source: SuiteFile) -> None:
        self._source = source
        self._text = source.text  # as it was split
        self._split()

    def edit(self, case_id: str, change: Callable[[SuiteFile], T]) -> T:
        if self._source.text != self._text:
            self._split()
        parts = case_id.split("/")
        starts = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
        found = [place for start in starts for place in self._places.get(start, ())]
        if len(found) != 1 or (place := found[0]) in self._always:
            return change(self._source)
        shown = sorted({*self._always, place - 1, place + 1})
        before = "".join(self._pieces[it] for it in shown if it < place)
        after = "".join(self._pieces[it] for it in shown if it > place)
        excerpt = copy.copy(self._source)
        excerpt.text = before + self._pieces[place] + after
        result = change(excerpt)
        own = excerpt.text[len(before) : -len(after)]
        if excerpt.text != before + own + after:
            return change(self._source)
        self._pieces[place] = own
        self._source.text = self._text = "".join(self._pieces)
        return result

    def _split(self) -> None:
        """Into the top, and then each entry. The last has the rest of the file too."""
        source = self._source
        name, cases = source.root.get("name"), source.root.get("cases")
        entries = cases.items if cases and cases.kind == "list" else []
        cuts = [0, *(source.start_of(cases, it) for it in entries if cases), len(source.text)]
        self._text = source.text
        self._pieces: list[str] = [source.text[start:end] for start, end in pairwise(cuts)]
        anchored = (place for place, text in enumerate(self._pieces) if _ANCHOR.search(text))
        self._always: set[int] = {0, len(entries), *anchored}
        self._places: dict[str, list[int]] = defaultdict(list)
        prefix = name.value if name else source.path.stem
        for place, entry in enumerate(entries, 1):
            if own := entry.get("id"):
                self._places[f"{prefix}/{own.value}".removeprefix("/")].append(place)
