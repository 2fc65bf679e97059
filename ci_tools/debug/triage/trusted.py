"""The sides that triage can trust: the evaluator, a frontend's own judge, or another compile.

The first that gives the case's expected values counts. Compiles come last, with plain CPU flags:
on the same toolchain, on the installed release, and for a generic CPU.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ci_tools.debug.triage.builder import Builder, Candidate
from ci_tools.debug.triage.symptom import Kind, RightOutputs
from ci_tools.judge.evaluator import in_own_type
from ci_tools.judge.frontends import FRONTENDS, ONNX_RUNTIME, Frontend
from ci_tools.judge.tolerance import allowance_for, noisy_precisions
from ci_tools.judge.values import EvaluationError
from ci_tools.mlir.syntax import UnreadableError, source_dialect
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.run.judging import EVALUATOR
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.flags import name_of, without

NO_VALUE = (EvaluationError, UnreadableError, TensorError)  # what an evaluation may raise
_GENERIC = "--iree-llvmcpu-target-cpu=generic"
# For each driver, the run flags that make another one, or another mode of it, run the same module.
_OTHER_DRIVERS = {
    "local-task": {"local-sync": "--device=local-sync"},
    "local-sync": {"local-task": "--device=local-task"},
    "cuda": {"cuda with graphs": "--cuda_use_streams=false"},
    "hip": {"hip with graphs": "--hip_use_streams=false"},
}


@dataclass(frozen=True)
class Trust:
    """What the user said about the trusted side."""

    toolchain: str | None = None
    flags: tuple[str, ...] = ()

    @property
    def is_given(self) -> bool:
        return bool(self.toolchain or self.flags)


@dataclass(frozen=True)
class Trusted:
    """The evaluator, which reads what `side` imports. Subclasses take their values elsewhere."""

    why: str
    side: Builder
    _latest: list[tuple[Candidate, RightOutputs]] = field(default_factory=list, compare=False)

    def right(self, candidate: Candidate) -> RightOutputs:
        """Return what a program should give. Raises ToolError if this side cannot say."""
        if not (self._latest and self._latest[0][0] is candidate):
            try:
                self._latest[:] = [(candidate, self._judge(candidate))]
            except NO_VALUE as error:
                raise ToolError("setup", str(error)) from error
        return self._latest[0][1]

    def _judge(self, candidate: Candidate) -> RightOutputs:
        return _evaluated(self.side, candidate)

    def _with_tolerance(self, tensors: list[Tensor], candidate: Candidate) -> RightOutputs:
        """Add the evaluator's tolerance to values from elsewhere, as far as it has one."""
        with suppress(ToolError, *NO_VALUE):
            own = _evaluated(self.side, candidate)
            if [one.array.shape for one in own.tensors] == [one.array.shape for one in tensors]:
                return RightOutputs(tensors, own.allowances)
        return RightOutputs(tensors)


class TrustedCompile(Trusted):
    def _judge(self, candidate: Candidate) -> RightOutputs:
        return self._with_tolerance(self.side.outputs(candidate), candidate)


class TrustedFrontend(Trusted):
    """ONNX Runtime or XLA, which alone can show a fault in the import."""

    def _judge(self, candidate: Candidate) -> RightOutputs:
        side = self.side
        frontend, model = _frontend_of(candidate), candidate.source.path
        if not frontend:
            raise ToolError("setup", "the program is not one call in the frontend's dialect")
        with side.plan.config.cache.scratch() as folder:
            if frontend is ONNX_RUNTIME:
                from ci_tools.judge.onnx_model import write_onnx_model  # optional, and slow

                printed, model = side.optimised(candidate.source), folder / "model.onnx"
                write_onnx_model(printed, candidate.function, side.weight_paths, model)
            inputs, budget = side.evaluation(candidate).tensors, Budget(side.seconds_to())
            name = candidate.function or ""
            results = frontend.results(model, name, [*inputs.values()], budget, folder)
            results = [Tensor(result.array.copy(), result.dtype) for result in results]
        return self._with_tolerance([*results, *map(inputs.__getitem__, candidate.read)], candidate)


def _evaluated(side: Builder, candidate: Candidate) -> RightOutputs:
    """Evaluate the imported program, and derive its tolerance as `reference: auto` does."""
    module = side.module_at("input", candidate.source)
    calls = side.evaluation(candidate)
    exact = calls.run(module).outputs
    samples = [one.outputs for one in calls.samples(module, noisy_precisions(module, exact))]
    allowances = [*map(allowance_for, exact, zip(*samples, strict=True))]
    return RightOutputs([*map(in_own_type, exact)], allowances)


def trusted_sides(
    failing: Builder, whole: Candidate, trust: Trust, kind: Kind
) -> Iterator[Trusted]:
    """Yield the sides to try in turn: those that need no compiler first, and then the nearest."""
    own = failing.plan.config.options.toolchain
    if trust.is_given:
        chosen = None if trust.toolchain == "installed" else trust.toolchain or own
        yield TrustedCompile("the side that was asked for", _untuned(failing, chosen, trust.flags))
        return
    if kind == "run":
        for driver, side in other_drivers(failing).items():
            yield TrustedCompile(f"the same module on {driver}", side)
    if kind != "compile":
        yield Trusted(EVALUATOR, failing)
        if frontend := _frontend_of(whole):
            yield TrustedFrontend(frontend.title, failing)
    seen = [_identity(failing)]
    for why, toolchain, flags in (
        ("plain CPU flags on the same toolchain", own, ()),
        ("plain CPU flags on the installed release", None, ()),
        ("a generic CPU on the installed release", None, (_GENERIC,)),
    ):
        if _identity(side := _untuned(failing, toolchain, flags)) not in seen:
            seen.append(_identity(side))
            yield TrustedCompile(why, side)


def other_drivers(failing: Builder) -> dict[str, Builder]:
    if failing.plan.is_simulated:  # a driver's other mode would test the simulator's queues
        return {}
    own = failing.plan.case.run_flags
    return {
        name: failing.with_run_flags([*without(own, name_of(flag)), flag])
        for name, flag in _OTHER_DRIVERS.get(failing.plan.driver.partition(":")[0], {}).items()
        if flag not in own
    }


def _frontend_of(candidate: Candidate) -> Frontend | None:
    frontend = FRONTENDS.get(source_dialect(candidate.source.path))
    return frontend if frontend and frontend.version and not candidate.steps else None


def _untuned(failing: Builder, toolchain: str | None, flags: tuple[str, ...]) -> Builder:
    """Return a side with no spec. It is on the CPU, unless the flags name a device."""
    plan = failing.plan.with_toolchain(toolchain).as_reference(flags)
    return replace(failing, plan=plan, spec=None)


def _identity(side: Builder) -> object:
    tools = side.toolchain
    settings = (side.job.flags, side.spec, side.plan.case.run_flags)
    return tools.compiler_digest, tools.runtime_digest, settings
