"""Verifies a candidate on each dispatch that its matcher would configure, fusions included."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ci_tools.judge.checking import check_dispatch
from ci_tools.mlir.dispatch_programs import may_divide_by_integers
from ci_tools.mlir.types import element_of, sizes_of
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.tensors.dtypes import bits_of, is_integer, numpy_dtype
from ci_tools.model.tensors.tensor import Array, Tensor, read_raw, write_raw
from ci_tools.run.dispatches.inventory import on_every_core
from ci_tools.run.dispatches.timing import DeviceRunner, on_every_device
from ci_tools.run.plan import Plan
from ci_tools.toolchain.failure import ToolError
from ci_tools.tuning.trials import Rejection, RootOpGroup, Task, Trial, tasks_of

_AGREEMENT = 0.02  # as a share of the root mean square of a result


@dataclass
class _TestRun:
    """One run of a trial's module on seeded operands."""

    task: Task
    folder: Path
    operands: list[Tensor] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    check: DispatchCheck | None = None

    def reject_as_unverifiable(self, why: str) -> None:
        self.task.trial.rejected = Rejection("cannot be verified", why)

    def reject_as_wrong(self, why: str) -> None:
        detail = f"in {self.task.dispatch.name}, {why}"
        self.task.trial.rejected = Rejection("wrong", detail, is_wrong=True)


def verify(plan: Plan, trials: Sequence[tuple[RootOpGroup, Trial]]) -> None:
    """Leave each trial verified or rejected. It needs a module for each dispatch of its group."""
    with plan.config.cache.scratch() as folder:
        runs = [
            _TestRun(task, Path(tempfile.mkdtemp(dir=folder)))
            for group, trial in trials
            for task in tasks_of(group, trial)
            if not trial.rejected
        ]
        on_every_core(plan, "drawing operands", _draw_operands, runs)
        on_every_device(plan, "running the fastest", _run, runs)
        on_every_core(plan, "verifying the fastest", _compare_with_reference, runs)
        undecided = [run for run in runs if run.check and run.check.verdict == "unverified"]
        on_every_device(plan, "comparing with the default", _compare_with_start, undecided)
    for _, trial in trials:
        trial.is_verified = not trial.rejected


def _draw_operands(run: _TestRun) -> None:
    dispatch, random = run.task.dispatch, np.random.default_rng(0)
    for index, operand in enumerate(dispatch.site.operands):
        if operand.is_scalar:  # as `program_alone` has it
            dtype = "i64" if operand.type == "index" else operand.type
            value = np.array(dispatch.integers.get(operand.name, 1)).astype(numpy_dtype(dtype))
            run.operands.append(Tensor(value, dtype))
            continue
        kind = dispatch.type_of(operand)
        if (element := element_of(kind)) is None:
            run.reject_as_unverifiable(f"an operand is a {kind}")
            return
        values = _values(random, [size or 0 for size in sizes_of(kind)], element, run.task)
        tensor = Tensor(np.asarray(values).astype(numpy_dtype(element)), element)
        write_raw(tensor, path := run.folder / f"operand_{index}.bin")
        run.operands.append(read_raw(path, tensor.type))
        run.inputs.append(f"{tensor.type}=@{path}")


def _values(random: np.random.Generator, shape: list[int], element: str, task: Task) -> Array:
    """Draw values whose sums stay far from overflow, and what follows them from saturation."""
    dispatch, op = task.dispatch, task.group.op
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


def _run(runner: DeviceRunner, run: _TestRun) -> None:
    _, trial, dispatch = run.task
    if trial.rejected:
        return
    try:
        run.results = runner.run(trial.modules[run.task.key], dispatch, run.inputs, run.folder)
    except ToolError as error:
        trial.rejected = Rejection("does not run", error.reason)


def _compare_with_reference(run: _TestRun) -> None:
    if not run.task.trial.rejected:
        run.check = check_dispatch(run.task.dispatch, run.operands, run.results)
        if run.check.verdict == "wrong":
            run.reject_as_wrong(run.check.reason)


def _compare_with_start(runner: DeviceRunner, run: _TestRun) -> None:
    """Trust the configuration that the case has now, where the reference cannot decide."""
    group, _, dispatch = run.task
    (folder := run.folder / "start").mkdir()
    try:
        trusted = runner.run(group.start.modules[run.task.key], dispatch, run.inputs, folder)
    except ToolError as error:
        run.reject_as_unverifiable(f"the default does not run: {error.reason}")
        return
    for number, pair in enumerate(zip(run.results, trusted, strict=True)):
        got, wanted = (tensor.array.astype("float32").ravel() for tensor in pair)
        known = np.isfinite(wanted)
        got, wanted = got[known], wanted[known]
        if not wanted.size or wanted.min() == wanted.max():
            run.reject_as_unverifiable("no operands were found that show an error")
            continue
        typical = math.sqrt(np.square(wanted, dtype="float64").mean())
        allowed = _AGREEMENT * (typical + np.abs(wanted)) + is_integer(pair[0].dtype)
        if count := np.count_nonzero(~(np.abs(got - wanted) <= allowed)):
            run.reject_as_wrong(f"{count:,} elements of result {number} are not the default's")
