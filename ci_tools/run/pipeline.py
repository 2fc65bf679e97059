"""The stages of a case, in order. Each passes on a case that has ended as it is."""

from dataclasses import replace
from typing import Any

from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import CaseResult
from ci_tools.run.build import build
from ci_tools.run.calling import prepare_call
from ci_tools.run.check import check
from ci_tools.run.config import load
from ci_tools.run.identity import case_identity, demands, fingerprint
from ci_tools.run.leases import confirm_device
from ci_tools.run.plan import Plan, files_needed
from ci_tools.run.simulator_checks import raise_if_simulator_is_to_blame, within_simulation_limit
from ci_tools.run.state import CaseState
from ci_tools.run.timing import Stopwatch, time_call
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.failure import ToolError


class Pipeline:
    """Builds, checks and times a case. A subclass can wrap a stage, as a baseline's does."""

    conditions: str | None = None  # a hash of whatever else a subclass lets affect a verdict

    def build(self, state: CaseState) -> CaseState:
        """Do everything that needs no device."""
        plan = state.plan

        def compile_modules(recorder: StageRecorder) -> dict[str, Any]:
            recorder.enter("fetch")
            for file in files_needed(plan):
                recorder.resolve(file)
            identity = case_identity(plan, recorder.resolve)
            recorder.identity = identity.key
            recorder.watch(*identity.specs, *identity.companions)
            recorder.files |= {str(file.path): file.sha256 for file in identity.companions}
            if plan.runs:  # first, so that a bad file cannot hide behind an expected failure
                for entry in plan.case.sequence:
                    load(entry.inputs, recorder.resolve)
                    load(entry.expect, recorder.resolve)
                for value in (*plan.case.values.values(), *plan.case.expect_values.values()):
                    load([value], recorder.resolve)
            built = build(plan, recorder)
            return {"built": replace(built, cached=state.built.cached) if state.built else built}

        if plan.is_simulated and plan.runs:
            state = within_simulation_limit(state)
        state = state.then(compile_modules)
        return self.prepare(state) if plan.runs else state

    def prepare(self, state: CaseState) -> CaseState:
        def prepare_own_call(recorder: StageRecorder) -> dict[str, Any]:
            assert state.built
            recorder.enter("run")
            call = prepare_call(state.plan, state.built, recorder.resolve, recorder.budget)
            recorder.watch(*call.modules, *(file for _, file in call.weights))
            return {
                "call": call,
                "fingerprint": fingerprint(state.plan, call, recorder.resolve),
                "demands": demands(state.plan, state.built, recorder.files),
            }

        return state.then(prepare_own_call)

    def check(self, state: CaseState) -> CaseState:
        plan, built, call = state.plan, state.built, state.call
        if not (built and call):
            return state

        def compare(recorder: StageRecorder) -> dict[str, Any]:
            comparisons = check(plan, built, call, recorder)
            is_wrong = not all(comparison.passed for comparison in comparisons)
            if built.fault_in_forming and not is_wrong:
                raise ToolError("mismatch", built.fault_in_forming)
            checks: tuple[DispatchCheck, ...] = ()
            if plan.case.verify:
                from ci_tools.run.dispatches.verify import verify_dispatches  # slow to import

                checks = verify_dispatches(plan, built, call, recorder, is_wrong=is_wrong)
            if is_wrong or any(verified.verdict == "wrong" for verified in checks):
                confirm_device(plan, recorder.device or plan.driver)
                if plan.is_simulated:
                    raise_if_simulator_is_to_blame(
                        plan, built, comparisons, checks, Pipeline().checked
                    )
            return {"comparisons": comparisons, "dispatch_checks": checks}

        return state.then(compare)

    def time(self, state: CaseState) -> CaseState:
        plan, call = state.plan, state.call
        if not (call and state.wants_timing):
            return state
        return state.then(lambda recorder: {"timing": time_call(plan, call, recorder, self.sample)})

    def sample(self, watch: Stopwatch, recorder: StageRecorder) -> None:
        """Take the samples of a case, while its device is held."""
        watch.take(watch.planned - len(watch.samples))

    def judge(self, result: CaseResult) -> CaseResult:
        """Have the last word on a case, once any retries are over."""
        return result

    def checked(self, plan: Plan) -> CaseState:
        """Build and check one case on this thread."""
        return self.check(self.build(CaseState.start(plan)))
