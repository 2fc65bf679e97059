"""Compiles and runs any program, with its calls, the way that one plan does its case."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from ci_tools.debug.triage.record import SideRecord
from ci_tools.judge.sequence import CallSequence
from ci_tools.mlir.parse import Module
from ci_tools.mlir.program import Program, read_program
from ci_tools.mlir.syntax import UnreadableError
from ci_tools.mlir.types import element_of
from ci_tools.model.tensors.tensor import Tensor, write_raw
from ci_tools.run.build import untuned_job, written_weights
from ci_tools.run.calling import Way, call_outputs
from ci_tools.run.plan import Plan, ScopedWeights
from ci_tools.run.spec_proof import Spec
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.call import Call, Invocation, Outputs, ScriptedCall, Use
from ci_tools.toolchain.compiler import LOCATED, CompiledModule, CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.toolchain.launcher import SimulatorError
from ci_tools.toolchain.pass_log import PassLog
from ci_tools.toolchain.toolchain import Toolchain
from ci_tools.toolchain.worker.client import loaded
from ci_tools.util.flags import without

Input = Tensor | str  # text is passed to --input as it stands, as a bare number is

RUNS = 3  # of a program that may fail only now and then
INLINE = "--inline=default-pipeline="  # with no folding, which could be where the fault lies
_KEPT_MODULES = 8
_LEAST_SECONDS = 60.0  # a case's timeout may be too short for the extra work that is done here


@dataclass(frozen=True)
class Candidate:
    """Its outputs are the results of each call in turn, and then the tensors named in `read`."""

    source: Artifact
    function: str | None
    inputs: tuple[Input, ...]
    program: Program | None = None  # None for a source as it stands
    read: tuple[str, ...] = ()
    focus: int | None = None  # the one output that counts, where not all do
    steps: tuple[ScriptedCall, ...] = ()  # instead of `inputs`
    values: Mapping[str, Input] = field(default_factory=dict)

    @property
    def given(self) -> dict[str, Input]:
        """Return all that it starts from, under the names that `read` uses."""
        return {**self.values, **{input_name(at): value for at, value in enumerate(self.inputs)}}

    @property
    def sequence(self) -> tuple[ScriptedCall, ...]:
        return self.steps or (ScriptedCall(self.function, tuple(self.given)),)

    def with_inputs(self, change: Callable[[Input], Input]) -> "Candidate":
        values = {name: change(value) for name, value in self.values.items()}
        return replace(self, inputs=tuple(map(change, self.inputs)), values=values)

    def reading_all(self) -> "Candidate":
        """Make an output of every tensor that it is given, or names."""
        given = [name for name, value in self.given.items() if isinstance(value, Tensor)]
        named = (name for step in self.steps for name in step.results)
        return replace(self, read=tuple(dict.fromkeys([*given, *named])), focus=None)


def input_name(index: int) -> str:
    return f"input {index}"


def as_input(value: Input, kind: str) -> Input:
    """Turn a result into an argument. A number comes back as a tensor, and goes as text."""
    if isinstance(value, str) or element_of(kind):
        return value
    return str(value.array.item() + 0)


@dataclass(frozen=True)
class Builder:
    plan: Plan
    whole: Artifact  # the case's own source
    spec: Spec | None
    weights: ScopedWeights
    scratch: Path
    compile_seconds: float | None = None  # None: the case's timeout
    run_seconds: float | None = None
    way: Way = "usual"
    _modules: dict[object, Module] = field(default_factory=dict, compare=False, repr=False)

    @property
    def toolchain(self) -> Toolchain:
        return self.plan.config.toolchain

    @cached_property
    def job(self) -> CompileJob:
        """Return the job for the case's own source, without the spec."""
        return untuned_job(self.plan, self.whole)

    @property
    def weight_paths(self) -> list[tuple[str, Path]]:
        return [(scope, file.path) for scope, file in self.weights]

    def record(self, why: str = "") -> SideRecord:
        plan, tools = self.plan, self.toolchain.record()
        return SideRecord(plan.target.sku, tools, self.job.flags, None, why, plan.is_simulated)

    def with_flags(self, flags: Sequence[str]) -> "Builder":
        return replace(self, plan=self.plan.with_flags(flags))

    def with_run_flags(self, flags: Sequence[str]) -> "Builder":
        case = structs.replace(self.plan.case, run_flags=tuple(flags))
        return replace(self, plan=replace(self.plan, case=case))

    def within(self, stage: str, seconds: float) -> "Builder":
        """Return this side with a time limit for `compile` or for `run`."""
        if stage == "compile":
            return replace(self, compile_seconds=seconds)
        return replace(self, run_seconds=seconds)

    def seconds_to(self, stage: str | None = None) -> float:
        """Return the time limit of `compile`, of `run`, or of any other tool."""
        own = {"compile": self.compile_seconds, "run": self.run_seconds}.get(stage or "")
        return max(self.plan.timeout, _LEAST_SECONDS) if own is None else own

    def source(self, text: str) -> Artifact:
        digest = hashlib.sha256(text.encode()).hexdigest()
        path = self.scratch / f"{digest}.mlir"
        if not path.exists():
            path.write_text(text)
        return Artifact(path, digest)

    def job_for(self, source: Artifact) -> CompileJob:
        job = replace(self.job, source=source)
        return self.spec.applied_to(job) if self.spec else job

    def compile(self, source: Artifact) -> CompiledModule:
        return self.plan.compiler.compile(self.job_for(source), Budget(self.seconds_to("compile")))

    def outputs(self, candidate: Candidate) -> list[Tensor]:
        return self.call(self.compile(candidate.source), candidate)

    def evaluation(self, candidate: Candidate) -> CallSequence:
        """Return the candidate's calls, to be made in NumPy on any form of its program."""
        tensors = {}
        for name, value in candidate.given.items():
            if not (tensor := loaded(value).tensor if isinstance(value, str) else value):
                raise UnreadableError(f"{name} has no value")
            tensors[name] = tensor
        return CallSequence(candidate.sequence, tensors, self.weight_paths, candidate.read)

    def call(self, compiled: CompiledModule, candidate: Candidate) -> list[Tensor]:
        outputs = self._call(compiled, candidate, watch=False)
        return [*outputs.results, *(outputs.values[name] for name in candidate.read)]

    def written_by(self, candidate: Candidate) -> tuple[str, ...] | None:
        """List the arguments that it writes in place. None if there is no worker to see that."""
        outputs = self._call(self.compile(candidate.source), candidate, watch=True)
        return outputs.written if outputs.by_worker else None

    def call_of(
        self, compiled: CompiledModule, candidate: Candidate, given: Mapping[str, str]
    ) -> Call:
        """Describe the calls. `given` is `candidate.given`, as --input takes it."""
        steps = []
        for step in candidate.sequence:
            budget = Budget(self.seconds_to())
            function = self.plan.runtime.function(compiled.artifact, step.function, budget)
            if function.arguments != len(step.inputs):
                raise ToolError("setup", f"{function.name} takes {function.arguments} inputs")
            steps.append(
                Invocation(function, tuple(map(Use, step.inputs)), step.results, step.repeat)
            )
        weights = self.weights + written_weights(self.plan.modules[0].module, compiled)
        flags = without(self.plan.case.run_flags, "--device")
        call = Call((compiled.artifact,), steps[-1].function, weights, (), flags)
        if candidate.steps or candidate.read:
            return replace(call, steps=tuple(steps), values=given, read=candidate.read)
        return replace(call, inputs=tuple(given.values()))

    def _call(self, compiled: CompiledModule, candidate: Candidate, *, watch: bool) -> Outputs:
        def kept(tensor: Tensor) -> Tensor:
            return Tensor(tensor.array.copy(), tensor.dtype)

        with self.plan.config.cache.scratch() as folder:
            given = {
                name: _argument(value, folder / f"in{n}.bin")
                for n, (name, value) in enumerate(candidate.given.items())
            }
            call, budget = self.call_of(compiled, candidate, given), Budget(self.seconds_to("run"))
            try:
                got = call_outputs(self.plan, call, budget, folder, way=self.way, watch=watch)
            except SimulatorError as error:  # it may still run the next candidate
                raise ToolError("setup", str(error)) from error
            values = {name: kept(got.values[name]) for name in candidate.read}
            return replace(got, results=list(map(kept, got.results)), values=values)

    def compile_to(self, phase: str, source: Artifact) -> str:
        """Return the IR after a phase, with its locations."""
        job, budget = self.job_for(source), Budget(self.seconds_to("compile"))
        if phase == "input":
            return self.plan.compiler.input_phase(job, budget, *LOCATED)
        return self.plan.compiler.compile_to(phase, job, budget, *LOCATED)

    def module_at(self, phase: str, source: Artifact) -> Module:
        """Return the module after a phase. The latest few are kept, for all sides together."""
        key = (phase, self.plan.compiler.key(self.job_for(source), "printed"))
        module = self._modules.pop(key, None) or Module.parse(self.compile_to(phase, source))
        self._modules[key] = module
        if len(self._modules) > _KEPT_MODULES:
            del self._modules[next(iter(self._modules))]
        return module

    def passes(self, source: Artifact) -> PassLog:
        seconds = self.seconds_to("compile")
        return PassLog(self.plan.compiler, self.plan.config.cache, self.job_for(source), seconds)

    def read(self, source: Artifact, function: str | None, *passes: str) -> Program:
        """Read a function of the source, after iree-opt's `passes`."""
        printed = self.optimised(source, *passes, *LOCATED)
        generic = self.optimised(self.source(printed), "--mlir-print-op-generic")
        return read_program(Module.parse(printed), Module.parse(generic), function)

    def read_as_linalg(self, source: Artifact, function: str | None) -> Program:
        return self.read(self.source(self.compile_to("input", source)), function, INLINE)

    def functions_of(self, source: Artifact, first: str | None) -> list[str | None]:
        """List the public functions, starting with `first`."""
        try:
            names = [
                function.symbol
                for function in Module.parse(self.optimised(source)).public_functions
            ]
        except (ToolError, UnreadableError):
            return [first]
        return sorted(names, key=lambda name: name != first)

    def optimised(self, source: Artifact, *flags: str) -> str:
        """Return what iree-opt prints: this side's, or the installed one if it has none."""
        plan = self.plan if self.toolchain.find("iree-opt") else self.plan.with_toolchain(None)
        return plan.compiler.optimised(source, Budget(self.seconds_to()), *flags)


def _argument(value: Input, path: Path) -> str:
    if isinstance(value, str):
        return value
    if not value.array.size:
        return str(value.type)
    write_raw(value, path)
    return f"{value.type}=@{path}"
