"""Where the comparison with the base saw too little to say that nothing changed."""

from collections.abc import Iterable
from dataclasses import dataclass

from ci_tools.model.changes import Change
from ci_tools.model.results import CaseResult, Results
from ci_tools.util.text import counted


@dataclass(frozen=True)
class BlindSpot:
    phrase: str  # only our own words and numbers, so it needs no escaping
    cases: tuple[CaseResult, ...] = ()

    @property
    def title(self) -> str:
        return self.phrase[:1].upper() + self.phrase[1:]


def was_compared(results: Results) -> bool:
    return any(map(_has_base, results.cases))


def blind_spots(results: Results) -> list[BlindSpot]:
    """Return what the comparison could not see, or nothing when none was asked for."""
    options = results.run.baseline_options
    if not (results.baselines or options.baseline):
        return []
    judged = [case for case in results.cases if case.outcome not in ("error", "skip")]
    if judged and not was_compared(results):
        return [BlindSpot("not compared with the base")]
    # A case that the base does not have is new, and there is nothing to have missed.
    known = [case for case in judged if not (case.versus and case.versus.transition == "added")]
    alone = [case for case in known if not _has_base(case)]
    unsure = [
        case for case in known if (time := time_change(case)) and time.verdict == "inconclusive"
    ]
    effects = [time.min_effect or options.least_share for time in map(time_change, unsure) if time]
    least = f"{min(effects, default=0) * 100:.3g}%"
    found = (
        ("{} not compared with the base", alone),
        ("time not compared in {}", without_base_time(known)),
        (f"inconclusive on a {least} slowdown in {{}}", unsure),
    )
    return [
        # A SKU with no base has a notice that says so, which serves better than its cases' names.
        BlindSpot(
            phrase.format(counted(len(cases), "case")), tuple(case for case in cases if case.versus)
        )
        for phrase, cases in found
        if cases
    ]


def without_base_time(cases: Iterable[CaseResult]) -> list[CaseResult]:
    """Return the cases that were timed here, and that the baseline has with no time."""
    return [case for case in cases if case.timing and _has_base(case) and not time_change(case)]


def time_change(case: CaseResult) -> Change | None:
    return case.versus.change("time_ms") if case.versus else None


def _has_base(case: CaseResult) -> bool:
    return bool(case.versus and case.versus.base_outcome not in (None, "error"))
