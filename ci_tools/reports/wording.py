"""The phrases that every report uses, and each metric's name and unit in a reader's words."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from ci_tools.model.changes import MATCHER, Change, Difference
from ci_tools.model.diagnosis import FuzzRun
from ci_tools.model.results import (
    RED,
    WORST_FIRST,
    Carried,
    CarriedCase,
    CaseResult,
    Results,
    SpecRecord,
)
from ci_tools.reports.blind_spots import blind_spots, was_compared
from ci_tools.util.errors import ExitCode
from ci_tools.util.files import format_bytes
from ci_tools.util.text import counted

NEWS = (
    "newly failing",
    "regressed",
    "newly skipped",
    "newly unchecked",
    "matchers stopped",
    "notice",
    "improved",
    "fixed",
    "accepted",
    "inconclusive",
    "added",
)
_VERDICTS = {
    ExitCode.OK: "Passed",
    ExitCode.FAILED: "Failed",
    ExitCode.INFRASTRUCTURE: "Infrastructure error",
    ExitCode.BUG: "Error in iree-ci",
    ExitCode.INTERRUPTED: "Interrupted",
}


def headline(results: Results) -> str:
    """Return a line such as `Failed: 1 fail, 20 pass`, with what the comparison could not see."""
    verdict = _VERDICTS[results.exit_code()]
    fuzzed = results.fuzz_runs()
    if results.exit_code() == ExitCode.OK and not has_verified(results):
        verdict = "No new cause" if fuzzed else "Nothing failed, and no result was verified"
    tallies = [fuzz_tally(fuzzed)] if fuzzed else []
    if len(fuzzed) < len(results.parts or [results.run]):
        tallies.append(tally(results.cases))
    if results.problems:
        tallies.insert(0, f"{counted(len(results.problems), 'problem')} with the run")
    line = f"{verdict}: {'; '.join(tallies)}"
    if simulated := sum(case.simulated for case in results.cases):
        line += "; simulated" if simulated == len(results.cases) else f"; {simulated} simulated"
    line = "; ".join((line, *(spot.phrase for spot in blind_spots(results))))
    untuned = sum(any(spec.is_untuned for spec in case.all_specs) for case in results.cases)
    return f"{line}; {counted(untuned, 'case')} untuned" if untuned else line


def has_verified(results: Results) -> bool:
    """Tell whether any case compared something, and it held."""
    return any(case.outcome in ("pass", "flaky") for case in results.cases)


def against_the_base(results: Results) -> str:
    """Return a phrase such as `2 regressed, 1 fixed`, if a comparison was asked for."""
    removed = sum(len(record.removed) for record in results.baselines)
    parts = (news_tally(results.cases), f"{removed} removed" if removed else "")
    news = ", ".join(filter(None, parts))
    if news or not (results.baselines or results.run.baseline_options.baseline):
        return news
    if not was_compared(results):
        return "nothing compared"
    return "compared only in part" if blind_spots(results) else "no change"


def news_tally(cases: Iterable[CaseResult]) -> str:
    """Count the changes, as in `2 regressed, 1 fixed`. A red case counts only for its failure."""
    counts = Counter(
        word
        for case in cases
        for word in news_of(case)
        if case.outcome not in RED or word in ("newly failing", main_news(case))
    )
    return ", ".join(f"{counts[word]} {word}" for word in NEWS if counts[word])


def differences_of(results: Results) -> list[Difference] | None:
    """Return what differs from the base on any SKU, or None where that is not on record."""
    known = [base.differences for base in results.baselines if base.differences is not None]
    return list(dict.fromkeys(chain.from_iterable(known))) if known else None


def tally(cases: Iterable[CaseResult | CarriedCase]) -> str:
    counts = Counter(case.outcome for case in cases)
    return ", ".join(f"{counts[name]} {name}" for name in WORST_FIRST if counts[name]) or "no cases"


def fuzz_tally(runs: Sequence[FuzzRun]) -> str:
    """Return a phrase such as `400 programs, 3 causes (2 new)`."""
    text = counted(sum(run.programs for run in runs), "program")
    if unjudged := sum(run.unjudged for run in runs):
        text += f" ({unjudged:,} with no verdict)"
    if wrong_on_base := sum(run.wrong_on_base for run in runs):
        text += f", {wrong_on_base:,} wrong on the base too"
    known = {cause.id: cause.known for run in runs for cause in run.causes}
    return f"{text}, {counted(len(known), 'cause')} ({len(known) - sum(known.values())} new)"


def news_of(case: CaseResult) -> list[str]:
    """Say how the case differs from its baseline, in words from NEWS, worst first."""
    if not case.versus:
        return []
    words: set[str | None] = {
        case.versus.transition,
        *(change.verdict for change in case.versus.changes),
    }
    words.add("matchers stopped" if case.versus.stopped_matchers else None)
    return [word for word in NEWS if word in words]


def main_news(case: CaseResult) -> str | None:
    """Return the one word that best says how it changed: `regressed` before `newly failing`."""
    news = news_of(case)
    return (
        "regressed"
        if case.cause == "regression" and "regressed" in news
        else next(iter(news), None)
    )


def changes_of(case: CaseResult) -> list[Change]:
    """Return the case's changes against the baseline, without the metrics that are unchanged."""
    return [change for change in case.changes if change.verdict != "unchanged"]


