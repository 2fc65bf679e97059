"""The stages that need no device: import, spec and compile."""

import platform
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from ci_tools.mlir.syntax import takes_or_holds_f64
from ci_tools.model.case import Module, PythonReference, is_exported
from ci_tools.model.dispatches import covered_share
from ci_tools.model.results import Kernel
from ci_tools.run.bundle_format import Bundle
from ci_tools.run.cached_judging import hidden_fault, judged_values
from ci_tools.run.commands import compile_command
from ci_tools.run.config import Resolve
from ci_tools.run.dispatch_records import BuiltDispatches, peak_memory, records_of
from ci_tools.run.plan import ModulePlan, Plan, ScopedWeights
from ci_tools.run.python_reference import compute_reference
from ci_tools.run.spec_proof import Spec
from ci_tools.run.trace import Failure, StageRecorder, Trace
from ci_tools.run.weights import is_onnx
from ci_tools.toolchain import onnx_import
from ci_tools.toolchain.backends.registry import generic_flags
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompiledModule, CompileJob
from ci_tools.toolchain.failure import ToolError, explain
from ci_tools.toolchain.flags import DEMOTE_F64
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.flags import flag_value
from ci_tools.util.workers import Workers

_KERNEL_PEAKS = ("vgprs", "sgprs", "lds_bytes", "scratch_bytes")
_KERNEL_TOTALS = ("spills", "matrix_instructions")


_LEAST_SECONDS_TO_PARSE = 60
_BYTECODE_MAGIC = b"ML\xefR"


@dataclass(frozen=True)
class Built:
    """What the compiler made of a case."""

    modules: tuple[Artifact, ...]
    weights: ScopedWeights = ()  # those that importing or compiling wrote
    reference_modules: tuple[Artifact, ...] = ()  # for `reference: cpu`
    sources: tuple[Artifact, ...] = ()  # each module as MLIR
    metrics: Mapping[str, float] = field(default_factory=dict)
    kernels: tuple[Kernel, ...] = ()
    cached: bool = False
    dispatches: BuiltDispatches = field(default_factory=BuiltDispatches)
    reference_outputs: Artifact | None = None  # what a Python reference gave
    fault_in_forming: str = ""  # how its dispatches together differ from its source, if they do


def build(plan: Plan, recorder: StageRecorder) -> Built:
    """Import and compile the case's modules, or take them from the bundle."""
    if (bundle := plan.config.bundle) and plan.is_prebuilt:
        return _from_bundle(plan, bundle, recorder)
    is_judged, outputs = (plan.runs or plan.bundling) and not plan.case.compile_only, None
    if bundle:
        if plan.config.toolchain.record().compiler_sha256 != bundle.index.toolchain.compiler_sha256:
            problem = "its module would embed weights, so the bundle leaves it to be compiled here"
            fix = "Give the compiler that made the bundle with --toolchain, or set upload-weights."
            raise InfrastructureError(f"{problem}. {fix}")
        name = bundle.built[plan.case.id].reference_outputs
        outputs = bundle.artifact(name) if name else None
    elif is_judged and isinstance(plan.case.reference, PythonReference):
        # First, so that a mistake in it does not wait for a long compile.
        outputs = compute_reference(plan, plan.case.reference, recorder)
    compiled: list[CompiledModule] = []
    weights: ScopedWeights = ()
    sources = []
    for index, planned in enumerate(plan.modules):
        source, imported = import_source(plan, planned.module, recorder)
        sources.append(source)
        work = partial(_compile, plan, index, source, recorder)
        is_last = index == len(plan.modules) - 1
        if is_last and is_judged and not outputs and plan.case.is_judged_ahead:
            job = untuned_job(plan, source, index, recorder.resolve)
            judge = partial(judged_values, plan, job, imported, recorder.resolve)
            module, outputs = _compile_and_judge(plan, work, judge)
        else:
            module = work()
        compiled.append(module)
        for name in planned.module.writes_weights.values():
            if name not in compiled[-1].written:
                raise ToolError("setup", f"the compiler wrote no {name}. Add a flag that writes it")
        weights += imported + written_weights(planned.module, compiled[-1])
    is_judged_on_cpu = is_judged and plan.case.reference == "cpu"
    kernels = tuple(kernel for module in compiled for kernel in module.facts.kernels)
    dispatches = _dispatches(plan, sources, compiled, recorder)
    fault = ""
    if outputs and plan.case.reference == "auto":
        job = untuned_job(plan, sources[-1], -1, recorder.resolve)
        fault = hidden_fault(plan, job, compiled[-1], weights, outputs, recorder)
    metrics = _metrics(compiled, kernels)
    if (peak := peak_memory(plan, compiled, recorder.resolve)) is not None:
        metrics["peak_memory_bytes"] = peak
    if dispatches.records and any(planned.spec and planned.spec.file for planned in plan.modules):
        metrics["spec_coverage"] = round(covered_share(dispatches.records), 4)
    return Built(
        tuple(module.artifact for module in compiled),
        weights,
        _reference_modules(plan, sources, recorder) if is_judged_on_cpu else (),
        tuple(sources),
        metrics,
        kernels,
        all(module.was_cached for module in compiled),
        dispatches,
        outputs,
        fault,
    )


