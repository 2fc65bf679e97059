"""Adds, moves and removes expected failures and goldens in a YAML suite."""

import glob
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from ci_tools.model.case import Case, ExpectedFailure, Golden
from ci_tools.model.target import Target
from ci_tools.regression.accept.findings import CannotAcceptError, Finding, NewGolden, Notes
from ci_tools.regression.accept.suite_file import EditableFile
from ci_tools.regression.accept.yaml_suite import PlacedCase, YamlSuite
from ci_tools.run.goldens import golden_for
from ci_tools.suites.export import goldens_entry, xfail_entry
from ci_tools.suites.yaml import fields
from ci_tools.suites.yaml.layers import named_cases
from ci_tools.suites.yaml.schema import ExpectedFailureEntry
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.documents.decode import decode
from ci_tools.util.documents.tree import Span, listed
from ci_tools.util.errors import CiError

_ANY_SKU = ("all",)


def record_outcomes(suite: YamlSuite, findings: Sequence[Finding], notes: Notes) -> None:
    """Remove the expected failures that did not come true, and add those of new failures."""
    editor = _Editor(suite)
    for finding in findings:
        if finding.is_new_failure or finding.disproved():
            with notes.declining(finding):
                editor.take(finding)
    editor.finish(notes)


class _Editor:
    """An item of an `xfail` may cover many cases and SKUs, so it is edited once for them all."""

    def __init__(self, suite: YamlSuite) -> None:
        self._suite, self._source = suite, suite.source
        self._disproved: dict[Span, list[tuple[Finding, ExpectedFailure]]] = defaultdict(list)
        self._new: dict[Span, list[dict[str, Any]]] = defaultdict(list)  # by the case's entry
        self._gone: dict[Span, set[Span]] = defaultdict(set)  # items, by the layer that has them
        self._layer_of: dict[Span, Span] = {}  # of each item
        self._changed: dict[Finding, None] = {}
        self._indexed, self._covered = cache(_index_items), cache(self._cases_by_item)
        self._read = cache(_read_item)

    def take(self, finding: Finding) -> None:
        placed = self._suite.place(finding)
        wanted = finding.expectation if finding.is_new_failure else None
        if wanted and wanted not in placed.case.xfails:  # else it was accepted before
            self._add(finding, placed, wanted)
        for failure in finding.disproved():
            if failure == wanted or failure not in placed.case.xfails:
                continue
            found = [item for item in self._items(placed) if self._read(item) == _key(failure)]
            if problem := _why_still_needed(finding, failure, found):
                if not wanted:  # a new `xfail` covers the case, whatever else stays
                    raise CannotAcceptError(problem)
                continue
            for item in found:
                self._disproved[item].append((finding, failure))

    def finish(self, notes: Notes) -> None:
        for item, disproved in self._disproved.items():
            reason = f"its `xfail` ({disproved[0][1].reason}) also covers cases that did not pass"
            problem, served = f"{reason}. Edit it by hand", []
            try:
                with self._source.all_or_nothing():
                    served = self._narrow(item, disproved)
            except CannotAcceptError as error:
                problem = str(error)
            for finding, failure in served:
                self._changed[finding] = None
                self._suite.promise(finding, partial(_expects, failure, wanted=False))
            done = {finding for finding, _ in served}
            for finding, _ in disproved:
                if finding not in done and not finding.is_new_failure:
                    notes.decline(finding.result, problem)
        for layer in dict.fromkeys((*self._gone, *self._new)):
            self._write(layer, self._gone[layer], self._new[layer])
        for finding in self._changed:
            notes.accept(finding.result, finding.outcome_note)

    def _add(self, finding: Finding, placed: PlacedCase, failure: ExpectedFailure) -> None:
        present = placed.entry.get("xfail")
        self._source.check_extendable(placed.entry, "xfail")
        if present and present.value:
            self._source.check_extendable(present)
        elif present and self._source.parent(present) is placed.entry:
            self._source.check_removable(present)
        cases = {"cases": [glob.escape(placed.name)]} if placed.name else {}
        self._new[placed.entry].append(xfail_entry(failure) | cases)
        self._changed[finding] = None
        self._suite.promise(finding, partial(_expects, failure, wanted=True))

    def _narrow(
        self, item: Span, disproved: Sequence[tuple[Finding, ExpectedFailure]]
    ) -> list[tuple[Finding, ExpectedFailure]]:
        """Take out the item, or those of its cases or SKUs that passed. Return what that serves."""
        skus = set(disproved[0][1].skus or _ANY_SKU)
        passed: dict[str, set[str]] = defaultdict(set)  # the ids, by the name in `skus`
        for finding, failure in disproved:
            for sku in _own_skus(finding, failure):
                passed[sku].add(finding.case.id)
        covered: dict[str, set[str]] = defaultdict(set)  # the ids, by the name in `cases`
        for target in {finding.loaded_for for finding, _ in disproved}:
            for placed in self._covered(target)[item]:
                covered[glob.escape(placed.name)].add(placed.case.id)
        names, every = _values(item, "cases"), set().union(*covered.values())
        done_names = [
            name
            for name in names
            if name.value in covered and all(covered[name.value] <= passed[sku] for sku in skus)
        ]
        done_skus = {sku for sku in skus if every <= passed[sku]}
        if (names and len(done_names) == len(names)) or (done_skus == skus and not done_names):
            self._source.check_removable(item)
            self._gone[self._layer_of[item]].add(item)
            return list(disproved)
        if done_skus == skus:  # its other names are of cases that this run did not have
            done_skus = set()
        for name in done_names:
            self._source.remove(name)
        for sku_name in _values(item, "skus"):
            if canonical_name(sku_name.value) in done_skus:
                self._source.remove(sku_name)
        freed = set().union(*(covered[name.value] for name in done_names))
        return [
            (finding, failure)
            for finding, failure in disproved
            if finding.case.id in freed or done_skus.issuperset(_own_skus(finding, failure))
        ]

    def _write(self, layer: Span, gone: set[Span], new: Sequence[dict[str, Any]]) -> None:
        source, present = self._source, layer.get("xfail")
        if present and present.value and len(gone) < len(present.listed()):
            for item in gone:
                source.remove(item)
            for entry in new:
                source.insert(present, entry)
        elif new:
            source.put(layer, ["xfail"], new[0] if len(new) == 1 else new)
        elif present and len(layer.items) > 1 and len(layer.value) == len(layer.items):
            source.remove(present)
        else:  # the mapping cannot be empty, or a merge could bring another `xfail` in
            source.put(layer, ["xfail"], [])

    def _items(self, placed: PlacedCase) -> Iterator[Span]:
        """Yield the items of every `xfail` that concern the case."""
        for layer in placed.layers:
            named, others = self._indexed(layer)
            for item in (*named.get(placed.name, ()), *_matching(others, placed.name)):
                self._layer_of[item] = layer
                yield item

    def _cases_by_item(self, target: Target) -> dict[Span, list[PlacedCase]]:
        covered = defaultdict(list)
        for placed in self._suite.cases(target).values():
            for item in self._items(placed):
                covered[item].append(placed)
        return covered


