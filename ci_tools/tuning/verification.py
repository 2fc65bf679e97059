"""Checks a candidate on each dispatch that its matcher would configure, fusions included."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ci_tools.dispatches.checking import check_dispatch
from ci_tools.dispatches.inventory import DistinctDispatch
from ci_tools.dispatches.programs import may_divide_by_integers
from ci_tools.mlir.types import element_of, sizes_of
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.run.dispatches.parallel import on_every_core
from ci_tools.run.dispatches.timing import DeviceRunner, on_every_device
from ci_tools.run.plan import Plan
from ci_tools.tensors.dtypes import bits_of, is_integer, numpy_dtype
from ci_tools.tensors.tensor import Array, Tensor, read_raw, write_raw
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.trials import Subject, Trial

_AGREEMENT = 0.02  # as a share of the root mean square of a result


@dataclass
class _Exam:
    subject: Subject
    trial: Trial
    dispatch: DistinctDispatch
    folder: Path
    operands: list[Tensor] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    check: DispatchCheck | None = None


def verify(plan: Plan, entrants: Sequence[tuple[Subject, Trial]]) -> None:
    """Leaves each trial verified or rejected. It has a module for each of those dispatches."""
    with plan.config.cache.scratch() as folder:
        exams = [
            _Exam(subject, trial, dispatch, Path(tempfile.mkdtemp(dir=folder)))
            for subject, trial in entrants
            for dispatch in subject.dispatches
            if not trial.rejected
        ]
        on_every_core(plan, "drawing operands", _draw, exams)
        on_every_device(plan, "running the fastest", _run, exams)
        on_every_core(plan, "verifying the fastest", _judge, exams)
        undecided = [it for it in exams if it.check and it.check.verdict == "unverified"]
        on_every_device(plan, "comparing with the default", _compare_with_start, undecided)
    for _, trial in entrants:
        trial.is_verified = not trial.rejected


def _draw(exam: _Exam) -> None:
    dispatch, random = exam.dispatch, np.random.default_rng(0)
    for index, operand in enumerate(dispatch.site.operands):
        if operand.is_scalar:  # as `program_alone` has it
            dtype = "i64" if operand.type == "index" else operand.type
            value = np.array(dispatch.integers.get(operand.name, 1)).astype(numpy_dtype(dtype))
            exam.operands.append(Tensor(value, dtype))
            continue
        kind = dispatch.type_of(operand)
        if (element := element_of(kind)) is None:
            exam.trial.rejected = f"cannot be verified: an operand is a {kind}"
            return
        values = _values(random, [it or 0 for it in sizes_of(kind)], element, exam)
        tensor = Tensor(np.asarray(values).astype(numpy_dtype(element)), element)
        write_raw(tensor, path := exam.folder / f"operand_{index}.bin")
        exam.operands.append(read_raw(path, tensor.type))
        exam.inputs.append(f"{tensor.type}=@{path}")


def _values(random: np.random.Generator, shape: list[int], element: str, exam: _Exam) -> Array:
    """Such that sums stay far from overflow, and what follows them from saturation."""
    dispatch, op = exam.dispatch, exam.subject.op
    if is_integer(element):
        if may_divide_by_integers(dispatch) and bits_of(element) > 8:
            return np.ones(shape, "int8")
        if element == "i1" or (bits_of(element) > 8 and "extract" in dispatch.record.fused):
            return random.integers(0, 2, shape, dtype="int8")  # it may be an index
        return random.integers(-2, 3, shape, dtype="int8")
    uniform = random.random(shape, dtype="float32")
    if len(shape) < 2:  # a scale or a variance, perhaps
        result = element_of(dispatch.type_of(dispatch.site.results[0])) or ""
        is_quantised = op.kind == "attention" and is_integer(result)  # so it needs a fine scale
        return np.asarray((0.25 + uniform / 2) / (10 if is_quantised else 1))
    # Scores spread widely enough for a few keys to decide each row of an attention.
    width = 6.0 if op.kind == "attention" else 3.5 / op.loops.extent(op.loops.k) ** 0.25
    return np.asarray((uniform - 0.5) * width)


def _run(runner: DeviceRunner, exam: _Exam) -> None:
    if exam.trial.rejected:
        return
    try:
        module = exam.trial.modules[exam.dispatch.record.key]
        exam.results = runner.run(module, exam.dispatch, exam.inputs, exam.folder)
    except ToolError as error:
        exam.trial.rejected = f"does not run: {error.reason}"


def _judge(exam: _Exam) -> None:
    if not exam.trial.rejected:
        exam.check = check_dispatch(exam.dispatch, exam.operands, exam.results)
        if exam.check.verdict == "wrong":
            _fail(exam, exam.check.reason)


def _compare_with_start(runner: DeviceRunner, exam: _Exam) -> None:
    """Where the reference cannot decide, the configuration that the case has now is trusted."""
    (folder := exam.folder / "start").mkdir()
    try:
        module = exam.subject.start.modules[exam.dispatch.record.key]
        trusted = runner.run(module, exam.dispatch, exam.inputs, folder)
    except ToolError as error:
        exam.trial.rejected = f"cannot be verified: the default does not run: {error.reason}"
        return
    for number, pair in enumerate(zip(exam.results, trusted, strict=True)):
        got, wanted = (it.array.astype("float32").ravel() for it in pair)
        known = np.isfinite(wanted)
        got, wanted = got[known], wanted[known]
        if not wanted.size or wanted.min() == wanted.max():
            exam.trial.rejected = "cannot be verified: no operands were found that show an error"
            continue
        typical = math.sqrt(np.square(wanted, dtype="float64").mean())
        allowed = _AGREEMENT * (typical + np.abs(wanted)) + is_integer(pair[0].dtype)
        if count := np.count_nonzero(~(np.abs(got - wanted) <= allowed)):
            _fail(exam, f"{count:,} elements of result {number} are not the default's")


def _fail(exam: _Exam, why: str) -> None:
    exam.trial.rejected, exam.trial.is_wrong = f"wrong: in {exam.dispatch.name}, {why}", True
