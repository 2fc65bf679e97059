"""Compares finished results with a baseline."""

from dataclasses import dataclass
from statistics import median
from typing import get_args

from msgspec.structs import replace

from ci_tools.model.case import STAGES, Stage
from ci_tools.model.changes import (
    MATCHER,
    UPGRADE_METRICS,
    BaselineOptions,
    BaselineRecord,
    Change,
    ChangeVerdict,
    PastRun,
    Series,
    Transition,
)
from ci_tools.model.results import (
    CaseResult,
    Results,
    RunRecord,
    Versus,
)
from ci_tools.regression.accepted import Accepted
from ci_tools.regression.baseline import (
    Baseline,
    CaseHistory,
    MachineFacts,
    PastResult,
    SkuBaseline,
    machine_of,
    samples_of,
    unlike,
)
from ci_tools.regression.differences import differences_between, upgrade_between
from ci_tools.regression.dispatch_changes import recorded_changes
from ci_tools.regression.measures import QUALITY_RULES, RULES, measure_changes, stopped_matchers
from ci_tools.regression.slowdown import FEWEST_RUNS, METRIC, against_record, identical, time_change
from ci_tools.regression.statistics import exact_steps, noisy_steps
from ci_tools.reports.blind_spots import without_base_time
from ci_tools.run.outcome import after_regression
from ci_tools.util.files import key_of

TRACKED = (METRIC, "dispatch_count", "module_bytes", "spills")

_NONE_KNOWN = "The baseline has none of these cases, so nothing was compared with it."
_WORST_FIRST: tuple[ChangeVerdict, ...] = get_args(ChangeVerdict)


def _series_of(
    earlier: SkuBaseline,
    past: CaseHistory,
    machine: MachineFacts,
    accepted: Accepted,
    min_effect: float,
) -> tuple[Series, ...]:
    """Return the series worth a plot: the time, and any count or size that has ever moved."""
    if len(past.points) < 2:
        return ()
    found = (one_series(earlier, past, metric, machine, accepted, min_effect) for metric in TRACKED)
    return tuple(
        series
        for series in found
        if len(series.values if series.metric == METRIC else set(series.values)) > 1
    )


def one_series(
    earlier: SkuBaseline,
    past: CaseHistory,
    metric: str,
    machine: MachineFacts,
    accepted: Accepted,
    min_effect: float,
) -> Series:
    points = earlier.series(past, metric, machine)
    values = tuple(value for _, value in points)
    if metric == METRIC:
        steps = noisy_steps(values, min_effect)
    else:
        steps = [
            step
            for step in (exact_steps(values) if metric in TRACKED else ())
            if RULES[metric](step.before, step.after, min_effect) in ("regressed", "improved")
        ]
    case_id = past.latest.result.id if steps else ""
    marked = tuple(accepted.mark(earlier.sku, case_id, metric, step, min_effect) for step in steps)
    return Series(metric, tuple(place for place, _ in points), values, marked)