def _expects(failure: ExpectedFailure, case: Case, *, wanted: bool) -> bool:
    return (failure in case.xfails) == wanted


def _index_items(layer: Span) -> tuple[dict[str, list[Span]], list[Span]]:
    """Return the items that name their cases in full, by name, and the other items."""
    xfail = layer.get("xfail")
    named, others = defaultdict(list), []
    for item in xfail.listed() if xfail and xfail.value else ():
        names = named_cases(item.value)
        for name in set(names):
            named[name].append(item)
        if not names:
            others.append(item)
    return named, others


def _matching(items: Sequence[Span], name: str) -> Iterator[Span]:
    for item in items:
        globs = listed(item.value.get("cases")) if isinstance(item.value, dict) else []
        if not globs or any(fnmatchcase(name, pattern) for pattern in globs):
            yield item


def _read_item(item: Span) -> object:
    """Return the item's key, or None if only a matrix can fill it in."""
    with suppress(CiError):
        return _key(fields.expected_failure(decode(item.value, ExpectedFailureEntry, "")))
    return None


def _key(failure: ExpectedFailure) -> object:
    return failure.stages, failure.reason, failure.skus, failure.simulated, failure.up_to


def _why_still_needed(
    finding: Finding, failure: ExpectedFailure, items: Sequence[Span]
) -> str | None:
    skus = _own_skus(finding, failure)
    for other in finding.elsewhere:
        is_covered = failure in other.case.xfails and other.target.is_one_of(skus)
        if is_covered and other.result.outcome == "xfail":
            problem = f"it still fails on {other.result.sku}, and one `xfail` covers both SKUs"
            return f"{problem}. List in its `skus` those where it fails"
    if not items:
        return f"its `xfail` ({failure.reason}) comes from a generator or a matrix. Edit it by hand"
    return None


def _own_skus(finding: Finding, failure: ExpectedFailure) -> tuple[str, ...]:
    """Return the names in the failure's `skus` that mean the finding's target."""
    return tuple(name for name in failure.skus or _ANY_SKU if name in finding.target.names)


def _values(item: Span, key: str) -> list[Span]:
    span = item.get(key)
    return span.listed() if span and span.value else []


