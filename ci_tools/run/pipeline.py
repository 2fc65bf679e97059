"""The stages of a case, in order. Each passes on a case that has ended as it is."""

import math
import re
from dataclasses import replace
from statistics import fmean
from typing import Any

from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import CaseResult, Kernel
from ci_tools.run.arguments import prepare_call
from ci_tools.run.build import Built, build
from ci_tools.run.calling import confirm_device, load
from ci_tools.run.check import check
from ci_tools.run.identity import case_identity, demands, fingerprint
from ci_tools.run.plan import Plan, files_needed
from ci_tools.run.simulator_checks import raise_if_simulator_is_to_blame
from ci_tools.run.state import CaseState
from ci_tools.run.timing import Stopwatch, time_call
from ci_tools.run.trace import StageRecorder

DEFAULT_LIMIT = 500.0  # millions of operations
_MATRIX_DISCOUNT = 8  # a matrix instruction does its many operations in one simulated step
_ATTENTION_DISCOUNT = 32  # its bounds have the head size twice, for two products done in turn
# IREE puts the bounds of a dispatch's loops in its name. D is one that is not known until the run.
_BOUNDS = re.compile(r"_((?:\d+|D)(?:x(?:\d+|D))*)(?=[_x]|$)")


def _millions_of_operations(built: Built) -> float:
    """Each launch is taken to cost what the average kernel does."""
    if not built.kernels:
        return 0.0
    launches = max(built.metrics.get("dispatch_count", 0), len(built.kernels))
    return fmean(map(_work_of, built.kernels)) * launches / 1e6


def within_simulation_limit(state: CaseState) -> CaseState:
    """Compiles before inputs and weights are generated, since a skipped case needs neither."""
    plan = state.plan
    compiled = state.then(lambda recorder: {"built": build(plan, recorder)})
    if not compiled.built:
        return state
    work = _millions_of_operations(compiled.built)
    most = plan.config.options.simulation_limit or DEFAULT_LIMIT
    if work <= most:
        return replace(state, built=compiled.built)
    size = f"about {work:,.0f} million operations, and the limit is {most:,g}"
    return replace(compiled, skipped=f"too large to simulate: {size}. See --simulation-limit")


def _work_of(kernel: Kernel) -> float:
    described = re.split(r"_dispatch_\d+", kernel.name)[-1]
    sizes = (
        math.prod(int(bound) for bound in bounds.split("x") if bound != "D")
        for bounds in _BOUNDS.findall(described)
    )
    work = max(sizes, default=1) / (_ATTENTION_DISCOUNT if "attention" in described else 1)
    return work / (_MATRIX_DISCOUNT if kernel.matrix_instructions else 1)


class Pipeline:
    """A higher layer can wrap stages in a subclass, as a comparison with a baseline does."""

    conditions: str | None = None  # a hash of whatever else a subclass lets affect a verdict

    def build(self, state: CaseState) -> CaseState:
        """Everything that needs no device."""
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
        """Takes the samples of a case, while its device is held."""
        watch.take(watch.planned - len(watch.samples))

    def judge(self, result: CaseResult) -> CaseResult:
        """The last word on a case, once any retries are over."""
        return result

    def checked(self, plan: Plan) -> CaseState:
        """One case, built and checked on this thread."""
        return self.check(self.build(CaseState.start(plan)))
