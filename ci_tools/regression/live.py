"""Compares cases with the baseline while they run, when more can still be measured."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.changes import BaselineOptions, Change
from ci_tools.model.results import CaseResult, Results, RunRecord, Versus
from ci_tools.regression.accepted import Accepted
from ci_tools.regression.base_build import BaseBuild, BaseBuilds
from ci_tools.regression.baseline import MachineFacts, PastResult, machine_of
from ci_tools.regression.compare import Comparer
from ci_tools.regression.dispatch_changes import Side, timed_changes
from ci_tools.regression.in_turns import compare_in_turns
from ci_tools.regression.kept_baseline import (
    FOLDER,
    read_kept_baselines,
    with_kept_baseline,
    with_kept_baselines,
)
from ci_tools.regression.measures import QUALITY_RULES
from ci_tools.regression.slowdown import against_record, identical
from ci_tools.run.build import Built
from ci_tools.run.config import Config
from ci_tools.run.outcome import result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan
from ci_tools.run.sampling import Sampler
from ci_tools.run.state import CaseState
from ci_tools.run.timing import TimedCall
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.backends.cpu import describe_host
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util import cancel
from ci_tools.util.errors import CancelledError

_ERRORS = ("max_error", "tolerance_used", *QUALITY_RULES)
_GOOD = ("pass", "unchecked")
_MOST_EXPLAINED = 10  # regressions whose dispatches are timed; the rest only have them listed
_MOST_GAINS_EXPLAINED = 3  # of an upgrade; each costs two compiles of every dispatch


class LiveComparison(Pipeline):
    """Builds the base beside head, times the two in turns, and judges against the baseline."""

    def __init__(self, comparer: Comparer, config: Config, out: Path | None = None) -> None:
        self.comparer = comparer
        self.conditions = comparer.identity()
        self._out = out
        self._base_builds = BaseBuilds(
            config, comparer.options, from_github=comparer.baseline.from_github
        )
        self._machines: dict[str, MachineFacts] = {}  # by SKU
        # The rest are by case id. One stage of a case fills them for a later one.
        self._bases: dict[str, BaseBuild | str] = {}  # the base to time, or why there is none
        self._times: dict[str, Change] = {}
        self._identical: set[str] = set()  # whose base, once built here, proved to be head
        self._heads: dict[str, tuple[Plan, Built | None]] = {}
        self._not_run: dict[str, Versus] = {}  # passed over by --skip-unchanged

    def prepare(self, state: CaseState) -> CaseState:
        """Build the base now, since nothing may compile once timing has begun."""
        prepared = super().prepare(state)
        self._heads[state.plan.case.id] = state.plan, state.built
        return prepared.then(lambda _: {"skipped": self._prepare_base(prepared)})

    def sample(self, head: TimedCall, sampler: Sampler, recorder: StageRecorder) -> None:
        case_id, options = head.plan.case.id, self.comparer.options
        base = self._bases.pop(case_id, None)
        if isinstance(base, BaseBuild):
            timed_base = TimedCall(base.plan, base.call)
            try:
                self._times[case_id] = compare_in_turns(sampler, timed_base, head, options)
                return
            except ToolError as error:
                if error is not timed_base.failure:
                    raise
                base = f"it failed here: {error.reason}"  # which is no fault of head's
                head.samples.clear()
                sampler.worker_failure = None
        super().sample(head, sampler, recorder)
        if case_id in self._identical:
            self._times[case_id] = identical(head.times, head.times)
        if base is None:
            return
        time = self._against_record(head, sampler)
        if time.verdict != "unchanged":
            note = f". The base was not timed again, as {base}"
            time = replace(time, summary=time.summary + note, evidence=time.evidence + note)
        self._times[case_id] = time
        if self._base_builds.was_named:
            recorder.warnings.append(f"the base was not timed again, as {base}")

    def judge(self, result: CaseResult) -> CaseResult:
        machine = self._machines.get(result.sku) or machine_of(result.sku, describe_host(), ())
        if result.id in self._not_run:
            # These results may be the next baseline, which must still hold the call's error.
            past = self.comparer.baseline.skus[result.label].cases[result.id].latest.result
            errors = {name: past.metrics[name] for name in _ERRORS if name in past.metrics}
            result = replace(result, metrics=errors | result.metrics)
            lapsed = self.comparer.lapsed(result, machine)
            return replace(result, versus=replace(self._not_run.pop(result.id), lapsed=lapsed))
        judged = self.comparer.case(result, machine, self._times.pop(result.id, None))
        return with_kept_baseline(judged, self.comparer, self._out)

    def conclude(self, results: Results) -> Results:
        """Add what only the whole run shows, such as the cases that were removed."""
        results = self.comparer.results(results)
        regressed = [
            case for case in results.cases if case.cause == "regression" and case.id in self._heads
        ]
        regressed.sort(key=lambda case: case.stage != "benchmark")
        # Only now, since it compiles, which would disturb the cases that are being timed.
        explained = {case.id: self._explained(case) for case in regressed[:_MOST_EXPLAINED]}
        cases = [explained.get(case.id, case) for case in results.cases]
        if any(base.upgrade for base in results.baselines):
            faster = [case for case in cases if _saving(case) and case.id in self._heads]
            faster.sort(key=_saving, reverse=True)
            explained = {case.id: self._explained(case) for case in faster[:_MOST_GAINS_EXPLAINED]}
            cases = [explained.get(case.id, case) for case in cases]
        return with_kept_baselines(replace(results, cases=tuple(cases)), self.comparer, self._out)

    def _explained(self, result: CaseResult) -> CaseResult:
        """Return the result with the times of the dispatches that differ from the base's."""
        plan, built = self._heads[result.id]
        past, machine = self.comparer.baseline.past(plan.label, result.id), self._machine(plan)
        if not (past and result.versus) or plan.is_simulated or cancel.is_requested():
            return result
        row = past.timed_on(machine) or past.latest
        if not (row.result.dispatches and result.dispatches):
            return result
        try:
            found = self._base_builds.find(
                row.run, row.result, plan.case, same_machine=row.machine == machine
            )
            changes = timed_changes(Side.of(row.result, found), Side(result, plan, built))
        except CancelledError:  # the verdicts are in, and must still be written
            return result
        timed = replace(result.versus, dispatches=changes, base_fingerprint=row.result.fingerprint)
        return replace(result, versus=timed)

    def _prepare_base(self, head: CaseState) -> str | None:
        """Build the case's base, and return a reason to skip the case if there is one."""
        case, comparer = head.plan.case, self.comparer
        self._times.pop(case.id, None)  # of an earlier attempt
        if (past := comparer.baseline.past(head.plan.label, case.id)) is None:
            return None
        machine = self._machine(head.plan)
        row = past.timed_on(machine)
        if comparer.options.skip_unchanged and self._is_settled(past.latest, head):
            time = row and comparer.time_without_test(row, head.fingerprint, (), machine)
            outcome = past.latest.result.outcome
            changes = (time,) if time and time.method == "identical" else ()
            self._not_run[case.id] = Versus(outcome, changes=changes, not_run=True)
            return f"unchanged, so not run: all is as in the baseline, where it was {outcome}"
        if case.benchmark and row and not comparer.is_identical(row, head.fingerprint):
            same_machine = row.machine == machine
            base = self._base_builds.find(row.run, row.result, case, same_machine=same_machine)
            is_head = isinstance(base, BaseBuild) and base.fingerprint == head.fingerprint
            if is_head and not comparer.options.no_shortcut:  # once built for this processor
                self._identical.add(case.id)
            else:
                self._bases[case.id] = base
        return None

    def _machine(self, plan: Plan) -> MachineFacts:
        sku = plan.target.sku
        if sku not in self._machines:
            self._machines[sku] = machine_of(sku, describe_host(), plan.devices)
        return self._machines[sku]

    def _is_settled(self, base: PastResult, head: CaseState) -> bool:
        """Return whether running the case could only repeat a good verdict.

        The device would do what it did before. All else is judged as in a plain run.
        """
        result, machine, keeper = base.result, self._machine(head.plan), head.plan.keeper
        is_same_call = (
            base.machine == machine
            and head.demands != ""
            and (result.fingerprint, result.demands) == (head.fingerprint, head.demands)
        )
        if not is_same_call or result.outcome not in _GOOD or (keeper and keeper.save_outputs):
            return False
        foreseen = result_of(dataclasses.replace(head, timing=result.timing))
        foreseen = replace(foreseen, metrics=result.metrics | foreseen.metrics)
        return self.comparer.case(foreseen, machine).outcome in _GOOD

    def _against_record(self, head: TimedCall, sampler: Sampler) -> Change:
        plan, comparer = head.plan, self.comparer
        earlier = comparer.baseline.skus[plan.label]
        past, machine = earlier.cases[plan.case.id], self._machine(plan)
        row, samples = past.timed_on(machine), head.times
        assert row
        # Had head been identical to the base, no base would have been looked for.
        return comparer.time_without_test(row, "", samples, machine) or against_record(
            earlier.recorded(past, row),
            samples,
            comparer.options.least_share,
            lambda: head.take(sampler, len(samples)),
        )


def comparison_for_repro(
    run: RunRecord, cases: Sequence[CaseResult], folder: Path, config: Config
) -> LiveComparison | None:
    """Compare recorded regressions again, with the baselines kept in their results folder."""
    kept = {case.versus.kept for case in cases if case.versus and case.versus.kept}
    if not kept:
        return None
    baseline = read_kept_baselines(
        (folder / FOLDER / Path(name).name for name in sorted(kept)), str(folder)
    )
    recorded = run.baseline_options
    tools, bundle = recorded.base_toolchain or "", recorded.base_bundle or ""
    options = BaselineOptions(
        baseline=str(folder),
        min_effect=recorded.min_effect,
        base_toolchain=tools if RELEASE.fullmatch(tools) else None,
        base_bundle=bundle if Path(bundle).is_file() else None,
        no_shortcut=recorded.no_shortcut,
    )
    return LiveComparison(Comparer(baseline, options, Accepted()), config)


def _saving(case: CaseResult) -> float:
    """Return the milliseconds that it has gained, unless its dispatches have been timed already."""
    time = (
        case.versus.change("time_ms") if case.versus and not case.versus.base_fingerprint else None
    )
    return time.base - time.head if time and time.verdict == "improved" else 0
