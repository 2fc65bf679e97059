"""`reference: auto`: works out what a case should give, without the code that the compiler makes.

The frontend's own judge comes first, where there is one. The evaluator derives the tolerance, and
judges alone otherwise. All this needs no device, so it is cached and goes into bundles.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from ci_tools.judge.compare import compare_within, relative_distance
from ci_tools.judge.evaluator import in_own_type
from ci_tools.judge.frontends import FRONTENDS, ONNX_REFERENCE, ONNX_RUNTIME, XLA, Frontend
from ci_tools.judge.precision import Precision
from ci_tools.judge.sequence import CallSequence
from ci_tools.judge.tolerance import allowance_for, noisy_precisions
from ci_tools.judge.values import (
    EvaluationError,
    UndefinedBehaviourError,
    UnspecifiedError,
)
from ci_tools.mlir.parse import Module
from ci_tools.mlir.syntax import UnreadableError, draws_random_numbers, source_dialect
from ci_tools.model.case import GeneratedFile, Location
from ci_tools.model.tensors.dtypes import TensorError, is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Allowance
from ci_tools.run.judged import Judgement, Script, write_judged
from ci_tools.run.plan import Plan
from ci_tools.run.weights import is_onnx
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.cache.artifacts import Artifact
from ci_tools.toolchain.compiler import LOCATED, CompileJob
from ci_tools.toolchain.failure import ToolError
from ci_tools.util import cancel

EVALUATOR = "the NumPy evaluator"
_SMALL_MODEL_BYTES = 4 << 20  # of a model and its data, since ONNX's reference is plain Python
_COARSE = 1e-4  # noise, as a share of a result, from which a small fault can hide in it
_OTHER_JUDGES = "Give `expect`, or a Python `reference`"
IS_RANDOM = "nothing judged its values, since it draws random numbers. Give `expect`"


@dataclass
class Evaluation:
    """What the evaluator made of a case. Tensors have the names that `write_judged` takes."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    allowances: dict[str, Allowance] = field(default_factory=dict)
    exact: dict[str, Tensor] = field(default_factory=dict)  # only if some result is coarse
    hints: list[str] = field(default_factory=list)  # likely causes, should a result be wrong
    narrow_sum: tuple[str, float] | None = None  # as in `Judgement`
    problem: str = ""  # why there are no tensors
    is_undefined: bool = False
    location: Location | None = None

    def agrees_on(self, name: str, given: Tensor) -> bool:
        if not (evaluated := self.tensors.get(name)):
            return False
        with np.errstate(all="ignore"):
            alike = Tensor(given.array.astype(evaluated.array.dtype), evaluated.dtype)
        return compare_within(alike, evaluated, self.allowances[name]).passed

    def agreed(self, given: dict[str, Tensor]) -> set[str]:
        return {name for name in given if self.agrees_on(name, given[name])}


