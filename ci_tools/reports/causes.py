"""Groups cases by what happened to them, so that a report says each thing once."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ci_tools.model.changes import UPGRADE_METRICS, Change
from ci_tools.model.results import RED, CaseResult
from ci_tools.reports.wording import (
    change_figures,
    change_title,
    changes_of,
    measure_of,
    worst_first,
)
from ci_tools.util.errors import NothingSelectedError, suggest
from ci_tools.util.text import counted

Tone = Literal["bad", "warning", "good", "plain"]

_TOOLS = {"import": "importer", "spec": "compiler", "compile": "compiler"}
_DOING = {
    "fetch": "fetching",
    "import": "importing",
    "spec": "applying the spec",
    "compile": "compiling",
    "run": "running",
    "compare": "comparing",
    "benchmark": "timing",
}
# What differs between two reports of one fault: places, paths, types, names of values, numbers.
_PARTICULARS = re.compile(
    r"\S+:\d+:? |\S*/\S+|\w+<[^ ]*>|[%@][\w.$-]+|\b0x[0-9a-f]+\b| loc\(.*"
    r"|(?<![\w.])\d+(,\d{3})*(\.\d+)?\b"
)


class Finding(NamedTuple):
    """One thing that happened to one case."""

    title: str  # only our own words, so it needs no escaping
    figures: str = ""  # the numbers that are this case's own
    reason: str = ""  # where the title and figures do not say it all
    fault: str = ""  # tells apart findings that have one title
    tone: Tone = "bad"


@dataclass(frozen=True)
class CaseGroup:
    """Cases that the same thing happened to, worst first."""

    members: tuple[tuple[CaseResult, Finding], ...]

    @property
    def first(self) -> CaseResult:
        return self.members[0][0]

    @property
    def finding(self) -> Finding:
        return self.members[0][1]

    @property
    def title(self) -> str:
        title = self.finding.title
        title = f"{title[:1].upper()}{title[1:]} in {counted(len(self.members), 'case')}"
        if self.finding.tone == "bad" and self.first.likely_cause:
            title += ", with a likely cause"
        if self.finding.tone == "bad" and fails_on_the_base_too(self.first):
            title += ", as on the base"
        return title

    @property
    def has_one_reason(self) -> bool:
        return len({finding.reason for _, finding in self.members}) == 1


def failure_groups(cases: Iterable[CaseResult]) -> list[CaseGroup]:
    """Group the red cases by cause: new failures first, then regressions by size."""
    red = worst_first(case for case in cases if case.outcome in RED)
    return _grouped((case, failure_of(case)) for case in red)


def news_groups(cases: Iterable[CaseResult], *, is_upgrade: bool) -> list[CaseGroup]:
    """Group the cases that fail nothing, but are unchecked or not as they were.

    With `is_upgrade`, it leaves out what the table of an upgrade shows.
    """
    others = worst_first(
        case
        for case in cases
        if case.outcome not in RED
        and (case.versus or case.goldens or case.outcome in ("flaky", "unchecked"))
    )
    groups = _grouped((case, found) for case in others for found in _news_of(case, is_upgrade))
    return sorted(groups, key=lambda group: ("warning", "good", "plain").index(group.finding.tone))


def cases_like(case_id: str, cases: Iterable[CaseResult], sku: str | None) -> list[CaseResult]:
    """Return the cases that share a cause of failure with this one, on `sku` or else on any."""
    groups = [[case for case, _ in group.members] for group in failure_groups(cases)]
    found = [
        group
        for group in groups
        if any(case.id == case_id and sku in (None, case.sku) for case in group)
    ]
    if not found:
        fix = suggest(case_id, (case.id for group in groups for case in group), 10)
        raise NothingSelectedError(f"no case with the id {case_id!r} failed. {fix}")
    return [case for group in found for case in group]


def lasting_part(reason: str) -> str:
    """Return the longest stretch of a reason that another report of the same fault would have."""
    return max(re.split(r"\0|\*{3}|\$\{", _PARTICULARS.sub("\0", reason)), key=len).strip(" :,;")


def acceptable_changes(case: CaseResult) -> list[Change]:
    """Return the changes against the baseline that reports show for the case, and `accept` takes.

    The figures of a case that is broken say little, so it has none.
    """
    if case.outcome in ("fail", "error") and case.cause not in ("regression", "golden"):
        return []
    return [change for change in case.changes if change.verdict in ("regressed", "improved")]


def failure_of(case: CaseResult) -> Finding:
    """Describe why the case is red, with all else that `accept` would take along with that."""
    changes = acceptable_changes(case)
    regressed = [change for change in changes if change.verdict == "regressed"]
    titles = list(dict.fromkeys(map(change_title, regressed)))
    if case.cause == "regression" and regressed:
        main = Finding(" and ".join(titles), "; ".join(map(change_figures, regressed)))
        changes = [change for change in changes if change.verdict != "regressed"]
    else:
        main = _main_failure(case)
        main = main._replace(title=" and ".join((main.title, *titles)))
    others = [f"{change_title(change)}, {change_figures(change)}" for change in changes]
    others += _other_goldens(case)
    if not others:
        return main
    also = "; ".join(others)
    figures = f"{main.figures}; also {also}" if main.figures else also
    return main._replace(figures=figures, reason=main.reason and f"{main.reason}. Also {also}")


def failure_notes(case: CaseResult, but: Collection[str]) -> list[str]:
    """Say in a table's row why a case is red, unless the columns of the metrics in `but` do."""
    regressed = {change.metric for change in case.changes if change.verdict == "regressed"}
    notes = [f"likely cause: {case.likely_cause}"] if case.likely_cause else []
    if case.cause == "regression" and regressed <= {*but}:
        return notes
    finding = failure_of(case)
    return [": ".join(filter(None, (finding.title, finding.figures))), *notes]