def record_goldens(suite: YamlSuite, goldens: Sequence[NewGolden], notes: Notes) -> None:
    """Edit each case's `goldens` in place, or give it a copy of those that it shares."""

    @cache
    def count_users(target: Target) -> Counter[Span | None]:
        return Counter(placed.holder_of("goldens") for placed in suite.cases(target).values())

    groups: dict[tuple[Span, tuple[str, ...]], list[NewGolden]] = defaultdict(list)
    for golden in goldens:
        with notes.declining(golden.finding):
            placed = suite.place(golden.finding)
            if _is_written(golden, placed.case):  # accepted before
                continue
            if len(placed.entry_cases) > 1:  # and a golden cannot name one of them
                problem = f"its golden for {golden.metric} is shared with other cases"
                raise CannotAcceptError(f"{problem}. Split its entry")
            holder = placed.holder_of("goldens")
            is_alone = count_users(golden.finding.loaded_for)[holder] == 1
            home = (holder, ("goldens",)) if holder and is_alone else _home(suite, golden)
            groups[home].append(golden)
    for (layer, keys), group in groups.items():
        with notes.declining(*dict.fromkeys(golden.finding for golden in group)):
            _write(suite.source, layer, keys, suite.place(group[0].finding), group)
            for golden in group:
                suite.promise(golden.finding, partial(_is_written, golden))
                notes.accept(golden.finding.result, golden.note)


def _home(suite: YamlSuite, golden: NewGolden) -> tuple[Span, tuple[str, ...]]:
    """Return the mapping and the keys for a case's own copy of its goldens."""
    defaults = suite.source.root.value.get("defaults") or {}
    entry = suite.place(golden.finding).entry
    # The case's `goldens` would hide those that `defaults` has for other SKUs.
    if any("goldens" in override for override in (defaults.get("overrides") or {}).values()):
        return entry, ("overrides", golden.finding.loaded_for.sku, "goldens")
    return entry, ("goldens",)


def _write(
    source: EditableFile,
    layer: Span,
    keys: Sequence[str],
    placed: PlacedCase,
    changes: Sequence[NewGolden],
) -> None:
    before = list(placed.case.goldens)
    after = list(before)  # each keeps its index, and new ones follow
    for change in changes:
        _change(after, change)
    written = layer.get("goldens") if len(keys) == 1 else None
    if written and written.value:
        try:
            with source.all_or_nothing():
                for metric in dict.fromkeys(change.metric for change in changes):
                    old, new = (
                        [golden for golden in goldens if golden.metric == metric]
                        for goldens in (before, after)
                    )
                    _edit_metric(source, written, old, new)
        except CannotAcceptError:  # they come through an alias, so the case needs its own
            if layer not in placed.layers[placed.layers.index(placed.entry) :]:
                raise
        else:
            return
    source.put(layer, keys, goldens_entry(after))


def _change(goldens: list[Golden], change: NewGolden) -> None:
    """Give the change's SKU its value. Other SKUs that a golden lists keep the old one."""
    old = _checked_golden(change, goldens) if change.old else None
    if old is None:
        skus = change.finding.skus
        goldens.append(Golden(change.metric, change.value, change.factor, skus, change.conditions))
        return
    mine = tuple(name for name in change.finding.target.names if name in old.skus)[:1]
    others = tuple(name for name in old.skus if name not in mine)
    moved = replace(old, value=change.value, skus=mine)
    goldens[goldens.index(old)] = replace(old, skus=others) if others else moved
    if others:
        goldens.append(moved)


def _edit_metric(
    source: EditableFile, goldens: Span, before: Sequence[Golden], after: Sequence[Golden]
) -> None:
    metric = after[0].metric
    given = goldens.get(metric)
    if not (given and before) or isinstance(given.value, str):  # a bare number has no parts
        source.put(goldens, [metric], goldens_entry(after)[metric])
        return
    for item, old, new in zip(given.listed(), before, after, strict=False):
        if new.value != old.value:
            source.replace(item.get("value") or item, _as_item(new)["value"])
        if new.skus != old.skus and (names := item.get("skus")):
            for name in names.listed():
                if canonical_name(name.value) not in new.skus:
                    source.remove(name)
    for new in after[len(before) :]:
        source.insert(given, _as_item(new))


def _as_item(golden: Golden) -> dict[str, object]:
    written = goldens_entry([golden])[golden.metric]
    return dict(written[0]) if isinstance(written, list) else {"value": written}


def _checked_golden(change: NewGolden, goldens: Sequence[Golden]) -> Golden | None:
    alike = [golden for golden in goldens if golden.measured_with == change.conditions]
    return golden_for(change.metric, alike, change.finding.target)


def _is_written(change: NewGolden, case: Case) -> bool:
    golden = _checked_golden(change, case.goldens)
    return golden is not None and (golden.value == change.value or change.old is None)
