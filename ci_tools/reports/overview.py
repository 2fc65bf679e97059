"""Gathers all that a reader must know about a run into one value, the overview.

The terminal, the Markdown comment and the HTML page each draw every `Entry` of it, and decide
nothing themselves. To report something new:

- about why a case is red, add a `Finding` in `causes.py`, or a `Fact` in `facts_of`;
- about cases that are not red, or about the run, yield an `Entry` from `_notices`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from ci_tools.model.changes import Difference
from ci_tools.model.dispatches import DispatchChange
from ci_tools.model.results import CaseResult, Results
from ci_tools.reports.blind_spots import BlindSpot, blind_spots, time_change
from ci_tools.reports.causes import CaseGroup, Tone, failure_groups, news_groups
from ci_tools.reports.next_steps import NextStep, Reader
from ci_tools.reports.specs import spec_uses
from ci_tools.reports.tables import why_untimed
from ci_tools.reports.upgrade import UpgradeTable, upgrade_table
from ci_tools.reports.wording import (
    against_the_base,
    carried_phrase,
    change_figures,
    differences_of,
    has_verified,
    headline,
    measure_of,
    spec_phrase,
)
from ci_tools.util.text import and_more, counted

_MOST_CAUSES = 100
_NAMED_JUDGES = _NAMED_TRIAGES = 3
_LEADING_PLACE = re.compile(r"^\S+:\d+: ")


class Member(NamedTuple):
    """A case that an entry is about."""

    id: str
    sku: str
    figures: str = ""  # the numbers that are this case's own


class Fact(NamedTuple):
    """A labelled sentence, such as `Why: ...`."""

    label: str  # only our own words, so it needs no escaping
    text: str
    is_quoted: bool = False  # whether a tool wrote it


class _Found(NamedTuple):
    """A cause that `fuzz` found."""

    programs: str  # how many showed it, such as "3 of 90 programs"
    summary: str

    def __str__(self) -> str:
        return f"{self.programs}: {self.summary}"


@dataclass(frozen=True)
class Entry:
    """One thing that a reader should know. Only its title is free of users' text."""

    tone: Tone
    title: str = ""
    text: str = ""  # a sentence, for an entry that has no title
    gist: str = ""  # what tells it from others with its title, where it is folded away
    members: Sequence[Member] = ()  # worst first
    facts: Sequence[Fact] = ()
    steps: Sequence[NextStep] = ()  # the first is the one to start with
    example: CaseResult | None = None  # the one whose log stands for all
    dispatches: Sequence[DispatchChange] = ()  # the example's that differ from the base
    triaged: Sequence[Member] = ()
    is_routine: bool = False  # whether even a run with no news has it, so that --quiet omits it


@dataclass(frozen=True)
class Overview:
    tone: Tone
    headline: str
    commit: str | None
    skus: Sequence[str]
    has_many_skus: bool  # whether a case's name needs its SKU beside it
    version: str  # IREE's
    against_the_base: str
    differences: Sequence[Difference] | None  # from the base; None where that is not on record
    problems: Sequence[str]  # with the run as a whole
    upgrade: UpgradeTable | None  # which stands in for any other table of the cases
    failures: Sequence[Entry]  # one for each cause, the worst first
    cause_count: int  # with those that `failures` has no room for
    remarks: dict[str, list[Entry]]  # all that fails nothing, by what a report calls it


def overview_of(reader: Reader) -> Overview:
    """Return the overview, with the commands that suit this reader."""
    results, run = reader.results, reader.results.run
    spots, found_in = blind_spots(results), _fuzz_causes(results)
    # `fuzz` has told its cases' causes apart already, and by more than their symptoms.
    groups = failure_groups(case for case in results.cases if case.id not in found_in)
    groups += [
        group for case in results.cases if case.id in found_in for group in failure_groups([case])
    ]
    upgrade = upgrade_table(reader)
    news = news_groups(results.cases, is_upgrade=bool(upgrade))
    return Overview(
        tone=_tone(results, spots),
        headline=headline(results),
        commit=reader.commit or run.commit,
        skus=list(dict.fromkeys(case.label for case in results.cases)),
        has_many_skus=len({part.label for part in results.parts}) > 1 or "+" in run.sku,
        version=run.toolchain.version,
        against_the_base=against_the_base(results),
        differences=differences_of(results),
        problems=results.problems,
        upgrade=upgrade,
        failures=[
            _failure(group, reader, found_in, is_upgrade=bool(upgrade))
            for group in groups[:_MOST_CAUSES]
        ],
        cause_count=len(groups),
        remarks={
            "comparisons": [_blind_spot(spot) for spot in spots if spot.cases],
            "changes": list(map(_news, news)),
            "notices": [*_other_causes(found_in, groups), *_notices(results)],
        },
    )


def facts_of(case: CaseResult, *, with_judge: bool = True) -> list[Fact]:
    """Return what is known about a case's verdict besides its reason."""
    used, time = case.metrics.get("tolerance_used"), time_change(case)
    judge = case.judge if with_judge and case.comparisons else ""
    if judge and used is not None:
        judge += f"; the error is {measure_of('tolerance_used').show(used)}"
    facts = (
        Fact("Likely cause", case.likely_cause),
        Fact("Judged by", judge),
        Fact("Measured by", time.evidence if time and time.verdict == "regressed" else ""),
        Fact("Dispatch times", why_untimed(case.dispatch_changes)),
    )
    return [fact for fact in facts if fact.text]


def _tone(results: Results, spots: Sequence[BlindSpot]) -> Tone:
    if results.exit_code():
        return "bad"
    if spots:
        return "warning"
    return "good" if has_verified(results) else "plain"


