"""Builds one case, times it whole and dispatch by dispatch, and ranks the dispatches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from ci_tools.model.case import Benchmark, Case
from ci_tools.model.dispatches import DispatchRecord, DispatchRow, work_per_run
from ci_tools.model.results import CaseResult, Kernel, Sample
from ci_tools.run.config import Config
from ci_tools.run.dispatches.inventory import inventory_of
from ci_tools.run.dispatches.timing import DispatchTimes, samples_for, time_dispatches
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import check_tools, plan_case
from ci_tools.run.state import CaseState
from ci_tools.run.trace import StageRecorder

_UNCOUNTED = "how often it runs depends on data or on its callers"


@dataclass(frozen=True)
class DispatchStudy:
    rows: list[DispatchRow]
    model_ms: float | None = None
    stopped: CaseResult | None = None  # where the case did not get as far as its dispatches


def study_dispatches(case: Case, config: Config) -> DispatchStudy:
    """Time and rank a case's dispatches. Nothing is checked, so a wrong case can be studied too."""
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

    def time_each(recorder: StageRecorder) -> None:
        nonlocal times
        assert built
        if plan.runs or not built.dispatches.records:  # which raises, if they cannot be read
            inventory = inventory_of(plan, built)
            times = time_dispatches(inventory, recorder.budget) if plan.runs else times

    state = pipeline.time(state.then(time_each))
    if state.has_ended or built is None:
        raise_unless_about_the_case(stopped := result_of(state))
        return DispatchStudy([], stopped=stopped)
    model_ms, records = state.metrics.get("time_ms"), built.dispatches.records
    if model_ms and times.untimed and len(records) == 1 and records[0].calls:
        ms = model_ms / records[0].calls
        times = DispatchTimes({records[0].key: [Sample(ms, ms)]})
    return DispatchStudy(_ranked(records, built.kernels, times.ms, times.untimed), model_ms)


def _ranked(
    records: Sequence[DispatchRecord],
    kernels: Sequence[Kernel],
    ms: Mapping[str, float],
    untimed: Mapping[str, str],
) -> list[DispatchRow]:
    """List the costliest first. By key, `ms` has a call's time, and `untimed` why there is none."""
    by_name = {kernel.name: kernel for kernel in kernels}
    all_ms = sum(ms.get(record.key, 0) * record.calls for record in records) or 1
    all_work = sum(map(work_per_run, records)) or 1
    rows = []
    for record in records:
        time, kernel = ms.get(record.key), by_name.get(record.name)
        row = DispatchRow(
            name=record.name,
            op=record.op,
            shape=record.shape,
            calls=record.calls,
            time_ms=time,
            share=None if time is None else time * record.calls / all_ms,
            matcher=record.matcher,
            types=record.types,
            location=record.location,
            flops=record.flops,
            bytes=record.bytes,
            work_share=work_per_run(record) / all_work,
            gflops=record.flops / time / 1e6 if time and record.flops else None,
            gbytes_per_second=record.bytes / time / 1e6 if time and record.bytes else None,
            vgprs=kernel.vgprs if kernel else None,
            spills=kernel.spills if kernel else None,
            tiles=record.tiles,
            fused=record.fused,
            identity=record.identity,
            note=untimed.get(record.key, "" if record.is_counted else _UNCOUNTED),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: (-(row.share or 0), -row.work_share))
