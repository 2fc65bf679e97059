"""Proves the specs of cases without compiling them to the end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from ci_tools.mlir.matchers import nearest_dispatch
from ci_tools.model.case import Case
from ci_tools.model.dispatches import (
    DispatchRecord,
    MissedDispatch,
    NearMiss,
    covered_share,
    work_per_run,
)
from ci_tools.model.results import CaseResult, SpecRecord
from ci_tools.run.build import chosen_spec, import_source, tuned_job, untuned_job
from ci_tools.run.config import Config
from ci_tools.run.dispatch_records import records_of
from ci_tools.run.outcome import Verdict, result_of
from ci_tools.run.plan import Plan, plan_case
from ci_tools.run.state import CaseState
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.errors import NothingSelectedError
from ci_tools.util.text import counted
from ci_tools.util.workers import Workers

_LARGEST_MISSED = 5


class SpecCheck(NamedTuple):
    result: CaseResult  # with its dispatches, and the matcher of each
    near_misses: tuple[NearMiss, ...]  # one for each dead matcher


def check_specs(cases: Sequence[Case], config: Config) -> list[SpecCheck]:
    plans = [plan_case(case, config) for case in cases]
    tuned = [
        plan for plan in plans if not plan.skip and any(planned.spec for planned in plan.modules)
    ]
    if not tuned:
        raise NothingSelectedError("no selected case has a `spec`. Name one with --spec FILE.")
    with Workers(config.jobs) as pool:
        return list(pool.map(_check, tuned))


def dead_everywhere(results: Sequence[CaseResult]) -> dict[str, list[str]]:
    """Return, for each spec file, the matchers that fired in none of the cases."""
    by_file: dict[str, list[SpecRecord]] = {}
    for spec in (spec for result in results for spec in result.all_specs):
        if spec.file and (spec.dead or spec.matched):
            by_file.setdefault(spec.file, []).append(spec)
    return {
        file: [name for name in specs[0].dead if all(name in spec.dead for spec in specs)]
        for file, specs in by_file.items()
    }


def largest_missed(records: Sequence[DispatchRecord]) -> list[MissedDispatch]:
    total = sum(map(work_per_run, records)) or 1
    missed = sorted(
        (record for record in records if not record.matcher), key=work_per_run, reverse=True
    )
    return [
        MissedDispatch(
            record.name,
            record.op,
            record.shape,
            record.types,
            record.calls,
            work_per_run(record) / total,
        )
        for record in missed[:_LARGEST_MISSED]
    ]


def _check(plan: Plan) -> SpecCheck:
    records: list[DispatchRecord] = []
    near_misses: list[NearMiss] = []

    def survey(index: int, job: CompileJob, recorder: StageRecorder) -> None:
        if not (spec := chosen_spec(plan, plan.modules[index])):
            return
        configured = spec.configured(job, plan.compiler, recorder.budget)
        flow = plan.compiler.flow(job, recorder.budget, with_weights=False)
        matchers = spec.matchers_in(configured)
        own = records_of(plan, index, flow, {}, job.source, matchers, recorder.resolve)
        records.extend(own)
        dead = recorder.specs[index].dead
        near_misses.extend(
            nearest_dispatch(spec.text, matcher, own, configured) for matcher in dead
        )

    def prove(recorder: StageRecorder) -> None:
        for index, planned in enumerate(plan.modules):
            if planned.spec and (planned.spec.file or planned.spec.required):
                source, _ = import_source(plan, planned.module, recorder)
                job = untuned_job(plan, source, index, recorder.resolve)
                try:
                    tuned_job(plan, index, job, recorder)
                finally:  # a required spec that matches nothing needs explaining most of all
                    if recorder.specs[index].matched or recorder.specs[index].dead:
                        survey(index, job, recorder)
            is_named = planned.module.spec and planned.module.spec.family
            if is_named and not plan.config.options.spec and recorder.specs[index].is_untuned:
                recorder.enter("spec")
                raise _untuned(recorder.specs[index])

    state = CaseState.start(replace(plan, runs=False, obstacle=None)).then(prove)
    fired = sum(sum(spec.matched.values()) for spec in state.specs)
    reason = f"the spec configured {counted(fired, 'operation')}"
    result = result_of(state, Verdict("pass" if fired else "unchecked", "spec", reason))
    metrics = {"spec_coverage": round(covered_share(records), 4)} if records else {}
    result = structs.replace(result, dispatches=tuple(records), metrics=metrics)
    return SpecCheck(result, tuple(near_misses))


def _untuned(spec: SpecRecord) -> ToolError:
    why = f"{spec.file} matches nothing" if spec.file else spec.why
    problem = f"it names a spec family, and ends untuned: {why}"
    return ToolError("spec", f"{problem}. Add a spec for this SKU", "\n".join(spec.trail))
