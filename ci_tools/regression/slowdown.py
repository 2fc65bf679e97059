"""Decides whether a time changed. It asks for more samples, and knows nothing of their source."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median

from ci_tools.model.changes import Change, ChangeVerdict, Method
from ci_tools.model.results import Sample
from ci_tools.regression.statistics import (
    mann_whitney,
    noisy_steps,
    paired_shift,
    robust_sigma,
    run_to_run_sigma,
    signed_rank,
)
from ci_tools.util.text import counted

METRIC = "time_ms"
ALPHA = 0.01
FEWEST_SAMPLES = 5  # a side; with fewer, Mann-Whitney cannot reach ALPHA
FEWEST_RUNS = 10
_SIGMAS = 5
# One earlier run cannot show how far times drift from job to job, so this much is put down to it.
CPU_DRIFT, GPU_DRIFT = 0.30, 0.10

# The numbers of rounds at which the evidence is weighed. The first can only rule a slowdown out.
LOOKS = (5, 10, 15, 20, 40, 80)
# Each later look makes two tests. They share ALPHA, so that it bounds the error of all together.
_LOOK_ALPHA = ALPHA / (2 * len(LOOKS[1:]))
_BOUND_ALPHA = 0.035  # five pairs are enough for a bound
_HOPEFUL_ROUNDS = 20  # from here on, it stops if the rest would hardly settle the matter
_MOST_SECONDS = 120.0
_NOT_REPEATED = "it did not hold when measured again"

Pair = tuple[Sample, Sample]  # base and head, from one round


@dataclass(frozen=True)
class Recorded:
    """The times of earlier runs on a like machine."""

    samples: tuple[float, ...]  # of the latest
    medians: tuple[float, ...]  # of each, oldest first
    drift: float


class _Series:
    """One kind of time, of both sides in each round."""

    def __init__(self, name: str, times: Sequence[tuple[float, float]]) -> None:
        self.name, self.times = name, times
        self.logs = [math.log(head / base) for base, head in times]
        self.shift = paired_shift(self.logs, _BOUND_ALPHA)
        self.margin = (self.shift.high - self.shift.low) / 2

    @property
    def halves(self) -> list[float]:
        """Return what the earlier and the later rounds show, which are of different processes."""
        middle = len(self.logs) // 2
        return [median(half) for half in (self.logs[:middle], self.logs[middle:]) if half]

    @property
    def p_value(self) -> float:
        """Return Wilcoxon's, for a change in the direction of the estimate."""
        return signed_rank([math.copysign(1, self.shift.estimate) * value for value in self.logs])


def interleaved(
    rounds: Iterator[Pair], min_effect: float, fewest: int = 1, most: int = LOOKS[-1]
) -> list[Pair]:
    """Take rounds until they settle the matter, or more of them are not worth their time."""
    least, deadline = math.log1p(min_effect), time.monotonic() + _MOST_SECONDS
    pairs: list[Pair] = []
    for count in sorted({max(min(look, most), fewest) for look in LOOKS}):
        pairs += islice(rounds, count - len(pairs))
        verdict, series = _weigh(pairs, min_effect)
        is_hopeless = (
            count >= _HOPEFUL_ROUNDS
            and abs(series.shift.estimate) < least / 2
            and series.margin * math.sqrt(count / most) > least
        )
        is_late = count > LOOKS[0] and time.monotonic() > deadline
        if verdict != "inconclusive" or is_hopeless or is_late:
            break
    return pairs


def paired(pairs: Sequence[Pair], min_effect: float, where: str = "") -> Change:
    """Judge the rounds in which base and head took turns. `where` says in which processes."""
    verdict, series = _weigh(pairs, min_effect)
    base, head = zip(*series.times, strict=True)
    # To fail, an estimate must pass both the minimum effect and the noise, whatever its own error.
    margin = series.margin
    detectable = math.expm1(margin + max(math.log1p(min_effect), 1.5 * margin))
    turns = f"in turns in {where}" if where else "in turns"
    # Either side's own median wanders with the machine's load. The paired ratio does not.
    return time_change(
        verdict,
        "interleaved",
        (median(head) / math.exp(series.shift.estimate), median(head)),
        f"the {series.name} of {counted(len(pairs), 'round')}, {turns}",
        detectable=detectable if math.isfinite(detectable) else None,
        p_value=series.p_value,
        samples=(base, head),
        min_effect=min_effect,
    )


