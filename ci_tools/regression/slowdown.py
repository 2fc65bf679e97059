"""Decides whether a time changed. It asks for more samples, and knows nothing of their source."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from ci_tools.model.changes import BaselineOptions, Change, ChangeVerdict, Method
from ci_tools.regression.statistics import (
    mann_whitney,
    noisy_steps,
    paired_shift,
    robust_sigma,
    run_to_run_sigma,
    signed_rank,
)

METRIC = "time_ms"
ALPHA = 0.01
_LOOKS = (5, 8, 12, 18, 26, 36, 50, 70, 100)  # the pairs at which the evidence is weighed
FEWEST_SAMPLES = 5  # a side; with fewer, Mann-Whitney cannot reach ALPHA
FEWEST_RUNS = 10
_SIGMAS = 5
# One earlier run cannot show how far times drift from job to job, so this much is put down to it.
CPU_DRIFT, GPU_DRIFT = 0.30, 0.10

_BOUND_ALPHA = 0.035  # five pairs are enough for a bound
_ALWAYS_PAIRS = 8  # the first look that can reach ALPHA, however long it takes
_PATIENT_PAIRS = 12  # from here on, it stops when there is no sign of a change
_HOPEFUL_PAIRS = 36  # and from here on, unless it looks like a slowdown
_SECONDS_PER_SERIES = 120.0
_NOT_REPEATED = "it did not hold when measured again"

Pair = tuple[float, float]  # base and head, one process each


@dataclass(frozen=True)
class Recorded:
    """The times of earlier runs on a like machine."""

    samples: tuple[float, ...]  # of the latest
    medians: tuple[float, ...]  # of each, oldest first
    drift: float


def interleaved(measure_pair: Callable[[], Pair], min_effect: float, fewest: int = 1) -> Change:
    """Time base and head in turns. A change counts only if two separate series each show it."""
    verdict, pairs = _series(measure_pair, min_effect, fewest)
    note = ""
    if verdict in ("regressed", "improved"):
        again, more = _series(measure_pair, min_effect, 1)
        pairs += more
        if again != verdict:
            verdict, note = "inconclusive", _NOT_REPEATED
    logs = _log_ratios(pairs)
    shift = paired_shift(logs, _BOUND_ALPHA)
    base, head = zip(*pairs, strict=True)
    # Either side's own median wanders with the machine's load. The paired ratio does not.
    return time_change(
        verdict,
        "interleaved",
        (median(head) / math.exp(shift.estimate), median(head)),
        f"interleaved, {len(pairs)} processes a side",
        detectable=max(min_effect, math.expm1(shift.high - shift.low)),
        p_value=signed_rank([math.copysign(1, shift.estimate) * value for value in logs]),
        samples=(base, head),
        note=note,
    )


def against_record(
    recorded: Recorded,
    head: Sequence[float],
    min_effect: float,
    measure_again: Callable[[], Sequence[float]] | None,
) -> Change:
    """Judge head's times against recorded ones.

    Where nothing can be measured again, every one of head's processes must show the change.
    """
    method: Method = "history" if len(recorded.medians) >= FEWEST_RUNS else "recorded"
    level, threshold = _expectation(recorded, head, min_effect)
    verdict = _verdict_on(recorded, head, level, threshold, min_effect)
    note = ""
    if verdict in ("regressed", "improved"):
        if measure_again:
            more = measure_again()
            holds = _verdict_on(recorded, more, level, threshold, min_effect) == verdict
            head = [*head, *more]
        else:
            holds = min(head) > level * (1 + threshold) or max(head) < level / (1 + threshold)
        if not holds:
            verdict = "inconclusive"
            note = _NOT_REPEATED if measure_again else "not every process shows it"
    is_slower = median(head) > level
    p_value = (
        mann_whitney(head, recorded.samples) if is_slower else mann_whitney(recorded.samples, head)
    )
    enough = len(head) >= FEWEST_SAMPLES and (
        method == "history" or len(recorded.samples) >= FEWEST_SAMPLES
    )
    if verdict == "inconclusive" and not enough:
        note = note or f"a noise test needs {FEWEST_SAMPLES} processes a side"
    if method == "history":
        evidence = f"{len(head)} processes against {len(recorded.medians)} earlier runs"
    else:
        evidence = f"{len(head)} processes against {len(recorded.samples)} recorded"
    return time_change(
        verdict,
        method,
        (level, median(head)),
        evidence,
        detectable=threshold if enough else None,
        p_value=p_value if method == "recorded" else None,
        samples=(recorded.samples, head),
        note=note,
    )


def same_job(base: Sequence[float], head: Sequence[float]) -> Change:
    """Judge samples that one job took on one device, so that no drift lies between them."""
    recorded = Recorded(tuple(base), (median(base),), 0.0)
    return against_record(recorded, head, BaselineOptions().least_share, None)


def is_faster(base: Sequence[float], head: Sequence[float], *, in_turns: bool) -> bool:
    """Decide whether a tuning candidate that led a search still beats the base when timed afresh.

    Samples taken in turns also count as pairs: under noise, a gain that four in five of them show
    is enough. Where other samples are too few for a test, the search's finding stands.
    """
    if not (base and head) or same_job(base, head).verdict == "improved":
        return True
    if in_turns:
        return sum(new >= old for old, new in zip(base, head, strict=False)) <= len(head) // 5
    return min(len(base), len(head)) < FEWEST_SAMPLES


def may_be_slower(change: Change) -> bool:
    """Tell whether head is slower, with no benefit of the doubt where noise leaves it open."""
    assert change.base and change.head
    limit = change.base * (1 + BaselineOptions().least_share)
    return change.verdict == "regressed" or change.head > limit


def identical(base: Sequence[float], head: Sequence[float]) -> Change:
    """Return the verdict on identical code. `head` is empty for a case that was not run."""
    times = median(base), median(head or base)
    evidence = "the module, runtime and inputs are identical"
    return time_change("unchanged", "identical", times, evidence, samples=(base, head))


def time_change(
    verdict: ChangeVerdict,
    method: Method,
    times: Pair,
    evidence: str,
    *,
    detectable: float | None = None,
    p_value: float | None = None,
    samples: tuple[Sequence[float], Sequence[float]] = ((), ()),
    note: str = "",
) -> Change:
    """Build the change of a time, with a summary that gives its evidence."""
    base, head = times
    facts = [evidence, note]
    if verdict in ("regressed", "improved"):
        lead = "rose" if head > base else "fell"
        facts.append("" if p_value is None else f"p={p_value:.1g}")
    else:
        lead = f"is {verdict}:"
        facts.append(f"the smallest detectable change is {detectable:.0%}" if detectable else "")
    numbers = f"from {base:.4g} to {head:.4g}, {head / base - 1:+.1%}"
    summary = f"{METRIC} {lead} {numbers} ({'; '.join(filter(None, facts))})"
    base_samples, head_samples = map(tuple, samples)
    return Change(
        METRIC,
        verdict,
        base,
        head,
        summary,
        method,
        detectable,
        p_value,
        base_samples,
        head_samples,
        evidence=f"{evidence}; {note}" if note else evidence,
    )


def _series(
    measure_pair: Callable[[], Pair], min_effect: float, fewest: int
) -> tuple[ChangeVerdict, list[Pair]]:
    """Take pairs until they settle the matter, or more of them are not worth their time."""
    least = math.log1p(min_effect)
    deadline = time.monotonic() + _SECONDS_PER_SERIES
    pairs: list[Pair] = []
    for count in sorted({max(look, fewest) for look in _LOOKS}):
        pairs += [measure_pair() for _ in range(count - len(pairs))]
        logs = _log_ratios(pairs)
        shift = paired_shift(logs, _BOUND_ALPHA)
        if shift.estimate > least and signed_rank(logs) <= ALPHA:
            return "regressed", pairs
        if shift.estimate < -least and signed_rank([-value for value in logs]) <= ALPHA:
            return "improved", pairs
        if shift.high <= least and shift.estimate >= -least:
            return "unchanged", pairs
        no_sign_of_one = abs(shift.estimate) < least / 2 and shift.high < 2 * least
        if count >= _PATIENT_PAIRS and no_sign_of_one:
            break
        if count >= _HOPEFUL_PAIRS and shift.estimate <= least / 2:
            break
        if count >= _ALWAYS_PAIRS and time.monotonic() > deadline:
            break
    return "inconclusive", pairs


def _log_ratios(pairs: Sequence[Pair]) -> list[float]:
    return [math.log(head / base) for base, head in pairs]


def _expectation(recorded: Recorded, head: Sequence[float], min_effect: float) -> Pair:
    """Return the time to expect, and the share by which head must differ from it."""
    medians = recorded.medians
    if len(medians) >= FEWEST_RUNS:
        steps = noisy_steps(medians, min_effect)
        noise = _SIGMAS * run_to_run_sigma([math.log(value) for value in medians])
        return steps[-1].after if steps else median(medians), max(min_effect, math.expm1(noise))
    sigma = max(
        robust_sigma([math.log(sample) for sample in side]) for side in (recorded.samples, head)
    )
    return medians[-1], max(min_effect, recorded.drift, math.expm1(min(_SIGMAS * sigma, 5)))


def _verdict_on(
    recorded: Recorded, head: Sequence[float], level: float, threshold: float, min_effect: float
) -> ChangeVerdict:
    value, latest = median(head), recorded.medians[-1]
    has_history = len(recorded.medians) >= FEWEST_RUNS
    # The latest run counts too: a change that has only just landed is not head's doing.
    if value > max(level * (1 + threshold), latest * (1 + min_effect)):
        significant = has_history or mann_whitney(head, recorded.samples) <= ALPHA
        return "regressed" if significant else "inconclusive"
    if value < min(level / (1 + threshold), latest / (1 + min_effect)):
        significant = has_history or mann_whitney(recorded.samples, head) <= ALPHA
        return "improved" if significant else "inconclusive"
    close = abs(math.log(value / level)) <= math.log1p(min_effect)
    return "unchanged" if close and threshold <= min_effect else "inconclusive"
