"""Compiles cases into a bundle. What can be generated or fetched again stays out of it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ci_tools import __version__
from ci_tools.mlir.syntax import is_plain_text
from ci_tools.model.case import Case, files_of, is_exported, label_of
from ci_tools.model.options import Selection, SuiteOptions
from ci_tools.model.results import CaseResult, Results
from ci_tools.model.target import Target
from ci_tools.run import bundle_format as bundle
from ci_tools.run.build import Built
from ci_tools.run.bundle_fit import shaping_options
from ci_tools.run.config import Config
from ci_tools.run.control import control_module
from ci_tools.run.dispatches.timing import with_timing
from ci_tools.run.dispatches.watching import with_watching
from ci_tools.run.outcome import result_of
from ci_tools.run.pipeline import Pipeline
from ci_tools.run.plan import files_to_run, plan_case
from ci_tools.run.request import Request
from ci_tools.run.runner import begin_run, ended, with_repro
from ci_tools.run.schedule import execute
from ci_tools.run.state import CaseState
from ci_tools.run.trace import StageRecorder
from ci_tools.run.weights import (
    embeds_weights,
    is_onnx,
    may_write_weights,
    names_weights,
    public_files,
)
from ci_tools.toolchain.backends.cpu import cpu_features
from ci_tools.toolchain.backends.registry import TARGETS
from ci_tools.toolchain.cache.artifacts import Artifact, is_url
from ci_tools.toolchain.onnx_import import SCOPE
from ci_tools.util import cancel
from ci_tools.util.errors import CiError

_SOURCE_BYTES = 1 << 20  # a source up to this size travels too, for hints and for `repro`


class _Bundling(Pipeline):
    def build(self, state: CaseState) -> CaseState:
        """Also compile what times and verifies dispatches, as the runner may have no compiler."""
        state = super().build(state)
        if not (built := state.built):
            return state

        def add_modules(recorder: StageRecorder) -> dict[str, Built]:
            timed = with_timing(state.plan, built, recorder.budget)
            is_verified = state.plan.case.verify and not state.plan.case.compile_only
            return {
                "built": with_watching(state.plan, timed, recorder.budget) if is_verified else timed
            }

        return state.then(add_modules)


def bundle_selected(request: Request, config: Config, out: Path, *, with_weights: bool) -> Results:
    """Bundle the cases that the request selects."""
    cases, selection = request.choose(config.target)
    return write_bundle(
        cases,
        config,
        out,
        selection=selection,
        suite_options=request.suite_options,
        cases_for=request.cases,
        with_weights=with_weights,
    )


def write_bundle(
    cases: Sequence[Case],
    config: Config,
    path: Path,
    *,
    selection: Selection | None = None,
    suite_options: SuiteOptions | None = None,
    cases_for: Callable[[Target], Sequence[Case]] | None = None,
    with_weights: bool = True,
    extra_files: Mapping[str, Artifact] | None = None,
) -> Results:
    """Build the cases into a bundle. One that fails goes in with its failure, to be reported.

    `cases_for` loads the cases for another SKU, where they may depend on it. Without weights, it
    runs only in a checkout that has them.
    """
    started = time.monotonic()
    plans = [replace(plan_case(case, config, compile_only=True), bundling=True) for case in cases]
    run = begin_run(plans, config, selection, suite_options)

    results: dict[str, CaseResult] = {}

    def on_end(state: CaseState) -> None:
        result = results[state.plan.case.id] = with_repro(result_of(state), run, config)
        config.listener.finished(result)

    states = execute(plans, _Bundling(), on_end)
    if not cancel.is_requested():
        members = bundle.Members()
        for_host = any(
            flag.endswith("=host")
            for plan in plans
            for module in plan.modules
            for flag in module.flags
        )
        with_weights = with_weights and may_write_weights()
        carried = {path: file for state in states for path, file in _local_files(state)}
        left_out: dict[str, str | None] = {}
        if not with_weights:
            carried = {path: carried[path] for path in _public_files(states) & carried.keys()}
            read = (item for state in states for item in state.trace.files.items())
            left_out = {name: sha for name, sha in read if not (is_url(name) or name in carried)}
        index = bundle.BundleIndex(
            format=bundle.FORMAT,
            version=__version__,
            target=config.target,
            toolchain=run.toolchain,
            cases=tuple(
                _bundled(state, results[state.plan.case.id], members, with_weights)
                for state in states
            ),
            local_files={
                path: members.add(file)
                for path, file in sorted({**carried, **(extra_files or {})}.items())
            },
            selection=run.selection,
            bundled=run.as_bundled(),
            cpu_features=tuple(sorted(cpu_features())) if for_host else (),
            left_out=left_out,
            made_with=shaping_options(run.suite_options, config.options),
            unlike_skus=_unlike_skus(cases, config, cases_for or (lambda _: cases)),
        )
        bundle.write_bundle_file(path, index, members)
    return Results(run=ended(run, started), cases=tuple(results[case.id] for case in cases))


def _local_files(state: CaseState) -> Iterator[tuple[str, Artifact]]:
    """Yield the files that running needs, and the small sources and specs that `repro` would."""
    to_run = {label_of(file) for file in files_to_run(state.plan.case)}
    for name, digest in state.trace.files.items():
        if not is_url(name) and (name in to_run or Path(name).stat().st_size <= _SOURCE_BYTES):
            yield name, Artifact(Path(name), digest)


def _public_files(states: Sequence[CaseState]) -> set[str]:
    planned = [module for state in states for module in state.plan.modules]
    settings = {module.spec.file for module in planned if module.spec and module.spec.file}
    settings |= {label_of(file) for one in planned for file in one.module.flag_files.values()}
    return public_files((state.plan.case for state in states), settings)


def _embeds_weights(state: CaseState, built: Built) -> bool:
    """Return whether its modules may hold weights. An ONNX model's count unless split off."""
    plan, is_split = state.plan, any(scope == SCOPE for scope, _ in built.weights)
    models = [module.source for module in plan.case.modules if is_onnx(module) and not is_split]
    return embeds_weights(plan, (*built.sources, *map(plan.config.resolve, models)))


