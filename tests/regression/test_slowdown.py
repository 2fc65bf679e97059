"""The decision on a time, fed with seeded noise. benchmarks/noise.py feeds it real processes."""

import random
from collections import Counter
from itertools import chain, cycle, islice

import pytest

from ci_tools.model.results import Sample
from ci_tools.regression.slowdown import Recorded, against_record, interleaved, is_faster, paired


def machine(seed, factor, sigma, slot=1.0):
    """Rounds on a machine whose speed wanders far more than any change does.

    Whichever side is loaded first is slower by `slot`.
    """
    source = random.Random(seed)
    while True:
        slots = source.sample([slot, 1], 2)
        for first, second in (slots, slots[::-1]):
            load = source.lognormvariate(0, 0.5)
            times = [
                load * scale * source.lognormvariate(0, sigma) for scale in (first, second * factor)
            ]
            yield tuple(Sample(ms * (1 + source.expovariate(10)), ms) for ms in times)


def judged(rounds, min_effect=0.05):
    return paired(interleaved(rounds, min_effect), min_effect)


def verdicts(factor, sigma, trials, min_effect=0.05, slot=1.0):
    return Counter(
        judged(machine(seed, factor, sigma, slot), min_effect).verdict for seed in range(trials)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("sigma", "slot"), [(0.1, 1), (0.001, 1.1)])
def test_noise_and_the_order_of_loading_hardly_ever_fail_however_often_it_looks(sigma, slot):
    # With no minimum effect, only the test itself keeps to 1%. The rest is room for chance.
    assert verdicts(1.0, sigma, 300, min_effect=0, slot=slot)["regressed"] <= 6


@pytest.mark.parametrize(("factor", "sigma"), [(1.1, 0.03), (1.2, 0.15)])
def test_a_slowdown_is_caught(factor, sigma):
    assert verdicts(factor, sigma, 100)["regressed"] >= 95


def test_a_certain_change_below_the_minimum_effect_passes():
    assert verdicts(1.02, 0.001, 5) == {"unchanged": 5}
    assert verdicts(1.02, 0.001, 5, min_effect=0.01) == {"regressed": 5}


@pytest.mark.parametrize(("factor", "rounds"), [(1, 5), (1.2, 10)])
def test_a_quiet_machine_stops_at_the_first_look_that_can_tell(factor, rounds):
    assert len(judged(machine(1, factor, 0.005)).head_samples) == rounds


def test_an_improvement_is_reported_with_its_size():
    change = judged(machine(1, 0.5, 0.01))
    assert (change.verdict, change.share) == ("improved", pytest.approx(-0.5, abs=0.01))


def test_a_slowdown_that_one_process_alone_shows_does_not_fail():
    times = chain([2] * 5, cycle([1.01, 1.02, 1.03]))
    assert judged((Sample(1, 1), Sample(ms, ms)) for ms in times).verdict == "unchanged"


@pytest.mark.parametrize("fastest", [1.0, 0.8])
def test_a_wait_that_only_some_calls_have_fails(fastest):
    rounds = ((base, head._replace(ms=2 * head.ms)) for base, head in machine(1, fastest, 0.01))
    change = judged(rounds)
    assert (change.verdict, "typical calls" in change.evidence) == ("regressed", True)


@pytest.mark.parametrize("sigma", [0.005, 0.05, 0.5])
def test_the_slowdown_that_a_verdict_says_would_show_does(sigma):
    changes = [judged(machine(seed, 1, sigma)) for seed in range(30)]
    again = [judged(machine(99 + at, 1 + it.detectable, sigma)) for at, it in enumerate(changes)]
    assert sum(change.verdict == "regressed" for change in again) >= 24
    assert f"a slowdown of {changes[0].detectable:.1%} would show" in changes[0].summary


@pytest.mark.parametrize(("factor", "wins"), [(0.9, True), (1.0, False), (1.1, False)])
def test_a_tuning_candidate_must_be_faster_beyond_the_noise(factor, wins):
    assert is_faster(list(islice(machine(1, factor, 0.02), 10))) == wins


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
    assert "needs 5 samples" in change.summary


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