def import_source(
    plan: Plan, module: Module, recorder: StageRecorder
) -> tuple[Artifact, ScopedWeights]:
    """Return the module's source as MLIR, and any weights that importing split off."""
    source = recorder.resolve(module.source)
    if not is_onnx(module):
        return source, ()
    recorder.enter("import")
    imported = onnx_import.import_onnx(
        source, module.onnx_opset, plan.config.toolchain, plan.config.cache, recorder.budget
    )
    command = ["iree-import-onnx", str(source.path), *imported.arguments, "-o", "model.mlir"]
    recorder.commands.append(shlex.join(command))
    return imported.source, ((onnx_import.SCOPE, imported.weights),) if imported.weights else ()


def untuned_job(
    plan: Plan, source: Artifact, index: int = 0, resolve: Resolve | None = None
) -> CompileJob:
    """Return a job for `source` with that module's flags, as this release spells them."""
    planned, resolve = plan.modules[index], resolve or plan.config.resolve
    flags, _ = plan.config.toolchain.adapted(planned.flags)
    is_module = is_exported(planned.module.source) and not flag_value(flags, DEMOTE_F64)
    if is_module and takes_or_holds_f64(source.path):
        flags = (*flags, f"{DEMOTE_F64}=false")
    files = {name: resolve(file) for name, file in planned.module.flag_files.items()}
    return CompileJob(source, flags, files)


def chosen_spec(plan: Plan, planned: ModulePlan) -> Spec | None:
    if not (planned.spec and planned.spec.file):
        return None
    request = planned.module.spec
    flag = request.flag if request and request.file == planned.spec.file else None
    return Spec(Path(planned.spec.file), plan.config.cache, flag)


def tuned_job(plan: Plan, index: int, untuned: CompileJob, recorder: StageRecorder) -> CompileJob:
    """Return the job with its spec, once that is proven to load and, where required, to match."""
    choice = plan.modules[index].spec
    if choice is None or (choice.file is None and not choice.required):
        return untuned
    recorder.enter("spec")
    if (spec := chosen_spec(plan, plan.modules[index])) is None:
        looked = "\n".join(choice.trail)
        raise ToolError("spec", f"{choice.why}. Add it with --spec-dir, or pass --no-spec", looked)
    recorder.specs[index] = choice = replace(choice, sha256=spec.sha256)
    recorder.files[str(spec.path)] = spec.sha256
    job = spec.applied_to(untuned)
    try:
        counts = spec.prove(untuned, plan.compiler, recorder.budget)
    except ToolError as error:
        recorder.commands.append(compile_command(plan, job, index))
        blamed = error if error.cause == "spec" else _blame(plan, index, error, untuned, recorder)
        raise blamed from None
    matched = {name: count for name, count in counts.items() if count}
    dead = tuple(name for name in counts if name not in matched)
    recorder.specs[index] = replace(choice, matched=matched, dead=dead)
    problem = f"the spec {choice.file} loads but matches nothing"
    if not matched and choice.required:
        recorder.commands.append(compile_command(plan, job, index))
        listed = f" Dead matchers: {', '.join(dead)}." if dead else ""
        raise ToolError("spec", f"{problem}, and it is required.{listed} Fix it, or pass --no-spec")
    if not matched:
        recorder.warnings.append(f"{problem}, so this compile is untuned")
    return job


