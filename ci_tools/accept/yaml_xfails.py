"""Adds and removes expected failures in a YAML suite."""

import glob
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from ci_tools.accept.findings import CannotAcceptError, Finding
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.accept.yaml_entry import CaseEntry, has_anchor, values_of
from ci_tools.backends.registry import canonical_name
from ci_tools.model.case import Case, ExpectedFailure
from ci_tools.model.target import Target
from ci_tools.suites.export import one_line
from ci_tools.util.documents.spans import Span
from ci_tools.util.documents.tree import listed


def record_outcome(
    finding: Finding, disproved_by: Mapping[ExpectedFailure, Collection[str]], source: SuiteFile
) -> None:
    for failure in finding.disproved():
        try:
            _drop(CaseEntry(source, finding), failure, disproved_by[failure])
        except CannotAcceptError:
            if not finding.is_new_failure:  # a new `xfail` covers the case, whatever else is shared
                raise
    if finding.is_new_failure:
        _expect(CaseEntry(source, finding))


def record_named_outcomes(findings: Sequence[Finding], source: SuiteFile) -> dict[Finding, bool]:
    """Does at once, for the cases of one generator or matrix, the edits that name their cases.

    Returns whether it changed anything for each finding that it dealt with. The others are left
    to `record_outcome`, which parses the whole entry again after every edit.
    """
    first = CaseEntry(source, findings[0])
    mapping = first.find()[0]
    if has_anchor(source, mapping):
        return {}
    items, places = _items(mapping), defaultdict(list)
    for index, item in enumerate(items):
        names = values_of(item, "cases")
        if len(names) == 1 or all(name == glob.escape(name) for name in names):
            for name in set(names):
                places[name].append(index)
    done, new = dict[Finding, bool](), list[str]()
    stale: dict[int, set[str]] = defaultdict(set)  # the names that each item loses
    for finding in findings:
        own, suffix = CaseEntry(source, finding).find()
        named = {index: items[index] for index in places[glob.escape(suffix)]}
        dropped = {_sole_item(finding, it, named, suffix) for it in finding.disproved()}
        if own is not mapping or not suffix or None in dropped:
            continue
        fields = _fields(finding, suffix)
        kept = (item for index, item in named.items() if index not in dropped)
        is_new = finding.is_new_failure and not any(_says(item, fields) for item in kept)
        for index in named.keys() & dropped:
            stale[index].add(glob.escape(suffix))
        new += [one_line(fields)] if is_new else []
        done[finding] = is_new or bool(dropped)
    _append(first, new)
    _remove_names(first, stale)
    return done


def _remove_names(entry: CaseEntry, stale: Mapping[int, set[str]]) -> None:
    """Takes them out of each item's `cases`. An item that would have none left goes."""
    items, emptied = _items(entry.find()[0]), []
    for index in sorted(stale, reverse=True):
        names = items[index].get("cases")
        assert names
        gone = [at for at, name in enumerate(names.listed()) if name.value in stale[index]]
        if len(gone) == len(names.listed()):
            emptied.append(index)
        else:
            entry.source.remove_items(names, gone)
    _remove(entry.source, entry.find()[0], emptied)


def _sole_item(
    finding: Finding, failure: ExpectedFailure, items: Mapping[int, Span], suffix: str
) -> int | None:
    """The index of the item that expects this failure, if it does so on no other SKU."""
    if len(failure.skus) > 1 or _still_fails(finding, failure):
        return None
    found = [at for at, item in items.items() if _describes(item, failure, finding.target, suffix)]
    is_sole = len(found) == 1 and len(values_of(items[found[0]], "skus")) <= 1
    return found[0] if is_sole else None


def _still_fails(finding: Finding, failure: ExpectedFailure) -> Finding | None:
    """The case on another SKU, where the same name in `skus` is still needed."""
    failing = (it for it in finding.elsewhere if it.result.outcome == "xfail")
    return next((it for it in failing if it.target.is_one_of(_own_names(finding, failure))), None)


def _own_names(finding: Finding, failure: ExpectedFailure) -> tuple[str, ...]:
    return tuple(name for name in failure.skus or ("all",) if name in finding.target.names)


