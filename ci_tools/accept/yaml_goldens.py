"""Moves and adds goldens in a YAML suite."""

import json

from msgspec import to_builtins
from msgspec.structs import replace

from ci_tools.accept.findings import CannotAcceptError, NewGolden
from ci_tools.accept.suite_file import SuiteFile
from ci_tools.accept.yaml_entry import CaseEntry, values_of
from ci_tools.backends.registry import canonical_name
from ci_tools.model.case import Case, Conditions, Golden
from ci_tools.run.goldens import golden_for
from ci_tools.suites.export import goldens_entry, inline_value, one_line
from ci_tools.util.documents.spans import Span


def record_golden(golden: NewGolden, source: SuiteFile) -> None:
    entry = CaseEntry(source, golden.finding)

    def is_done(case: Case) -> bool:
        alike = [it for it in case.goldens if it.measured_with == golden.measured_with]
        now = golden_for(golden.metric, alike, golden.finding.target)
        return now is not None and now.value == golden.value

    if golden.old is None and is_done(entry.loaded()):  # accepted before
        return
    edits = (lambda: _edit_in_place(entry, golden), lambda: _own_goldens(entry, golden))
    # A golden cannot name a case, so one of a generator's or a matrix's cannot have its own.
    if entry.has_siblings() or not any(entry.attempt(edit, is_done) for edit in edits):
        raise CannotAcceptError(
            f"its golden for {golden.metric} is shared with other cases or SKUs. Split it"
        )


def _edit_in_place(entry: CaseEntry, golden: NewGolden) -> Span | None:
    layer = next((it for it in reversed(entry.layers()) if it.get("goldens")), None)
    goldens = layer.get("goldens") if layer else None
    if goldens is None or goldens.kind != "mapping":
        return None
    given = goldens.get(golden.metric)
    if golden.old is None:
        _add(entry, golden, goldens)
        return None  # so that it is checked
    mine = _own_name(golden.old, golden)
    for item in given.listed() if given else ():
        if not _has_conditions(item, golden.measured_with):
            continue
        skus = tuple(map(canonical_name, values_of(item, "skus")))
        if skus == mine:
            entry.source.replace(item.get("value") or item, json.dumps(golden.value))
            return layer
        if mine and mine[0] in skus and (names := item.get("skus")):
            # The others that share the item did not run, so this SKU gets its own.
            entry.source.remove(names, names.items[skus.index(mine[0])])
            _append(entry, _moved(golden.old, golden)[0])
            return layer
    return None


def _has_conditions(item: Span, conditions: Conditions | None) -> bool:
    written = item.get("measured_with")
    given = {it.key.value: it.value for it in written.items if it.key} if written else {}
    return bool(given == to_builtins(conditions or Conditions()))


def _add(entry: CaseEntry, golden: NewGolden, goldens: Span) -> None:
    if (given := goldens.get(golden.metric)) is None:
        first = Golden(golden.metric, golden.value, measured_with=golden.measured_with)
        entry.source.insert(goldens, one_line(goldens_entry([first]))[1:-1])
        return
    if given.kind == "scalar":  # a list holds no bare number
        entry.source.replace(given, f"{{value: {given.value}}}")
    if given.kind != "alias":
        _append(entry, _added(golden))


def _append(entry: CaseEntry, golden: Golden) -> None:
    def given() -> Span | None:
        goldens = next(filter(None, (it.get("goldens") for it in reversed(entry.layers()))))
        return goldens.get(golden.metric)

    written = goldens_entry([golden])[golden.metric]
    item = written[0] if isinstance(written, list) else {"value": written}
    entry.source.append(given, [inline_value(item)])


def _added(golden: NewGolden) -> Golden:
    return Golden(golden.metric, golden.value, 1.0, golden.finding.skus, golden.measured_with)


def _own_goldens(entry: CaseEntry, golden: NewGolden) -> None:
    """`goldens` replaces the inherited ones as a whole, so the case gets a copy of them all."""
    mapping, case = entry.find()[0], golden.finding.case
    goldens = []
    for old in case.goldens:
        goldens += _moved(old, golden) if old == golden.old else [old]
    if golden.old is None:
        goldens.append(_added(golden))
    own, text = mapping.get("goldens"), one_line(goldens_entry(goldens))
    if own is None:
        entry.source.insert(mapping, f"goldens: {text}")
    elif own.bracketed:
        entry.source.replace(own, text)


def _moved(old: Golden, golden: NewGolden) -> list[Golden]:
    """The golden with its new value for this SKU. Other SKUs that it lists keep the old one."""
    mine = _own_name(old, golden)
    others = tuple(name for name in old.skus if name not in mine)
    moved = replace(old, value=golden.value, skus=mine)
    return [moved, replace(old, skus=others)] if others else [moved]


def _own_name(old: Golden, golden: NewGolden) -> tuple[str, ...]:
    """The name by which the golden's `skus` mean this target, if it has any."""
    return tuple(name for name in golden.finding.target.names if name in old.skus)[:1]
