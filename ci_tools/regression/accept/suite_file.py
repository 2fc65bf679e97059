"""Edits a JSON or YAML file in place. What no edit touches stays as it was, byte for byte.

Edits are collected against one parse, and `apply` makes them all in one pass over the text.
"""

import difflib
import json
import re
import shutil
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ci_tools.regression.accept.findings import CannotAcceptError
from ci_tools.suites.export import inline_value, one_line
from ci_tools.util.documents import json_reader, yaml_reader
from ci_tools.util.documents.text import decode_text, read_bytes
from ci_tools.util.documents.tree import Span
from ci_tools.util.files import replacing

_LINE_BREAK = re.compile(r"\r\n?|\n")
_INDENT = re.compile(r"[ \t]*")
_DIFF_WINDOW = 200  # lines
# Marks a cut until the space around it is tidied. No decoded text can hold this character.
_CUT = "\ud800"
_CUTS = rf"[ \t]*(?>(?:{_CUT}[ \t]*)+)"
_LEFT_BY_CUTS = re.compile(
    rf"(?:\r\n?|\n){_CUTS}(?=[\r\n]|\Z)|(?<=[^\s{_CUT}]){_CUTS}(?=[\]}}\r\n])|{_CUT}[ \t]*"
)


class _Edit(NamedTuple):
    action: Literal["replace", "remove", "insert", "add key"]
    span: Span
    value: Any = None
    before: int = 0  # the index to insert at
    keys: Sequence[str] = ()  # to add, each inside the one before


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class _NearMatcher(difflib.SequenceMatcher[str]):
    """Looks for common lines nearby first. A search of the whole file for each is quadratic."""

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        assert ahi is not None and bhi is not None
        ends = min(ahi, alo + _DIFF_WINDOW), min(bhi, blo + _DIFF_WINDOW)
        near = super().find_longest_match(alo, ends[0], blo, ends[1])
        return near if near.size else super().find_longest_match(alo, ahi, blo, bhi)


class TextFile:
    """A file's text as it is and as it will be. It is saved in the encoding that it had."""

    def __init__(self, path: Path) -> None:
        data = read_bytes(path) if path.exists() else b""
        decode_text(data, path)  # for its error
        self.path = path
        self._encoding = json.detect_encoding(data).removesuffix("-sig")
        if self._encoding in ("utf-16", "utf-32"):  # keep the order that its mark gives
            self._encoding += "-le" if data[0] == 0xFF else "-be"
        text = data.decode(self._encoding)
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        self.text = self.original = text.removeprefix(self._mark)
        self.newline = found[0] if (found := _LINE_BREAK.search(text)) else "\n"

    def diff(self, name: str) -> str:
        old, new = (
            _LINE_BREAK.split(text.rstrip("\r\n")) if text else []
            for text in (self.original, self.text)
        )
        lines = [f"--- {name}", f"+++ {name}"]
        for hunk in _NearMatcher(None, old, new).get_grouped_opcodes():
            ranges = (hunk[0][1], hunk[-1][2]), (hunk[0][3], hunk[-1][4])
            before, after = (f"{min(start + 1, end)},{end - start}" for start, end in ranges)
            lines.append(f"@@ -{before} +{after} @@")
            for tag, old_start, old_end, new_start, new_end in hunk:
                mark = " " if tag == "equal" else "-"
                lines += (mark + line for line in old[old_start:old_end])
                if tag != "equal":
                    lines += (f"+{line}" for line in new[new_start:new_end])
        return "".join(f"{line}\n" for line in lines)

    def save(self) -> None:
        real = self.path.resolve()
        if not self.text:
            real.unlink()
            return
        with replacing(real) as temporary:
            temporary.write_bytes((self._mark + self.text).encode(self._encoding))
            if real.exists():
                shutil.copymode(real, temporary)


