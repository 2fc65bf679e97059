"""Says which tuning specs were used, which matchers fired, and how much of a case they cover."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ci_tools.model.dispatches import DispatchRecord, MissedDispatch, NearMiss, covered_share
from ci_tools.model.results import CaseResult, SpecRecord
from ci_tools.reports.wording import share_of_work
from ci_tools.util.text import counted


class SpecUse(NamedTuple):
    """One spec, and the cases that were compiled with it."""

    spec: SpecRecord  # `matched` sums all the cases; `dead` is what fired in none of them
    cases: list[CaseResult]

    @property
    def coverage(self) -> str:
        """Say how much of the cases' work it configures, where that was measured."""
        measured = [case for case in self.cases if "spec_coverage" in case.metrics]
        if not (self.spec.file and measured):
            return ""
        share = covered_share([record for case in measured for record in case.dispatches])
        said = share_of_work(share)
        missed = sum(not case.metrics["spec_coverage"] for case in measured)
        return f"{said}, and nothing in {counted(missed, 'case')}" if missed else said


def spec_uses(cases: Iterable[CaseResult]) -> list[SpecUse]:
    """Return each spec that the cases used, the fallbacks first."""
    groups: dict[tuple[str | None, str], list[tuple[SpecRecord, CaseResult]]] = {}
    for case in cases:
        for spec in case.all_specs:
            groups.setdefault((spec.file, spec.why), []).append((spec, case))
    uses = (
        SpecUse(_summed([spec for spec, _ in pairs]), [case for _, case in pairs])
        for pairs in groups.values()
    )
    return sorted(uses, key=lambda use: (not use.spec.fallback, use.spec.file is None))


def _summed(records: list[SpecRecord]) -> SpecRecord:
    fired: Counter[str] = Counter()
    for record in records:
        fired.update(record.matched)
    dead = {name for record in records for name in record.dead} - fired.keys()
    return replace(records[0], matched=dict(fired.most_common()), dead=tuple(sorted(dead)))


def coverage_phrase(records: Sequence[DispatchRecord]) -> str:
    tuned = [record for record in records if record.matcher]
    covered, every = (sum(record.calls for record in group) for group in (tuned, records))
    calls = f"{covered:,} of {every:,} calls"
    distinct = f"{len(tuned):,} of {len(records):,} distinct dispatches"
    return f"coverage: {share_of_work(covered_share(records))} ({distinct}, {calls})"


def missed_lines(missed: Sequence[MissedDispatch]) -> Iterator[str]:
    if missed:
        yield "the largest that it misses:"
    for dispatch in missed:
        yield f"  {dispatch.work_share:6.1%}  {dispatch.calls:,} x {dispatch.name}"


def near_miss_lines(dead: Sequence[str], misses: Iterable[NearMiss]) -> Iterator[str]:
    """Say, for each of these matchers, the closest that any case came."""
    closest_last = sorted(misses, key=lambda miss: (bool(miss.dispatch), -len(miss.differences)))
    by_matcher = {miss.matcher: miss for miss in closest_last}
    for miss in (by_matcher[name] for name in dead if name in by_matcher):
        nearest = f"nearest is {miss.dispatch}: " if miss.dispatch else ""
        yield f"{miss.matcher}: {nearest}{'; '.join(miss.differences)}"
