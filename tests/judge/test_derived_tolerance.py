"""A derived tolerance lets rounding pass, and no fault that is local."""

import numpy as np
import pytest

from ci_tools.judge.compare import compare_within
from ci_tools.judge.tolerance import Noisy, allowance_for
from ci_tools.model.tensors.tensor import Tensor

RANDOM = np.random.default_rng(0)
EXACT = RANDOM.standard_normal((256, 128))


def with_noise(exact, scale):
    return exact + RANDOM.standard_normal(exact.shape) * scale


def passes(actual, exact, noisy, dtype="f32"):
    allowed = allowance_for(Tensor(exact, dtype), [Tensor(noisy, dtype)])
    stored = "float32" if dtype == "f32" else exact.dtype
    sides = (Tensor(side.astype(stored), dtype) for side in (actual, exact))
    return compare_within(*sides, allowed).passed


def test_twice_the_programs_own_noise_passes_and_four_times_does_not():
    assert passes(with_noise(EXACT, 0.02), EXACT, with_noise(EXACT, 0.01))
    assert not passes(with_noise(EXACT, 0.04), EXACT, with_noise(EXACT, 0.01))


@pytest.mark.parametrize("quiet", [np.s_[77], np.s_[:, 5]], ids=["row", "channel"])
def test_a_quiet_part_is_not_judged_by_the_noise_of_a_loud_one(quiet):
    scale = np.ones_like(EXACT)
    scale[quiet] = 1e-4
    exact, noisy, actual = (
        side * scale for side in (EXACT, *(with_noise(EXACT, 0.01) for _ in "12"))
    )
    assert passes(actual, exact, noisy)
    actual[quiet] = 0
    assert not passes(actual, exact, noisy)


def test_a_small_offset_of_a_whole_row_fails():
    actual = EXACT.copy()
    actual[9] += 0.06  # less than any one element may be off
    assert not passes(actual, EXACT, with_noise(EXACT, 0.01))


def test_a_masks_huge_values_widen_nothing():
    exact = np.where(RANDOM.random(EXACT.shape) < 0.5, -3e38, EXACT)
    noisy, actual = (exact * (1 + with_noise(0 * EXACT, 1e-6)) for _ in "12")
    assert passes(actual, exact, noisy)
    assert not passes(actual + 0.01, exact, noisy)


def test_integers_are_exact_except_near_a_tie():
    ids = RANDOM.integers(0, 30000, 64)
    tied, other = ids.copy(), ids.copy()
    tied[3], other[4] = (ids[3] + 15000) % 30000, ids[4] + 1
    assert not passes(other, ids, ids, "i64")
    assert passes(tied, ids, tied, "i64") and not passes(other, ids, tied, "i64")


def test_one_quantised_value_near_a_tie_does_not_excuse_a_wrong_rounding():
    scaled = EXACT * 30
    exact, tied = (np.rint(scaled).astype("int8") for _ in "12")
    tied[5, 5] += 1
    assert passes(tied, exact, tied, "i8")
    assert not passes(np.floor(scaled), exact, tied, "i8")


@pytest.mark.parametrize(("terms", "is_right"), [(16, True), (256, True), (4096, False)])
def test_an_f16_sum_may_be_added_in_order_unless_it_is_too_long(terms, is_right):
    products = RANDOM.standard_normal((32, 32, terms)).astype("float16")
    products[7] /= 256
    wide = products.astype("float32")
    noisy = Noisy().summed(wide.sum(2), np.square(wide).sum(2), terms, "f16")
    exact, in_order = wide.sum(2, "float64"), products.cumsum(2)[..., -1]
    allowed = allowance_for(Tensor(exact, "f16"), [Tensor(noisy, "f16")])
    expected = Tensor.of(exact.astype("float16"))
    assert compare_within(Tensor.of(in_order), expected, allowed).passed == is_right
    in_order[7] = 0
    assert not compare_within(Tensor.of(in_order), expected, allowed).passed


@pytest.mark.parametrize("direction", [0, 1, -1])
@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_noise_leaves_exact_values_alone(direction, element):
    exact = np.array([0, 1, -3, 0.5, 96, np.inf], "float32")
    assert Noisy(direction).rounded(exact, element).tolist() == exact.tolist()
    assert Noisy(direction).summed(exact, exact**2, 100, element).tolist() == exact.tolist()