def _drop(entry: CaseEntry, failure: ExpectedFailure, also_passed: Collection[str]) -> None:
    source, finding = entry.source, entry.finding
    if other := _still_fails(finding, failure):
        problem = f"it still fails on {other.result.sku}, and one `xfail` covers both SKUs"
        raise CannotAcceptError(f"{problem}. List in its `skus` those where it fails")

    def edit() -> Span | None:
        suffix = entry.find()[1]
        for layer in entry.layers():
            for index, item in enumerate(_items(layer)):
                if _describes(item, failure, finding.target, suffix):
                    if not _narrow(source, item, _own_names(finding, failure), suffix):
                        _remove(source, layer, [index])
                    return layer
        return None

    def is_done(case: Case) -> bool:
        here = [it for it in case.xfails if finding.target.is_covered_by(it.skus)]
        return not any((it.stages, it.reason) == (failure.stages, failure.reason) for it in here)

    if not entry.attempt(edit, is_done, also_passed):
        problem = f"its `xfail` ({failure.reason}) also covers cases that did not pass"
        raise CannotAcceptError(
            f"{problem}, has an anchor, or comes from a generator. Edit it by hand"
        )


def _describes(item: Span, failure: ExpectedFailure, target: Target, suffix: str) -> bool:
    globs = values_of(item, "cases")
    return (
        values_of(item, "reason") == [failure.reason]
        and tuple(stage.lower() for stage in values_of(item, "stage")) == failure.stages
        and target.is_covered_by(tuple(map(canonical_name, values_of(item, "skus"))))
        and (not globs or any(fnmatchcase(suffix, pattern) for pattern in globs))
    )


def _narrow(source: SuiteFile, item: Span, skus: Collection[str], suffix: str) -> bool:
    """Takes this SKU or this case out of the expected failure, if that leaves it any other."""
    tests: dict[str, Callable[[str], bool]] = {
        "skus": lambda name: canonical_name(name) in skus,
        "cases": lambda pattern: pattern == glob.escape(suffix),
    }
    for key, is_mine in tests.items():
        names = item.get(key)
        own = [it for it in names.items if is_mine(it.value)] if names else []
        if names and 0 < len(own) < len(names.items):
            source.remove(names, own[0])
            return True
    return False


def _remove(source: SuiteFile, layer: Span, indices: Collection[int]) -> None:
    """Removes these items of its `xfail`, and with the last of them the key."""
    if (xfail := layer.get("xfail")) is None:
        return
    if len(indices) < len(xfail.listed()):
        source.remove_items(xfail, indices)
    elif indices and len(layer.items) > 1:
        source.remove(layer, xfail)
    elif indices:
        source.replace(Span("mapping", xfail.lead, xfail.end), "xfail: []")


def _expect(entry: CaseEntry) -> None:
    (mapping, suffix), finding = entry.find(), entry.finding
    fields = _fields(finding, suffix)
    if any(_says(item, fields) for item in _items(mapping)):  # accepted before
        return

    def edit() -> Span:
        _append(entry, [one_line(fields)])
        return mapping

    kept = set(finding.case.xfails) - set(finding.disproved())
    if not entry.attempt(edit, lambda case: kept < set(case.xfails), names_the_case=True):
        raise CannotAcceptError("its entry is shared through an anchor. Add the `xfail` by hand")


def _fields(finding: Finding, suffix: str) -> dict[str, Any]:
    """Those of the `xfail` that expects this finding."""
    fields: dict[str, Any] = {"stage": finding.result.stage}
    fields |= {"skus": list(finding.skus)} if finding.skus else {}
    fields |= {"cases": [glob.escape(suffix)]} if suffix else {}
    fields |= {"crash": True} if finding.result.cause == "crash" else {}
    return fields | {"reason": finding.reason}


def _says(item: Span, fields: Mapping[str, Any]) -> bool:
    keys = ("stage", "skus", "cases", "reason")
    return all(values_of(item, key) == listed(fields.get(key)) for key in keys)


def _items(mapping: Span) -> list[Span]:
    xfail = mapping.get("xfail")
    return xfail.listed() if xfail else []


def _append(entry: CaseEntry, texts: Sequence[str]) -> None:
    source = entry.source
    if texts and not _items(mapping := entry.find()[0]):
        if empty := mapping.get("xfail"):
            source.replace(empty, texts[0])
        else:
            source.insert(mapping, f"xfail: {texts[0]}")
        texts = texts[1:]
    if texts:
        source.append(lambda: entry.find()[0].get("xfail"), texts)
