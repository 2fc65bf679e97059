"""Measures how wrong a case's results are, so that an expected failure excuses no more than that.

`accept` writes the limits, and a later run is held to them. Both start from `measure_errors`.
"""

import math
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from ci_tools.model.case import ErrorLimit
from ci_tools.model.dispatches import DispatchCheck
from ci_tools.model.results import Comparison

_ROOM = 1.5  # a wrong result often varies from run to run, and from compiler to compiler
_COUNTS = ("wrong", "non_finite")
_SIZES = ("max_error", "mean_error", "tolerance_used")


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