@dataclass(frozen=True)
class Comparer:
    """Judges cases and whole runs against a baseline and the changes that were accepted."""

    baseline: Baseline
    options: BaselineOptions
    accepted: Accepted

    def identity(self) -> str:
        """Return a key that differs where the same results might be judged differently."""
        runs = {sku: earlier.runs for sku, earlier in self.baseline.skus.items()}
        return key_of(self.options, runs, self.accepted.levels)

    def case(
        self, head: CaseResult, machine: MachineFacts, time: Change | None = None
    ) -> CaseResult:
        """Judge one case. `time` is the verdict on its time, if that was reached while it ran."""
        earlier = self.baseline.skus.get(head.label)
        if earlier is None:
            return head
        if (past := earlier.cases.get(head.id)) is None:
            return replace(head, versus=Versus(transition="added"))
        base, least = past.latest.result, self.options.least_share
        time = time or self.recorded_time(earlier, past, head, machine)
        stopped = stopped_matchers(base, head)
        changes = [
            *filter(None, [time]),
            *stopped,
            *measure_changes(past.metrics, head.metrics, least),
        ]
        lapsed = self.lapsed(head, machine)
        changes = self.accepted.apply(head, changes, least, lapsed)
        if head.outcome in ("xfail", "skip"):  # a known failure cannot regress
            changes = [
                replace(change, verdict="notice") if change.verdict == "regressed" else change
                for change in changes
            ]
        changes.sort(key=lambda change: _WORST_FIRST.index(change.verdict))
        head = _failed_by(head, [change for change in changes if change.verdict == "regressed"])
        versus = Versus(
            base_outcome=base.outcome,
            transition=_transition(base, head),
            changes=tuple(changes),
            stopped_matchers=tuple(change.metric.removeprefix(MATCHER) for change in stopped),
            history=_series_of(earlier, past, machine, self.accepted, least),
            dispatches=recorded_changes(base, head) if head.cause == "regression" else (),
            lapsed=lapsed,
        )
        return replace(head, versus=versus)

    def lapsed(self, head: CaseResult, machine: MachineFacts) -> tuple[str, ...]:
        return self.accepted.lapsed(head, self.baseline, machine, self.options.accepted)

    def recorded_time(
        self, earlier: SkuBaseline, past: CaseHistory, head: CaseResult, machine: MachineFacts
    ) -> Change | None:
        row, samples = past.timed_on(machine), samples_of(head)
        if row is None or not samples:
            return None
        return self.time_without_test(row, head.fingerprint, samples, machine) or against_record(
            earlier.recorded(past, row), samples, self.options.least_share, None
        )

    def is_identical(self, row: PastResult, fingerprint: str) -> bool:
        return (
            not self.options.no_shortcut
            and bool(fingerprint)
            and row.result.fingerprint == fingerprint
        )

    def time_without_test(
        self, row: PastResult, fingerprint: str, samples: tuple[float, ...], machine: MachineFacts
    ) -> Change | None:
        """Return the verdict, where a test against recorded samples is needless or meaningless."""
        base = samples_of(row.result)
        times = median(base), median(samples or base)
        if self.is_identical(row, fingerprint):
            return identical(base, samples)
        if apart := unlike(row.machine, machine):
            evidence = f"the machines are unlike: {'; '.join(apart)}"
            return time_change("inconclusive", "recorded", times, evidence, samples=(base, samples))
        runs = self.baseline.skus[row.run.label].machines.count(machine)
        if self.baseline.from_github and row.run.sku == "cpu" and runs < FEWEST_RUNS:
            evidence = "the times are of two jobs, whose cores may have had other work"
            return time_change("inconclusive", "recorded", times, evidence, samples=(base, samples))
        return None

    def results(self, results: Results) -> Results:
        """Judge a whole run.

        Cases that were compared as they ran keep that verdict, which rests on more evidence.
        """
        records = {record.sku: record for record in results.baselines}
        notices = [
            *(notice for notice in results.notices if notice != _NONE_KNOWN),
            *self.baseline.notices,
        ]
        machines = {}
        afresh = set()  # the SKUs with no case that has met its base yet
        upgraded = {}
        for alone in results.by_sku():
            run = alone.run
            machines[run.label] = machine_of(run.sku, run.host, run.devices)
            removed = self._removed(
                alone, is_whole=not (results.problems or results.run.selection.shard)
            )
            record, own = records.get(run.label), self._record(alone, machines[run.label])
            if not any(case.versus and case.versus.base_outcome for case in alone.cases):
                afresh.add(run.label)
            if record is None or not record.runs or run.label in afresh:
                record = own
                notices += self._notices(record)
            elif record.runs != own.runs:
                notices.append(
                    f"The cases on {run.label} were compared with {record.source} as they ran, and "
                    f"keep those verdicts. They were not compared with {own.source}."
                )
            records[run.label] = replace(record, removed=removed)
            if record.upgrade and record.runs == own.runs:
                upgraded[run.label] = self.baseline.skus[run.label]
        cases = tuple(
            case
            if case.versus and case.label not in afresh
            else self.case(case, machines[case.label])
            for case in results.cases
        )
        cases = tuple(_beside_old_release(case, upgraded.get(case.label)) for case in cases)
        if {case.versus.base_outcome for case in cases if case.versus} == {None}:
            notices.append(_NONE_KNOWN)
        if untimed := len(without_base_time(cases)):
            notices.append(
                f"The baseline has no time for {untimed} of the cases that were timed here."
            )
        return replace(
            results,
            run=replace(results.run, baseline_options=self.options),
            cases=cases,
            baselines=tuple(records.values()),
            notices=tuple(dict.fromkeys(notices)),
        )

    def _record(self, head: Results, machine: MachineFacts) -> BaselineRecord:
        sku = head.run.label
        if (earlier := self.baseline.skus.get(sku)) is None:
            return BaselineRecord(sku, self.baseline.source)
        apart = [] if machine in earlier.machines else unlike(earlier.machines[-1], machine)
        runs = tuple(
            PastRun(run.commit, run.started, run.toolchain.release) for run in earlier.runs
        )
        return BaselineRecord(
            sku,
            self.baseline.source,
            runs,
            tuple(apart),
            differences=differences_between(earlier, head),
            upgrade=upgrade_between(earlier.runs[-1], head.run),
        )

    def _notices(self, record: BaselineRecord) -> list[str]:
        if not record.runs:
            held = ", ".join(sorted(self.baseline.skus)) or "no runs at all"
            return [
                f"The baseline has no {record.sku} results (it has {held}), "
                f"so nothing was compared for {record.sku}."
            ]
        if record.unlike:
            return [
                f"The baseline for {record.sku} is from an unlike machine: "
                f"{'; '.join(record.unlike)}. Its recorded times cannot fail a case."
            ]
        return []

    def _removed(self, head: Results, *, is_whole: bool) -> tuple[str, ...]:
        """Return the ids that are gone, but not those that were deselected or in other suites."""
        earlier = self.baseline.skus.get(head.run.label)
        if earlier is None or not is_whole:
            return ()
        if any(_filters(head.run)) and _filters(head.run) != _filters(earlier.runs[-1]):
            return ()
        ids = {case.id for case in head.cases}
        suites = {case_id.partition("/")[0] for case_id in ids}
        return tuple(
            case_id
            for case_id in earlier.current
            if case_id not in ids and case_id.partition("/")[0] in suites
        )


