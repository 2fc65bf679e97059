"""Holds a case's metrics against its goldens."""

import re
from collections.abc import Mapping, Sequence

from ci_tools.model.case import Conditions, Golden
from ci_tools.model.results import GoldenCheck, SpecRecord
from ci_tools.model.target import Target
from ci_tools.run.plan import Plan

_HIGHER_IS_BETTER = ("matrix_instructions",)
TIMES = ("time_ms", "compile_seconds")
TIME_NOISE = 1.1  # a new golden leaves this margin, unless its tolerance factor already does
_ZEROS = re.compile(r"[^=]+(=0)?")


def golden_for(metric: str, goldens: Sequence[Golden], target: Target) -> Golden | None:
    """The most particular one: for the SKU, else its architecture, its backend, or any."""
    for name in (target.sku, target.arch, target.backend, "all"):
        for golden in goldens:
            if golden.metric == metric and name in (golden.skus or ("all",)):
                return golden
    return None


def unmet_conditions(golden: Golden, plan: Plan, specs: Sequence[SpecRecord]) -> list[str]:
    """How a time golden was measured, where this run differs."""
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
    inputs = (it for call in plan.case.sequence for it in call.inputs if not it.use)
    given = (*inputs, *plan.case.values.values())
    if wanted.inputs and any(it.file or not _ZEROS.fullmatch(it.text) for it in given):
        unmet.append("on inputs of zeros")
    partition = next((gpu.partition for gpu in plan.devices), "")
    if partition != (wanted.partition or ""):
        where = f"a partition ({wanted.partition})" if wanted.partition else "a whole card"
        unmet.append(f"on {where}" + (f" and not a partition ({partition})" if partition else ""))
    return unmet


def check_goldens(
    plan: Plan, metrics: Mapping[str, float], specs: Sequence[SpecRecord] = ()
) -> tuple[list[GoldenCheck], list[str]]:
    """Every check, so that one run shows every golden to update, and a warning for each gap."""
    checks, warnings = [], []
    fitting = [it for it in plan.case.goldens if not unmet_conditions(it, plan, specs)]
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
                how = ", ".join(unmet_conditions(nearest, plan, specs))
                golden_was = f"its golden of {nearest.value:g} was measured {how}"
                warnings.append(f"{metric} is {measured:.4g}, and was not checked: {golden_was}")
        elif golden is None:
            warnings.append(f"{metric} has no golden for {plan.target.sku}, so it was not checked")
        elif measured is not None:
            limit = golden.value * golden.factor
            passed = measured >= limit if metric in _HIGHER_IS_BETTER else measured <= limit
            checks.append(GoldenCheck(metric, measured, golden.value, limit, passed))
        elif metric != "time_ms" or plan.runs:
            warnings.append(f"{metric} is not measured on {plan.target.sku}, so it was not checked")
    return checks, warnings


def is_beaten(check: GoldenCheck) -> bool:
    """Return whether the measurement is so much better that the golden should follow it."""
    if check.metric in _HIGHER_IS_BETTER:
        return check.passed and check.measured > max(check.golden, check.limit)
    if check.metric in TIMES:  # no two timings are equal, so only a clear gain counts
        return check.measured * TIME_NOISE < min(check.golden, check.limit / TIME_NOISE)
    return check.measured < min(check.golden, check.limit)


def describe_miss(check: GoldenCheck) -> str:
    side = "under" if check.metric in _HIGHER_IS_BETTER else "over"
    slack = f" (limit {check.limit:.8g})" if check.limit != check.golden else ""
    return f"{check.metric} is {check.measured:.8g}, {side} its golden of {check.golden:.8g}{slack}"
