"""Finds a case's entry in a YAML suite, and guards the edits that are made to it.

Defaults, anchors and generators let one line apply to many cases. So after an edit that could
affect other cases the suite is loaded again, and the edit is undone if any of them changed.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from ci_tools.accept.findings import CannotAcceptError, Finding
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.backends.registry import canonical_name
from ci_tools.model.case import Case
from ci_tools.model.target import Target
from ci_tools.suites.context import LoadContext
from ci_tools.suites.yaml.loader import cases_in
from ci_tools.util.documents.spans import Span
from ci_tools.util.documents.yaml_reader import parse_yaml_text
from ci_tools.util.errors import CiError

# The cases of a generator or a matrix ask, one after another, about the same few texts.
_TEXTS_KEPT = 4
_ANCHOR_OR_ALIAS = re.compile(r"(?<![^\s\[{,:])[&*]\S")


class CaseEntry:
    """The place of one case in the file."""

    def __init__(self, source: SuiteFile, finding: Finding) -> None:
        self.source = source
        self.finding = finding
        self._which: int | None = None

    def find(self) -> tuple[Span, str]:
        """Its mapping, and the name by which `cases` picks it from a generator or a matrix."""
        root, wanted = self.source.root, f"{self.finding.case.id}/"
        prefix, cases = self._suite_name(), root.get("cases")
        found, variant = [], self.finding.case.variant
        for entry in cases.listed() if cases else ():
            own = entry.get("id")
            if variant:  # which `cases` picks by its whole id
                if own and f"{prefix}/{own.value}".removeprefix("/") == variant.group:
                    found.append((entry, self.own_id()))
            elif own and wanted.startswith(start := f"{prefix}/{own.value}/".removeprefix("/")):
                found.append((entry, wanted[len(start) : -1]))
        if not found:
            raise CannotAcceptError(f"{self.source.path} no longer has this case")
        if len(found) > 1 and all(suffix for _, suffix in found):
            if self._which is None:
                self._which = self._generator_among([entry for entry, _ in found])
            return found[self._which]
        return min(found, key=lambda candidate: len(candidate[1]))

    def own_id(self) -> str:
        """Without the suite's name."""
        return self.finding.case.id.removeprefix(f"{self._suite_name()}/")

    def loaded(self) -> Case:
        """The case as the file has it now."""
        if (case := self._cases().get(self.finding.case.id)) is None:
            raise CannotAcceptError(f"{self.source.path} no longer has this case")
        return case

    def has_siblings(self) -> bool:
        """Whether its generator or matrix makes other cases too."""
        if not (suffix := self.find()[1]):
            return False
        own = self.loaded()
        start = "" if own.variant else own.id.removesuffix(suffix)
        return any(
            it is not own
            and it.origin == own.origin
            and it.id.startswith(start)
            and (it.variant and it.variant.group) == (own.variant and own.variant.group)
            for it in self._cases().values()
        )

    def layers(self) -> list[Span]:
        """The mappings that its settings come from, in the loader's order."""
        layers = []
        for base in filter(None, (self.source.root.get("defaults"), self.find()[0])):
            overrides = base.get("overrides")
            named = overrides.items if overrides else []
            layers.append(base)
            for name in reversed(self.finding.loaded_for.names):
                layers += [it for it in named if it.key and canonical_name(it.key.value) == name]
        return layers

    def attempt(
        self,
        edit: Callable[[], Span | None],
        is_done: Callable[[Case], bool],
        may_change: Collection[str] = (),
        *,
        names_the_case: bool = False,
    ) -> bool:
        """Keeps the edit if `is_done` holds for the case and only `may_change` changed with it.

        `edit` returns the mapping that it changed. If that is the case's own, no check is needed.
        """
        entry, suffix = self.find()
        text, is_alone = self.source.text, names_the_case or not suffix
        is_shared = not is_alone or has_anchor(self.source, entry)
        if edit() is entry and not is_shared:
            return True
        with suppress(CiError):  # the edit broke the suite
            own, path, target = self.finding.case.id, self.source.path, self.finding.loaded_for
            if (case := self._cases().get(own)) and is_done(case):
                changed = _changed_ids(text, self.source.text, path, target)
                if all(it == own or it in may_change for it in changed):
                    return True
        self.source.text = text
        return False

    def _cases(self) -> Mapping[str, Case]:
        return _cases_by_id(self.source.text, self.source.path, self.finding.loaded_for)

    def _suite_name(self) -> str:
        name = self.source.root.get("name")
        return str(name.value) if name else self.source.path.stem

    def _generator_among(self, entries: list[Span]) -> int:
        """Entries that generate cases may share an id, so the loader says which made this one."""
        case = self.loaded()
        for index, entry in enumerate(entries):
            above = self.source.text[: (entry.get("id") or entry).lead]
            if case.origin and case.origin.line == len(f"{above}.".splitlines()):
                return index
        raise CannotAcceptError(f"{self.source.path} no longer has this case")


def has_anchor(source: SuiteFile, span: Span) -> bool:
    """Whether it may hold an anchor or an alias."""
    return bool(_ANCHOR_OR_ALIAS.search(source.text[span.start : span.end]))


def values_of(mapping: Span, key: str) -> list[str]:
    span = mapping.get(key)
    return [it.value for it in span.listed() if it.kind == "scalar"] if span else []


@lru_cache(_TEXTS_KEPT)
def _cases_by_id(text: str, path: Path, target: Target) -> Mapping[str, Case]:
    return {it.id: it for it in cases_in(parse_yaml_text(text, path), path, LoadContext(target))}


@lru_cache(_TEXTS_KEPT)
def _changed_ids(before: str, after: str, path: Path, target: Target) -> frozenset[str]:
    old, new = (_cases_by_id(text, path, target) for text in (before, after))
    return frozenset(
        name
        for name, case in old.items()
        if name not in new or replace(new[name], origin=case.origin) != case
    )
