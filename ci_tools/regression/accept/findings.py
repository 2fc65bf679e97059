"""What `accept` can record from a run: how a case failed, and new goldens."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from ci_tools.model.case import STAGES, Case, Conditions, ExpectedFailure, Golden, Stage
from ci_tools.model.results import TIME_NOISE, TIMES, CaseResult, GoldenCheck, Results, RunRecord
from ci_tools.model.target import Target, largest_of
from ci_tools.reports.causes import lasting_part
from ci_tools.run.goldens import golden_for, measure_errors, with_room
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.toolchain.failure import has_crash_report

_NEVER_EXPECTED = {
    "timeout": "a timeout",
    "memory": "running out of memory",
    "spec": "a broken spec",
    "setup": "a fault in the suite or the machine",
    "interrupted": "an interrupted case",
}


class CannotAcceptError(Exception):
    """This one finding stays unrecorded, for the reason given."""


class Note(Struct, frozen=True):
    """What was changed for a case, or why nothing was."""

    id: str
    sku: str
    text: str


@dataclass
class Notes:
    accepted: list[Note] = field(default_factory=list)
    declined: list[Note] = field(default_factory=list)

    def accept(self, result: CaseResult, text: str) -> None:
        self.accepted.append(Note(result.id, result.sku, text))

    def decline(self, result: CaseResult, reason: str) -> None:
        self.declined.append(Note(result.id, result.sku, reason))

    @contextmanager
    def declining(self, *findings: "Finding") -> Iterator[None]:
        """Decline the findings if the block cannot accept them, and go on."""
        try:
            yield
        except CannotAcceptError as error:
            for finding in findings:
                self.decline(finding.result, str(error))


@dataclass(eq=False)
class Finding:
    """The result of one case on one SKU, with what is needed to record it."""

    result: CaseResult
    case: Case
    run: RunRecord
    is_chosen: bool  # false for one that only bears on the same case on a chosen SKU
    elsewhere: "list[Finding]" = field(default_factory=list)  # the same case on other SKUs

    @property
    def loaded_for(self) -> Target:
        """Return the run's target, which the case's own flags may have overruled."""
        return _target(self.run.sku)

    @property
    def ran(self) -> bool:
        return not (self.run.options.compile_only or self.case.compile_only)

    @cached_property
    def partition(self) -> str:
        """Return that of the GPU that timed it, or nothing for a whole card."""
        return _partition(self.result, self.run)

    @property
    def target(self) -> Target:
        return _target(self.result.sku)

    @property
    def skus(self) -> tuple[str, ...]:
        """Return the `skus` to record, which are empty for a device that suites cannot name."""
        return (self.result.sku,) if find_target(self.result.sku) else ()

    @property
    def conditions(self) -> Conditions | None:
        """Return the `measured_with` of a new time golden."""
        return Conditions(partition=self.partition) if self.partition else None

    @property
    def failed_at(self) -> Stage | None:
        """Return the stage to expect a failure at. A missed golden is updated, and so has none."""
        result = self.result
        is_failure = result.outcome == "fail" and result.cause not in ("golden", "regression")
        return result.stage if is_failure or result.outcome == "xfail" else None

    @property
    def is_new_failure(self) -> bool:
        return self.failed_at is not None and self.result.outcome == "fail"

    @cached_property
    def expectation(self) -> ExpectedFailure:
        """Return the expected failure that covers this failure, and no other or larger one."""
        result = self.result
        said = (result.failure_reason or result.reason).partition("\n")[0]
        # One short line, with no local path, and nothing that a matrix would fill in.
        reason = re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", said).replace("${", "$ {")[:160]
        errors = []
        if result.cause == "mismatch":
            errors = measure_errors(result.comparisons, result.dispatch_checks)
        return ExpectedFailure(
            (result.stage,),
            reason,
            self.skus,
            match=None if errors else lasting_part(said)[:160] or None,
            crash=result.cause == "crash",
            up_to=tuple(map(with_room, errors)),
        )

    @property
    def outcome_note(self) -> str:
        stage = self.failed_at
        return f"now expected to fail at {stage}" if stage else "no longer expected to fail"

    def golden(self, metric: str) -> Golden | None:
        """Return the golden that the run checked. A time may have one for each partition."""
        goldens = list(self.case.goldens)
        if metric == "time_ms":
            checked = [check.golden for check in self.result.goldens if check.metric == metric]
            goldens = [
                golden for golden in self.goldens_for_its_partition() if golden.value in checked
            ]
        return golden_for(metric, goldens, self.target)

    def goldens_for_its_partition(self) -> list[Golden]:
        return [
            golden
            for golden in self.case.goldens
            if ((golden.measured_with or Conditions()).partition or "") == self.partition
        ]

    def disproved(self) -> list[ExpectedFailure]:
        """Return the expected failures that did not come true."""
        if self.result.outcome == "xfail":
            return []
        here = [
            failure for failure in self.case.xfails if failure.applies(self.target, simulated=False)
        ]
        if self.failed_at:
            reached = STAGES[: STAGES.index(self.failed_at) + 1]
            return [
                failure for failure in here if any(stage in reached for stage in failure.stages)
            ]
        passed = {"import", "compile"} | ({"run"} if self.ran else set())
        passed |= {"benchmark"} if self.result.timing else set()
        return [failure for failure in here if self._got_through(set(failure.stages), passed)]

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
    factor: float = 1.0  # of one that is new

    @property
    def conditions(self) -> Conditions | None:
        if self.old:
            return self.old.measured_with
        return self.finding.conditions if self.metric == "time_ms" else None

    @property
    def note(self) -> str:
        was = f"{self.old.value:.10g}" if self.old else "none"
        return f"{self.metric}: {was} -> {self.value:.10g}"


def why_not_acceptable(result: CaseResult) -> str | None:
    """Return why this result must not become an expectation, or None if it may."""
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


def findings_of(results: Results, chosen: Sequence[CaseResult]) -> list[Finding]:
    """Return the findings of the chosen results, each with its case's findings on other SKUs."""
    keys = {(result.id, result.label) for result in chosen}
    by_id: dict[str, list[Finding]] = defaultdict(list)
    for result in results.cases:
        if result.case and result.outcome != "skip" and not why_not_acceptable(result):
            is_chosen = (result.id, result.label) in keys
            by_id[result.id].append(Finding(result, result.case, results.run_of(result), is_chosen))
    findings = [finding for group in by_id.values() for finding in group if finding.is_chosen]
    for finding in findings:
        finding.elsewhere = [other for other in by_id[finding.result.id] if other is not finding]
    return findings


