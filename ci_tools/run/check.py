"""The check stage: makes a case's call, has its results compared, and keeps the evidence."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ci_tools.model.case import LocalFile
from ci_tools.model.tensors.dtypes import fits_npy, is_integer
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.build import Built
from ci_tools.run.calling import Way, call_outputs
from ci_tools.run.commands import checking_command
from ci_tools.run.comparing import (
    Comparisons,
    compare_outputs,
    gaps_in,
    may_write_in_place,
    values_to_compare,
)
from ci_tools.run.identity import fingerprint
from ci_tools.run.judged import Expected
from ci_tools.run.leases import OnDevice
from ci_tools.run.plan import Plan
from ci_tools.run.reference import expected_values
from ci_tools.run.trace import StageRecorder
from ci_tools.toolchain.budget import Budget
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.environment import recorded_environment
from ci_tools.util.files import key_of
from ci_tools.util.text import counted

_UNWRITTEN = (
    "The values change with what device memory held before the call, so the program leaves "
    "output unwritten, or reads memory that it never wrote"
)

_NEEDS_THE_WORKER = (
    "it may write an argument in place, and only the device worker can check that. "
    "Run it with the worker, on a toolchain that has the runtime's Python bindings"
)


def check(
    plan: Plan, built: Built, call: Call, recorder: StageRecorder, on_device: OnDevice
) -> tuple[Comparisons, list[Tensor] | None]:
    """Make the case's call, and compare what it gives with what is expected.

    Also returns the results, unless the call was not made or another had the last word.
    """
    case, resolve = plan.case, recorder.resolve
    expected = expected_values(plan, built, call, resolve, recorder.budget)
    is_wanted = expected.results or case.reference or (plan.keeper and plan.keeper.save_outputs)
    is_recordable = plan.keeper and case.format == "yaml"  # by `accept --record`
    if plan.is_timed and call.is_plain and not (is_wanted or is_recordable):
        return (), None  # timing it runs it
    count = sum(step.function.results for step in call.sequence)
    if expected.results and len(expected.results) != count:
        counts = f"{counted(count, 'result')}, and the reference gives {len(expected.results)}"
        raise ToolError("setup", f"{call.function.name} has {counts}. Make them agree")
    as_npy = all(fits_npy(item.tensor.dtype) for item in expected.results if item.tensor)
    comparisons: Comparisons = ()
    values: dict[str, Loaded] = {}

    def known_as() -> str:
        return key_of(fingerprint(plan, call, resolve), plan.devices, recorded_environment())

    def judge(outputs: Outputs) -> Comparisons:
        wanted = values_to_compare(case, call, outputs, expected)
        values.update(wanted)
        return compare_outputs(case, call, outputs, expected.results, wanted, resolve)

    with plan.config.cache.scratch() as folder:
        try:
            outputs = call_outputs(
                plan,
                call,
                recorder.budget,
                folder,
                watch=True,
                as_npy=as_npy,
                known_as=known_as,
                on_device=on_device,
            )
            recorder.warnings += outputs.warnings
            recorder.flaky, recorder.judgement = outputs.flaky, expected.judgement
            if undefined := expected.judgement.undefined:
                fix = "Fix the program or its inputs, or give `reference: none`"
                place, source = expected.judgement.place, case.modules[-1].source
                if place and isinstance(source, LocalFile):  # a copy elsewhere may have been judged
                    place = replace(place, file=source.path)
                raise ToolError("setup", f"{undefined}. {fix}", location=place)
            if any(item.tensor for item in expected.results) or values_to_compare(
                case, call, outputs, expected
            ):
                recorder.enter("compare")
                comparisons = judge(outputs)
            is_doubted = outputs.by_worker and not all(found.passed for found in comparisons)
            if is_doubted:
                comparisons = _confirmed(
                    plan, call, outputs, judge, comparisons, recorder, folder, known_as()
                )
            if plan.keeper and (plan.keeper.save_outputs or not plan.expected_failures):
                recorder.outputs = plan.keeper.keep(case, call, outputs, comparisons, [*values])
            # Unwritten floats are NaN, but unwritten integers look like any others.
            may_hide = not comparisons and any(_is_integral(kept.type) for kept in recorder.outputs)
            if may_hide and outputs.by_worker and _depends_on_memory(plan, call, outputs, folder):
                recorder.warnings.append(_UNWRITTEN)
                recorder.outputs = tuple(
                    replace(kept, depends_on_memory=True) for kept in recorder.outputs
                )
            recorder.gaps += gaps_in(case, expected, comparisons)
            if outputs.by_worker:
                recorder.warnings += _unchecked_writes(outputs, expected, values)
            elif expected.written or any(map(may_write_in_place, built.sources)):
                if expected.written or case.reference:
                    recorder.gaps.append(_NEEDS_THE_WORKER)
                else:  # the worker would have had nothing to compare them with either
                    recorder.warnings.append(_NEEDS_THE_WORKER)
        finally:
            command = checking_command(plan, call, expected.results, values, comparisons)
            recorder.commands.append(command)
    if built.fault_in_forming and all(comparison.passed for comparison in comparisons):
        raise ToolError("mismatch", built.fault_in_forming)
    return comparisons, None if is_doubted else outputs.results


def _confirmed(
    plan: Plan,
    call: Call,
    first: Outputs,
    judge: Callable[[Outputs], Comparisons],
    comparisons: Comparisons,
    recorder: StageRecorder,
    folder: Path,
    known_as: str,
) -> Comparisons:
    """Return the comparisons to report, where the worker's `first` outputs failed `comparisons`.

    `known_as` identifies the call. Its confirmation is kept for as long as the worker's outputs are
    the same to the bit, or each failure would cost a process on every run.
    """
    cache, note = plan.config.cache, key_of("confirmed", known_as, comparisons, _digests(first))
    wrong = [comparison for comparison in comparisons if not comparison.passed]

    again = partial(_call_again, plan, call, folder)
    depends_on_memory = partial(_depends_on_memory, plan, call, first, folder)
    plain = None
    # The tool returns no arguments, so it has no say on one that was written in place.
    can_confirm = call.is_plain and all(
        comparison.output < len(first.results) for comparison in wrong
    )
    if can_confirm and not cache.recall(note, bool):
        try:
            plain = judge(again("plain"))
        except ToolError as error:
            recorder.warnings.append(f"iree-run-module fails in another way: {error.reason}")
    if plain is None or not all(comparison.passed for comparison in plain):
        if plain:
            cache.note(note, True)
        may_be_poison = any(
            comparison.nans or _is_integral(comparison.type) for comparison in wrong
        )
        return (
            _noting(comparisons, _UNWRITTEN)
            if may_be_poison and depends_on_memory()
            else comparisons
        )
    if depends_on_memory():
        by_chance = "iree-run-module disagrees, since its memory happened to suit"
        return _noting(comparisons, f"{_UNWRITTEN}. {by_chance}")
    told = f"the device worker disagrees with iree-run-module, which is right: {wrong[0].summary}"
    if all(comparison.passed for comparison in judge(again("in a new worker"))):
        recorder.flaky = f"{told}. A new worker was right too"
    else:
        recorder.warnings.append(told)
    return (*plain, *comparisons[len(plain) :])


def _call_again(plan: Plan, call: Call, folder: Path, way: Way) -> Outputs:
    (place := folder / way.replace(" ", "-")).mkdir()
    return call_outputs(plan, call, Budget(plan.timeout), place, way=way, watch=True)


def _depends_on_memory(plan: Plan, call: Call, first: Outputs, folder: Path) -> bool:
    """Say whether the outputs are others on zeroed memory, and do not simply vary."""
    try:
        found = _digests(first)
        moved = found != _digests(_call_again(plan, call, folder, "on zeroed memory"))
        return moved and found == _digests(_call_again(plan, call, folder, "usual"))
    except ToolError:
        return False


def _is_integral(tensor_type: str) -> bool:
    return is_integer(tensor_type.rpartition("x")[2])


def _digests(outputs: Outputs) -> list[str]:
    return [tensor.digest() for tensor in (*outputs.results, *outputs.values.values())]


def _noting(comparisons: Comparisons, note: str) -> Comparisons:
    first = next(comparison for comparison in comparisons if not comparison.passed)
    noted = replace(first, summary=f"{first.summary}. {note}")
    return tuple(noted if comparison is first else comparison for comparison in comparisons)


def _unchecked_writes(outputs: Outputs, expected: Expected, checked: Collection[str]) -> list[str]:
    compared = [
        result
        for result, item in zip(outputs.results, expected.results, strict=False)
        if item.tensor
    ]
    told = "and nothing checks it. Name it in `values` and `expect_values`, or give a `reference`"
    if expected.written is not None:
        told = "although the program does not write it"
    return [
        f"{name} is written in place, {told}"
        for name in outputs.written
        if name not in checked  # and it is not just where a checked result is stored
        and not any(np.array_equal(outputs.values[name].array, result.array) for result in compared)
    ]
