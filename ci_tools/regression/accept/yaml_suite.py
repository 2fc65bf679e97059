"""Finds each case's entry in a YAML suite, and checks the edited suite before it is written.

Defaults, matrices and generators let one line apply to many cases. So the suite is loaded once
to learn which cases each line serves, and once more to show that no other case has changed.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.regression.accept.findings import CannotAcceptError, Finding
from ci_tools.regression.accept.suite_file import EditableFile
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.yaml.loader import cases_in
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.documents.tree import Span
from ci_tools.util.documents.yaml_reader import parse_yaml_text
from ci_tools.util.errors import CiError


@dataclass(frozen=True, eq=False)
class PlacedCase:
    """A case as the file has it now, and where it is written."""

    case: Case
    entry: Span
    layers: tuple[Span, ...]  # the mappings that its settings come from, in the loader's order
    name: str  # by which `cases` picks it from a generator or a matrix, or else empty
    entry_cases: list[str]  # the ids of all that its entry makes

    def holder_of(self, key: str) -> Span | None:
        """Return the layer that has the last word on a key."""
        return next((layer for layer in reversed(self.layers) if layer.get(key)), None)


class YamlSuite:
    def __init__(self, source: EditableFile) -> None:
        self.source = source
        name = source.root.value.get("name")
        self.prefix = f"{source.path.stem if name is None else name}/".removeprefix("/")
        self._loaded: dict[Target, dict[str, PlacedCase]] = {}
        self._promises: list[tuple[Finding, Callable[[Case], bool]]] = []

    def cases(self, target: Target) -> dict[str, PlacedCase]:
        if target not in self._loaded:
            self._loaded[target] = self._load(target)
        return self._loaded[target]

    def place(self, finding: Finding) -> PlacedCase:
        if (placed := self.cases(finding.loaded_for).get(finding.case.id)) is None:
            raise CannotAcceptError(f"{self.source.path} no longer has this case")
        return placed

    def promise(self, finding: Finding, is_done: Callable[[Case], bool]) -> None:
        """Say that the edits change this case, and what must be true of it afterwards."""
        self._promises.append((finding, is_done))

    def apply(self) -> None:
        """Make the edits, unless they break a promise or change a case that has none."""
        self.source.apply()
        try:
            is_right = self.source.text == self.source.original or self._is_as_promised()
        except CiError:
            is_right = False
        if not is_right:
            self.source.text = self.source.original
            problem = f"the edits to {self.source.path} would not read back as they were meant"
            raise CannotAcceptError(f"{problem}. Accept fewer cases at once, or edit it by hand")

    def _is_as_promised(self) -> bool:
        path, edited = self.source.path, {finding.case.id for finding, _ in self._promises}
        data = parse_yaml_text(self.source.text, path)
        after = {
            target: {case.id: case for _, case in cases_in(data, path, LoadContext(target))}
            for target in self._loaded
        }
        for target, before in self._loaded.items():
            if after[target].keys() != before.keys():
                return False
            for case_id in before.keys() - edited:
                old = before[case_id].case
                if replace(after[target][case_id], origin=old.origin) != old:
                    return False
        return all(
            is_done(after[finding.loaded_for][finding.case.id])
            for finding, is_done in self._promises
        )

    def _load(self, target: Target) -> dict[str, PlacedCase]:
        root, by_entry = self.source.root, defaultdict(list)
        for index, case in cases_in(root.value, self.source.path, LoadContext(target)):
            by_entry[index].append(case)
        defaults, entries = _layers(root.get("defaults"), target), root.get("cases")
        placed = {}
        for index, entry in enumerate(entries.listed() if entries else ()):
            layers = (*defaults, *_layers(entry, target))
            ids = [case.id for case in by_entry[index]]
            for case in by_entry[index]:
                name = case.id.removeprefix(self.prefix)
                if not case.variant:
                    name = name.removeprefix(entry.value["id"]).removeprefix("/")
                placed[case.id] = PlacedCase(case, entry, layers, name, ids)
        return placed


def _layers(base: Span | None, target: Target) -> list[Span]:
    """Return the mapping, and its overrides for the target from the least to the most specific."""
    if base is None:
        return []
    overrides = base.get("overrides")
    named = (overrides and (overrides.target or overrides).by_key) or {}
    names = reversed(target.names)
    return [base, *(named[key] for name in names for key in named if canonical_name(key) == name)]
