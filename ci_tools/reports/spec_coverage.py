"""Puts into words how much of a case its tuning spec covers, and what it misses."""

from collections.abc import Iterable, Iterator, Sequence

from ci_tools.model.dispatches import DispatchRecord, MissedDispatch, NearMiss
from ci_tools.run.spec_coverage import covered_share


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
