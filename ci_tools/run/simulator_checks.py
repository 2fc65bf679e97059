"""Skips what is too large to simulate, and keeps a simulator's faults from counting as a case's.

The simulator is tried on programs whose answers are known. Each case of that built-in suite is
named for the feature that it rests on, as in `Kernel.features`.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from msgspec import structs

from ci_tools.model.case import Case
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import Kernel
from ci_tools.run.build import Built, build
from ci_tools.run.comparing import Comparisons, mismatch
from ci_tools.run.config import Config
from ci_tools.run.outcome import raise_unless_about_the_case, result_of
from ci_tools.run.plan import Plan, plan_case
from ci_tools.run.state import CaseState
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.toolchain.control import Control
from ci_tools.toolchain.launcher import SimulatorError
from ci_tools.util.files import key_of

SUITE = "simulator"

CheckCase = Callable[[Plan], CaseState]  # builds and checks one case
_DEFAULT_LIMIT = 500.0  # millions of operations
_MATRIX_DISCOUNT = 8  # a matrix instruction does its many operations in one simulated step
_ATTENTION_DISCOUNT = 32  # its bounds have the head size twice, for two products done in turn
# IREE puts the bounds of a dispatch's loops in its name. D is one that is not known until the run.
_BOUNDS = re.compile(r"_((?:\d+|D)(?:x(?:\d+|D))*)(?=[_x]|$)")


class KnownAnswer(NamedTuple):
    feature: str
    problem: str  # empty if it is right
    was_tried: bool = True


def known_answers(config: Config, check: CheckCase) -> Iterator[KnownAnswer]:
    """Try each feature on the simulator."""
    for feature, probe in _probes(config).items():
        state = _tried(probe, config, check)
        if failure := state.trace.failure:
            has_run = state.call and failure.cause not in ("setup", "memory")
            was_tried = bool(has_run or failure.blames_simulator)
            yield KnownAnswer(feature, failure.problem or failure.reason, was_tried)
        else:
            yield KnownAnswer(feature, "; ".join(_symptoms(state.comparisons)))


def raise_if_simulator_is_to_blame(
    plan: Plan,
    built: Built,
    comparisons: Comparisons,
    checks: Sequence[DispatchCheck],
    check: CheckCase,
) -> None:
    """Raise if the wrong values come from a kernel that the simulator cannot get right.

    Where dispatches were found wrong one by one, that must hold for each of them.
    """
    if any(known.simulated and "compare" in known.stages for known in plan.expected_failures):
        return  # the suite has its own account of it
    wrong = {checked.name: checked.reason for checked in checks if checked.verdict == "wrong"}
    suspects = [kernel for kernel in _launched(built) if not wrong or kernel.name in wrong]
    used = {feature for kernel in suspects for feature in kernel.features}
    faulty = _faulty_among(used, plan, check)
    affected = {kernel.name: kernel for kernel in suspects if faulty & {*kernel.features}}
    if not affected or wrong.keys() - affected.keys():
        return
    first = next(iter(affected.values()))
    features = " and ".join(feature for feature in first.features if feature in faulty)
    symptom = next(_symptoms(comparisons), None) or wrong[first.name]
    raise SimulatorError(f"gets {features} wrong, and {first.name} uses that", symptom=symptom)


def within_simulation_limit(state: CaseState) -> CaseState:
    """Skip a case that is too large, before its inputs and weights are generated."""
    plan = state.plan
    compiled = state.then(lambda recorder: {"built": build(plan, recorder)})
    if not compiled.built:
        return state
    work = _millions_of_operations(compiled.built)
    most = plan.config.options.simulation_limit or _DEFAULT_LIMIT
    if work <= most:
        return replace(state, built=compiled.built)
    size = f"about {work:,.0f} million operations, and the limit is {most:,g}"
    return replace(compiled, skipped=f"too large to simulate: {size}. See --simulation-limit")


def _millions_of_operations(built: Built) -> float:
    """Estimate a case's work, taking each launch to cost what the average kernel does."""
    if not built.kernels:
        return 0.0
    launches = max(built.metrics.get("dispatch_count", 0), len(built.kernels))
    return fmean(map(_work_of, built.kernels)) * launches / 1e6


def _work_of(kernel: Kernel) -> float:
    described = re.split(r"_dispatch_\d+", kernel.name)[-1]
    sizes = (
        math.prod(int(bound) for bound in bounds.split("x") if bound != "D")
        for bounds in _BOUNDS.findall(described)
    )
    work = max(sizes, default=1) / (_ATTENTION_DISCOUNT if "attention" in described else 1)
    return work / (_MATRIX_DISCOUNT if kernel.matrix_instructions else 1)


def _launched(built: Built) -> list[Kernel]:
    """List the kernels, without those of functions that the case is known not to call."""
    names = {record.name for record in built.dispatches.records}
    # The compiler's later kernels, such as those that pack data, are on no record.
    return [
        kernel
        for kernel in built.kernels
        if not names or kernel.name in names or "_dispatch_" not in kernel.name
    ]


def _faulty_among(features: Collection[str], plan: Plan, check: CheckCase) -> set[str]:
    """Return the features whose known answer the simulator gets wrong. Each is tried once a run."""
    if not features:
        return set()
    config = plan.config.varied(sku=plan.target.sku, bundle=None)
    faulty = set()
    for feature, probe in _probes(config).items():
        if plan.case.suite == SUITE and plan.case.id == probe.id:
            break  # a known answer may rest on those before it, and never on itself
        if feature in features:
            with_variables = structs.replace(probe, env=plan.case.env)
            attempt = partial(_confirm, feature, with_variables, config, check)
            control = Control(key_of(SUITE, feature, plan.target, plan.launcher), attempt)
            if config.toolchain.controls.fault(control, SUITE):
                faulty.add(feature)
    return faulty


def _confirm(feature: str, probe: Case, config: Config, check: CheckCase) -> None:
    """Raise only if the probe did use the feature, ran, and gave wrong values."""
    state = _tried(probe, config, check)
    kernels = _launched(state.built) if state.built else ()
    error = mismatch(state.comparisons)
    if error and any(feature in kernel.features for kernel in kernels):
        raise error


def _probes(config: Config) -> dict[str, Case]:
    return {
        case.id.split("/")[1]: case for case in load_suites([SUITE], LoadContext(config.target))
    }


def _tried(probe: Case, config: Config, check: CheckCase) -> CaseState:
    """Run a probe without the run's flags or spec, as a miscompile is not the simulator's fault."""
    plain = config.varied(quiet=True, compile_flag=(), spec=None, simulation_limit=None)
    state = check(plan_case(probe, plain))
    raise_unless_about_the_case(result_of(state))
    return state


def _symptoms(comparisons: Comparisons) -> Iterator[str]:
    wrong = (comparison for comparison in comparisons if not comparison.passed)
    return (f"{result.label} ({result.type}): {result.summary}" for result in wrong)
