"""Phrases that every report uses."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from ci_tools.foundations.errors import ExitCode
from ci_tools.foundations.model.results import RED, WORST_FIRST, CaseResult, Results, SpecRecord

_VERDICTS = {
    ExitCode.OK: "Passed",
    ExitCode.FAILED: "Failed",
    ExitCode.INFRASTRUCTURE: "Infrastructure error",
    ExitCode.BUG: "Error in iree-ci",
    ExitCode.INTERRUPTED: "Interrupted",
}


def headline(results: Results) -> str:
    """Such as `Failed: 1 fail, 20 pass`."""
    counts = results.counts()
    verdict = _VERDICTS[results.exit_code()]
    if results.exit_code() == ExitCode.OK and not counts.keys() & {"pass", "flaky"}:
        verdict = "Nothing failed, and no result was verified"
    return (
        f"{verdict}: {', '.join(f'{count} {name}' for name, count in counts.items()) or 'no cases'}"
    )


def worst_first(cases: Iterable[CaseResult]) -> list[CaseResult]:
    return sorted(cases, key=lambda case: WORST_FIRST.index(case.outcome))


def problems(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """The red cases, worst first. Errors with one cause, such as a lost GPU, form one group."""
    groups: dict[tuple[str, ...], list[CaseResult]] = {}
    for case in worst_first(case for case in cases if case.outcome in RED):
        key = (case.sku, case.reason) if case.outcome == "error" else (case.sku, case.id, "")
        groups.setdefault(key, []).append(case)
    return list(groups.values())


def spec_phrase(spec: SpecRecord) -> str:
    return f"{PurePosixPath(spec.file).name if spec.file else 'untuned'} ({spec.why})"


def matchers_phrase(spec: SpecRecord) -> str:
    fired = ", ".join(f"{name} x{count}" for name, count in spec.matched.items())
    return f"fired: {fired or 'none'}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