def _beside_old_release(head: CaseResult, earlier: SkuBaseline | None) -> CaseResult:
    """Add what the table of an upgrade shows of the base, which is more than what has changed."""
    if not (earlier and head.versus and (past := earlier.cases.get(head.id))):
        return head
    metrics = {name: past.metrics[name] for name in UPGRADE_METRICS if name in past.metrics}
    versus = replace(head.versus, base_metrics=metrics)
    if not versus.dispatches and any(change.verdict == "improved" for change in versus.changes):
        versus = replace(versus, dispatches=recorded_changes(past.latest.result, head))
    return replace(head, versus=versus)


def _filters(run: RunRecord) -> tuple[object, ...]:
    return run.selection.keywords, run.selection.markers, run.selection.only


def _failed_by(head: CaseResult, regressions: list[Change]) -> CaseResult:
    if not regressions:
        return head
    stages: dict[str, Stage] = {METRIC: "benchmark", "tolerance_used": "compare"}
    stages |= dict.fromkeys(QUALITY_RULES, "compare")
    metric = regressions[0].metric
    stage: Stage = "spec" if metric.startswith(MATCHER) else stages.get(metric, "compile")
    return after_regression(head, stage, [change.summary for change in regressions])


def _transition(base: CaseResult, head: CaseResult) -> Transition | None:
    if "error" in (base.outcome, head.outcome) or base.outcome == head.outcome:
        return None
    if head.outcome == "skip":
        return None if head.cause == "interrupted" else "newly skipped"
    was_broken = base.outcome in ("fail", "xfail") and base.cause != "regression"
    if head.outcome in ("fail", "xfail"):
        return None if was_broken else "newly failing"
    got_as_far = STAGES.index(head.stage) >= STAGES.index(base.stage)
    if was_broken:
        unproven = head.outcome == "unchecked" and (not got_as_far or base.stage == "compare")
        return None if unproven else "fixed"
    if head.outcome == "xpass":
        return "newly failing"
    ran = STAGES.index(head.stage) >= STAGES.index("run")
    return (
        "newly unchecked" if (base.outcome, head.outcome) == ("pass", "unchecked") and ran else None
    )
