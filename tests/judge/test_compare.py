import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ci_tools.judge import compare as comparator
from ci_tools.model.case import Tolerance
from ci_tools.model.tensors.tensor import Tensor


def compare(actual, expected, dtype="float32", bound=None, **tolerance):
    tensors = (Tensor.of(np.asarray(values, dtype)) for values in (actual, expected))
    return comparator.compare(*tensors, Tolerance(**tolerance), bound=bound)


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from(["float16", "float32", "float64"]))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0))
    expected, other = (draw(arrays.arrays(dtype, shape)) for _ in "12")
    return np.where(draw(arrays.arrays(bool, shape)), expected, other), expected


@pytest.mark.slow
@given(pairs(), st.floats(0, 10), st.floats(0, 1), st.booleans())
def test_agrees_with_numpy(pair, atol, rtol, equal_nan):
    actual, expected = pair
    found = compare(actual, expected, actual.dtype, atol=atol, rtol=rtol, equal_nan=equal_nan)
    with np.errstate(all="ignore"):
        close = np.isclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan)
    assert found.wrong == np.count_nonzero(~close)
    assert found.passed == close.all()
    assert all(not close[element.index] for element in found.worst)
    assert all(map(math.isfinite, (found.max_error, found.mean_error, found.tolerance_used)))


def test_slices_and_layout_do_not_change_the_answer(monkeypatch):
    random = np.random.default_rng(0)
    expected = random.normal(size=(7, 5, 9)).astype("float32")
    actual = expected + (random.random(expected.shape) > 0.8).astype("float32") * expected
    actual[2:4, 1, 3:6] = np.nan
    whole = compare(actual, expected)
    monkeypatch.setattr(comparator, "SLICE_ELEMENTS", 16)
    odd = Tensor.of(np.asfortranarray(expected.astype(">f4")))
    sliced = comparator.compare(Tensor.of(actual), odd)
    assert (sliced.summary, sliced.heat_map, sliced.worst) == (
        whole.summary,
        whole.heat_map,
        whole.worst,
    )
    assert sliced.nan_box == ((2, 3), (1, 1), (3, 5))


def test_a_failure_says_how_many_how_far_where_and_what_would_do():
    actual = np.zeros((50, 100))
    actual[30:] = 0.25
    actual[42, 7] = 0.5004
    found = compare(actual, np.zeros((50, 100)), atol=0.1)
    assert (found.wrong, found.worst[0].index) == (2000, (42, 7))
    assert found.mean_error == pytest.approx(0.1, rel=1e-3)
    assert "2,000 of 5,000" in found.summary
    suggested = float(found.summary.split("would need atol ")[1].split()[0])
    assert compare(actual, np.zeros((50, 100)), atol=suggested).passed
    assert found.heat_map[0][0] == 0 and found.heat_map[-1][-1] == 1


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e4m3fnuz,
        ml_dtypes.float8_e5m2,
    ],
)
def test_narrow_floats_may_be_one_step_apart_by_default(dtype):
    two = np.array([2, 64], dtype)
    bits = two.view(f"uint{two.itemsize * 8}")
    assert compare((bits + 1).view(dtype), two, dtype).passed
    assert compare((bits + 5).view(dtype), two, dtype).wrong == 2


def test_small_values_are_not_swallowed_by_the_default():
    assert not compare([0, 0, 0, 0], [1e-5, -9e-5, 5e-5, 2e-5]).passed


def test_a_stated_tolerance_brings_no_hidden_relative_one():
    assert not compare([100000.9], [100000], atol=0).passed


def test_tells_when_all_zeros_would_pass():
    assert compare([0.9, -0.7], [0.9, -0.7], "float16", atol=1.0).zeros_would_pass
    assert not compare([0.9, -0.7], [0.9, -0.7], "float16", atol=0.8).zeros_would_pass
    assert not compare([0, 0], [0, 0]).zeros_would_pass


def test_warns_when_the_golden_is_all_nan():
    assert "NaN" in compare([np.nan], [np.nan]).warnings[0]


def test_large_integers_are_compared_exactly():
    assert compare([2**62 + 1], [2**62], "int64").max_error == 1
    assert not compare([-(2**63)], [2**63 - 1], "int64").passed


def test_complex_numbers_and_booleans():
    assert compare([1 + 1.00001j], [1 + 1j], "complex64").passed
    assert not compare([1 - 1j], [1 + 1j], "complex64").passed
    assert compare([True, False], [True, True], "bool").wrong == 1


def test_nothing_is_broadcast_or_converted():
    assert "3x1xf32 was expected" in compare(np.ones(3), np.ones((3, 1))).summary
    half, single = (Tensor.of(np.ones(2, dtype)) for dtype in ("float16", "float32"))
    assert not comparator.compare(half, single).passed


def test_a_bound_can_make_some_elements_exact():
    found = compare([1.01, 1e-9], [1, 0], bound=np.array([0.1, 0]))
    assert "has a computed bound up to 0.1" in found.summary
    assert [element.index for element in found.worst] == [(1,)]
