"""Builds one case, and times it whole and dispatch by dispatch."""

from dataclasses import dataclass, replace

from msgspec import structs

from ci_tools.model.case import Benchmark, Case
from ci_tools.model.dispatches import DispatchRow
from ci_tools.model.results import CaseResult
from ci_tools.run.config import Config
from ci_tools.run.dispatch_ranking import ranked
from ci_tools.run.dispatches.inventory import inventory_of
from ci_tools.run.dispatches.timing import DispatchTimes, samples_for, time_dispatches
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.state import CaseState
from ci_tools.run.trace import Tracer


@dataclass(frozen=True)
class Study:
    rows: list[DispatchRow]
    model_ms: float | None = None
    stopped: CaseResult | None = None  # where the case did not get as far as its dispatches


def study_dispatches(case: Case, config: Config) -> Study:
    """The case's results are not checked, so that a wrong one can be studied too."""
    unjudged = structs.replace(
        case, expect=(), reference=None, tolerances=(), goldens=(), xfails=(), verify=None
    )
    plan = plan_case(unjudged, config)
    benchmark = structs.replace(case.benchmark or Benchmark(), samples=samples_for(plan))
    plan = replace(plan, case=structs.replace(unjudged, benchmark=benchmark))
    check_tools([plan])
    pipeline, times = Pipeline(), DispatchTimes()
    state = pipeline.build(CaseState.start(plan))
    built = state.built

    def time_each(tracer: Tracer) -> None:
        nonlocal times
        assert built
        if plan.runs or not built.dispatches.records:  # which raises, if they cannot be read
            inventory = inventory_of(plan, built)
            times = time_dispatches(inventory, tracer.budget) if plan.runs else times

    state = pipeline.time(state.then(time_each))
    if state.has_ended or built is None:
        raise_unless_about_the_case(stopped := result_of(state))
        return Study([], stopped=stopped)
    model_ms, records = state.metrics.get("time_ms"), built.dispatches.records
    if model_ms and times.untimed and len(records) == 1 and records[0].calls:
        times = DispatchTimes({records[0].key: [model_ms / records[0].calls]})
    return Study(ranked(records, built.kernels, times.ms, times.untimed), model_ms)