@dataclass(frozen=True)
class Judging:
    """One case's program and data."""

    plan: Plan
    script: Script
    job: CompileJob  # its last module, with only the flags that say how to read it
    original: Artifact  # the source, before any import
    weights: Sequence[tuple[str, Path]]

    def write(self, folder: Path) -> None:
        """Write the judged values into a folder. Raises TimeoutError, which must not be cached."""
        frontend = self._frontend()
        if self.plan.case.reference == "onnxruntime":
            try:
                given = self._ask(ONNX_RUNTIME)
            except ToolError as error:
                problem = f"the onnxruntime reference failed: {error.reason}"
                raise ToolError("setup", problem, error.log) from None
            return write_judged(folder, given, {}, Judgement(_name_of(ONNX_RUNTIME)))
        if frontend and draws_random_numbers(self.job.source.path):
            return write_judged(folder, {}, {}, Judgement(gap=IS_RANDOM))
        found, given, absence = self.evaluate(), {}, ""
        if frontend and not frontend.version:
            absence = f"{frontend.title} is not installed, so the import is unchecked"
            absence += f": install iree-ci's [{frontend.extra}] extra"
        elif frontend:
            try:
                given = self._ask(frontend)
            except (ToolError, UnreadableError) as error:
                raise_if_of_the_machine(error)
                absence = f"{frontend.title} cannot run it, so the import is unchecked: {error}"
        if absence and frontend is ONNX_RUNTIME and found.tensors:
            second = self._ask_onnx_reference()
            if len(found.agreed(second)) < len(second):  # only this can still show a wrong import
                frontend, given = ONNX_REFERENCE, second
        if frontend and given:
            return self._write_with(frontend, given, found, folder)
        judge = f"{EVALUATOR} ({absence})" if absence else EVALUATOR
        judgement = Judgement(judge, found.hints, narrow_sum=found.narrow_sum)
        if found.is_undefined:
            problem = f"on these inputs the program has no defined result: {found.problem}"
            judgement = msgspec.structs.replace(judgement, undefined=problem, place=found.location)
        elif found.problem:
            gap = f"nothing judged its values, since {found.problem}. {_OTHER_JUDGES}"
            judgement = Judgement("", gap=f"{gap} ({absence})" if absence else gap)
        return write_judged(folder, found.tensors, found.allowances, judgement, found.exact)

    def _write_with(
        self, frontend: Frontend, given: dict[str, Tensor], found: Evaluation, folder: Path
    ) -> None:
        """Keep the evaluator's values where the frontend agrees, since they are the more exact."""
        agreed = found.agreed(given)
        is_tied = frontend is ONNX_RUNTIME and found.tensors and len(agreed) < len(given)
        if (
            is_tied
            and (third := self._ask_onnx_reference())
            and len(found.agreed(third)) == len(third)
        ):
            frontend, given, agreed = ONNX_REFERENCE, third, set(third)
        tensors, hints = dict(given), found.hints
        allowances = {
            name: allowance
            for name, allowance in found.allowances.items()
            if name in given and given[name].array.shape == found.tensors[name].array.shape
        }
        tensors |= {name: found.tensors[name] for name in agreed}
        is_import_wrong = found.is_undefined or (not found.problem and len(agreed) < len(given))
        if is_import_wrong:
            how = found.problem or f"{EVALUATOR} already disagrees with {frontend.title}"
            hints = [f"The fault is in the import, after which {how}", *hints]
        judgement = Judgement(
            _name_of(frontend), hints, is_import_wrong=is_import_wrong, narrow_sum=found.narrow_sum
        )
        write_judged(folder, tensors, allowances, judgement, found.exact)

    def _ask_onnx_reference(self) -> dict[str, Tensor]:
        """Ask about a small model, since ONNX Runtime has faults and gaps. It may give nothing."""
        files = (self.original.path, *(path for _, path in self.weights))
        size = sum(path.stat().st_size for path in files)
        if (
            size + sum(one.array.nbytes for one in self.script.tensors.values())
            > _SMALL_MODEL_BYTES
        ):
            return {}
        try:
            return self._ask(ONNX_REFERENCE) if ONNX_REFERENCE.version else {}
        except (ToolError, UnreadableError) as error:
            raise_if_of_the_machine(error)
            return {}

    def _frontend(self) -> Frontend | None:
        if self.plan.case.calls:
            return None  # neither keeps state between calls
        return (
            ONNX_RUNTIME
            if self._is_onnx_file
            else FRONTENDS.get(source_dialect(self.original.path))
        )

    @property
    def _is_onnx_file(self) -> bool:
        return is_onnx(self.plan.case.modules[-1])

    def _ask(self, frontend: Frontend) -> dict[str, Tensor]:
        (step,), budget = self.script.steps, Budget(self.plan.timeout)
        self.plan.config.listener.working(self.plan.case.id, frontend.title)
        inputs = [self.script.tensors[name] for name in step.inputs]
        with self.plan.config.cache.scratch() as folder:
            model = self.original.path
            if frontend is not XLA and not self._is_onnx_file:
                model = folder / "model.onnx"
                self._write_as_onnx(step.function, budget, model)
            results = frontend.results(model, step.function or "", inputs, budget, folder)
        return {f"result 0 {index}": tensor for index, tensor in enumerate(results)}

    def _write_as_onnx(self, function: str | None, budget: Budget, path: Path) -> None:
        from ci_tools.judge.onnx_model import write_onnx_model  # optional, and slow to import

        if not self.plan.config.toolchain.find("iree-opt"):
            raise ToolError("setup", "the toolchain has no iree-opt to read it with")
        printed = self.plan.compiler.optimised(self.original, budget)
        write_onnx_model(printed, function, self.weights, path)

    def imported(self) -> str:
        """Return the program that the evaluator reads."""
        if self._is_known("is_printed_form"):  # so the compiler has no part in its judge
            return self.job.source.path.read_text()
        return self.plan.compiler.input_phase(self.job, Budget(self.plan.timeout), *LOCATED)

    def evaluate(self) -> Evaluation:
        started = time.monotonic()
        try:
            text = self.imported()
            with cancel.move_on_after(self.plan.timeout - (time.monotonic() - started)):
                return self._evaluate_all(Module.parse(text))
        except EvaluationError as error:
            place = error.operation.location
            is_own = place and place.file == self.job.source_name and not self._is_onnx_file
            return Evaluation(
                problem=self._with_real_path(str(error)),
                is_undefined=isinstance(error, UndefinedBehaviourError)
                and not isinstance(error, UnspecifiedError),
                location=Location(str(self.original.path), place.line)
                if place and is_own
                else None,
            )
        except ToolError as error:
            if error.cause != "refused":
                raise
            return Evaluation(problem=f"it does not reach the input phase ({error.reason})")
        except (UnreadableError, TensorError) as error:
            return Evaluation(problem=f"{EVALUATOR} cannot read it ({error})")
        raise TimeoutError

    def _is_known(self, fact: str) -> bool:
        """Tell whether the source's generator vouches for it, and no flag changes the meaning."""
        source = self.plan.case.modules[-1].source
        is_vouched = isinstance(source, GeneratedFile) and source.params.get(fact)
        return bool(is_vouched) and not self.job.flags

    def _evaluate_all(self, module: Module) -> Evaluation:
        _, exact, narrow_sums = self.calls.run(
            module, wide := Precision(), doing="evaluating in f64"
        )
        is_noisy = wide.has_rounded and not self._is_known("is_exact")
        precisions = noisy_precisions(module, exact.values()) if is_noisy else []
        samples = [
            sample.named
            for sample in self.calls.samples(module, precisions, "deriving the tolerance")
        ]
        allowances = {
            name: allowance_for(tensor, [sample[name] for sample in samples if name in sample])
            for name, tensor in exact.items()
        }
        found = Evaluation({name: as_stored(exact[name]) for name in exact}, allowances)
        pairs = ((one[name], exact[name]) for one in samples for name in one.keys() & exact.keys())
        if any(relative_distance(noisy.array, right.array) > _COARSE for noisy, right in pairs):
            found.exact = {name: in_f32(tensor) for name, tensor in exact.items()}
        if narrow := max(narrow_sums, key=lambda narrow: narrow.lost, default=None):
            wider = "f64" if narrow.element == "f32" else "f32"
            hint = f"{self._with_real_path(str(narrow))}; accumulate in {wider}"
            found.narrow_sum = hint, narrow.explains
        if samples and any(_overflows(samples[0].get(name), exact[name]) for name in exact):
            found.hints.append("Evaluated in the program's own types, it overflows too")
        return found

    @property
    def calls(self) -> CallSequence:
        progress = partial(self.plan.config.listener.progressed, self.plan.case.id)
        return CallSequence(self.script.steps, self.script.tensors, self.weights, progress=progress)

    def _with_real_path(self, text: str) -> str:
        shown = "the imported model" if self._is_onnx_file else self.original.path.name
        return text.replace(f" at {self.job.source_name}:", f" at {shown}:")


def raise_if_of_the_machine(error: Exception) -> None:
    """Keep a judge's absence out of the cache, if it may not be absent next time."""
    if isinstance(error, ToolError) and error.cause in ("timeout", "memory"):
        raise TimeoutError if error.cause == "timeout" else error from None


def _name_of(frontend: Frontend) -> str:
    return f"{frontend.title} {frontend.version}"


def as_stored(exact: Tensor) -> Tensor:
    """Round an exact result to its type, held in one that a .npz file can store."""
    if is_integer(exact.dtype):
        return exact
    array = in_own_type(exact).array
    return Tensor.of(array if array.dtype.isbuiltin == 1 else array.astype("float32"))


def in_f32(exact: Tensor) -> Tensor:
    """Give real floats the type f32, and leave other values as they are."""
    if exact.array.dtype.kind != "f":
        return Tensor.of(exact.array)
    with np.errstate(over="ignore"):
        return Tensor.of(exact.array.astype("float32"))


def _overflows(noisy: Tensor | None, exact: Tensor) -> bool:
    if noisy is None or noisy.array.shape != exact.array.shape:
        return False
    return bool(np.any(np.isfinite(as_stored(exact).array) & ~np.isfinite(noisy.array)))
