"""The check stage: makes a case's call, has its results compared, and keeps the evidence."""

from collections.abc import Collection

import numpy as np

from ci_tools.model.tensors.dtypes import fits_npy
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.build import Built
from ci_tools.run.calling import call_outputs
from ci_tools.run.check_command import checking_command
from ci_tools.run.comparing import (
    Comparisons,
    compare_outputs,
    gaps_in,
    may_write_in_place,
    values_to_compare,
)
from ci_tools.run.confirm import confirmed
from ci_tools.run.identity import fingerprint
from ci_tools.run.judged import Expected
from ci_tools.run.plan import Plan
from ci_tools.run.reference import expected_values
from ci_tools.run.trace import Tracer
from ci_tools.toolchain.call import Call, Outputs
from ci_tools.toolchain.failure import ToolError
from ci_tools.util.environment import recorded_environment
from ci_tools.util.files import key_of
from ci_tools.util.plurals import counted

_NEEDS_THE_WORKER = (
    "it may write an argument in place, and only the device worker can check that. "
    "Run it with the worker, on a toolchain that has the runtime's Python bindings"
)


def check(plan: Plan, built: Built, call: Call, tracer: Tracer) -> Comparisons:
    case, resolve = plan.case, tracer.resolve
    expected = expected_values(plan, built, call, resolve, tracer.budget)
    is_wanted = expected.results or case.reference or (plan.keeper and plan.keeper.save_outputs)
    is_recordable = plan.keeper and case.format == "yaml"  # by `accept --record`
    if plan.is_timed and call.is_plain and not (is_wanted or is_recordable):
        return ()  # timing it runs it
    count = sum(step.function.results for step in call.sequence)
    if expected.results and len(expected.results) != count:
        counts = f"{counted(count, 'result')}, and the reference gives {len(expected.results)}"
        raise ToolError("setup", f"{call.function.name} has {counts}. Make them agree")
    as_npy = all(fits_npy(item.tensor.dtype) for item in expected.results if item.tensor)
    known_as = None
    if plan.expected_failures:
        known_as = key_of(fingerprint(plan, call, resolve), plan.devices, recorded_environment())
    comparisons: Comparisons = ()
    values: dict[str, Loaded] = {}

    def judge(outputs: Outputs) -> Comparisons:
        wanted = values_to_compare(call, outputs, expected)
        values.update(wanted)
        return compare_outputs(case, call, outputs, expected.results, wanted, resolve)

    with plan.config.cache.scratch() as folder:
        try:
            outputs = call_outputs(
                plan,
                call,
                tracer.budget,
                folder,
                watch=True,
                as_npy=as_npy,
                known_as=known_as,
                on_device=tracer.on_device,
            )
            tracer.warnings += outputs.warnings
            tracer.flaky, tracer.judgement = outputs.flaky, expected.judgement
            if undefined := expected.judgement.undefined:
                fix = "Give inputs that are in range, or `reference: none`"
                raise ToolError("setup", f"{undefined}. {fix}", location=expected.judgement.place)
            if any(it.tensor for it in expected.results) or values_to_compare(
                call, outputs, expected
            ):
                tracer.enter("compare")
                comparisons = judge(outputs)
            if outputs.by_worker and not all(it.passed for it in comparisons):
                comparisons = confirmed(
                    plan, call, outputs, judge, comparisons, tracer, folder, known_as
                )
            if plan.keeper and (plan.keeper.save_outputs or not known_as):
                tracer.outputs = plan.keeper.keep(case, call, outputs, comparisons, [*values])
            tracer.gaps += gaps_in(case, expected, comparisons)
            if outputs.by_worker:
                tracer.warnings += _unchecked_writes(outputs, expected, values)
            elif expected.written or any(map(may_write_in_place, built.sources)):
                if expected.written or case.reference:
                    tracer.gaps.append(_NEEDS_THE_WORKER)
                else:  # the worker would have had nothing to compare them with either
                    tracer.warnings.append(_NEEDS_THE_WORKER)
        finally:
            command = checking_command(plan, call, expected.results, values, comparisons)
            tracer.commands.append(command)
    return comparisons


def _unchecked_writes(outputs: Outputs, expected: Expected, checked: Collection[str]) -> list[str]:
    compared = [
        it for it, item in zip(outputs.results, expected.results, strict=False) if item.tensor
    ]
    fix = "Name it in `values` and `expect_values`, or give a `reference`"
    return [
        f"{name} is written in place, and nothing checks it. {fix}"
        for name in outputs.written
        if name not in checked  # and it is not just where a checked result is stored
        and not any(np.array_equal(outputs.values[name].array, it.array) for it in compared)
    ]
