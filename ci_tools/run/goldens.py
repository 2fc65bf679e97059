"""Holds a case's metrics against its goldens, and its errors against an expected failure's limit.

`accept` writes the limits, and a later run is held to them. Both start from `measure_errors`.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ci_tools.model.case import Conditions, ErrorLimit, Golden
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import HIGHER_IS_BETTER, Comparison, GoldenCheck, SpecRecord
from ci_tools.model.target import Target
from ci_tools.run.plan import Plan

_ZEROS = re.compile(r"[^=]+(=0)?")

_ROOM = 1.5  # a wrong result often varies from run to run, and from compiler to compiler
_COUNTS = ("wrong", "non_finite")
_SIZES = ("max_error", "mean_error", "tolerance_used")


def golden_for(metric: str, goldens: Sequence[Golden], target: Target) -> Golden | None:
    """Return the golden for the SKU, or else for its architecture, its backend, or any."""
    for name in (target.sku, target.arch, target.backend, "all"):
        for golden in goldens:
            if golden.metric == metric and name in (golden.skus or ("all",)):
                return golden
    return None


def check_goldens(
    plan: Plan, metrics: Mapping[str, float], specs: Sequence[SpecRecord] = ()
) -> tuple[list[GoldenCheck], list[str]]:
    """Check every golden, so that one run shows all to update, and warn of each unchecked one."""
    checks, warnings = [], []
    fitting = [golden for golden in plan.case.goldens if not _unmet_conditions(golden, plan, specs)]
    for metric in dict.fromkeys(golden.metric for golden in plan.case.goldens):
        nearest, measured = golden_for(metric, plan.case.goldens, plan.target), metrics.get(metric)
        golden = golden_for(metric, fitting, plan.target)
        if metric == "compile_seconds" and measured is not None:
            # A busy machine adds to the clock's time, and more threads add to the CPU's.
            measured = min(measured, metrics.get("compile_cpu_seconds", measured))
        if metric == "time_ms" and plan.is_simulated:
            warnings.append("nothing is timed under simulation, so time_ms was not checked")
        elif nearest and not golden:
            if measured is not None:
                how = ", ".join(_unmet_conditions(nearest, plan, specs))
                golden_was = f"its golden of {nearest.value:g} was measured {how}"
                warnings.append(f"{metric} is {measured:.4g}, and was not checked: {golden_was}")
        elif golden is None:
            warnings.append(f"{metric} has no golden for {plan.target.sku}, so it was not checked")
        elif measured is not None:
            limit = golden.value * golden.factor
            passed = measured >= limit if metric in HIGHER_IS_BETTER else measured <= limit
            checks.append(GoldenCheck(metric, measured, golden.value, limit, passed))
        elif metric == "time_ms" and plan.case.compile_only:
            warnings.append("the case is `compile_only`, so time_ms was not checked")
        elif metric != "time_ms" or plan.runs:
            warnings.append(f"{metric} is not measured on {plan.target.sku}, so it was not checked")
    return checks, warnings


def describe_miss(check: GoldenCheck) -> str:
    side = "under" if check.metric in HIGHER_IS_BETTER else "over"
    slack = f" (limit {check.limit:.8g})" if check.limit != check.golden else ""
    return f"{check.metric} is {check.measured:.8g}, {side} its golden of {check.golden:.8g}{slack}"


def measure_errors(
    comparisons: Sequence[Comparison], checks: Sequence[DispatchCheck]
) -> list[ErrorLimit]:
    """Return the figures of each wrong result and each wrong dispatch."""
    errors = [_error_of(comparison) for comparison in comparisons if not comparison.passed]
    return errors + [
        ErrorLimit(dispatch=check.name, tolerance_used=min(check.bound_used, sys.float_info.max))
        for check in checks
        if check.verdict == "wrong"
    ]


def with_room(error: ErrorLimit) -> ErrorLimit:
    """Return the limit to write for a measured error."""
    counts = {
        name: math.floor(count * _ROOM) for name in _COUNTS if (count := getattr(error, name))
    }
    sizes = {
        name: min(float(f"{size * _ROOM:.3g}"), sys.float_info.max)
        for name in _SIZES
        if (size := getattr(error, name))
    }
    return replace(error, **counts, **sizes)


def describe_excess(limits: Sequence[ErrorLimit], errors: Sequence[ErrorLimit]) -> str | None:
    """Say how the errors go beyond the limits. Return None if they do not."""
    if not errors:
        return "covers only wrong values"
    by_subject = {(limit.output, limit.dispatch): limit for limit in limits}
    for error in errors:
        subject = error.dispatch or f"output {error.output}"
        limit = by_subject.get((error.output, error.dispatch))
        if limit is None:
            return f"does not cover {subject}"
        if limit.type != error.type:
            return f"covers another fault of {subject}"
        for name in (*_COUNTS, *_SIZES):
            measured, most = getattr(error, name), getattr(limit, name)
            if measured is not None and most is not None and measured > most:
                return f"allows {subject} a {name} of {most:g}, not {measured:g}"
    return None


def _unmet_conditions(golden: Golden, plan: Plan, specs: Sequence[SpecRecord]) -> list[str]:
    """List the conditions under which a time golden was measured that this run does not meet."""
    if golden.metric != "time_ms":
        return []
    wanted, unmet = golden.measured_with or Conditions(), []
    if wanted.iree:
        release = tuple(map(int, wanted.iree.split(".")))
        made = plan.config.bundle.index.toolchain if plan.config.bundle else None
        here = made.release.split(".") if made else map(str, plan.config.toolchain.release or ())
        if tuple(here)[: len(release)] != tuple(map(str, release)):
            unmet.append(f"with IREE {wanted.iree}")
    used = [spec.sha256 for spec in specs if spec.sha256] or ["none"]
    if wanted.spec and not all(digest.startswith(wanted.spec) for digest in used):
        unmet.append("untuned" if wanted.spec == "none" else "with another tuning spec")
    inputs = (value for call in plan.case.sequence for value in call.inputs if not value.use)
    given = (*inputs, *plan.case.values.values())
    if wanted.inputs and any(value.file or not _ZEROS.fullmatch(value.text) for value in given):
        unmet.append("on inputs of zeros")
    partition = next((gpu.partition for gpu in plan.devices), "")
    if partition != (wanted.partition or ""):
        where = f"a partition ({wanted.partition})" if wanted.partition else "a whole card"
        unmet.append(f"on {where}" + (f" and not a partition ({partition})" if partition else ""))
    return unmet


def _error_of(comparison: Comparison) -> ErrorLimit:
    if not comparison.elements:
        return ErrorLimit(comparison.output, type=comparison.type)
    return ErrorLimit(
        comparison.output,
        wrong=comparison.wrong,
        non_finite=comparison.non_finite,
        max_error=comparison.max_error,
        # A mean within the tolerance is mostly the rounding of the elements that are right.
        mean_error=max(comparison.mean_error, min(comparison.atol, comparison.max_error)),
        tolerance_used=comparison.tolerance_used if comparison.measures else None,
    )
