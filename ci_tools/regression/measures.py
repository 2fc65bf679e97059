"""Compares all but the time: counts, sizes, numeric error, compile time and matchers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from ci_tools.model.changes import MATCHER, Change, ChangeVerdict
from ci_tools.model.results import CaseResult, SpecRecord

_SMALLEST_GROWTH_BYTES = 16 << 10
_NOTABLE_TOLERANCE, _NARROW_TOLERANCE = 0.1, 0.8  # shares of it in use
_ERROR_GROWTH = 2.0
_COMPILE_GROWTH, _SMALLEST_COMPILE_SECONDS = 1.5, 1.0

Rule = Callable[[float, float, float], ChangeVerdict | None]  # base, head, minimum effect


def _count(base: float, head: float, _min_effect: float) -> ChangeVerdict:
    return "regressed" if head > base else "improved"


def _size(base: float, head: float, min_effect: float) -> ChangeVerdict:
    if max(base, head) <= min(base, head) * (1 + min_effect):
        return "unchanged"
    if abs(head - base) < _SMALLEST_GROWTH_BYTES:
        return "notice"
    return _count(base, head, min_effect)


def _memory(base: float, head: float, min_effect: float) -> ChangeVerdict | None:
    verdict = _size(base, head, min_effect)
    return verdict if verdict in ("regressed", "improved") else None


def _matrix_instructions(base: float, head: float, _min_effect: float) -> ChangeVerdict | None:
    """Judge a count of matrix instructions.

    Unrolling changes their number, so only losing or gaining them all means anything.
    """
    return "regressed" if not head else "improved" if not base else None


def _error(base: float, head: float, _min_effect: float) -> ChangeVerdict | None:
    if max(base, head) < _NOTABLE_TOLERANCE:
        return None
    if head >= base * _ERROR_GROWTH:
        return "regressed" if head >= _NARROW_TOLERANCE else "notice"
    if base < _NARROW_TOLERANCE <= head:
        return "notice"
    return "improved" if base >= head * _ERROR_GROWTH else None


def _quality(error_of: Callable[[float], float], rounding: float) -> Rule:
    """Return the rule for a measure of whole results.

    An error under `rounding` is what f32 alone can cause.
    """

    def rule(base: float, head: float, _min_effect: float) -> ChangeVerdict | None:
        if min(base, head) < 0:
            return None
        before, after = error_of(base), error_of(head)
        if max(before, after) <= rounding:
            return None
        if after >= before * _ERROR_GROWTH:
            return "regressed"
        return "improved" if before >= after * _ERROR_GROWTH else None

    return rule


def _compile_time(base: float, head: float, _min_effect: float) -> ChangeVerdict | None:
    """Notice a longer compile. One sample, taken beside other compiles, can never fail a case."""
    grew = head > max(base * _COMPILE_GROWTH, base + _SMALLEST_COMPILE_SECONDS)
    return "notice" if grew else None


QUALITY_RULES: dict[str, Rule] = {
    "cosine": _quality(lambda cosine: 1 - cosine, 1e-9),
    "psnr": _quality(lambda decibels: 10 ** (-decibels / 20), 1e-5),
    "wrong_share": _quality(lambda share: share, 0),
    "top_k": _quality(lambda agreement: 1 - agreement, 0),
}
RULES: dict[str, Rule] = {
    **QUALITY_RULES,
    "dispatch_count": _count,
    "spills": _count,
    "matrix_instructions": _matrix_instructions,
    "module_bytes": _size,
    "peak_memory_bytes": _memory,
    "tolerance_used": _error,
    "compile_cpu_seconds": _compile_time,
    "compile_seconds": _compile_time,
}


def measure_changes(
    base: Mapping[str, float], head: Mapping[str, float], min_effect: float
) -> Iterator[Change]:
    quality_moved = False
    for metric, rule in RULES.items():
        before, after = base.get(metric), head.get(metric)
        if before is None or after is None or before == after:
            continue
        if metric == "tolerance_used" and base.get("max_error", 0) == head.get("max_error"):
            continue  # the tolerance was edited, and the error is as it was
        if metric == "compile_seconds" and "compile_cpu_seconds" in {*base, *head}:
            continue  # the clock counts waiting for a core, so it judges only old results
        if metric == "tolerance_used" and quality_moved:
            continue  # which says the same in the suite's own terms
        if verdict := rule(before, after, min_effect):
            if metric in QUALITY_RULES:
                quality_moved |= verdict == "regressed"
                far_from_limit = head.get("tolerance_used", 1) < _NOTABLE_TOLERANCE
                verdict = "notice" if verdict == "regressed" and far_from_limit else verdict
            yield Change(metric, verdict, before, after, movement(metric, before, after))


def movement(metric: str, base: float, head: float) -> str:
    digits = 10 if metric == "cosine" else 4
    before, after = (
        f"{value:.0f}" if value == int(value) else f"{value:.{digits}g}" for value in (base, head)
    )
    share = f", {head / base - 1:+.1%}" if base and metric not in QUALITY_RULES else ""
    return f"{metric} {'rose' if head > base else 'fell'} from {before} to {after}{share}"


def fired_matchers(specs: Iterable[SpecRecord]) -> Counter[str]:
    return sum((Counter(spec.matched) for spec in specs), Counter())


def stopped_matchers(base: CaseResult, head: CaseResult) -> list[Change]:
    """Return a change for each matcher that fired in the base and no longer does.

    One that the spec still holds has lost its dispatch. One that is gone was taken out.
    """
    if "module_bytes" not in head.metrics:
        return []
    fired = fired_matchers(head.all_specs)
    dead = {name for spec in head.all_specs for name in spec.dead}
    changes = []
    for name, count in fired_matchers(base.all_specs).items():
        if name not in fired:
            why = "stopped firing" if name in dead else "is no longer in the spec"
            summary = f"the matcher {name} {why} (from {count} to 0 dispatches)"
            verdict: ChangeVerdict = "regressed" if name in dead else "notice"
            changes.append(Change(MATCHER + name, verdict, count, 0, summary))
    return changes