def _other_goldens(case: CaseResult) -> Iterator[str]:
    """Describe the goldens that `accept` would tighten or add."""
    for check in case.goldens:
        if check.is_beaten:
            measure = measure_of(check.metric)
            measured, golden = measure.show(check.measured), measure.show(check.golden)
            yield f"{measure.name} {measured}, which beats its golden of {golden}"
    benchmark = case.case and case.case.benchmark
    is_judged = any(check.metric == "time_ms" for check in case.goldens)
    if benchmark and benchmark.needs_golden and case.timing and not is_judged:
        yield f"time {measure_of('time_ms').show(case.metrics['time_ms'])}, which has no golden"


def _main_failure(case: CaseResult) -> Finding:
    if case.outcome == "xpass":
        return Finding("an expected failure is gone", reason=case.reason)
    if case.cause == "golden":
        return _missed_goldens(case)
    if case.cause == "mismatch":
        title, figures = _mismatch(case)
        return Finding(title, figures, case.symptom, _without_particulars(case.likely_cause))
    fault = _without_particulars(case.reason) if case.cause else case.reason
    return Finding(_title_of_fault(case), reason=case.reason, fault=fault)


def _without_particulars(text: str) -> str:
    return _PARTICULARS.sub("#", text[:1000])


def _grouped(found: Iterable[tuple[CaseResult, Finding]]) -> list[CaseGroup]:
    groups: dict[object, list[tuple[CaseResult, Finding]]] = {}
    for case, finding in found:
        is_known = finding.tone == "bad" and fails_on_the_base_too(case)
        key = (finding.title, finding.fault, finding.tone, is_known)
        groups.setdefault(key, []).append((case, finding))
    return [CaseGroup(tuple(members)) for members in groups.values()]


def fails_on_the_base_too(case: CaseResult) -> bool:
    versus = case.versus
    is_as_before = bool(versus and versus.base_outcome == case.outcome and not versus.transition)
    return is_as_before and case.cause != "regression"


def _missed_goldens(case: CaseResult) -> Finding:
    if not (
        missed := [(check, measure_of(check.metric)) for check in case.goldens if not check.passed]
    ):
        return Finding("no golden to judge the time by", reason=case.reason)
    names = " and ".join(dict.fromkeys(measure.name for _, measure in missed))
    figures = (f"{by.show(check.measured)}, golden {by.show(check.golden)}" for check, by in missed)
    return Finding(f"a missed golden for {names}", "; ".join(figures))


def _mismatch(case: CaseResult) -> tuple[str, str]:
    """Return the title and the figures of a wrong result."""
    for check in case.dispatch_checks:
        if check.verdict == "wrong":
            return "a wrong dispatch", check.name
    wrong = next((comparison for comparison in case.comparisons if not comparison.passed), None)
    if not wrong:
        return "wrong results", ""
    if wrong.nans:
        return "NaN in the results", f"{wrong.nans:,} of {wrong.elements:,}"
    if not wrong.elements:
        return "a result of the wrong type", ""
    missed = [(limit, measure_of(limit.name)) for limit in wrong.measures if not limit.passed]
    told = [f"{by.name} {by.show(one.value)}, limit {by.show(one.limit)}" for one, by in missed]
    if wrong.wrong and not missed:
        told.append(f"{wrong.wrong:,} of {wrong.elements:,} wrong")
    return "wrong results", "; ".join(told)


def _title_of_fault(case: CaseResult) -> str:
    tool, doing = _TOOLS.get(case.stage, "runtime"), _DOING[case.stage]
    if case.cause == "setup":
        is_error = case.outcome == "error"
        if is_error and case.simulated and case.stage in ("run", "compare"):
            return "no verdict under simulation"
        return f"an infrastructure error while {doing}" if is_error else "a fault in the suite"
    return {
        "refused": f"an error from the {tool}",
        "crash": f"a crash of the {tool}",
        "timeout": f"out of time while {doing}",
        "memory": f"out of memory while {doing}",
        "spec": "the tuning spec does not apply",
        "race": "a data race",
        "interrupted": "interrupted",
        "bug": "a bug in iree-ci",
    }.get(case.cause or "", f"{'an error' if case.outcome == 'error' else 'failed'} while {doing}")


def _news_of(case: CaseResult, is_upgrade: bool) -> Iterator[Finding]:
    transition = case.versus.transition if case.versus and not is_upgrade else None
    if case.outcome == "flaky":
        yield Finding("flaky", reason=case.reason, tone="warning")
    if transition in ("newly skipped", "newly unchecked"):
        yield Finding(transition, reason=case.reason, tone="warning")
    elif transition == "newly failing":
        yield Finding("newly expected to fail", reason=case.reason, tone="warning")
    elif transition == "fixed":
        yield Finding("fixed", tone="good")
    if case.outcome == "unchecked" and transition != "newly unchecked":
        # The reason says what would make it a pass, so each kind of reason is shown.
        yield Finding("unchecked", "", case.reason, _without_particulars(case.reason), "plain")
    if beaten := list(_other_goldens(case)):
        yield Finding("a golden can be tightened", "; ".join(beaten), tone="good")
    for change in changes_of(case):
        if not (
            change.verdict == "inconclusive" or (is_upgrade and change.metric in UPGRADE_METRICS)
        ):
            yield _change(change)


def _change(change: Change) -> Finding:
    title, figures = change_title(change), change_figures(change)
    if change.verdict == "accepted":
        return Finding(f"{title}, as accepted,", figures, tone="plain")
    return Finding(title, figures, tone="good" if change.verdict == "improved" else "warning")
