"""The decision on a time, fed with seeded noise. benchmarks/noise.py feeds it real processes."""

import random
from collections import Counter

import pytest

from ci_tools.regression.slowdown import Recorded, against_record, interleaved


def machine(seed, factor, sigma):
    """Pairs from a machine whose speed wanders far more than any change does."""
    source = random.Random(seed)

    def pair():
        load = source.lognormvariate(0, 0.5)
        return tuple(load * scale * source.lognormvariate(0, sigma) for scale in (1, factor))

    return pair


def verdicts(factor, sigma, trials, min_effect=0.05):
    return Counter(
        interleaved(machine(seed, factor, sigma), min_effect).verdict for seed in range(trials)
    )


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.01, 0.1, 0.3])
def test_noise_alone_hardly_ever_fails(sigma):
    assert verdicts(1.0, sigma, 300)["regressed"] <= 1


@pytest.mark.parametrize(("factor", "sigma"), [(1.1, 0.03), (1.2, 0.15)])
def test_a_slowdown_is_caught(factor, sigma):
    assert verdicts(factor, sigma, 100)["regressed"] >= 95


def test_a_certain_change_below_the_minimum_effect_passes():
    assert verdicts(1.03, 0.001, 5) == {"unchanged": 5}
    assert verdicts(1.03, 0.001, 5, min_effect=0.02) == {"regressed": 5}


def test_a_quiet_machine_needs_five_pairs():
    assert len(interleaved(machine(1, 1.0, 0.005), 0.05).head_samples) == 5


def test_an_improvement_is_reported_with_its_size():
    change = interleaved(machine(1, 0.5, 0.01), 0.05)
    assert (change.verdict, change.share) == ("improved", pytest.approx(-0.5, abs=0.01))


def test_a_slowdown_that_does_not_hold_is_inconclusive():
    spell = iter([(1.0, 2.0 + index / 10) for index in range(8)])
    change = interleaved(lambda: next(spell, (1.0, 1.0)), 0.05)
    assert change.verdict == "inconclusive"
    assert "did not hold" in change.summary


def test_inconclusive_says_what_could_have_been_seen():
    change = interleaved(machine(3, 1.0, 0.5), 0.05)
    assert change.verdict == "inconclusive"
    assert f"smallest detectable change is {change.detectable:.0%}" in change.summary
    assert change.detectable > 0.2


def near(level, count=5):
    return tuple(level * (1 + index / 1000) for index in range(count))


ONE_RUN = Recorded(near(10), (10.02,), drift=0.3)


def test_one_recorded_run_cannot_rule_out_drift():
    change = against_record(ONE_RUN, near(12), 0.05, lambda: pytest.fail("measured again"))
    assert (change.verdict, change.detectable) == ("inconclusive", 0.3)


@pytest.mark.parametrize(("again", "verdict"), [(20, "regressed"), (10, "inconclusive")])
def test_a_slowdown_against_a_record_must_hold(again, verdict):
    assert against_record(ONE_RUN, near(20), 0.05, lambda: near(again)).verdict == verdict


def test_too_few_samples_prove_nothing():
    change = against_record(Recorded((10.0,), (10.0,), 0.3), (99.0,), 0.05, None)
    assert (change.verdict, change.detectable) == ("inconclusive", None)
    assert "needs 5 processes" in change.summary


@pytest.mark.parametrize(
    ("medians", "head", "verdict"),
    [
        (near(10, 12), 11, "regressed"),
        (near(10, 12), 10.2, "unchanged"),
        (near(10, 12), 9, "improved"),
        ((9, 11, 10, 8.5, 11.5, 10, 9.5, 10.5, 9, 11, 10), 12, "inconclusive"),
        (near(10, 20) + near(13, 5), 13, "unchanged"),
        (near(10, 20) + near(13, 1), 13, "inconclusive"),
    ],
)
def test_a_history_shows_how_much_runs_differ(medians, head, verdict):
    change = against_record(Recorded(near(medians[-1]), medians, 0.3), near(head), 0.05, None)
    assert (change.method, change.verdict) == ("history", verdict)
