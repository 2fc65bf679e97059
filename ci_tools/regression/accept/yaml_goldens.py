"""Moves and adds goldens in a YAML suite."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial

from msgspec.structs import replace

from ci_tools.model.case import Case, Golden
from ci_tools.model.target import Target
from ci_tools.regression.accept.findings import CannotAcceptError, NewGolden, Notes
from ci_tools.regression.accept.suite_file import SuiteFile
from ci_tools.regression.accept.yaml_suite import PlacedCase, YamlSuite
from ci_tools.run.goldens import golden_for
from ci_tools.suites.export import goldens_entry
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util.documents.tree import Span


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
    source: SuiteFile,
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
    source: SuiteFile, goldens: Span, before: Sequence[Golden], after: Sequence[Golden]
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
