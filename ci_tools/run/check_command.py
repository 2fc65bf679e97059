"""Writes the command that repeats a case's call and its comparison without iree-ci."""

from collections.abc import Mapping, Sequence

from ci_tools.model.results import Comparison
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.arguments import as_argument
from ci_tools.run.calling import call_command, call_script
from ci_tools.run.comparing import Comparisons
from ci_tools.run.plan import Plan
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.runtime import HAS_THRESHOLD_FLAG
from ci_tools.toolchain.worker.script import Check


def checking_command(
    plan: Plan,
    call: Call,
    results: Sequence[Loaded],
    values: Mapping[str, Loaded],
    comparisons: Comparisons,
) -> str:
    """An iree-run-module command, or a Python script where that tool cannot make the call."""
    if call.is_plain and not values:
        return call_command(
            plan, "iree-run-module", call, _plain_expectations(results, comparisons)
        )
    count = sum(step.function.results for step in call.sequence)
    named = dict(enumerate(values, count))
    checks: dict[int | str, Check] = {}
    for it in comparisons:
        if it.measures:  # the script judges only element by element
            continue
        item = values[named[it.output]] if it.output in named else results[it.output]
        expected = as_argument(item, plan.config.cache)
        checks[named.get(it.output, it.output)] = (expected, _one_threshold(it), it.rtol)
    return call_script(plan, call, checks)


def _plain_expectations(expected: Sequence[Loaded], comparisons: Comparisons) -> list[str]:
    """Flags that make the plain command judge as we did, as far as it can."""
    if any(it.measures for it in comparisons):  # it judges only element by element
        return []
    flags = []
    for item in expected:
        # It takes integers in a .npy file for a different type than the same ones computed.
        misread = item.tensor and is_integer(item.tensor.dtype) and (item.argument or "@")[0] == "@"
        if item.argument is None or item.primitive or misread:
            return []
        flags.append(f"--expected_output={item.argument}")
    atols = {it.type.rpartition("x")[2]: _one_threshold(it) for it in comparisons if it.elements}
    return flags + [
        f"--expected_{dtype}_threshold={atol:g}"
        for dtype, atol in atols.items()
        if dtype in HAS_THRESHOLD_FLAG
    ]


def _one_threshold(comparison: Comparison) -> float:
    """The largest bound stands for them all, unless that would let a wrong result pass."""
    loosest = comparison.atol + comparison.bound
    return loosest if comparison.passed or comparison.max_error > loosest else comparison.atol
