"""The stages of a case, in order. Each passes on a case that has ended as it is."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ci_tools.model.case import File, GeneratedFile, files_of, is_exported
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import CaseResult
from ci_tools.run.build import Built, build
from ci_tools.run.calling import prepare_call
from ci_tools.run.check import check
from ci_tools.run.config import load
from ci_tools.run.identity import case_identity, demands, fingerprint
from ci_tools.run.leases import confirm_device
from ci_tools.run.plan import Plan, files_needed
from ci_tools.run.sampling import Sampler
from ci_tools.run.simulator_checks import raise_if_simulator_is_to_blame, within_simulation_limit
from ci_tools.run.state import CaseState
from ci_tools.run.timing import TimedCall, time_call
from ci_tools.run.trace import StageRecorder
from ci_tools.util import cancel
from ci_tools.util.workers import Workers


class Pipeline:
    """Builds, checks and times a case. A subclass can wrap a stage, as a baseline's does."""

    conditions: str | None = None  # a hash of whatever else a subclass lets affect a verdict

    def build(self, state: CaseState) -> CaseState:
        """Do everything that needs no device."""
        plan = state.plan

        def compile_modules(recorder: StageRecorder) -> dict[str, Any]:
            recorder.enter("fetch")
            needed = files_needed(plan)
            for file in needed:
                if not isinstance(file, GeneratedFile) or is_exported(file):
                    recorder.resolve(file)
            identity = case_identity(plan, recorder.resolve)
            recorder.identity = identity.key
            recorder.watch(*identity.specs, *identity.companions)
            recorder.files |= {str(file.path): file.sha256 for file in identity.companions}
            built = _build_with_data(plan, needed, recorder)
            return {"built": replace(built, cached=state.built.cached) if state.built else built}

        if plan.is_simulated and plan.runs:
            state = within_simulation_limit(state)
        state = state.then(compile_modules)
        return self.prepare(state) if plan.runs else state

    def build_for_check(self, state: CaseState) -> CaseState:
        """Build, while spare cores compile the copy that `verify` will ask the cache for."""
        plan = state.plan
        if plan.is_prebuilt or not (plan.case.verify and plan.runs and plan.has_spare_cores):
            return self.build(state)
        from ci_tools.run.dispatches.watching import compile_ahead  # slow to import

        with Workers(1, "copy") as workers, cancel.scope() as scope:
            # Its failure is dropped here, since `verify` meets it again and knows what it means.
            ahead = workers.submit(state.then, partial(compile_ahead, plan))
            try:
                if not (built := self.build(state)).has_ended:
                    ahead.result()
                return built
            finally:
                scope.cancel()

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
            checks: tuple[DispatchCheck, ...] = ()
            if plan.case.verify:
                from ci_tools.run.dispatches.verify import check_and_verify  # slow to import

                comparisons, checks = check_and_verify(plan, built, call, recorder)
            else:
                comparisons, _ = check(plan, built, call, recorder, recorder.on_device)
            is_wrong = not all(comparison.passed for comparison in comparisons)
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

    def sample(self, timed: TimedCall, sampler: Sampler, recorder: StageRecorder) -> None:
        """Take the samples of a case, while its device is held."""
        timed.take(sampler, timed.planned - len(timed.samples))

    def judge(self, result: CaseResult) -> CaseResult:
        """Have the last word on a case, once any retries are over."""
        return result

    def checked(self, plan: Plan) -> CaseState:
        """Build and check one case on this thread."""
        return self.check(self.build_for_check(CaseState.start(plan)))


def _build_with_data(plan: Plan, needed: Sequence[File], recorder: StageRecorder) -> Built:
    """Build the case, and make and read its data, such as seeded weights, on any spare cores.

    A fault in the data comes first, so that it cannot hide behind an expected failure to compile.
    """

    def read_data() -> None:
        for file in needed:
            recorder.resolve(file)
        if plan.runs:
            for entry in plan.case.sequence:
                load(entry.inputs, recorder.resolve)
                load(entry.expect, recorder.resolve)
            for value in (*plan.case.values.values(), *plan.case.expect_values.values()):
                load([value], recorder.resolve)

    if not (plan.has_spare_cores and any(isinstance(file, GeneratedFile) for file in needed)):
        read_data()
        return build(plan, recorder)
    for file in files_of(plan.case.modules):
        if file in needed:
            recorder.resolve(file)
    with Workers(1, "data") as workers, cancel.scope() as scope:
        data = workers.submit(read_data)
        data.add_done_callback(lambda _: scope.cancel() if data.exception() else None)
        try:
            return build(plan, recorder)
        finally:
            if error := data.exception():
                recorder.stage = "fetch"
                raise error