def _bundled(
    state: CaseState, result: CaseResult, members: bundle.Members, with_weights: bool
) -> bundle.BundledCase:
    trace, built, failure = state.trace, state.built or Built(()), None
    if trace.failure and trace.failure.is_verdict:
        why = trace.failure
        failure = bundle.BuildFailure(trace.stage, why.cause, why.reason, why.log, why.location)
    elif state.built is None:
        failure = bundle.BuildFailure(result.stage, None, result.reason)
    case = state.plan.case
    recipes: tuple[bundle.ModuleRecipe, ...] = ()
    control = control_module(state.plan) if built.modules and not case.compile_only else None
    has_onnx = any(map(is_onnx, case.modules))
    weights = [
        scoped for scoped in built.weights if with_weights or not (has_onnx and scoped[0] == SCOPE)
    ]
    if state.built and not with_weights and _embeds_weights(state, built):
        recipes = tuple(
            bundle.ModuleRecipe(planned.flags, planned.module.flag_files, planned.spec)
            for planned in state.plan.modules
        )
        weights, built = [], Built((), reference_outputs=built.reference_outputs)
    small = (source for source in built.sources[:1] if source.path.stat().st_size <= _SOURCE_BYTES)
    return bundle.BundledCase(
        case=structs.replace(case, timeout=state.plan.config.options.timeout or case.timeout),
        failure=failure,
        modules=tuple(map(members.add, built.modules)),
        reference_modules=tuple(map(members.add, built.reference_modules)),
        reference_outputs=members.add(built.reference_outputs) if built.reference_outputs else None,
        weights=tuple((scope, members.add(file)) for scope, file in weights),
        lacks_imported_weights=len(weights) < len(built.weights),
        sources=tuple(map(members.add, small)),
        spec=result.spec,
        specs=result.specs,
        metrics=dict(built.metrics),
        kernels=built.kernels,
        commands=trace.commands,
        warnings=trace.warnings,
        files=dict(trace.files),
        control=members.add(control) if control else None,
        dispatches=built.dispatches.bundled(members),
        fault_in_forming=built.fault_in_forming,
        recipes=recipes,
        exported=_exported(state, members, with_weights),
    )


def _exported(state: CaseState, members: bundle.Members, with_weights: bool) -> dict[str, str]:
    """Add what a PyTorch module was exported as, so that the runner needs no PyTorch."""
    case, names = state.plan.case, {}
    if repr(source := case.modules[0].source) not in state.trace.artifacts:
        return {}  # the export failed, or the case was skipped
    is_open = with_weights or not names_weights(case)
    for file in filter(is_exported, files_of(case)):
        artifact = state.plan.config.resolve(file)
        names[bundle.export_key(file)] = bundle.member_name(artifact)
        if file == source:
            travels = is_open or is_plain_text(artifact.path)
        else:
            is_weights = any(file == weights.file for weights in case.weights)
            travels = not case.compile_only and (is_open or not is_weights)
        if travels:
            members.add(artifact)
    return names


def _unlike_skus(
    cases: Sequence[Case], config: Config, cases_for: Callable[[Target], Sequence[Case]]
) -> dict[str, str]:
    """Say what differs on each SKU where a bundle for the architecture gives other verdicts."""
    made_for = config.target
    if made_for.sku != made_for.arch:
        return {}
    skus = {
        other for other in TARGETS.values() if other.arch == made_for.arch and other != made_for
    }
    bundled, unlike = _resolved(cases, config) if skus else {}, {}
    for target in sorted(skus, key=lambda other: other.sku):
        try:
            direct = _resolved(cases_for(target), config.varied(sku=target.sku))
        except CiError as error:
            unlike[target.sku] = f"the suites do not load for it ({error})"
            continue
        if ids := [
            case_id
            for case_id in {**bundled, **direct}
            if bundled.get(case_id) != direct.get(case_id)
        ]:
            unlike[target.sku] = f"{ids[0]} has other settings or another spec there"
    return unlike


def _resolved(cases: Sequence[Case], config: Config) -> dict[str, object]:
    resolved: dict[str, object] = {}
    for case in cases:
        modules = plan_case(case, config, compile_only=True).modules
        specs = [planned.spec and (planned.spec.file, planned.spec.required) for planned in modules]
        resolved[case.id] = (structs.replace(case, warnings=()), specs)
    return resolved
