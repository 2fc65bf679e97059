"""Asks a case's judges while it is built, unless the cache has their answer."""

from pathlib import Path
from typing import TYPE_CHECKING

from ci_tools.model.case import is_exported
from ci_tools.run.config import Resolve
from ci_tools.run.judged import (
    FILE,
    Judgement,
    Script,
    input_hashes,
    judges_identity,
    read_exact,
    write_judged,
)
from ci_tools.run.plan import Plan, ScopedWeights, with_given_weights
from ci_tools.run.trace import StageRecorder
from ci_tools.run.weights import is_onnx
from ci_tools.toolchain import onnx_import
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import CompiledModule, CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.files import key_of
from ci_tools.util.packages import require_onnx

if TYPE_CHECKING:
    from ci_tools.run.judging import Judging

# The flags that change what a source means, or how it is read.
_FRONTEND_FLAGS = ("--iree-input-", "--iree-torch-", "--iree-stablehlo-", "--compile-from")
# With these, the compiler may round constants to a narrower type, or fold a file's weights.
_LOSSY_FLAGS = (
    "--iree-input-demote-f32",
    "--iree-global-opt-demote-contraction",
    "--iree-global-opt-enable-demote-contraction",  # as older releases spell it
    "--iree-opt-import-parameters",
)


def judged_values(
    plan: Plan, untuned: CompileJob, imported: ScopedWeights, resolve: Resolve
) -> Artifact:
    """Return what the case should give. Every SKU, spec and optimisation level shares this."""
    case, cache, module = plan.case, plan.config.cache, plan.case.modules[-1]
    original, weights = resolve(module.source), with_given_weights(plan, imported, resolve)
    job = _reading_job(untuned)
    if case.reference != "auto":
        require_onnx("onnxruntime")
    export = plan.config.export(module.source) if is_exported(module.source) else None
    key = key_of(
        plan.compiler.key(job, "judged") if case.reference == "auto" else None,
        onnx_import.content_of(original, cache) if is_onnx(module) else original.path.name,
        [(scope, file.sha256) for scope, file in weights],
        (case.function, input_hashes(plan.case, resolve), judges_identity()),
        bool(plan.config.toolchain.find("iree-opt")),  # ONNX Runtime needs it for an imported file
        export.key if export else None,
    )

    def write(folder: Path) -> None:
        from ci_tools.run.torch_judging import write_by_pytorch  # slow to import

        judging = _judging(plan, job, weights, resolve)
        return write_by_pytorch(judging, export, folder) if export else judging.write(folder)

    def write_gap(folder: Path) -> None:
        gap = f"its judge did not finish in {plan.timeout:g} s. Raise --timeout"
        write_judged(folder, {}, {}, Judgement(gap=gap))

    try:
        return Artifact.in_entry(cache.ensure("references", key, write), FILE)
    except TimeoutError:
        entry = cache.ensure("references", key_of("out of time", plan.timeout), write_gap)
        return Artifact.in_entry(entry, FILE)


def hidden_fault(
    plan: Plan,
    job: CompileJob,
    module: CompiledModule,
    written: ScopedWeights,
    judged: Artifact,
    recorder: StageRecorder,
) -> str:
    """Look for a fault that the derived tolerance would hide, in a module of several dispatches."""
    if plan.case.tolerances or not module.flow or module.facts.dispatch_count == 1:
        return ""
    cache, resolve = plan.config.cache, recorder.resolve
    weights = with_given_weights(plan, written, resolve)
    if any(flag.startswith(_LOSSY_FLAGS) for flag in job.flags):
        return ""
    hashes = [
        file.sha256 for file in (judged, module.artifact, module.flow, *dict(weights).values())
    ]
    note = key_of("forming", hashes, input_hashes(plan.case, resolve), judges_identity())
    if (fault := cache.recall(note, str)) is not None:
        return fault
    if not (exact := read_exact(judged)):
        return ""
    from ci_tools.run.forming import fault_in_forming  # slow to import

    try:
        judging = _judging(plan, _reading_job(job), weights, resolve)
        cache.note(note, fault := fault_in_forming(judging, exact, job, module.flow))
    except ToolError as error:
        recorder.warnings.append(f"its flow phase was not compared with its source: {error.reason}")
    return fault or ""


def _reading_job(job: CompileJob) -> CompileJob:
    flags = tuple(flag for flag in job.flags if flag.startswith(_FRONTEND_FLAGS))
    return CompileJob(job.source, flags)


def _judging(plan: Plan, job: CompileJob, weights: ScopedWeights, resolve: Resolve) -> "Judging":
    from ci_tools.run.judging import Judging  # slow to import, and a warm run needs none of it

    paths = [(scope, file.path) for scope, file in weights]
    original = resolve(plan.case.modules[-1].source)
    return Judging(plan, Script.of(plan.case, resolve), job, original, paths)