def written_weights(module: Module, compiled: CompiledModule) -> ScopedWeights:
    named = module.writes_weights.items()
    return tuple(
        (scope, compiled.written[name]) for scope, name in named if name in compiled.written
    )


def is_unreadable(plan: Plan, failure: Failure | None) -> bool:
    """Return whether a compile failed because this release cannot even parse its source."""
    sources = (
        import_source(plan, planned.module, StageRecorder(plan, Trace()))[0]
        for planned in plan.modules
    )
    return failure is not None and any(_fails_to_parse(plan, source, failure) for source in sources)


def is_bytecode(source: Artifact) -> bool:
    with source.path.open("rb") as stream:
        return stream.read(len(_BYTECODE_MAGIC)) == _BYTECODE_MAGIC


def _compile_and_judge(
    plan: Plan, compile_module: Callable[[], CompiledModule], judge: Callable[[], Artifact]
) -> tuple[CompiledModule, Artifact]:
    """Do both at once, if a core is free. A compile that fails stops the judge."""
    if not plan.has_spare_cores:
        return compile_module(), judge()
    with cancel.scope() as scope, Workers(1, "judge") as workers:
        judged = workers.submit(judge)
        try:
            return compile_module(), judged.result()
        finally:
            scope.cancel()


def _compile(plan: Plan, index: int, source: Artifact, recorder: StageRecorder) -> CompiledModule:
    _, dropped = plan.config.toolchain.adapted(plan.modules[index].flags)
    for flag in dropped:
        instead = f"it got {generic[0]}" if (generic := generic_flags(flag)) else "it was left out"
        recorder.warnings.append(f"this compiler has no {flag}, so {instead}")
    untuned = untuned_job(plan, source, index, recorder.resolve)
    job = tuned_job(plan, index, untuned, recorder)
    recorder.enter("compile")
    recorder.commands.append(compile_command(plan, job, index))
    try:
        return plan.compiler.compile(job, recorder.budget)
    except ToolError as error:
        raise (error if job is untuned else _blame(plan, index, error, untuned, recorder)) from None


def _blame(
    plan: Plan, index: int, error: ToolError, untuned: CompileJob, recorder: StageRecorder
) -> ToolError:
    """Compile once without the spec, only to say whose fault the failure is."""
    try:
        plan.compiler.compile(untuned, Budget(plan.timeout))
    except ToolError:
        recorder.stage = "compile"
        verdict = "It fails without the spec too, so the spec is not to blame"
        cause = error.cause
    else:
        spec = recorder.specs[index].file
        cause, verdict = "spec", f"It compiles without the spec, so the spec is to blame: {spec}"
    return ToolError(cause, f"{error.reason}. {verdict}", error.log, error.location, error.problem)


def _reference_modules(
    plan: Plan, sources: Sequence[Artifact], recorder: StageRecorder
) -> tuple[Artifact, ...]:
    """Compile the modules of `reference: cpu`, for a generic processor and not the host's.

    A bundle can then run anywhere, and a case on the CPU is not compared with itself.
    """
    modern = plan.target.is_gpu and platform.machine() == "x86_64"
    on_cpu = plan.as_reference(
        [f"--iree-llvmcpu-target-cpu={'x86-64-v3' if modern else 'generic'}"]
    )
    jobs = (
        untuned_job(on_cpu, source, index, recorder.resolve) for index, source in enumerate(sources)
    )
    try:
        return tuple(on_cpu.compiler.compile(job, recorder.budget).artifact for job in jobs)
    except ToolError as error:
        problem = f"the CPU reference does not compile: {error.reason}"
        raise ToolError("setup", problem, error.log) from None


