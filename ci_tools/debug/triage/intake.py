"""Runs the case as `iree-ci run` would, and says whether there is anything to take apart."""

import re
from dataclasses import dataclass
from pathlib import Path

from ci_tools.debug.triage.builder import Builder, Candidate, Input, Step
from ci_tools.debug.triage.classify import RUNS
from ci_tools.debug.triage.oracle import Oracle, Trial
from ci_tools.model.case import Case
from ci_tools.model.results import CaseResult
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.build import chosen_spec, import_source, is_unreadable
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.state import CaseState
from ci_tools.run.trace import StageRecorder, Trace
from ci_tools.toolchain.call import Use
from ci_tools.toolchain.worker.client import loaded
from ci_tools.util.errors import InfrastructureError, UsageError

_SYNTAX_ERROR = re.compile(r"does not load: .*(custom op|expected |unknown )")


@dataclass(frozen=True)
class Opening:
    """The whole case, failing."""

    oracle: Oracle
    trial: Trial
    why_trusted: str = ""
    # Where every compile of the whole program is wrong: the case against its own expected values.
    own_values: Trial | None = None
    waited: float | None = None  # for a hang: how many seconds it was given in the end


def first_verdict(case: Case, config: Config) -> tuple[CaseState, CaseResult]:
    """A case that passes is tried again, in case it fails only now and then."""
    plan = plan_case(case, config)
    if plan.skip:
        raise UsageError(f"{case.id} is skipped on {plan.target.sku}: {plan.skip}. Try --sku.")
    check_tools([plan])
    for _ in range(RUNS):
        state = Pipeline().checked(plan)
        if (result := result_of(state)).cause:
            break
    raise_unless_about_the_case(result)
    if state.skipped:
        raise UsageError(f"{case.id} is {state.skipped}.")
    if result.outcome == "error":
        raise InfrastructureError(result.reason)
    return state, result


def obstacle_to(result: CaseResult, state: CaseState) -> str | None:
    """Why there is nothing to take apart."""
    spec = state.plan.modules[0].spec
    if result.cause == "golden":
        return "It misses a golden, and no value is wrong. `iree-ci bisect` finds what changed."
    if result.cause == "setup" or result.stage in ("fetch", "import"):
        return f"It fails at {result.stage}, for a reason that lies outside the compiled program."
    if result.stage == "spec" and not (spec and spec.file and Path(spec.file).is_file()):
        return "Its spec is missing."
    if result.stage == "spec" and _SYNTAX_ERROR.search(result.reason):
        return "Its spec does not parse."
    if result.stage == "compile" and is_unreadable(state.plan, state.trace.failure):
        return (
            "No pass of the compiler ran: this release cannot read the file; export it again."
            " It was written for another release, or is not valid MLIR."
        )
    if len(state.plan.modules) > 1:
        return "It has several modules. Triage a case that holds only the suspect one."
    return None


def failing_side(state: CaseState, scratch: Path) -> tuple[Builder, Candidate]:
    plan, resolve, call = state.plan, state.plan.config.resolve, state.call
    case = plan.case
    source, weights = import_source(plan, plan.modules[0].module, StageRecorder(plan, Trace()))
    if plan.runs:
        weights += tuple((it.scope, resolve(it.file)) for it in case.weights)
    side = Builder(plan, source, chosen_spec(plan, plan.modules[0]), weights, scratch)

    if call is None:  # it never got as far as running
        return side, Candidate(source, case.sequence[-1].function, ())
    given = {name: _as_input(loaded(text)) for name, text in call.arguments_by_name().items()}
    if not call.steps:
        return side, Candidate(source, call.function.name, tuple(given.values()))
    steps = []
    for place, step in enumerate(call.steps):
        uses = (
            item if isinstance(item, Use) else Use(call.name_of_input(place, index))
            for index, item in enumerate(step.inputs)
        )
        steps.append(Step(step.function.name, tuple(uses), step.results, step.repeat))
    return side, Candidate(source, call.function.name, (), steps=tuple(steps), values=given)


def _as_input(item: Loaded) -> Input:
    is_text = item.primitive or (item.argument or "").startswith("&")  # a buffer with no view
    return item.tensor if item.tensor and not is_text else str(item.argument)
