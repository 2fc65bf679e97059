"""Proves a spec on the whole case: it fires, the results are right, and it is not slower."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from msgspec import structs

from ci_tools.model.case import Benchmark
from ci_tools.model.changes import BaselineOptions, Change
from ci_tools.model.results import CaseResult, SpecRecord
from ci_tools.regression import slowdown
from ci_tools.run.build import untuned_job
from ci_tools.run.dispatches.watching import with_watching
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan
from ci_tools.run.state import CaseState
from ci_tools.run.timing import in_turns, stopwatch
from ci_tools.specs.prove import Spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import Clock
from ci_tools.util import cancel
from ci_tools.util.plurals import counted
from ci_tools.util.workers import Workers

_LONG_CALL_MS = 300.0  # from here on, a process makes a call to warm up and one that counts
_ONE_CALL = ("--benchmark_repetitions=2", "--benchmark_min_time=0.001s")
_PAIRS_OF_A_FULL_TEST = 40
_LOADED_BYTES_PER_SECOND = 5e8


@dataclass
class Proof:
    """As far as it came before the budget ran out."""

    matched: dict[str, int] | None = None  # how many operations each matcher configured
    result: CaseResult | None = None  # of the tuned case, once it has been checked
    wrong: set[str] = field(default_factory=set)  # the dispatches that the check found so
    pairs: list[slowdown.Pair] = field(default_factory=list)
    change: Change | None = None

    @property
    def timing(self) -> Change | None:
        if self.change or not self.pairs:
            return self.change
        before, after = zip(*self.pairs, strict=True)
        verdict = slowdown.same_job(before, after).verdict
        evidence = f"in turns, {counted(len(before), 'process', 'processes')} a side"
        return slowdown.describe(verdict, "interleaved", (median(before), median(after)), evidence)


@dataclass(frozen=True)
class WholeModel:
    start: CaseState  # built as the case was before
    module_index: int
    dispatch_ms: float  # what the dispatches being tuned take in one run
    clock: Clock
    say: Callable[[str], None]

    @property
    def seconds_needed(self) -> float:
        """An estimate for one proof."""
        compiling = self.start.metrics.get("compile_seconds", 0.0)
        weights = self.start.call.weights if self.start.call else ()
        loading = sum(it.path.stat().st_size for _, it in weights) / _LOADED_BYTES_PER_SECOND
        a_process = 1 + loading + 2 * self.dispatch_ms / 1000
        checks = 3.4 if self.start.plan.case.verify else 1.5
        return checks * compiling + 2 * slowdown.FEWEST_SAMPLES * a_process

    def prove(self, spec: Path, proof: Proof) -> None:
        """Fills `proof` as it goes, since the clock may cut it off."""
        tuned = self._built(self._with_spec(spec), spec)
        if tuned.has_ended:
            proof.result = self._result(tuned)
            return
        proof.matched = dict(tuned.trace.specs[self.module_index].matched)
        self.say("compiled the whole case with the spec")
        began = time.monotonic()
        # A fault is for the check to explain. One pair now leaves a figure if that takes too long.
        with suppress(ToolError):
            self._time(tuned, proof, 1)
        a_pair = time.monotonic() - began
        checked = Pipeline().check(tuned)
        proof.result = self._result(checked)
        proof.wrong = {it.name for it in checked.dispatch_checks if it.verdict == "wrong"}
        self.say(f"checked the whole case: {proof.result.outcome}, {proof.result.reason}")
        if proof.result.outcome == "pass":
            is_cheap = a_pair * _PAIRS_OF_A_FULL_TEST < self.clock.left
            self._time(tuned, proof, None if is_cheap else slowdown.FEWEST_SAMPLES)

    def failure_at_start(self) -> str | None:
        result = self._result(Pipeline().check(self.start))
        return None if result.outcome == "pass" else result.reason

    def _with_spec(self, spec: Path) -> Plan:
        plan, modules = self.start.plan, list(self.start.plan.modules)
        record = SpecRecord(str(spec), "it is being tuned")
        modules[self.module_index] = replace(modules[self.module_index], spec=record)
        return replace(plan, modules=tuple(modules))

    def _built(self, plan: Plan, spec: Path) -> CaseState:
        """The pipeline compiles a model up to three times in a row, so two are started early."""
        built, index = self.start.built, self.module_index
        assert built
        job = untuned_job(plan, built.sources[index], index)
        job = Spec(spec, plan.config.cache).applied_to(job)
        with Workers(2) as early:  # what they raise, the pipeline meets again
            early.submit(plan.compiler.compile, job, Budget(plan.timeout))
            if plan.case.verify:
                early.submit(with_watching, plan, built, Budget(plan.timeout))
            return Pipeline().build(CaseState.start(plan))

    def _time(self, tuned: CaseState, proof: Proof, pairs: int | None) -> None:
        """Up to that many pairs in all, or as many as the full test asks for."""
        assert self.start.call and tuned.call
        before, after = (_timed(it.plan, self.dispatch_ms) for it in (self.start, tuned))
        with stopwatch(before, self.start.call) as base:
            in_turn = in_turns(base.sample, base.beside(after, tuned.call).sample)

            def pair() -> slowdown.Pair:
                proof.pairs.append(in_turn())
                return proof.pairs[-1]

            if pairs is None:
                proof.change = slowdown.interleaved(pair, BaselineOptions().least_share)
            while len(proof.pairs) < (pairs or 0):
                self.say("timed the whole case: {:.4g} ms before, {:.4g} after".format(*pair()))

    @staticmethod
    def _result(state: CaseState) -> CaseResult:
        cancel.check()
        raise_unless_about_the_case(result := result_of(state))
        return result


def _timed(plan: Plan, dispatch_ms: float) -> Plan:
    benchmark = plan.case.benchmark or Benchmark()
    if dispatch_ms > _LONG_CALL_MS and not benchmark.flags:
        benchmark = structs.replace(benchmark, flags=_ONE_CALL, statistic="min")
    return replace(plan, case=structs.replace(plan.case, benchmark=benchmark))