def _dispatches(
    plan: Plan,
    sources: Sequence[Artifact],
    compiled: Sequence[CompiledModule],
    recorder: StageRecorder,
) -> BuiltDispatches:
    records = []
    for index, (source, module) in enumerate(zip(sources, compiled, strict=True)):
        matchers = {}
        if spec := chosen_spec(plan, plan.modules[index]):
            job = untuned_job(plan, source, index, recorder.resolve)
            matchers = spec.matchers_in(spec.configured(job, plan.compiler, recorder.budget))
        tiles = module.facts.configurations
        records += records_of(plan, index, module.flow, tiles, source, matchers, recorder.resolve)
    return BuiltDispatches(tuple(records), tuple(module.flow for module in compiled))


def _metrics(compiled: Sequence[CompiledModule], kernels: Sequence[Kernel]) -> dict[str, float]:
    metrics = {
        "compile_seconds": round(sum(module.facts.seconds for module in compiled), 3),
        "module_bytes": sum(module.artifact.path.stat().st_size for module in compiled),
    }
    costs = [module.facts.cpu_seconds for module in compiled]
    if None not in costs:
        metrics["compile_cpu_seconds"] = round(sum(cost or 0 for cost in costs), 3)
    counts = [module.facts.dispatch_count for module in compiled]
    if None not in counts:
        metrics["dispatch_count"] = sum(count or 0 for count in counts)
    if kernels:
        metrics |= {
            name: max(getattr(kernel, name) for kernel in kernels) for name in _KERNEL_PEAKS
        }
        metrics |= {
            name: sum(getattr(kernel, name) for kernel in kernels) for name in _KERNEL_TOTALS
        }
    return metrics


def _from_bundle(plan: Plan, bundle: Bundle, recorder: StageRecorder) -> Built:
    """Return the build that the bundle recorded, or raise its failure."""
    if (bundled := bundle.built.get(plan.case.id)) is None:
        raise InfrastructureError(f"{bundle.path} does not hold this case. Bundle it too.")
    recorder.specs = dict(enumerate(bundled.specs or filter(None, [bundled.spec])))
    recorder.files |= bundled.files
    recorder.commands += bundled.commands
    recorder.warnings += bundled.warnings
    failure = bundled.failure
    recorder.enter(failure.stage if failure else "compile")
    if failure and failure.cause:
        raise ToolError(failure.cause, failure.reason, failure.log, failure.location)
    if failure:
        raise InfrastructureError(f"when the bundle was made: {failure.reason}")
    weights = tuple((scope, bundle.artifact(name)) for scope, name in bundled.weights)
    if bundled.lacks_imported_weights and plan.runs:
        imported = (import_source(plan, planned.module, recorder)[1] for planned in plan.modules)
        weights = (*chain.from_iterable(imported), *weights)
    return Built(
        tuple(map(bundle.artifact, bundled.modules)),
        weights,
        tuple(map(bundle.artifact, bundled.reference_modules)),
        tuple(map(bundle.artifact, bundled.sources)),
        bundled.metrics,
        bundled.kernels,
        cached=True,
        reference_outputs=bundle.artifact(name) if (name := bundled.reference_outputs) else None,
        dispatches=BuiltDispatches.from_bundle(bundle, bundled.dispatches),
        fault_in_forming=bundled.fault_in_forming,
    )


def _fails_to_parse(plan: Plan, source: Artifact, failure: Failure) -> bool:
    """Return whether iree-opt fails as the compiler did, and not for want of a plugin's dialect."""
    if (tool := plan.config.toolchain.find("iree-opt")) is None:
        return False
    with plan.config.cache.scratch() as folder:
        command = [str(tool), str(source.path), "--emit-bytecode", "-o", "read.mlirbc"]
        finished = Budget(max(plan.timeout, _LEAST_SECONDS_TO_PARSE)).run(command, folder)
    if finished.ok:
        return False
    error = explain(finished, "iree-opt")
    if error.cause == "crash":  # on text, that is a bug in a parser or a verifier
        return is_bytecode(source) and failure.cause == "crash"
    as_the_compiler = explain(finished, "iree-compile").problem
    return error.cause == "refused" and as_the_compiler[:60] in failure.reason