def is_in_reason(case: CaseResult, change: Change) -> bool:
    return case.cause == "regression" and change.verdict == "regressed"


def remarks(case: CaseResult, but: Collection[str] = ()) -> list[str]:
    """List the case's changes and warnings, less the metrics in `but` and what its reason says."""
    notes = [
        f"{change.verdict}: {change.summary}"
        for change in changes_of(case)
        if change.metric not in but and not is_in_reason(case, change)
    ]
    if case.versus and case.versus.stopped_matchers:
        notes.append(f"stopped firing: {', '.join(case.versus.stopped_matchers)}")
    return notes + [f"warning: {warning}" for warning in case.warnings]


def worst_first(cases: Iterable[CaseResult]) -> list[CaseResult]:
    """Sort red cases first, then those with news or warnings. Larger changes come first."""
    return sorted(cases, key=_rank)


def _rank(case: CaseResult) -> tuple[int, int, int, float]:
    outcome = WORST_FIRST.index(case.outcome)
    news = main_news(case)
    newsworthiness = NEWS.index(news) if news else len(NEWS)
    size = max((abs(change.share or 0) for change in changes_of(case)), default=0) if news else 0
    if case.outcome in (*RED, "flaky"):
        return 0, outcome, newsworthiness, -size
    return 1 if news or case.warnings else 2, newsworthiness, outcome, -size


def spec_phrase(spec: SpecRecord) -> str:
    return f"{PurePosixPath(spec.file).name if spec.file else 'untuned'} ({spec.why})"


def matchers_phrase(spec: SpecRecord) -> str:
    fired = ", ".join(f"{name} x{count}" for name, count in spec.matched.items())
    return f"fired: {fired or 'none'}"


def carried_phrase(carried: Carried) -> str:
    """Describe a SKU that did not run. It quotes no stored text, so it needs no escaping."""
    age = "of unknown age"
    if carried.age_seconds is not None:
        units = ((86400, "day"), (3600, "hour"), (60, "minute"))
        size, unit = next((pair for pair in units if carried.age_seconds >= pair[0]), units[-1])
        age = f"{counted(int(max(0, carried.age_seconds) // size), unit)} old"
    return f"did not run; carried forward, {age}, and not counted"


class MetricWording(NamedTuple):
    name: str
    rise: str
    fall: str
    show: Callable[[float], str] = "{:.4g}".format
    is_count: bool = False  # its change is a difference, and not a share


