"""Compares finished results with a baseline, and lists what else differs between the runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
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
    Difference,
    PastRun,
    Series,
    Transition,
    Upgrade,
)
from ci_tools.model.results import (
    CaseResult,
    Results,
    RunRecord,
    SpecRecord,
    ToolchainRecord,
    Versus,
)
from ci_tools.regression.accepted import Accepted
from ci_tools.regression.baseline import (
    Baseline,
    CaseHistory,
    MachineFacts,
    PastResult,
    SkuBaseline,
    machine_differences,
    machine_of,
    samples_of,
    unlike,
)
from ci_tools.regression.dispatch_changes import recorded_changes
from ci_tools.regression.measures import QUALITY_RULES, RULES, measure_changes, stopped_matchers
from ci_tools.regression.slowdown import FEWEST_RUNS, METRIC, against_record, identical, time_change
from ci_tools.regression.statistics import exact_steps, noisy_steps
from ci_tools.reports.blind_spots import without_base_time
from ci_tools.run.outcome import after_regression
from ci_tools.toolchain.backends.registry import find_target, target_flags_in, with_target
from ci_tools.toolchain.locate import RELEASE
from ci_tools.util.files import key_of
from ci_tools.util.secrets import scrubbed

TRACKED = (METRIC, "dispatch_count", "module_bytes", "spills")

_NONE_KNOWN = "The baseline has none of these cases, so nothing was compared with it."
_WORST_FIRST: tuple[ChangeVerdict, ...] = get_args(ChangeVerdict)

_MOST_DIFFERENCES = 50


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
            differences=_differences(earlier, head),
            upgrade=_upgrade(earlier.runs[-1], head.run),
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


def _upgrade(base: RunRecord, head: RunRecord) -> Upgrade | None:
    old, new = base.toolchain, head.toolchain
    if not (old.version and new.version) or old.version == new.version:
        return None
    first, last = (run.as_compiled().options.toolchain or "" for run in (base, head))
    if first.startswith("commit:") and last.startswith("commit:"):
        return Upgrade(old.version, new.version, (first, last))
    first, last = _as_installed(old), _as_installed(new)
    if first != last and RELEASE.fullmatch(first) and RELEASE.fullmatch(last):
        return Upgrade(first, last, (first, last))
    return Upgrade(old.version, new.version)


def _as_installed(tools: ToolchainRecord) -> str:
    """Return what `--toolchain` takes for these tools. Earlier results record no wheel."""
    return tools.wheel or (tools.release if tools.origin == "installed" else tools.origin)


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


def _differences(earlier: SkuBaseline, head: Results) -> tuple[Difference, ...]:
    """List how the tools, flags, specs and machine of one SKU's run differ from the base's."""
    head = scrubbed(head)  # as the base was, when it was stored
    found = dict.fromkeys(_run_differences(earlier.runs[-1].as_compiled(), head.run.as_compiled()))
    for case in head.cases:
        if past := earlier.cases.get(case.id):
            found |= dict.fromkeys(
                _case_differences(past.latest.result, past.latest.run, case, head.run)
            )
    return tuple(found)[:_MOST_DIFFERENCES]


def _run_differences(base: RunRecord, head: RunRecord) -> Iterator[Difference]:
    old, new = base.toolchain, head.toolchain
    if old.version != new.version:
        yield Difference("IREE", old.version or "unknown", new.version or "unknown")
    else:  # two builds of one version, as from a build tree
        for what, before, after in (
            ("IREE's compiler build", old.compiler_sha256, new.compiler_sha256),
            ("IREE's runtime build", old.runtime_sha256, new.runtime_sha256),
        ):
            if before and after and before != after:
                yield Difference(what, f"sha256:{before[:6]}", f"sha256:{after[:6]}")
    flags = (_portable(run.options.compile_flag, run) for run in (base, head))
    yield from _setting_differences("flag", *flags)
    yield from _setting_differences("variable", base.options.env, head.options.env)
    if base.options.run_wrapper != head.options.run_wrapper:
        yield Difference("run wrapper", *(run.options.run_wrapper or "" for run in (base, head)))
    yield from machine_differences(
        *(machine_of(head.sku, run.host, run.devices) for run in (base, head))
    )


def _case_differences(
    base: CaseResult, base_run: RunRecord, head: CaseResult, head_run: RunRecord
) -> Iterator[Difference]:
    if base.case and head.case:
        flags = (
            _portable(
                (*(flag for module in case.modules for flag in module.flags), *case.run_flags), run
            )
            for case, run in ((base.case, base_run), (head.case, head_run))
        )
        yield from _setting_differences("flag", *flags)
    if all("module_bytes" in side.metrics for side in (base, head)):
        yield from _setting_differences(
            "flag", _target_flags(base, base_run), _target_flags(head, head_run)
        )
    # A case that stopped before its spec was chosen has none on record.
    if all(side.all_specs or "module_bytes" in side.metrics for side in (base, head)):
        before, after = ([spec for spec in side.all_specs if spec.file] for side in (base, head))
        if [spec.sha256 for spec in before] != [spec.sha256 for spec in after]:
            is_edit = _spec_names(before) == _spec_names(after)
            yield Difference(
                "spec", *(_spec_names(specs, with_hash=is_edit) for specs in (before, after))
            )


def _target_flags(result: CaseResult, run: RunRecord) -> tuple[str, ...]:
    """Return the flags that named the compiler's target.

    Releases that did not record them compiled for the architecture, where no flag named another.
    """
    if result.target_flags is not None:
        return result.target_flags
    own = result.case.modules[0].flags if result.case else ()
    flags = (*own, *run.as_compiled().options.compile_flag)
    if target := find_target(result.sku):
        flags = with_target(flags, replace(target, is_generic=True))
    return target_flags_in(flags)


def _spec_names(specs: Sequence[SpecRecord], *, with_hash: bool = False) -> str:
    return ", ".join(
        PurePosixPath(spec.file or "").name + (f"@{(spec.sha256 or '')[:6]}" if with_hash else "")
        for spec in specs
    )


def _portable(flags: Iterable[str], run: RunRecord) -> list[str]:
    """Strip the checkout's path from the flags, since it differs from runner to runner."""
    root = (run.bundled.workspace if run.bundled else run.workspace).rstrip("/")
    return [flag.replace(f"={root}/", "=") if root else flag for flag in flags]


def _setting_differences(
    what: str, base: Sequence[str], head: Sequence[str]
) -> Iterator[Difference]:
    """Compare lists of NAME or NAME=VALUE. A changed value is one difference, and not two."""
    gone = [setting for setting in base if setting not in head]
    for new in (setting for setting in head if setting not in base):
        old = next(
            (setting for setting in gone if setting.partition("=")[0] == new.partition("=")[0]), ""
        )
        gone = [setting for setting in gone if setting != old]
        yield Difference(what, old, new)
    yield from (Difference(what, old, "") for old in gone)
