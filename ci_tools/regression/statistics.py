"""Rank tests, robust estimates and change points. None assumes normality."""

import math
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from statistics import NormalDist, median

from ci_tools.model.changes import LevelShift

_MOST_EXACT = 60  # samples; beyond that the normal approximation is as good
_NORMAL = NormalDist()

_SHORTEST_LEVEL = 3  # runs; fewer are outliers
_STEP_COST_IN_SIGMAS = 2.5  # times the logarithm of the length
_FEWEST_AT_AN_END = 5
_CREEP_ALPHA = 0.01


@dataclass(frozen=True)
class Interval:
    low: float
    estimate: float
    high: float


def robust_sigma(values: Sequence[float]) -> float:
    """Return the median absolute deviation, scaled to the standard deviation of normal data."""
    middle = median(values)
    return median(abs(value - middle) for value in values) / _NORMAL.inv_cdf(0.75)


def mann_whitney(larger: Sequence[float], smaller: Sequence[float]) -> float:
    """Return the one-sided p-value for `larger` exceeding `smaller`.

    It is exact for few samples without ties.
    """
    m, n = len(larger), len(smaller)
    ranks, ties = _ranks([*larger, *smaller])
    wins = sum(ranks[:m]) - m * (m + 1) / 2
    if not ties and m + n <= _MOST_EXACT:
        return _rank_sum_tails(m, n)[round(wins)]
    variance = m * n / 12 * (m + n + 1 - ties / ((m + n) * (m + n - 1)))
    return _upper_tail(wins - m * n / 2 - 0.5, variance)


def signed_rank(differences: Sequence[float]) -> float:
    """Return Wilcoxon's one-sided p-value for the nonzero paired differences being positive."""
    signed = [value for value in differences if value]
    n = len(signed)
    ranks, ties = _ranks([abs(value) for value in signed])
    total = sum(rank for rank, value in zip(ranks, signed, strict=True) if value > 0)
    if not ties and n <= _MOST_EXACT:
        return _signed_rank_tails(n)[round(total)]
    variance = n * (n + 1) * (2 * n + 1) / 24 - ties / 48
    return _upper_tail(total - n * (n + 1) / 4 - 0.5, variance)


def paired_shift(differences: Sequence[float], alpha: float) -> Interval:
    """Return the Hodges-Lehmann estimate, with bounds that each err at most `alpha` of the time."""
    means = sorted((a + b) / 2 for index, a in enumerate(differences) for b in differences[index:])
    n = len(differences)
    if n <= _MOST_EXACT:  # by symmetry the reversed upper tails are the lower ones, which ascend
        outside = bisect_right(_signed_rank_tails(n)[::-1], alpha)
    else:
        sigma = math.sqrt(n * (n + 1) * (2 * n + 1) / 24)
        outside = math.floor(len(means) / 2 + 0.5 + sigma * _NORMAL.inv_cdf(alpha))
    if not outside:
        return Interval(-math.inf, median(means), math.inf)
    return Interval(means[outside - 1], median(means), means[-outside])


def exact_steps(values: Sequence[float]) -> list[LevelShift]:
    """Return every change in a series that has no noise, such as a count."""
    return [
        LevelShift(index, before, after)
        for index, (before, after) in enumerate(pairwise(values), 1)
        if before != after
    ]


def noisy_steps(values: Sequence[float], min_effect: float) -> list[LevelShift]:
    """Fit constant levels to positive values by least absolute error, with a cost per step."""
    if len(values) < 2 * _SHORTEST_LEVEL or max(values) <= min(values) * (1 + min_effect):
        return []
    logs = [math.log(value) for value in values]
    least = math.log1p(min_effect)
    cost = max(_STEP_COST_IN_SIGMAS * run_to_run_sigma(logs) * math.log(len(logs)), least, 1e-9)
    edges = _best_edges(logs, cost)
    while len(edges) > 2:
        levels = [median(logs[start:end]) for start, end in pairwise(edges)]
        size, index = min((abs(b - a), index) for index, (a, b) in enumerate(pairwise(levels), 1))
        if size > least:
            break
        del edges[index]
    levels = [median(values[start:end]) for start, end in pairwise(edges)]
    return [
        LevelShift(edge, *pair) for edge, pair in zip(edges[1:-1], pairwise(levels), strict=True)
    ]


def creep(values: Sequence[float], min_effect: float) -> tuple[float, float] | None:
    """Return the first and the last level, if the series has risen, however gradually."""
    width = max(_FEWEST_AT_AN_END, len(values) // 5)
    if len(values) < 2 * width:
        return None
    first, last = values[:width], values[-width:]
    risen = median(last) > median(first) * (1 + min_effect)
    if risen and mann_whitney(last, first) <= _CREEP_ALPHA:
        return median(first), median(last)
    return None


def run_to_run_sigma(values: Sequence[float]) -> float:
    """Estimate the noise from neighbours, so that steps and slopes do not count as noise."""
    return robust_sigma([b - a for a, b in pairwise(values)]) / math.sqrt(2)


def _best_edges(values: Sequence[float], step_cost: float) -> list[int]:
    """Return where each level starts, then the length. Dynamic programming finds the best fit."""
    best: dict[int, tuple[float, list[int]]] = {0: (0.0, [0])}
    for end in range(_SHORTEST_LEVEL, len(values) + 1):
        level: list[float] = []
        options = []
        for start in reversed(range(end)):
            insort(level, values[start])
            if len(level) >= _SHORTEST_LEVEL and start in best:
                half = len(level) // 2
                error = sum(level[-half:]) - sum(level[:half])
                options.append((best[start][0] + error + step_cost, start))
        total, start = min(options)
        best[end] = (total, [*best[start][1], end])
    return best[len(values)][1]


def _ranks(values: Sequence[float]) -> tuple[list[float], int]:
    """Return ranks from 1, shared among equals, and the sum of t^3 - t over groups of t equals."""
    rank_of, below, ties = {}, 0, 0
    for value, count in sorted(Counter(values).items()):
        rank_of[value] = below + (count + 1) / 2
        below += count
        ties += count**3 - count
    return [rank_of[value] for value in values], ties


def _upper_tail(excess: float, variance: float) -> float:
    return math.erfc(excess / math.sqrt(2 * variance)) / 2 if variance > 0 else 1.0


def _tails(ways: list[int]) -> list[float]:
    total = sum(ways)
    return [count / total for count in accumulate(reversed(ways))][::-1]


@cache
def _signed_rank_tails(n: int) -> list[float]:
    """Return P(W >= w) for each w, from the coefficients of the product of (1 + q^rank)."""
    ways = [1]
    for rank in range(1, n + 1):
        padding = [0] * rank
        ways = [a + b for a, b in zip(ways + padding, padding + ways, strict=True)]
    return _tails(ways)


@cache
def _rank_sum_tails(m: int, n: int) -> list[float]:
    """Return P(U >= u) for each u, from the coefficients of the Gaussian binomial."""
    ways = [1] + [0] * (m * n)
    for index in range(1, m + 1):
        for wins in range(m * n, n + index - 1, -1):
            ways[wins] -= ways[wins - n - index]
        for wins in range(index, m * n + 1):
            ways[wins] += ways[wins - index]
    return _tails(ways)
