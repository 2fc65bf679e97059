"""Writes the commands that do a case's work with IREE's tools alone."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence

from ci_tools.model.results import Comparison
from ci_tools.model.tensors.dtypes import is_integer
from ci_tools.model.tensors.tensor import write_raw
from ci_tools.model.tensors.values import Loaded
from ci_tools.run.plan import Plan
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.call import Call
from ci_tools.toolchain.compiler import CompileJob
from ci_tools.toolchain.runtime import HAS_THRESHOLD_FLAG
from ci_tools.toolchain.worker.pool import find_bindings
from ci_tools.toolchain.worker.script import Check, script_for
from ci_tools.util.files import key_of


def compile_command(plan: Plan, job: CompileJob, index: int) -> str:
    arguments = [str(job.source.path), *job.plain_flags(), "-o", _module_name(index)]
    return _plain_command(plan, "iree-compile", arguments)


def as_argument(item: Loaded, cache: Cache) -> str:
    """Spell a value as --input takes it. One that IREE's tools cannot read goes to a raw file."""
    if item.argument:
        return item.argument
    tensor = item.tensor
    assert tensor is not None
    content = hashlib.sha256(tensor.array.tobytes()).hexdigest()
    key = key_of("input", str(tensor.type), tensor.array.dtype.str, content)
    entry = cache.ensure("inputs", key, lambda folder: write_raw(tensor, folder / "input.bin"))
    return f"{tensor.type}=@{entry.folder / 'input.bin'}"


def call_command(plan: Plan, tool: str, call: Call, extra: Sequence[str]) -> str:
    command = _plain_command(plan, tool, [*call.arguments(plan.driver, _names(call)), *extra])
    return plan.launcher.shell_line(command)


def checking_command(
    plan: Plan,
    call: Call,
    results: Sequence[Loaded],
    values: Mapping[str, Loaded],
    comparisons: Sequence[Comparison],
) -> str:
    """Return an iree-run-module command, or a Python script if that tool cannot make the call."""
    if call.is_plain and not values:
        return call_command(
            plan, "iree-run-module", call, _plain_expectations(results, comparisons)
        )
    count = sum(step.function.results for step in call.sequence)
    named = dict(enumerate(values, count))
    checks: dict[int | str, Check] = {}
    for comparison in comparisons:
        if comparison.measures:  # the script judges only element by element
            continue
        item = (
            values[named[comparison.output]]
            if comparison.output in named
            else results[comparison.output]
        )
        expected = as_argument(item, plan.config.cache)
        checks[named.get(comparison.output, comparison.output)] = (
            expected,
            _one_threshold(comparison),
            comparison.rtol,
        )
    return _call_script(plan, call, checks)


def _module_name(index: int) -> str:
    """Return the file name that the plain commands give a module."""
    return f"module{index or ''}.vmfb"


def _plain_command(plan: Plan, tool: str, arguments: Sequence[str]) -> str:
    """Join a command, and name its tool by its path unless it is the one on PATH."""
    path = plan.config.options.toolchain and plan.config.toolchain.find(tool)
    return shlex.join([str(path or tool), *arguments])


def _call_script(plan: Plan, call: Call, checks: Mapping[int | str, Check]) -> str:
    """Return the command for a call that IREE's tools cannot make."""
    bindings = plan.config.options.toolchain and find_bindings(plan.config.toolchain)
    python = f"env PYTHONPATH={shlex.quote(str(bindings.parents[2]))} " if bindings else ""
    script = script_for(call, plan.driver, _names(call), checks)
    return plan.launcher.shell_line(f"{python}python3 - <<'END'\n{script}\nEND")


def _plain_expectations(expected: Sequence[Loaded], comparisons: Sequence[Comparison]) -> list[str]:
    """Return flags that make the plain command judge as we did, as far as it can."""
    if any(comparison.measures for comparison in comparisons):  # it judges only element by element
        return []
    flags = []
    for item in expected:
        # It takes integers in a .npy file for a different type than the same ones computed.
        misread = item.tensor and is_integer(item.tensor.dtype) and (item.argument or "@")[0] == "@"
        if item.argument is None or item.primitive or misread:
            return []
        flags.append(f"--expected_output={item.argument}")
    atols = {
        comparison.type.rpartition("x")[2]: _one_threshold(comparison)
        for comparison in comparisons
        if comparison.elements
    }
    return flags + [
        f"--expected_{dtype}_threshold={atol:g}"
        for dtype, atol in atols.items()
        if dtype in HAS_THRESHOLD_FLAG
    ]


def _one_threshold(comparison: Comparison) -> float:
    """Return the largest bound in place of them all, unless a wrong result would then pass."""
    loosest = comparison.atol + comparison.bound
    return loosest if comparison.passed or comparison.max_error > loosest else comparison.atol


def _names(call: Call) -> list[str]:
    return [_module_name(index) for index in range(len(call.modules))]
