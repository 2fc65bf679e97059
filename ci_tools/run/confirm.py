"""Asks iree-run-module before the device worker's wrong values are held against a case."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.run.calling import Way, call_outputs
from ci_tools.run.comparing import Comparisons
from ci_tools.run.plan import Plan
from ci_tools.run.trace import Tracer
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.files import key_of

_UNWRITTEN = (
    "The values change with what device memory held before the call, so the program leaves "
    "output unwritten, or reads memory that it never wrote"
)


def confirmed(
    plan: Plan,
    call: Call,
    first: Outputs,
    judge: Callable[[Outputs], Comparisons],
    comparisons: Comparisons,
    tracer: Tracer,
    folder: Path,
    known_as: str | None,
) -> Comparisons:
    """The comparisons to report, where the worker's `first` outputs failed these `comparisons`.

    `known_as` identifies a call that is expected to fail. Its confirmation is kept for as long as
    the worker finds just the same, or each known failure would cost a process on every run.
    """
    cache, note = plan.config.cache, key_of("confirmed", known_as, comparisons)
    wrong = [it for it in comparisons if not it.passed]

    def again(name: str, way: Way) -> Outputs:
        (place := folder / name).mkdir()
        return call_outputs(plan, call, Budget(plan.timeout), place, way=way, watch=True)

    def depends_on_memory() -> bool:
        try:
            moved = not _are_equal(first, again("zeroed", "on zeroed memory"))
            return moved and _are_equal(first, again("repeated", "usual"))
        except ToolError:
            return False

    plain = None
    # The tool returns no arguments, so it has no say on one that was written in place.
    can_confirm = call.is_plain and all(it.output < len(first.results) for it in wrong)
    if can_confirm and not (known_as and cache.recall(note, bool)):
        try:
            plain = judge(again("plain", "plain"))
        except ToolError as error:
            tracer.warnings.append(f"iree-run-module fails in another way: {error.reason}")
    if plain is None or not all(it.passed for it in plain):
        if plain and known_as:
            cache.note(note, True)
        may_be_poison = any(it.nans or is_integer(it.type.rpartition("x")[2]) for it in wrong)
        return (
            _noting(comparisons, _UNWRITTEN)
            if may_be_poison and depends_on_memory()
            else comparisons
        )
    if depends_on_memory():
        by_chance = "iree-run-module disagrees, since its memory happened to suit"
        return _noting(comparisons, f"{_UNWRITTEN}. {by_chance}")
    told = f"the device worker disagrees with iree-run-module, which is right: {wrong[0].summary}"
    if all(it.passed for it in judge(again("fresh", "in a new worker"))):
        tracer.flaky = f"{told}. A new worker was right too"
    else:
        tracer.warnings.append(told)
    return (*plain, *comparisons[len(plain) :])


def _are_equal(one: Outputs, other: Outputs) -> bool:
    def contents(outputs: Outputs) -> list[np.ndarray]:
        tensors = (*outputs.results, *outputs.values.values())
        return [it.array.reshape(-1).view("uint8") for it in tensors]

    ours, theirs = contents(one), contents(other)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _noting(comparisons: Comparisons, note: str) -> Comparisons:
    first = next(it for it in comparisons if not it.passed)
    noted = replace(first, summary=f"{first.summary}. {note}")
    return tuple(noted if it is first else it for it in comparisons)
