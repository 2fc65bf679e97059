"""Says which tuning specs were used, which matchers fired, and how much of a case they cover."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from ci_tools.model.dispatches import DispatchRecord, MissedDispatch, NearMiss
from ci_tools.model.results import CaseResult, SpecRecord
from ci_tools.run.dispatch_records import covered_share


class SpecUse(Struct, frozen=True):
    spec: SpecRecord  # `matched` sums all the cases; `dead` is what fired in none of them
    cases: int


def spec_uses(cases: Iterable[CaseResult]) -> list[SpecUse]:
    """Fallbacks first."""
    groups: dict[tuple[str | None, str], list[SpecRecord]] = {}
    for spec in (spec for case in cases for spec in case.all_specs):
        groups.setdefault((spec.file, spec.why), []).append(spec)
    uses = map(_summed, groups.values())
    return sorted(uses, key=lambda use: (not use.spec.fallback, use.spec.file is None))


def _summed(records: list[SpecRecord]) -> SpecUse:
    fired: Counter[str] = Counter()
    dead: set[str] = set()
    for record in records:
        fired.update(record.matched)
        dead.update(record.dead)
    first = records[0]
    spec = SpecRecord(
        first.file,
        first.why,
        first.fallback,
        trail=first.trail,
        matched=dict(fired.most_common()),
        dead=tuple(sorted(dead - fired.keys())),
    )
    return SpecUse(spec, len(records))


def coverage_phrase(records: Sequence[DispatchRecord]) -> str:
    tuned = [it for it in records if it.matcher]
    calls = f"{sum(it.calls for it in tuned):,} of {sum(it.calls for it in records):,} calls"
    distinct = f"{len(tuned):,} of {len(records):,} distinct dispatches"
    return f"coverage: {covered_share(records):.0%} of the estimated work ({distinct}, {calls})"


def missed_lines(missed: Sequence[MissedDispatch]) -> Iterator[str]:
    if missed:
        yield "the largest that it misses:"
    for it in missed:
        yield f"  {it.work_share:6.1%}  {it.calls:,} x {it.name}"


def near_miss_lines(dead: Sequence[str], misses: Iterable[NearMiss]) -> Iterator[str]:
    """For each of these matchers, the closest that any case came."""
    closest_last = sorted(misses, key=lambda it: (bool(it.dispatch), -len(it.differences)))
    by_matcher = {it.matcher: it for it in closest_last}
    for miss in (by_matcher[name] for name in dead if name in by_matcher):
        nearest = f"nearest is {miss.dispatch}: " if miss.dispatch else ""
        yield f"{miss.matcher}: {nearest}{'; '.join(miss.differences)}"
