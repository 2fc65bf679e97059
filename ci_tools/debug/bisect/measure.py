"""Runs the case with one build."""

from dataclasses import dataclass, replace
from typing import Literal

from msgspec import structs

from ci_tools.debug.bisect.builds import INSTALLED
from ci_tools.model.case import Benchmark, Case, Frozen, Stage
from ci_tools.model.changes import Change, ChangeVerdict
from ci_tools.model.results import CaseResult
from ci_tools.regression.slowdown import interleaved
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.readable import is_unreadable
from ci_tools.run.state import CaseState
from ci_tools.run.timing import Stopwatch, in_turns
from ci_tools.run.trace import Tracer
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.signature import signature_of
from ci_tools.util.errors import InfrastructureError, UsageError

Metric = Literal["correctness", "dispatch_count", "time_ms"]
Verdict = Literal["good", "bad", "skip"]


class JudgedBuild(Frozen, frozen=True, omit_defaults=False):
    """For a count or a time, `good` stands until the value is held against a limit."""

    toolchain: str
    verdict: Verdict
    reason: str
    stage: Stage | None = None  # where it failed
    value: float | None = None
    samples: tuple[float, ...] = ()
    versus: ChangeVerdict | None = None  # its time against that of the older end
    signature: str = ""  # of a tool's failure: its words, without names and sizes


@dataclass
class BuildJudge:
    """Tries builds in turn. With `min_effect`, each is timed in turns with the first."""

    case: Case
    metric: Metric
    config: Config
    min_effect: float | None = None
    reference_build: str | None = None  # computes `reference: cpu` for all; else each its own
    _first: tuple[CaseState, float] | None = None

    def measure(self, build: str) -> JudgedBuild:
        """Raises where no build could do better: a missing GPU or input, or a skipped case."""
        config = self._config_of(build)
        timed = (self.case.benchmark or Benchmark()) if self.metric == "time_ms" else None
        # The ends are the standard here, not what the suite expects of today's compiler.
        case = structs.replace(self.case, goldens=(), xfails=(), benchmark=timed)
        if config.options.is_simulated:
            if timed:
                raise UsageError("nothing is timed under simulation. Leave out --simulate.")
            config.machine.simulator_for(config.target)  # no build makes up for a missing one
        try:
            plan = plan_case(case, config)
            check_tools([plan])
        except InfrastructureError as error:
            return JudgedBuild(build, "skip", str(error).partition("\n")[0])
        if problem := plan.skip or plan.obstacle:
            raise InfrastructureError(f"{case.id} cannot run here: {problem}")
        if self.reference_build:
            plan = replace(plan, reference_config=self._config_of(self.reference_build))
        pipeline = _InTurns(self._first[0], self.min_effect or 0) if self._first else _InTurns()
        state = pipeline.time(pipeline.checked(plan))
        if state.skipped:
            raise InfrastructureError(f"{case.id} cannot run here: {state.skipped}")
        step = self._judged(build, result_of(state))
        if step.verdict == "bad" and step.stage == "compile" and is_unreadable(plan, step.reason):
            # Another release's syntax must not pass for the compile error that is being sought.
            return structs.replace(step, stage="import")
        failure = state.trace.failure
        if failure and step.verdict == "bad" and step.stage in ("compile", "run"):
            said = ToolError(failure.cause, failure.reason, failure.log, failure.location)
            return structs.replace(step, signature=signature_of(said))
        if self._first and (change := pipeline.change) and step.value is not None:
            # On the first build's scale, so that the machine's drift between builds cancels.
            value = self._first[1] * change.head / change.base
            return structs.replace(step, value=value, reason=change.summary, versus=change.verdict)
        if self.min_effect and state.timing and step.value and not self._first:
            self._first = state, step.value
        return step

    def _config_of(self, build: str) -> Config:
        return self.config.varied(
            toolchain=None if build == INSTALLED else build,
            compile_only=self.config.options.compile_only or self.metric == "dispatch_count",
        )

    def _judged(self, build: str, result: CaseResult) -> JudgedBuild:
        metric = self.metric
        raise_unless_about_the_case(result)
        if result.outcome == "error" and result.stage == "fetch":
            raise InfrastructureError(result.reason)
        if result.cause:
            # A build that lacks a flag, or that fails, has nothing to say about a count or a time.
            is_bad = (
                metric == "correctness" and result.outcome == "fail" and result.cause != "setup"
            )
            return JudgedBuild(build, "bad" if is_bad else "skip", result.reason, result.stage)
        if metric == "correctness":
            return JudgedBuild(build, "good", result.reason)
        if (value := result.metrics.get(metric)) is None:
            return JudgedBuild(build, "skip", f"{metric} was not measured")
        samples = result.timing.samples_ms if result.timing else ()
        return JudgedBuild(build, "good", f"{metric} is {value:.6g}", None, value, samples)


@dataclass
class _InTurns(Pipeline):
    """Times a case against another build of it, by the test that `run --baseline` uses."""

    base: CaseState | None = None
    min_effect: float = 0.0
    change: Change | None = None

    def sample(self, watch: Stopwatch, tracer: Tracer) -> None:
        if not (self.base and self.base.call):
            super().sample(watch, tracer)
            return
        pair = in_turns(watch.beside(self.base.plan, self.base.call).sample, watch.sample)
        self.change = interleaved(pair, self.min_effect, watch.planned)
