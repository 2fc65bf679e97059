"""What `accept` can record from a run: the stage at which a case failed, and new goldens."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ci_tools.backends.registry import find_target
from ci_tools.model.case import STAGES, Case, Conditions, ExpectedFailure, Golden, Stage
from ci_tools.model.results import CaseResult, Results, RunRecord
from ci_tools.model.target import Target, largest_of
from ci_tools.run.goldens import golden_for
from ci_tools.toolchain.failure import has_crash_report

_TIMES = ("time_ms", "compile_seconds")
_NOISE = 1.1  # a new golden leaves this margin, unless its tolerance factor already does
_NEVER_EXPECTED = {
    "timeout": "a timeout",
    "memory": "running out of memory",
    "spec": "a broken spec",
    "setup": "a fault in the suite or the machine",
    "interrupted": "an interrupted case",
}


class CannotAcceptError(Exception):
    """This one finding stays unrecorded, for the reason given."""


@dataclass(eq=False)
class Finding:
    """The result of one case on one SKU, with what is needed to record it."""

    result: CaseResult
    case: Case
    loaded_for: Target  # the run's target, which the case's own flags may have overruled
    ran: bool  # False if it was only compiled
    partition: str  # of the GPU that timed it; empty for a whole card
    elsewhere: "list[Finding]" = field(default_factory=list)  # the same case on other SKUs

    @property
    def target(self) -> Target:
        return _target(self.result.sku)

    @property
    def skus(self) -> tuple[str, ...]:
        """The `skus` of what is recorded. Empty for a device that suites cannot name."""
        return (self.result.sku,) if find_target(self.result.sku) else ()

    @property
    def conditions(self) -> Conditions | None:
        """The `measured_with` of a new time golden."""
        return Conditions(partition=self.partition) if self.partition else None

    @property
    def entry_id(self) -> str:
        """The case's id, or for a variant that of its matrix."""
        return self.case.variant.group if self.case.variant else self.case.id

    @property
    def failed_at(self) -> Stage | None:
        """The stage to expect a failure at. None for a missed golden, which is updated instead."""
        result = self.result
        is_failure = result.outcome == "fail" and result.cause not in ("golden", "regression")
        return result.stage if is_failure or result.outcome == "xfail" else None

    @property
    def is_new_failure(self) -> bool:
        return self.failed_at is not None and self.result.outcome == "fail"

    @property
    def reason(self) -> str:
        """The reason to write in the `xfail`: one short line, with no local paths."""
        reason = re.sub(
            r" \((it was expected|the expected|its expected) .*", "", self.result.reason
        )
        return re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", reason).partition("\n")[0][:160]

    def golden(self, metric: str) -> Golden | None:
        """The one that the run checked. Times may have several, for different conditions."""
        goldens = list(self.case.goldens)
        if metric == "time_ms":
            checked = [it.golden for it in self.result.goldens if it.metric == metric]
            goldens = [it for it in self.goldens_for_its_partition() if it.value in checked]
        return golden_for(metric, goldens, self.target)

    def goldens_for_its_partition(self) -> list[Golden]:
        return [
            it
            for it in self.case.goldens
            if ((it.measured_with or Conditions()).partition or "") == self.partition
        ]

    def disproved(self) -> list[ExpectedFailure]:
        """The expected failures that did not come true."""
        if self.result.outcome == "xfail":
            return []
        here = [it for it in self.case.xfails if it.applies(self.target, simulated=False)]
        if self.failed_at:
            reached = STAGES[: STAGES.index(self.failed_at) + 1]
            return [it for it in here if any(stage in reached for stage in it.stages)]
        passed = {"import", "compile"} | ({"run"} if self.ran else set())
        passed |= {"benchmark"} if self.result.timing else set()
        return [it for it in here if self._got_through(set(it.stages), passed)]

    def _got_through(self, stages: set[Stage], passed: set[str]) -> bool:
        if stages == {"compare"}:
            return bool(self.result.comparisons)
        return stages - {"compare"} <= passed and (self.ran or "compare" not in stages)


@dataclass(frozen=True)
class NewGolden:
    finding: Finding
    metric: str
    value: float
    old: Golden | None

    @property
    def measured_with(self) -> Conditions | None:
        return self.old.measured_with if self.old else self.finding.conditions