class EditableFile(TextFile):
    """Takes edits to the spans under `root`, and refuses any that an alias would repeat."""

    def __init__(self, path: Path, *, is_json: bool) -> None:
        super().__init__(path)
        self.is_json = is_json
        parse = json_reader.parse_json if is_json else yaml_reader.parse_yaml
        self.root = parse(self.original, path)
        self._edits: list[_Edit] = []
        self._parents: dict[Span, Span] = {}
        self._repeated: set[Span] = set()  # by an alias or a merge
        self._around_repeated: set[Span] = set()
        self._heirs: dict[Span, list[Span]] = defaultdict(list)  # the mappings that merge it
        self._link(self.root)

    def parent(self, span: Span) -> Span | None:
        return self._parents.get(span)

    def check_removable(self, span: Span) -> None:
        self._refuse_if(span in self._repeated or span in self._around_repeated)

    def check_extendable(self, span: Span, key: str | None = None) -> None:
        """Refuse a new item or key for this span, if other places would get it too."""
        inherits = (self._own(heir, key or "") is None for heir in self._heirs.get(span, ()))
        self._refuse_if(span in self._repeated or span.kind == "alias" or any(inherits))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Forget the block's edits if it is refused."""
        count = len(self._edits)
        try:
            yield
        except CannotAcceptError:
            del self._edits[count:]
            raise

    def replace(self, span: Span, value: Any) -> None:
        self.check_removable(span)
        self._edits.append(_Edit("replace", span, value))

    def remove(self, item: Span) -> None:
        """Remove an item or a `key: value`. Comments stay, even those inside it."""
        self.check_removable(item)
        self._edits.append(_Edit("remove", item))

    def insert(self, items: Span, value: Any, index: int | None = None) -> None:
        """Add an item to a list, by default last.

        A lone mapping becomes a list, and nothing more may be added inside that mapping.
        """
        self.check_extendable(items)
        self._edits.append(
            _Edit("insert", items, value, len(items.items) if index is None else index)
        )

    def put(self, mapping: Span, keys: Sequence[str], value: Any) -> None:
        """Set `mapping[keys[0]][keys[1]]...`, and add the keys that are missing."""
        while len(keys) > 1 and (inner := mapping.get(keys[0])):
            mapping, keys = inner, keys[1:]
        self.check_extendable(mapping, keys[0])
        if mapping.kind != "mapping":
            raise CannotAcceptError(f"{self.path} has no mapping to hold {keys[0]}")
        present = self._own(mapping, keys[0])
        if present and present.bracketed and present.start < present.end:
            self.replace(present, value)
            return
        if present:
            self.remove(present)
        self._edits.append(_Edit("add key", mapping, value, keys=keys))

    def apply(self) -> None:
        """Make `text` the original with all the edits."""
        if not self._edits:
            return
        replaced: dict[Span, str] = {}
        removed: dict[Span, set[Span]] = defaultdict(set)
        added: dict[Span, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        new_keys: dict[Span, dict[str, Any]] = defaultdict(dict)
        lone: dict[Span, list[str]] = defaultdict(list)
        for edit in self._edits:
            if edit.action == "replace":
                replaced[edit.span] = self._dump(edit.value)
            elif edit.action == "remove":
                removed[self._parents[edit.span]].add(edit.span)
            elif edit.action == "add key":
                holder = new_keys[edit.span]
                for key in edit.keys[:-1]:
                    holder = holder.setdefault(key, {})
                holder[edit.keys[-1]] = edit.value
            elif edit.span.kind == "list":
                added[edit.span][edit.before].append(self._dump(edit.value))
            else:
                lone[edit.span].append(self._dump(edit.value))
        layout = _Layout(self, json_reader.COMMENT if self.is_json else yaml_reader.COMMENT)
        for mapping, values in new_keys.items():
            entries = (self._dump_entry(mapping, *entry, layout) for entry in values.items())
            added[mapping][len(mapping.items)] += entries
        splices = [_Splice(span.start, span.end, text) for span, text in replaced.items()]
        # Where two spans end together, what is added to the inner one must come first.
        for span in sorted({*removed, *added, *lone}, key=lambda span: -span.start):
            splices += layout.change_items(span, removed[span], added[span])
            splices += layout.make_list(span, lone[span]) if span in lone else ()
        pieces: list[str] = []
        position = 0
        for splice in sorted(splices, key=lambda splice: splice[:2]):
            if splice.start < position:  # inside what was cut
                continue
            pieces += (self.original[position : splice.start], splice.text)
            position = splice.end
        self.text = _LEFT_BY_CUTS.sub("", "".join(pieces) + self.original[position:])

    def _dump(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if self.is_json else inline_value(value)

    def _dump_entry(self, mapping: Span, key: str, value: Any, layout: "_Layout") -> str:
        if self.is_json:
            text = json.dumps(value, ensure_ascii=False, indent=layout.unit or None)
            return f"{self._dump(key)}: {text}".replace("\n", self.newline + layout.unit)
        if isinstance(value, list) and len(value) > 1 and not mapping.bracketed:
            gap = layout.gap(mapping.items[0].lead)
            return f"{self._dump(key)}:" + "".join(f"{gap}  - {self._dump(item)}" for item in value)
        return one_line({key: value})[1:-1]

    def _own(self, mapping: Span, key: str) -> Span | None:
        value = mapping.get(key)
        return value if value and self._parents[value] is mapping else None

    def _refuse_if(self, is_shared: bool) -> None:
        if is_shared:
            raise CannotAcceptError("its entry is shared through an anchor. Edit it by hand")

    def _link(self, span: Span) -> None:
        """Note each span's parent, and the spans that an alias or a merge repeats."""
        for item in span.items:
            self._parents[item] = span
            if not (item.key and item.key.value == yaml_reader.MERGE_KEY and not self.is_json):
                self._link(item)
                continue
            for merged in item.listed():
                if merged.target is None:
                    self._link(merged)
                parent = merged.target or merged
                self._heirs[parent].append(span)
                self._mark_around(parent)
                for key, value in (parent.by_key or {}).items():
                    if span.get(key) is value:
                        self._mark_repeated(value)
        if span.target:
            self._mark_repeated(span.target)

    def _mark_repeated(self, span: Span) -> None:
        if span not in self._repeated:
            self._repeated.add(span)
            self._mark_around(span)
            for item in span.items:
                self._mark_repeated(item)

    def _mark_around(self, span: Span | None) -> None:
        while span and span not in self._around_repeated:
            self._around_repeated.add(span)
            span = self._parents.get(span)


class _Layout:
    """Works out the splices that add and remove items, laid out as their neighbours are."""

    def __init__(self, source: EditableFile, comment: str) -> None:
        self._text, self._newline = source.original, source.newline
        self._breaks = list(_LINE_BREAK.finditer(self._text))
        self._line_starts = [0, *(found.end() for found in self._breaks)]
        self._comment = re.compile(comment, re.DOTALL)
        # Atomic groups, since before Python 3.11.5 `(?:...)*+` can lose its place.
        self._comma = re.compile(rf"(?>(?:\s|{comment})*),", re.DOTALL)
        self._dash_before = re.compile(rf"-(?>(?:\s|{comment})*)\Z")
        self._rest_of_line = re.compile(rf"(?>(?:[ \t]|{comment})*)(?=[\r\n]|\Z)", re.DOTALL)
        self.unit = self._indent(source.root.items[0].lead)  # one step of indentation

    def change_items(
        self, container: Span, removed: Collection[Span], added: Mapping[int, Sequence[str]]
    ) -> Iterator[_Splice]:
        """Yield the splices. `added` has new entries by the index of the item that they precede."""
        if not (removed or added):
            return
        if container.bracketed:
            yield from self._change_bracketed(container, removed, added)
            return
        is_list, first = container.kind == "list", container.items[0]
        for item in removed:
            yield self._cut(self._dash(item) if is_list else item.lead, item)
        gap = self.gap(self._dash(first)) + "- " if is_list else self.gap(first.lead)
        end = self._end_of_line(container.end)
        yield from (_Splice(end, end, gap + entry) for new in added.values() for entry in new)

    def make_list(self, mapping: Span, entries: Sequence[str]) -> Iterator[_Splice]:
        """Turn a lone mapping into the first item of a list, with `entries` after it."""
        if mapping.bracketed:
            yield _Splice(mapping.start, mapping.start, "[")
            yield _Splice(mapping.end, mapping.end, f", {', '.join(entries)}]")
            return
        start, end = mapping.items[0].lead, self._end_of_line(mapping.end)
        yield _Splice(start, start, "- ")
        for line in self._line_starts[self._line(start) + 1 : self._line(end) + 1]:
            if self._end_of_line(line) > line:
                yield _Splice(line, line, "  ")
        yield from (_Splice(end, end, f"{self.gap(start)}- {entry}") for entry in entries)

    def _change_bracketed(
        self, container: Span, removed: Collection[Span], added: Mapping[int, Sequence[str]]
    ) -> Iterator[_Splice]:
        items, closer = container.items, container.end - 1
        opener = self._text.index("[" if container.kind == "list" else "{", container.start) + 1
        left = len(items) - len(removed) + sum(map(len, added.values()))
        if not items:
            yield self._fill_empty(opener, closer, added[0])
            return
        if not left and not any(self._comments_in(container.start, container)):
            yield _Splice(opener, closer, "")
            return
        commas = [self._comma.match(self._text, item.end) for item in items]
        is_last_comma_kept = commas[-1] is not None

        def insert(index: int, after: int) -> Iterator[_Splice]:
            nonlocal left
            for entry in added.get(index, ()):
                left -= 1
                text = f"{entry}," if left or is_last_comma_kept else entry
                yield self._beside(items[max(index - 1, 0)], after, text, is_first=not index)

        yield from insert(0, opener)
        for index, (item, comma) in enumerate(zip(items, commas, strict=True), 1):
            if item in removed:
                yield self._cut(item.lead, item)
            else:
                left -= 1
            needs_comma = item not in removed and (left > 0 or is_last_comma_kept)
            if needs_comma and not comma:
                yield _Splice(item.end, item.end, ",")
            elif comma and not needs_comma:
                yield _Splice(comma.end() - 1, comma.end(), _CUT if item in removed else "")
            yield from insert(index, comma.end() if comma else item.end)

    def _beside(self, neighbour: Span, after: int, text: str, *, is_first: bool) -> _Splice:
        indent, rest = self._indent(neighbour.lead), self._rest_of_line.match(self._text, after)
        if rest and self._column(neighbour.lead) == len(indent):
            # After the comment that ends the line above, and before those over the next item.
            return _Splice(rest.end(), rest.end(), f"{self._newline}{indent}{text}")
        return _Splice(after, after, f"{text} " if is_first else f" {text}")

    def _fill_empty(self, opener: int, closer: int, entries: Sequence[str]) -> _Splice:
        inside, indent = self._text[opener:closer], self._indent(opener)
        if not indent:
            return _Splice(closer, closer, ", ".join(entries))
        gap = f"{self._newline}{indent}"
        lines = ",".join(f"{gap}{self.unit or '  '}{entry}" for entry in entries)
        return _Splice(opener, closer, f"{inside.rstrip()}{lines}{gap}")

    def _cut(self, start: int, item: Span) -> _Splice:
        comments = self._comments_in(item.lead, item)
        return _Splice(start, item.end, "".join(text + self.gap(start) for text in comments) + _CUT)

    def _comments_in(self, start: int, item: Span) -> Iterator[str]:
        for word in (*_words(item), Span("scalar", item.end, item.end)):
            yield from self._comment.findall(self._text, start, word.start)
            start = word.end

    def _dash(self, item: Span) -> int:
        """Return where the dash of a list's item is, which may be lines above it."""
        for line in range(self._line(item.start), -1, -1):
            if dash := self._dash_before.search(self._text, self._line_starts[line], item.start):
                return dash.start()
        return item.start

    def _line(self, position: int) -> int:
        return bisect(self._line_starts, position) - 1

    def _end_of_line(self, position: int) -> int:
        line = self._line(position)
        return self._breaks[line].start() if line < len(self._breaks) else len(self._text)

    def _column(self, position: int) -> int:
        return position - self._line_starts[self._line(position)]

    def gap(self, position: int) -> str:
        """Return a line break, and the spaces that lead back to this position's column."""
        return self._newline + " " * self._column(position)

    def _indent(self, position: int) -> str:
        found = _INDENT.match(self._text, position - self._column(position), position)
        return found[0] if found else ""


def _words(span: Span) -> Iterator[Span]:
    if span.key:
        yield span.key
    if span.kind in ("scalar", "alias"):
        yield span
    for item in span.items:
        yield from _words(item)