def _milliseconds(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 1000 else f"{time:.4g} ms"


def tolerance_used(share: float) -> str:
    """Return a figure such as `14%` or `4,000x`, for a column that says what it is of."""
    if share >= 10:
        return f"{share:,.0f}x" if share < 1e6 else "far over"
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def _share_of_tolerance(share: float) -> str:
    if share >= 10:
        return f"{share:,.0f} times the tolerance" if share < 1e6 else "far beyond the tolerance"
    return f"{tolerance_used(share)} of tolerance"


def share_of_work(share: float) -> str:
    """Round a spec's coverage, but never to all of the work or none of it."""
    shown = min(max(share, 0.01), 0.99) if 0 < share < 1 else share
    return f"{shown:.0%} of the estimated work"


def _counted(name: str, things: str) -> MetricWording:
    return MetricWording(name, f"more {things}", f"fewer {things}", "{:.0f}".format, is_count=True)


_MEASURES = {
    "time_ms": MetricWording("time", "slower", "faster", _milliseconds),
    "dispatch_count": _counted("dispatch count", "dispatches"),
    "spills": _counted("spill count", "register spills"),
    "matrix_instructions": _counted("matrix instruction count", "matrix instructions"),
    "module_bytes": MetricWording(
        "module size", "a larger module", "a smaller module", format_bytes
    ),
    "peak_memory_bytes": MetricWording(
        "peak memory", "more device memory", "less device memory", format_bytes
    ),
    "tolerance_used": MetricWording(
        "numeric error", "more numeric error", "less numeric error", _share_of_tolerance
    ),
    "max_error": MetricWording("largest error", "a larger error", "a smaller error"),
    "spec_coverage": MetricWording(
        "spec coverage",
        "more spec coverage",
        "less spec coverage",
        share_of_work,
    ),
    "cosine": MetricWording("cosine", "a higher cosine", "a lower cosine", "{:.8g}".format),
    "psnr": MetricWording("PSNR", "a higher PSNR", "a lower PSNR", "{:.1f} dB".format),
    "wrong_share": MetricWording(
        "share wrong", "more wrong elements", "fewer wrong elements", "{:.3%}".format
    ),
    "top_k": MetricWording(
        "top-k agreement", "more top-k agreement", "less top-k agreement", "{:.1%}".format
    ),
    "compile_seconds": MetricWording(
        "compile time", "slower to compile", "faster to compile", "{:.1f} s".format
    ),
    "compile_cpu_seconds": MetricWording(
        "compile time", "slower to compile", "faster to compile", "{:.1f} CPU s".format
    ),
}
_OF_QUALITY = ("cosine", "psnr", "wrong_share", "top_k")  # a share of these would mean nothing
_OF_A_MATCHER = MetricWording("matcher", "", "a spec's matcher no longer fires", is_count=True)
_OTHER = MetricWording("a metric", "a metric rose", "a metric fell")


def measure_of(metric: str) -> MetricWording:
    """Return the words for a metric. They are always ours, so they need no escaping."""
    return _OF_A_MATCHER if metric.startswith(MATCHER) else _MEASURES.get(metric, _OTHER)


def named_amount(metric: str, value: float) -> tuple[str, str]:
    """Return a metric's name and value as a reader would say them."""
    if (measure := measure_of(metric)) is not _OTHER:
        return measure.name, measure.show(value)
    if metric.endswith("_bytes"):
        return metric, format_bytes(value)
    return metric, f"{value:,.0f}" if abs(value) >= 1000 else measure.show(value)


def change_title(change: Change) -> str:
    measure = measure_of(change.metric)
    return measure.rise if change.head > change.base else measure.fall


def change_figures(change: Change) -> str:
    """Return figures such as `1 → 2`, or `1.2 ms → 1.5 ms, +25.0%`."""
    measure = measure_of(change.metric)
    if measure is _OF_A_MATCHER:
        return change.metric.removeprefix(MATCHER)
    name = f"{change.metric} " if measure is _OTHER else ""
    share = (
        ""
        if measure.is_count or change.metric in _OF_QUALITY or change.share is None
        else f", {change.share:+.1%}"
    )
    return f"{name}{measure.show(change.base)} → {measure.show(change.head)}{share}"