def why_not_acceptable(result: CaseResult) -> str | None:
    """Why this result must not become an expectation, or None if it may."""
    if result.case is None:
        return "the results do not hold the case"
    if result.simulated and result.stage in ("run", "compare") and result.outcome != "skip":
        fix = "If it is the simulator's fault, write an `xfail` with `simulated: true`"
        return f"it was simulated, and a GPU may differ. {fix}"
    if result.outcome == "flaky":
        return "it failed and then passed, so there is no one outcome to expect"
    if result.outcome == "error" or result.cause in _NEVER_EXPECTED:
        what = _NEVER_EXPECTED.get(result.cause or "", "an error")
        return f"{what} is never expected. Fix it, or skip the case: {result.reason}"
    silent = result.cause == "crash" and not has_crash_report(result.log)
    if result.outcome == "fail" and result.stage == "compile" and silent:
        return "the compiler died without a report, so it may never have read the case"
    return None


def findings_of(results: Results) -> list[Finding]:
    by_id: dict[str, list[Finding]] = defaultdict(list)
    for result in results.cases:
        if result.case and result.outcome != "skip" and not why_not_acceptable(result):
            run = results.run_of(result)
            ran = not (run.options.compile_only or result.case.compile_only)
            finding = Finding(result, result.case, _target(run.sku), ran, _partition(result, run))
            by_id[result.id].append(finding)
    findings = [finding for group in by_id.values() for finding in group]
    for finding in findings:
        finding.elsewhere = [it for it in by_id[finding.result.id] if it is not finding]
    return findings


def new_goldens(finding: Finding) -> Iterator[NewGolden]:
    """The goldens to update or add. One that several SKUs share gets their worst value."""
    result, case = finding.result, finding.case
    if finding.failed_at:
        return
    everywhere = (finding, *finding.elsewhere)
    for check in result.goldens:
        old = finding.golden(check.metric)
        sharing = [it.result for it in everywhere if it.golden(check.metric) == old]
        if old and (value := _moved(old, sharing)) is not None:
            yield NewGolden(finding, check.metric, value, old)
    is_missing = not golden_for("time_ms", finding.goldens_for_its_partition(), finding.target)
    if case.benchmark and case.benchmark.needs_golden and result.timing and is_missing:
        alike = (it.result for it in everywhere if it.partition == finding.partition)
        slowest = max(it.metrics.get("time_ms", 0) for it in alike)
        yield NewGolden(finding, "time_ms", _rounded_up(slowest * _NOISE), None)


def first_goldens(finding: Finding) -> list[Golden]:
    """For a case that has none on its SKU. A size and a time get room to vary."""
    metrics, skus = finding.result.metrics, finding.skus
    factors = {"dispatch_count": 1.0, "spills": 1.0, "module_bytes": _NOISE}
    goldens = [Golden(it, metrics[it], factors[it], skus) for it in factors if it in metrics]
    if "time_ms" in metrics:
        time = _rounded_up(metrics["time_ms"] * _NOISE)
        goldens.append(Golden("time_ms", time, 1.0, skus, finding.conditions))
    return goldens


def _moved(old: Golden, results: Sequence[CaseResult]) -> float | None:
    checks = [it for result in results for it in result.goldens if it.metric == old.metric]
    worst = (min if old.metric == "matrix_instructions" else max)(it.measured for it in checks)
    if old.metric not in _TIMES:
        count = _covering(int(worst), old)
        return count if count != old.value else None
    value = _rounded_up(worst * max(1, _NOISE / old.factor))
    # No two timings are equal, so one moves its golden only by failing or by a clear gain.
    return value if not all(it.passed for it in checks) or value * _NOISE < old.value else None


def _covering(count: int, old: Golden) -> int:
    """The count, or where the golden's factor is a strict one, the nearest value that passes."""
    if old.metric == "matrix_instructions":
        value = min(count, math.floor(count / old.factor))
        return value - (value * old.factor > count)
    value = max(count, math.ceil(count / old.factor))
    return value + (value * old.factor < count)


def _rounded_up(time: float) -> float:
    """To three significant digits."""
    unit = 10.0 ** (math.floor(math.log10(time or 1)) - 2)
    return float(f"{math.ceil(time / unit - 1e-9) * unit:.3g}")


def _partition(result: CaseResult, run: RunRecord) -> str:
    """Cases are timed on the largest kind of GPU that the run had for their SKU."""
    gpus = [it for it in run.devices if it.target.is_one_of((result.sku,))] or run.devices
    largest = largest_of(gpus)
    return largest.partition if largest and _target(result.sku).is_gpu else ""


def _target(sku: str) -> Target:
    return find_target(sku) or Target(sku, sku, sku)
