"""Our statistics against SciPy's, and step detection on series whose truth is known."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ci_tools.regression.statistics import (
    creep,
    exact_steps,
    mann_whitney,
    noisy_steps,
    paired_shift,
    robust_sigma,
    signed_rank,
)


def draw(seed, count, shift=0.0):
    source = random.Random(seed)
    return [source.gauss(shift, 1) for _ in range(count)]


@pytest.mark.parametrize("sizes", [(1, 1), (3, 10), (5, 5), (7, 4), (25, 30), (50, 40)])
@pytest.mark.parametrize("shift", [-1, 0, 0.5, 9])
def test_mann_whitney_agrees_with_scipy(sizes, shift):
    a, b = draw(1, sizes[0], shift), draw(2, sizes[1])
    method = "exact" if sum(sizes) <= 60 else "asymptotic"
    expected = stats.mannwhitneyu(a, b, alternative="greater", method=method).pvalue
    assert mann_whitney(a, b) == pytest.approx(expected, rel=1e-9)


few_values = st.lists(st.integers(-4, 4), min_size=6, max_size=20)


@given(few_values, few_values)
def test_mann_whitney_with_ties_agrees_with_scipy(a, b):
    expected = stats.mannwhitneyu(a, b, alternative="greater", method="asymptotic").pvalue
    assert mann_whitney(a, b) == pytest.approx(expected if len({*a, *b}) > 1 else 1.0)


@pytest.mark.parametrize("count", [1, 5, 8, 26, 50, 100])
@pytest.mark.parametrize("shift", [-1, 0, 0.5, 9])
def test_signed_rank_agrees_with_scipy(count, shift):
    values = draw(count, count, shift)
    method = "exact" if count <= 60 else "asymptotic"
    expected = stats.wilcoxon(values, alternative="greater", method=method, correction=True).pvalue
    assert signed_rank(values) == pytest.approx(expected, rel=1e-6)


@given(few_values)
def test_signed_rank_with_ties_and_zeros_agrees_with_scipy(values):
    values = [*values, 2, 2]
    expected = stats.wilcoxon(values, alternative="greater", method="asymptotic", correction=True)
    assert signed_rank(values) == pytest.approx(expected.pvalue)


def test_no_difference_is_no_evidence():
    assert signed_rank([0.0] * 9) == 1.0


@pytest.mark.parametrize("count", [5, 12, 36, 100])
def test_the_bounds_of_a_shift_are_where_scipys_test_turns(count):
    values = draw(7, count, 0.3)
    shift = paired_shift(values, 0.035)
    method = "exact" if count <= 60 else "asymptotic"

    def p(level, side):
        moved = [value - level for value in values]
        return stats.wilcoxon(moved, alternative=side, method=method, correction=True).pvalue

    assert p(shift.low - 1e-9, "greater") <= 0.035 < p(shift.low + 1e-9, "greater")
    assert p(shift.high + 1e-9, "less") <= 0.035 < p(shift.high - 1e-9, "less")
    assert shift.low < shift.estimate < shift.high


def test_robust_sigma_agrees_with_scipy():
    values = [*draw(3, 40), 1000]
    assert robust_sigma(values) == pytest.approx(stats.median_abs_deviation(values, scale="normal"))


def noisy(levels, seed, sigma=0.02):
    return [
        level * (1 + sigma * noise)
        for level, noise in zip(levels, draw(seed, len(levels)), strict=True)
    ]


def test_steps_are_found_where_they_are_even_when_undone():
    values = noisy([10] * 12 + [12] * 8 + [10] * 10, seed=1)
    up, down = noisy_steps(values, 0.05)
    assert (up.index, down.index) == (12, 20)
    assert (up.before, up.after) == pytest.approx((10, 12), rel=0.03)


@pytest.mark.parametrize("sigma", [0.01, 0.1])
def test_noise_and_outliers_are_rarely_steps(sigma):
    series = [noisy([10] * 14 + [30] + [10] * 15, seed, sigma) for seed in range(200)]
    assert sum(bool(noisy_steps(values, 0.05)) for values in series) <= 2


def test_creep_is_found_although_no_run_differs_from_the_last():
    values = noisy([10 * 1.003**run for run in range(30)], seed=2, sigma=0.005)
    before, after = creep(values, 0.05)
    assert after / before == pytest.approx(1.075, abs=0.015)
    assert creep(values[::-1], 0.05) is None
    assert creep(noisy([10] * 30, seed=2), 0.05) is None


def test_every_change_of_a_count_is_a_step():
    assert [(step.index, step.after) for step in exact_steps([3, 3, 4, 4, 3])] == [(2, 4), (4, 3)]
