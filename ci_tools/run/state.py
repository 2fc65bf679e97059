"""A case on its way through the stages: the frozen value that each takes and returns."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ci_tools.judge.quality import worst_measures
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import SpecRecord, Timing
from ci_tools.run.build import Built
from ci_tools.run.comparing import Comparisons
from ci_tools.run.plan import Plan
from ci_tools.run.trace import Failure, StageRecorder, Trace
from ci_tools.toolchain.call import Call
from ci_tools.util.errors import CancelledError


@dataclass(frozen=True)
class CaseState:
    plan: Plan
    trace: Trace
    built: Built | None = None
    call: Call | None = None
    fingerprint: str = ""
    demands: str = ""
    comparisons: Comparisons = ()
    dispatch_checks: tuple[DispatchCheck, ...] = ()
    timing: Timing | None = None
    skipped: str | None = None  # why it goes no further

    @classmethod
    def start(cls, plan: Plan) -> "CaseState":
        if plan.skip:
            return cls(plan, Trace(warnings=plan.case.warnings), skipped=plan.skip)
        specs = {index: planned.spec for index, planned in enumerate(plan.modules) if planned.spec}
        trace = Trace(warnings=plan.case.warnings, specs=specs)
        if plan.obstacle:
            trace = replace(trace, stage="run", failure=Failure("setup", plan.obstacle))
        return cls(plan, trace)

    @property
    def has_ended(self) -> bool:
        is_wrong = not all(comparison.passed for comparison in self.comparisons)
        is_wrong |= any(check.verdict == "wrong" for check in self.dispatch_checks)
        return bool(self.skipped or self.trace.failure or is_wrong)

    @property
    def wants_timing(self) -> bool:
        return bool(self.call and self.plan.is_timed and not (self.has_ended or self.timing))

    @property
    def specs(self) -> tuple[SpecRecord, ...]:
        return tuple(spec for _, spec in sorted(self.trace.specs.items()))

    @property
    def metrics(self) -> dict[str, float]:
        metrics = dict(self.built.metrics if self.built else {})
        if compared := self.comparisons:
            if all(comparison.has_finite_error for comparison in compared):
                metrics["max_error"] = max(comparison.max_error for comparison in compared)
            used = max(comparison.tolerance_used for comparison in compared)
            # A NaN, or an error where none is allowed, is no share of anything.
            if "max_error" in metrics and (
                used > 1 or all(comparison.passed for comparison in compared)
            ):
                metrics["tolerance_used"] = used
            metrics |= {measure.name: measure.value for measure in worst_measures(compared)}
        if self.timing and (benchmark := self.plan.case.benchmark):
            milliseconds = metrics["time_ms"] = statistics.median(self.timing.samples_ms)
            if benchmark.flops:
                metrics["gflops"] = benchmark.flops / milliseconds / 1e6
            if benchmark.bytes:
                metrics["gbytes_per_second"] = benchmark.bytes / milliseconds / 1e6
        return metrics

    def failed(self, error: BaseException) -> "CaseState":
        """End the case with the error, unless it has ended already."""
        trace = replace(self.trace, failure=Failure.of(error))
        return self if self.has_ended else replace(self, trace=trace)

    def then(self, stage: Callable[[StageRecorder], dict[str, Any] | None]) -> "CaseState":
        """Run a stage, which returns the fields to set. What it raises costs only this case."""
        if self.has_ended:
            return self
        recorder = StageRecorder(self.plan, self.trace)
        try:
            with recorder.guarding():
                fields = stage(recorder) or {}
            return replace(self, **fields, trace=recorder.finish(None))
        except (Exception, CancelledError) as error:
            return replace(self, trace=recorder.finish(Failure.of(error)))