def new_goldens(finding: Finding) -> Iterator[NewGolden]:
    """Yield the goldens to update or add. One that several SKUs share gets their worst value."""
    result, case = finding.result, finding.case
    if finding.failed_at:
        return
    everywhere = (finding, *finding.elsewhere)
    for check in result.goldens:
        old = finding.golden(check.metric)
        checks = [
            shared
            for other in everywhere
            if other.golden(check.metric) == old
            for shared in other.result.goldens
            if shared.metric == check.metric and (shared.passed or other.is_chosen)
        ]
        if old and (value := _moved(old, checks)) is not None:
            yield NewGolden(finding, check.metric, value, old)
    is_missing = not golden_for("time_ms", finding.goldens_for_its_partition(), finding.target)
    if case.benchmark and case.benchmark.needs_golden and result.timing and is_missing:
        # Our YAML has a golden for each SKU, and a config one for them all.
        sharing = [finding] if case.format == "yaml" else everywhere
        slowest = max(
            other.result.metrics.get("time_ms", 0)
            for other in sharing
            if other.is_chosen and other.partition == finding.partition
        )
        yield NewGolden(finding, "time_ms", _rounded_up(slowest * TIME_NOISE), None)


def first_goldens(finding: Finding) -> Iterator[NewGolden]:
    """Yield the goldens of a case that has none on its SKU. A size and a time get room to vary."""
    metrics, benchmark = finding.result.metrics, finding.case.benchmark
    for metric, factor in (("dispatch_count", 1.0), ("spills", 1.0), ("module_bytes", TIME_NOISE)):
        if metric in metrics:
            yield NewGolden(finding, metric, metrics[metric], None, factor)
    if "time_ms" in metrics and not (benchmark and benchmark.needs_golden):  # see `new_goldens`
        yield NewGolden(finding, "time_ms", _rounded_up(metrics["time_ms"] * TIME_NOISE), None)


def _moved(old: Golden, checks: Sequence[GoldenCheck]) -> float | None:
    """Return the golden's new value, if a report showed that it was missed or beaten."""
    if all(check.passed for check in checks) and not all(check.is_beaten for check in checks):
        return None
    measured = [check.measured for check in checks]
    worst = min(measured) if old.metric == "matrix_instructions" else max(measured)
    if old.metric in TIMES:
        value = _rounded_up(worst * max(1, TIME_NOISE / old.factor))
    else:
        value = _covering(int(worst), old)
    return value if value != old.value else None


def _covering(count: int, old: Golden) -> int:
    """Return the count or, where the golden's factor is strict, the nearest value that passes."""
    if old.metric == "matrix_instructions":
        value = min(count, math.floor(count / old.factor))
        return value - (value * old.factor > count)
    value = max(count, math.ceil(count / old.factor))
    return value + (value * old.factor < count)


def _rounded_up(time: float) -> float:
    """Round up to three significant digits."""
    unit = 10.0 ** (math.floor(math.log10(time or 1)) - 2)
    return float(f"{math.ceil(time / unit - 1e-9) * unit:.3g}")


def _partition(result: CaseResult, run: RunRecord) -> str:
    """Return the partition of the run's largest GPU for the SKU, on which cases are timed."""
    gpus = [gpu for gpu in run.devices if gpu.target.is_one_of((result.sku,))] or run.devices
    largest = largest_of(gpus)
    return largest.partition if largest and _target(result.sku).is_gpu else ""


def _target(sku: str) -> Target:
    return find_target(sku) or Target(sku, sku, sku)
