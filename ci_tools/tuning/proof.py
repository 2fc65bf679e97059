"""Proves the winners on the whole case, and writes the spec with those that hold.

A spec is proven when its matchers fire, the case's results are right, and the case is not slower.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from ci_tools.model.case import Benchmark
from ci_tools.model.changes import BaselineOptions, Change
from ci_tools.model.results import CaseResult, SpecRecord
from ci_tools.regression import slowdown
from ci_tools.regression.in_turns import pairs_of
from ci_tools.run.build import untuned_job
from ci_tools.run.dispatches.watching import with_watching
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import Plan
from ci_tools.run.sampling import Sampler
from ci_tools.run.spec_proof import Spec, stored_spec
from ci_tools.run.state import CaseState
from ci_tools.run.timing import TimedCall, held_sampler
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.budget import TimeBudget
from ci_tools.tuning.search import next_round
from ci_tools.tuning.spec_file import TUNE, UNPROVEN, with_matchers
from ci_tools.tuning.trials import RootOpGroup
from ci_tools.util import cancel
from ci_tools.util.files import write_atomically
from ci_tools.util.text import counted
from ci_tools.util.workers import Workers

Status = Literal["proven", "unproven", "failed", "no gain", "compiled"]

_LONG_CALL_MS = 300.0  # from here on, the tool makes a call to warm up and one that counts
_ONE_CALL = ("--benchmark_repetitions=2", "--benchmark_min_time=0.001s")
_MIN_EFFECT = BaselineOptions().least_share
_LOADED_BYTES_PER_SECOND = 5e8


@dataclass
class Proof:
    """What one attempt to prove a spec found before it ended, or the budget did."""

    matched: dict[str, int] | None = None  # how many operations each matcher configured
    result: CaseResult | None = None  # of the tuned case, once it has been checked
    wrong: set[str] = field(default_factory=set)  # the dispatches that the check found so
    pairs: list[slowdown.Pair] = field(default_factory=list)

    @property
    def timing(self) -> Change | None:
        return slowdown.paired(self.pairs, _MIN_EFFECT) if self.pairs else None


@dataclass(frozen=True)
class WholeCase:
    """Builds, checks and times the case with a spec, against the case as it was."""

    start: CaseState  # built as the case was before
    module_index: int
    groups: Sequence[RootOpGroup]
    budget: TimeBudget
    say: Callable[[str], None]

    @property
    def seconds_needed(self) -> float:
        """Estimate how long one proof takes."""
        compiling = self.start.metrics.get("compile_seconds", 0.0)
        weights = self.start.call.weights if self.start.call else ()
        loading = sum(file.path.stat().st_size for _, file in weights) / _LOADED_BYTES_PER_SECOND
        a_process = 1 + loading + 2 * self._dispatch_ms / 1000
        checks = 3.4 if self.start.plan.case.verify else 1.5
        return checks * compiling + 2 * slowdown.FEWEST_SAMPLES * a_process

    @property
    def untuned_job(self) -> CompileJob:
        assert self.start.built
        source = self.start.built.sources[self.module_index]
        return untuned_job(self.start.plan, source, self.module_index)

    def prove(self, spec: Path, proof: Proof) -> None:
        """Fill in `proof` step by step, since the budget may cut this off."""
        tuned = self._build(spec)
        if tuned.has_ended:
            proof.result = _result_of(tuned)
            return
        proof.matched = dict(tuned.trace.specs[self.module_index].matched)
        self.say("compiled the whole case with the spec")
        # A fault is for the check to explain. One pair now leaves a figure if that takes too long.
        with suppress(ToolError):
            self._time(tuned, proof, fewest=1, seconds=0)
        checked = Pipeline().check(tuned)
        proof.result = _result_of(checked)
        proof.wrong = {check.name for check in checked.dispatch_checks if check.verdict == "wrong"}
        self.say(f"checked the whole case: {proof.result.outcome}, {proof.result.reason}")
        if proof.result.outcome == "pass":
            # Half of what is left stays for another proof, in case this one fails.
            self._time(tuned, proof, fewest=slowdown.FEWEST_SAMPLES, seconds=self.budget.left / 2)

    def failure_at_start(self) -> str | None:
        result = _result_of(Pipeline().check(self.start))
        return None if result.outcome == "pass" else result.reason

    @property
    def _dispatch_ms(self) -> float:
        """Return what the dispatches being tuned take in one run, or 0 if nothing is timed."""
        if not self.start.plan.runs:
            return 0.0
        return sum(group.cost for group in self.groups if not group.start.rejected)

    def _build(self, spec: Path) -> CaseState:
        built, index, modules = self.start.built, self.module_index, list(self.start.plan.modules)
        assert built
        modules[index] = replace(modules[index], spec=SpecRecord(str(spec), "it is being tuned"))
        plan = replace(self.start.plan, modules=tuple(modules))
        job = Spec(spec, plan.config.cache).applied_to(self.untuned_job)
        # The pipeline compiles a model up to three times in a row, so two are started early.
        with Workers(2) as early:  # what they raise, the pipeline meets again
            early.submit(plan.compiler.compile, job, Budget(plan.timeout))
            if plan.case.verify:
                early.submit(with_watching, plan, built, Budget(plan.timeout))
            return Pipeline().build(CaseState.start(plan))

    def _time(self, tuned: CaseState, proof: Proof, *, fewest: int, seconds: float) -> None:
        """Time both builds in turns, until it is clear or the seconds have passed.

        The proof then has at least the `fewest` pairs.
        """
        assert self.start.call and tuned.call
        end = self.budget.spent + seconds
        base = TimedCall(self._for_timing(self.start.plan), self.start.call)
        head = TimedCall(self._for_timing(tuned.plan), tuned.call)

        def rounds(sampler: Sampler) -> Iterator[slowdown.Pair]:
            yield from list(proof.pairs)
            for pair in pairs_of(sampler, base, head):
                proof.pairs.append(pair)
                yield pair
                if len(proof.pairs) >= fewest and self.budget.spent >= end:
                    return

        with held_sampler(base.plan) as sampler:
            slowdown.interleaved(rounds(sampler), _MIN_EFFECT)
        change = proof.timing
        assert change
        self.say(f"timed the whole case: {change.base:.4g} ms before, {change.head:.4g} after")

    def _for_timing(self, plan: Plan) -> Plan:
        benchmark = plan.case.benchmark or Benchmark()
        if self._dispatch_ms > _LONG_CALL_MS and not benchmark.flags:
            benchmark = structs.replace(benchmark, flags=_ONE_CALL, statistic="min")
        return replace(plan, case=structs.replace(plan.case, benchmark=benchmark))


def _result_of(state: CaseState) -> CaseResult:
    cancel.check()
    raise_unless_about_the_case(result := result_of(state))
    return result


class SpecProver:
    """Decides which winners go into the spec, and writes it. Each way ends in a status and why."""

    def __init__(self, case: WholeCase, base_spec: str | None, path: Path, out: Path) -> None:
        self._case, self._base_spec, self._path, self._out = case, base_spec, path, out
        self._plan, self._groups, self._budget = case.start.plan, case.groups, case.budget
        self._was_refused = False  # whether the whole case has spoken against these winners
        self.proof = Proof()  # the latest

    @property
    def winners(self) -> list[RootOpGroup]:
        """List the groups whose winner is still in, with the largest saving first."""

        def saving(group: RootOpGroup) -> float:
            return group.total_ms(group.start) - group.total_ms(group.winner or group.start)

        kept = [group for group in self._groups if group.winner and not group.dropped]
        return sorted(kept, key=saving, reverse=True)

    def prove(self) -> tuple[Status, str]:
        """Prove the winners together, dropping culprits until the rest hold."""
        while winners := self.winners:
            self._case.say(f"proving {counted(len(winners), 'matcher')} on the whole case")
            write_atomically(self._out / "best.mlir", text := self._spec_text())
            proof = self.proof = Proof()
            with self._budget.until():
                self._case.prove(stored_spec(self._plan.config.cache, text).path, proof)
            for group in winners:
                if proof.matched is not None and group.matcher_name not in proof.matched:
                    group.dropped = "its matcher does not fire on the whole case"
            result, timing = proof.result, proof.timing
            if result is None or (result.outcome == "pass" and not timing):
                return self.leave_unproven("the budget ran out")
            if result.outcome == "pass" and timing and not slowdown.may_be_slower(timing):
                if self.winners:
                    write_atomically(self._path, self._spec_text())
                    return "proven", result.reason
            elif failure := self._drop_culprits(result):
                return "failed", failure
        if self._was_refused:
            return "failed", "each matcher that helped its dispatch alone was dropped"
        return self.leave_unproven("")

    def leave_unproven(self, why: str, *, was_stopped: bool = False) -> tuple[Status, str]:
        """Write the winners so far, each marked as not proven on the whole case."""
        if not (was_stopped or any(group.ranked for group in self._groups)):
            if self._budget.left <= 0 or next_round(self._groups, 1):
                return "failed", "the budget ran out before a candidate was timed. Raise --budget"
            return "failed", "no candidate compiles and runs"
        if not self.winners:
            return "no gain", "no candidate was both verified and faster"
        path = self._out / "best.mlir" if self._was_refused else self._path
        write_atomically(path, self._spec_text(UNPROVEN))
        if self._was_refused:
            return "failed", f"{why} after the whole case had refused a spec. The rest is in {path}"
        return "unproven", f"{why}, so it is not proven on the whole case"

    def match_only(self) -> tuple[Status, str]:
        """Show, where nothing can run, that each group's likeliest candidate fires on the case."""
        plan = self._plan
        matchers = {
            group.matcher_name: group.matcher(trial.candidate)
            for group in self._groups
            for trial in reversed(group.trials.values())
            if trial.candidate and not trial.rejected
        }
        if not matchers:
            return "failed", "no candidate compiles"
        sample = self._out / "unverified.mlir"
        write_atomically(sample, with_matchers(self._base_spec, matchers, plan.target, TUNE))
        told = f"the budget ran out before the matchers in {sample} were tried on the case"
        with self._budget.until():
            try:
                spec = Spec(sample, plan.config.cache)
                counts = spec.prove(self._case.untuned_job, plan.compiler, Budget(plan.timeout))
            except ToolError as error:
                return "failed", error.reason
            if dead := [name for name in matchers if not counts.get(name)]:
                return "failed", f"these do not fire on the whole case: {', '.join(dead)}"
            told = f"{counted(len(matchers), 'matcher fires', 'matchers fire')} on it: see {sample}"
        return "compiled", f"nothing was verified or timed; {told}"

    def _drop_culprits(self, result: CaseResult) -> str | None:
        """Drop the winners whose dispatches were wrong, or else the half that save least.

        Returns why there is no use in trying again, if that is so.
        """
        self._was_refused, proof, winners = True, self.proof, self.winners
        culprits = [
            group
            for group in winners
            if any(dispatch.name in proof.wrong for dispatch in group.dispatches)
        ]
        why = f"the whole case is slower with it: {proof.timing and proof.timing.summary}"
        if result.outcome != "pass":
            why = f"the whole case fails with it: {result.reason}"
            with self._budget.until():
                if not culprits and (failure := self._case.failure_at_start()):
                    return f"the case does not pass before tuning either: {failure}"
        for group in culprits or winners[len(winners) // 2 :]:
            group.dropped = why
            self._case.say(f"dropped {group.matcher_name}")
        return None

    def _spec_text(self, remark: str = "") -> str:
        target, matchers = self._plan.target, {}
        # A dynamic size matches any other, so those matchers go last.
        for group in sorted(self.winners, key=lambda group: len(group.op.loops.dynamic)):
            assert group.winner and group.winner.candidate
            ratio = group.total_ms(group.start) / group.total_ms(group.winner)
            evidence = f"verified, and {ratio:.2f} times as fast on {target.sku}{remark}"
            matcher = group.matcher(group.winner.candidate)
            matchers[group.matcher_name] = TUNE.with_note(matcher, group.winner.name, evidence)
        return with_matchers(self._base_spec, matchers, target, TUNE)