def _weigh(pairs: Sequence[Pair], min_effect: float) -> tuple[ChangeVerdict, _Series]:
    """Return the verdict, and the series that it rests on.

    Other work can only add to a call's time, so the fastest calls say most on a busy machine. But
    they would hide a wait that only some calls have, so the typical calls are tested too.
    """
    least = math.log1p(min_effect)
    fastest = _Series("fastest calls", [(base.fastest_ms, head.fastest_ms) for base, head in pairs])
    typical = _Series("typical calls", [(base.ms, head.ms) for base, head in pairs])
    for series in (fastest, typical):
        # Each half is noisier than the whole, so it need show only half of the minimum effect.
        is_large = series.shift.estimate > least and min(series.halves) > least / 2
        if is_large and series.p_value <= _LOOK_ALPHA:
            return "regressed", series
    if typical.shift.low > 0 and typical.shift.estimate > least:
        return "inconclusive", typical
    if fastest.shift.estimate < -least:
        return "improved" if fastest.p_value <= _LOOK_ALPHA else "inconclusive", fastest
    return "unchanged" if fastest.shift.high <= least else "inconclusive", fastest


def is_faster(pairs: Sequence[Pair]) -> bool:
    """Decide whether a tuning candidate that led a search still beats the base when timed afresh.

    Where the rounds are too few for a bound, the search's finding stands.
    """
    if len(pairs) < FEWEST_SAMPLES:
        return True
    verdict, series = _weigh(pairs, 0)
    return verdict != "regressed" and series.shift.high < 0


def may_be_slower(change: Change) -> bool:
    """Tell whether head is slower, with no benefit of the doubt where noise leaves it open."""
    assert change.min_effect is not None
    return change.verdict == "regressed" or change.head > change.base * (1 + change.min_effect)


def against_record(
    recorded: Recorded,
    head: Sequence[float],
    min_effect: float,
    measure_again: Callable[[], Sequence[float]] | None,
) -> Change:
    """Judge head's times against recorded ones.

    Where nothing can be measured again, every one of head's samples must show the change.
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
            note = _NOT_REPEATED if measure_again else "not every sample shows it"
    is_slower = median(head) > level
    p_value = (
        mann_whitney(head, recorded.samples) if is_slower else mann_whitney(recorded.samples, head)
    )
    enough = len(head) >= FEWEST_SAMPLES and (
        method == "history" or len(recorded.samples) >= FEWEST_SAMPLES
    )
    if verdict == "inconclusive" and not enough:
        note = note or f"a noise test needs {FEWEST_SAMPLES} samples a side"
    if method == "history":
        evidence = f"{len(head)} samples against {len(recorded.medians)} earlier runs"
    else:
        evidence = f"{len(head)} samples against {len(recorded.samples)} recorded"
    return time_change(
        verdict,
        method,
        (level, median(head)),
        evidence,
        detectable=threshold if enough else None,
        p_value=p_value if method == "recorded" else None,
        samples=(recorded.samples, head),
        note=note,
        min_effect=min_effect,
    )


def identical(base: Sequence[float], head: Sequence[float]) -> Change:
    """Return the verdict on identical code. `head` is empty for a case that was not run."""
    times = median(base), median(head or base)
    evidence = "the module, runtime and inputs are identical"
    return time_change("unchanged", "identical", times, evidence, samples=(base, head))


def time_change(
    verdict: ChangeVerdict,
    method: Method,
    times: tuple[float, float],
    evidence: str,
    *,
    detectable: float | None = None,
    p_value: float | None = None,
    samples: tuple[Sequence[float], Sequence[float]] = ((), ()),
    note: str = "",
    min_effect: float | None = None,
) -> Change:
    """Build the change of a time, with a summary that gives its evidence."""
    base, head = times
    seen = f"a slowdown of {detectable:.1%} would show" if detectable else ""
    evidence = "; ".join(filter(None, [evidence, note, seen]))
    facts, lead = evidence, f"is {verdict}:"
    if verdict in ("regressed", "improved"):
        lead = "rose" if head > base else "fell"
        facts += "" if p_value is None else f"; p={p_value:.1g}"
    numbers = f"from {base:.4g} to {head:.4g}, {head / base - 1:+.1%}"
    summary = f"{METRIC} {lead} {numbers} ({facts})"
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
        evidence=evidence,
        min_effect=min_effect,
    )


def _expectation(
    recorded: Recorded, head: Sequence[float], min_effect: float
) -> tuple[float, float]:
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
