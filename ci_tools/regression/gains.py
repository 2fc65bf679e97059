"""Explains the largest gains of an upgrade, as a run explains its regressions."""

from msgspec.structs import replace

from ci_tools.model.results import CaseResult, Results
from ci_tools.regression.live import LiveComparison

_MOST_EXPLAINED = 3  # each costs two compiles of every dispatch


class ComparisonWithGains(LiveComparison):
    """Also times the dispatches of the cases that another version of IREE has made faster."""

    def conclude(self, results: Results) -> Results:
        results = super().conclude(results)
        if not any(base.upgrade for base in results.baselines):
            return results
        faster = [case for case in results.cases if _saving(case) and case.id in self._heads]
        faster.sort(key=_saving, reverse=True)
        explained = {case.id: self._explained(case) for case in faster[:_MOST_EXPLAINED]}
        return replace(results, cases=tuple(explained.get(case.id, case) for case in results.cases))


def _saving(case: CaseResult) -> float:
    """Return the milliseconds that it has gained, unless its dispatches have been timed already."""
    time = (
        case.versus.change("time_ms") if case.versus and not case.versus.base_fingerprint else None
    )
    return time.base - time.head if time and time.verdict == "improved" else 0
