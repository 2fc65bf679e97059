"""Each measure against a direct NumPy formula, and against planted faults."""

import numpy as np
import pytest

from ci_tools.judge import compare as comparator
from ci_tools.model.case import Tolerance
from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.model.tensors.tensor import Tensor

MEASURES = [{"cosine": 0.999}, {"psnr": 35}, {"wrong_share": 0.01, "atol": 0.05}, {"top_k": 3}]
LOGITS = np.random.default_rng(0).permuted(np.tile(np.linspace(-4, 4, 40), (6, 1)), axis=1)


def judged(actual, expected, **limits):
    sides = (Tensor.of(np.asarray(it)) for it in (actual, expected))
    return comparator.compare(*sides, Tolerance(**limits))


def values(comparison):
    return {measure.name: measure.value for measure in comparison.measures}


def noisy(array, size):
    return array + np.random.default_rng(1).normal(0, size, array.shape)


@pytest.mark.parametrize("slice_elements", [7, 40, 100, 1 << 18])
@pytest.mark.parametrize("order", "CF")
def test_measures_equal_numpy_however_the_tensor_is_sliced(monkeypatch, slice_elements, order):
    monkeypatch.setattr(comparator, "SLICE_ELEMENTS", slice_elements)
    expected = np.asarray(LOGITS * np.arange(1, 7)[:, None], order=order)
    actual = noisy(expected, 0.8)
    tops = zip(np.argsort(actual)[:, -5:], np.argsort(expected)[:, -5:], strict=True)
    by_numpy = {
        "cosine": (actual * expected).sum() / np.linalg.norm(actual) / np.linalg.norm(expected),
        "psnr": 10 * np.log10(np.abs(expected).max() ** 2 / np.mean((actual - expected) ** 2)),
        "wrong_share": np.mean(~np.isclose(actual, expected, atol=0.5, rtol=0.01)),
        "top_k": np.mean([len(set(ours) & set(theirs)) / 5 for ours, theirs in tops]),
    }
    limits = {"cosine": 0.5, "psnr": 10, "wrong_share": 0.9, "top_k": 5, "atol": 0.5, "rtol": 0.01}
    assert values(judged(actual, expected, **limits)) == pytest.approx(by_numpy, rel=1e-12)
    assert by_numpy["top_k"] < 1


@pytest.mark.parametrize("limits", MEASURES, ids=str)
def test_noise_passes_and_planted_faults_fail(limits):
    actual = noisy(LOGITS, 0.01)
    assert not judged(actual, LOGITS).passed
    assert judged(actual, LOGITS, **limits).passed
    skipped_row, with_nan, overflowed = actual.copy(), actual.copy(), actual.copy()
    skipped_row[2], with_nan[0, 0], overflowed[0, 0] = 0, np.nan, -np.inf
    for fault in (skipped_row, with_nan, overflowed, np.roll(actual, 1), actual * 0):
        assert not judged(fault, LOGITS, **limits).passed
    assert "1 NaN" in judged(with_nan, with_nan, **limits).summary
    assert not judged(with_nan, with_nan, **limits).passed
    assert judged(overflowed, overflowed, **limits).passed


def test_every_limit_that_is_given_must_hold():
    doubled = judged(LOGITS * 2, LOGITS, cosine=0.999, psnr=35)
    assert not doubled.passed
    assert doubled.summary.startswith("psnr is 4.5")
    assert not judged(noisy(LOGITS, 0.01), LOGITS, cosine=0.999, atol=1e-3).passed


def test_headroom_is_the_share_of_the_allowed_error():
    comparison = judged(LOGITS + 0.05, LOGITS, psnr=40, peak=10)
    assert comparison.tolerance_used == pytest.approx(0.5)
    assert "psnr 46.02 dB (at least 40; 50% of the allowed error)" in comparison.summary


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_magnitude_changes_no_measure(scale):
    actual, limits = noisy(LOGITS, 0.1), {"cosine": 0.9, "psnr": 20}
    plain = values(judged(actual, LOGITS, **limits))
    assert values(judged(actual * scale, LOGITS * scale, **limits)) == pytest.approx(plain)


def test_ties_count_only_on_the_expected_side():
    assert judged([1.0, 5.1, 5.0], [1.0, 5.0, 5.0], top_k=1).passed
    assert judged([1.0, 5.0, 5.1], [1.0, 5.0, 5.0], top_k=1).passed
    assert not judged([0.0, 5.0, 5.0, 0.0], [9.0, 5.0, 5.0, 0.0], top_k=2).passed
    for expected in ([3.0, 2.0, 1.0], [1.0, 2.0, 3.0]):
        assert not judged([0.0, 0.0, 0.0], expected, top_k=1).passed


def test_limits_that_cannot_fail_are_pointed_out():
    with pytest.raises(TensorError, match="top_k 40 cannot fail on 6x40xf64"):
        judged(LOGITS, LOGITS, top_k=40)
    sparse = np.eye(1, 10_000)
    assert judged(sparse, sparse, psnr=35).zeros_would_pass