def _failure(
    group: CaseGroup, reader: Reader, found_in: Mapping[str, _Found], *, is_upgrade: bool
) -> Entry:
    cases = [case for case, _ in group.members]
    example = next((case for case in cases if case.dispatch_changes), group.first)
    triaged = [case for case in cases if case.triage][:_NAMED_TRIAGES]
    found = found_in.get(example.id)
    facts = [Fact("Found in", str(found))] if found else []
    is_wrong = not all(comparison.passed for comparison in example.comparisons)
    facts += _reason(group) + facts_of(example, with_judge=is_wrong)
    facts += [fact for case in triaged for fact in _triage(case, is_named=len(cases) > 1)]
    gist = found.summary if found else next((fact.text for fact in facts if fact.is_quoted), "")
    return Entry(
        "bad",
        group.title,
        gist=_LEADING_PLACE.sub("", gist),
        members=_members(group),
        facts=facts,
        steps=reader.steps(group),
        example=example,
        dispatches=() if is_upgrade else example.dispatch_changes,
        triaged=[Member(case.id, case.label) for case in triaged],
    )


def _triage(case: CaseResult, *, is_named: bool) -> Iterator[Fact]:
    assert case.triage
    if findings := " ".join(case.triage.findings[:2]):
        yield Fact("Triage", f"{case.id}: {findings}" if is_named else findings)
    if case.triage.files:
        report = PurePosixPath(case.triage.folder, case.triage.files[0])
        yield Fact("Bug report", f"{report}, with the results")


def _fuzz_causes(results: Results) -> dict[str, _Found]:
    """Say how many programs showed each cause that `fuzz` found, by the id of its case."""
    runs, counts, summaries = results.fuzz_runs(), Counter[str](), {}
    for cause in (cause for run in runs for cause in run.causes):
        counts[cause.id] += cause.count
        summaries[cause.id] = cause.summary + (" (known)" if cause.known else "")
    programs = counted(sum(run.programs for run in runs), "program")
    return {
        name: _Found(f"{count:,} of {programs}", summaries[name]) for name, count in counts.items()
    }


def _other_causes(found_in: Mapping[str, _Found], groups: Sequence[CaseGroup]) -> Iterator[Entry]:
    """Yield the causes that `fuzz` found and that have no red case, such as the known ones."""
    red = {group.first.id for group in groups}
    for name in (name for name in found_in if name not in red):
        yield Entry("plain", text=f"{name} was found in {found_in[name]}")


def _news(group: CaseGroup) -> Entry:
    return Entry(group.finding.tone, group.title, members=_members(group), facts=_reason(group))


def _members(group: CaseGroup) -> list[Member]:
    if len(group.members) == 1 and group.finding.reason:  # which has the figures too
        return [Member(group.first.id, group.first.label)]
    return [Member(case.id, case.label, finding.figures) for case, finding in group.members]


def _reason(group: CaseGroup) -> list[Fact]:
    if not group.finding.reason:
        return []
    label = "Why" if group.has_one_reason else "The first"
    return [Fact(label, group.finding.reason, group.first.cause in ("refused", "crash"))]


def _blind_spot(spot: BlindSpot) -> Entry:
    def figures(case: CaseResult) -> str:
        if not (time := time_change(case)):
            return ""
        seen = f"; the least that would show is {time.detectable:.1%}" if time.detectable else ""
        return change_figures(time) + seen

    members = [Member(case.id, case.label, figures(case)) for case in spot.cases]
    first = time_change(spot.cases[0])
    facts = [Fact("Measured by", first.evidence or first.summary)] if first else []
    return Entry("warning", spot.title, members=members, facts=facts)


def _notices(results: Results) -> Iterator[Entry]:
    for part in results.by_sku():
        for use in spec_uses(case for case in part.cases if case.spec and case.spec.fallback):
            if use.spec.fallback:
                yield Entry(
                    "warning", text=f"{part.run.label} fell back to {spec_phrase(use.spec)}"
                )
    for notice in results.notices:
        yield Entry("warning", text=notice)
    for carried in results.carried:
        yield Entry("plain", text=f"{carried.sku} {carried_phrase(carried)}")
    removed = {name: base.sku for base in results.baselines for name in base.removed}
    if removed:
        members = [Member(name, sku) for name, sku in removed.items()]
        yield Entry("plain", f"{counted(len(removed), 'case')} removed", members=members)
    yield from _unchanged_times(results.cases)
    yield from _judges(
        [case for case in results.cases if case.outcome == "pass" and case.comparisons]
    )


def _unchanged_times(cases: Sequence[CaseResult]) -> Iterator[Entry]:
    """Say how small a slowdown the comparisons that found none could have seen."""
    times = [time for time in map(time_change, cases) if time and time.verdict == "unchanged"]
    if seen := [time.detectable for time in times if time.detectable]:
        title = f"No slower in {counted(len(seen), 'case')}, where {max(seen):.1%} would show"
        yield Entry("plain", title, is_routine=True)


def _judges(cases: Sequence[CaseResult]) -> Iterator[Entry]:
    """Say who judged the results that matched, and which came nearest to its tolerance."""
    judges = Counter(case.judge for case in cases if case.judge)
    if not judges:
        return
    named = [f"{judge} ({count:,})" for judge, count in judges.most_common(_NAMED_JUDGES)]
    facts = [Fact("Judged by", and_more(named, len(judges)))]
    nearest = max(cases, key=lambda case: case.metrics.get("tolerance_used", 0))
    if used := nearest.metrics.get("tolerance_used"):
        share = measure_of("tolerance_used").show(used)
        facts.append(Fact("Nearest to failing", f"{nearest.id}, at {share}"))
    title = f"Results match in {counted(len(cases), 'case')}"
    yield Entry("plain", title, facts=facts, is_routine=True)
