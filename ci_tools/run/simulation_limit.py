"""Estimates how much a built case would cost to simulate, and skips it if that is too much."""

import math
import re
from dataclasses import replace
from statistics import fmean

from ci_tools.model.results import Kernel
from ci_tools.run.build import Built, build
from ci_tools.run.state import CaseState

DEFAULT_LIMIT = 500.0  # millions of operations
_MATRIX_DISCOUNT = 8  # a matrix instruction does its many operations in one simulated step
_ATTENTION_DISCOUNT = 32  # its bounds have the head size twice, for two products done in turn
# IREE puts the bounds of a dispatch's loops in its name. D is one that is not known until the run.
_BOUNDS = re.compile(r"_((?:\d+|D)(?:x(?:\d+|D))*)(?=[_x]|$)")


def _millions_of_operations(built: Built) -> float:
    """Each launch is taken to cost what the average kernel does."""
    if not built.kernels:
        return 0.0
    launches = max(built.metrics.get("dispatch_count", 0), len(built.kernels))
    return fmean(map(_work_of, built.kernels)) * launches / 1e6


def within_simulation_limit(state: CaseState) -> CaseState:
    """Compiles before inputs and weights are generated, since a skipped case needs neither."""
    plan = state.plan
    compiled = state.then(lambda tracer: {"built": build(plan, tracer)})
    if not compiled.built:
        return state
    work = _millions_of_operations(compiled.built)
    most = plan.config.options.simulation_limit or DEFAULT_LIMIT
    if work <= most:
        return replace(state, built=compiled.built)
    size = f"about {work:,.0f} million operations, and the limit is {most:,g}"
    return replace(compiled, skipped=f"too large to simulate: {size}. See --simulation-limit")


def _work_of(kernel: Kernel) -> float:
    described = re.split(r"_dispatch_\d+", kernel.name)[-1]
    sizes = (
        math.prod(int(bound) for bound in bounds.split("x") if bound != "D")
        for bounds in _BOUNDS.findall(described)
    )
    work = max(sizes, default=1) / (_ATTENTION_DISCOUNT if "attention" in described else 1)
    return work / (_MATRIX_DISCOUNT if kernel.matrix_instructions else 1)
