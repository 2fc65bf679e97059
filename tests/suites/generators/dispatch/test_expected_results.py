"""The data, the references and their bounds, against arithmetic done another way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.special import softmax

from ci_tools.model.tensors.dtypes import numpy_dtype
from ci_tools.suites.generators.dispatch.description import Dispatch
from ci_tools.suites.generators.dispatch.element_types import Types
from ci_tools.suites.generators.dispatch.files import bounded_result, exact_result
from ci_tools.suites.generators.dispatch.inputs import draw, is_exact
from ci_tools.suites.generators.dispatch.operations import Attention, Convolution, Matmul

LAYOUTS = st.sampled_from("tn")


def drawn(dispatch):
    return {name: draw(dispatch, name) for name in dispatch.arguments}


def test_operands_and_seeds_differ():
    first, again, other = (drawn(Dispatch(Matmul(16, 16, 16), seed=seed)) for seed in (0, 0, 1))
    assert np.array_equal(first["lhs"], again["lhs"])
    assert not np.array_equal(first["lhs"], first["rhs"])
    assert not np.array_equal(first["lhs"], other["lhs"])


@given(st.integers(1, 20_000), st.sampled_from([("f16", 2048), ("bf16", 256)]), LAYOUTS, LAYOUTS)
def test_no_partial_sum_can_round_in_a_narrow_accumulator(k, narrow, lhs_layout, rhs_layout):
    dtype, most = narrow
    dispatch = Dispatch(Matmul(3, 5, k, Types(dtype, dtype, dtype), lhs_layout, rhs_layout, 2))
    arguments = drawn(dispatch)
    lhs, rhs = (array.astype("int64") for array in arguments.values())
    axes = f"b{'mk' if lhs_layout == 't' else 'km'},b{'kn' if rhs_layout == 't' else 'nk'}->bmn"
    assert is_exact(dispatch)
    assert 0 < np.einsum(axes, abs(lhs), abs(rhs)).max() <= most
    assert np.array_equal(exact_result(dispatch, arguments), np.einsum(axes, lhs, rhs))


@pytest.mark.parametrize(("layout", "axes"), [("nhwc_hwcf", (0, 1, 2)), ("nchw_fchw", (1, 2, 3))])
def test_nor_in_a_long_convolution(layout, axes):
    dispatch = Dispatch(Convolution(1, 3, 3, 640, 4, types=Types(*["f16"] * 3), layout=layout))
    terms = np.count_nonzero(draw(dispatch, "filter"), axis=axes)
    assert 1024 < terms.min() <= terms.max() <= 2048


def test_i8_sums_beyond_what_f32_holds():
    dispatch = Dispatch(Matmul(1, 1, 4099, Types("i8", "i32", "i32")))
    full = {name: np.full(kind.shape, 127, "int8") for name, kind in dispatch.arguments.items()}
    assert exact_result(dispatch, full).item() == 127 * 127 * 4099


@given(st.integers(5, 9), st.integers(1, 3), st.integers(1, 2), st.integers(0, 2))
def test_convolution_agrees_with_scipy(height, stride, dilation, padding):
    conv = Convolution(1, height, 7, 3, 2, 3, 2, Types(), stride, dilation, padding)
    arguments = drawn(Dispatch(conv))
    image = np.pad(arguments["image"][0], [(padding, padding)] * 2 + [(0, 0)])
    window = np.zeros((2 * dilation + 1, dilation + 1, 3))
    window[::dilation, ::dilation] = arguments["filter"][..., 1]
    wanted = correlate(image, window, "valid", "direct")[::stride, ::stride, 0]
    assert np.array_equal(exact_result(Dispatch(conv), arguments)[0, ..., 1], wanted)


def test_the_tf32_bound_admits_tf32_and_the_plain_one_does_not():
    dispatch = Dispatch(Matmul(32, 32, 64), data="real")
    arguments = drawn(dispatch)
    lhs, rhs = ((array.view("uint32") >> 13 << 13).view("float32") for array in arguments.values())
    for tf32 in (True, False):
        expected, bound = bounded_result(dispatch, arguments, tf32)
        assert np.all(abs(lhs @ rhs - expected) <= bound) == tf32


def narrow_attention(attention, arguments, padded_keys=0):
    """As a kernel does it: Q is scaled, and the weights are cut, in the narrow types."""
    narrow, scaled = (
        numpy_dtype(dtype) for dtype in (attention.types.operand, attention.scale_type)
    )
    query, key, value = (array.astype("float32") for array in arguments.values())
    key, value = (np.pad(array, ((0, 0), (0, padded_keys), (0, 0))) for array in (key, value))
    factor = scaled.type(attention.scale) * scaled.type(np.log2(np.e))
    scores = (query.astype(scaled) * factor).astype("float32") @ key.swapaxes(1, 2)
    weights = np.exp2(scores - scores.max(axis=2, keepdims=True))
    result = weights.astype(narrow).astype("float32") @ value / weights.sum(axis=2, keepdims=True)
    return result.astype(numpy_dtype(attention.types.result)).astype("float64")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "keys"),
    [("f32", 4096), ("f16", 4096), ("f16", 65), ("f16", 1), ("bf16", 257), ("f8E4M3FNUZ", 129)],
)
def test_attention_bounds_admit_rounding_but_not_one_padded_key(dtype, keys):
    attention = Attention(2, 64, keys, 64, Types(dtype, "f32", "f16" if "f8" in dtype else dtype))
    arguments = drawn(Dispatch(attention))
    expected, bound = bounded_result(Dispatch(attention), arguments, False)
    expected = expected.astype("float64")
    assert np.all(abs(narrow_attention(attention, arguments) - expected) <= bound)
    assert np.any(abs(narrow_attention(attention, arguments, 1) - expected) > 2 * bound)


def test_masked_attention_agrees_with_scipy_and_gives_zeros_for_an_empty_row():
    dispatch = Dispatch(Attention(1, 5, 9, 4, mask="empty_row", value_layout="n"))
    arguments = drawn(dispatch)
    query, key, value, mask = (array[0].astype("float64") for array in arguments.values())
    (result,), _ = bounded_result(dispatch, arguments, False)
    rows = [0, 1, 3, 4]
    wanted = softmax((query @ key.T / 2 + mask)[rows], axis=1) @ value.T
    np.testing.assert_allclose(result[rows], wanted, rtol=1e-6)
    assert not result[2].any()
