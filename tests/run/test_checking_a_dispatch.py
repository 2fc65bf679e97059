"""The check of one dispatch, on kernels as the compiler prints them, against plain NumPy."""

import numpy as np
import pytest

from ci_tools.judge import checking
from ci_tools.mlir.host import find_launches
from ci_tools.mlir.inventory import distinct_dispatches
from ci_tools.mlir.parse import Module
from ci_tools.model.dispatches import DispatchRecord
from ci_tools.model.results import Kernel
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.regression.dispatch_changes import costliest_first, pair_dispatches

RANDOM = np.random.default_rng(0)


def check(body, operands, result, **options):
    """`body` computes %r from %0, %1, ..., into %e. $0, $1, ... and $r stand for their types."""
    tensors = [Tensor.of(array) for array in (*operands, result)]
    kinds = [f"tensor<{tensor.type}>" for tensor in tensors]
    bindings = [f"!flow.dispatch.tensor<readwrite:{kind}>" for kind in kinds]

    def window(tensor):
        shape = list(tensor.array.shape)
        return f"offsets = {[0] * len(shape)}, sizes = {shape}, strides = {[1] * len(shape)}"

    lines = [
        f"%{n} = flow.dispatch.tensor.load %arg{n}, {window(tensor)} : {bindings[n]} -> {kinds[n]}"
        for n, tensor in enumerate(tensors[:-1])
    ]
    for name, kind in zip([*range(len(operands)), "r"], kinds, strict=True):
        body = body.replace(f"${name}", kind)
    lines += [f"%e = tensor.empty() : {kinds[-1]}", *body.strip().split("\n")]
    stored = f"%r, %arg{len(operands)}, {window(tensors[-1])} : {kinds[-1]} -> {bindings[-1]}"
    lines += [f"flow.dispatch.tensor.store {stored}", "return"]
    parameters = ", ".join(f"%arg{n}: {binding}" for n, binding in enumerate(bindings))
    given = ", ".join(f"%x{n}" for n in range(len(operands)))
    text = [
        "module {",
        "  flow.executable private @e {",
        "    builtin.module {",
        f"      func.func @k({parameters}) {{",
        *(f"        {line}" for line in lines),
        "      }\n    }\n  }\n  util.func public @main() {",
        f"    %y = flow.dispatch @e::@k({given}) : ({', '.join(kinds[:-1])}) -> {kinds[-1]}",
        "    util.return\n  }\n}",
    ]
    module = Module.parse("\n".join(text))
    (dispatch,) = distinct_dispatches(module, find_launches(module, "main"))
    return checking.check_dispatch(dispatch, tensors[:-1], tensors[-1:], **options)


def normal(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def filled(operation, dtype="f32", start="0.0"):
    return (
        f"%c = arith.constant {start} : {dtype}\n"
        f"%z = linalg.fill ins(%c : {dtype}) outs(%e : $r) -> $r\n"
        f"%r = {operation} ins(%0, %1 : $0, $1) outs(%z : $r) -> $r"
    )


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def matmul():
    left, right = normal(9, 300), normal(300, 7)
    return filled("linalg.matmul"), (left, right), left @ right


def int8_matmul():
    left, right = (
        RANDOM.integers(-128, 128, shape, dtype="int8") for shape in ((5, 900), (900, 6))
    )
    return filled("linalg.matmul", "i32", "0"), (left, right), left.astype("int32") @ right


def int8_matmul_whose_sums_outgrow_f32():
    left, right = (RANDOM.integers(100, 128, size, dtype="int8") for size in ((5, 3001), (3001, 6)))
    return filled("linalg.matmul", "i32", "0"), (left, right), left.astype("int32") @ right


def strided_convolution():
    image, window = normal(1, 3, 9, 9), normal(4, 3, 3, 3)
    patches = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))[:, :, ::2, ::2]
    name = "linalg.conv_2d_nchw_fchw {strides = dense<2> : vector<2xi64>}"
    return filled(name), (image, window), np.einsum("nchwij,fcij->nfhw", patches, window)


def max_pooling():
    image = normal(1, 4, 4, 3)
    name = "linalg.pooling_nhwc_max {strides = dense<2> : vector<2xi64>}"
    pooled = image.reshape(1, 2, 2, 2, 2, 3).max((2, 4))
    return filled(name, start="0xFF800000"), (image, normal(2, 2)), pooled


def masked_softmax():
    scores = normal(6, 40)
    scores[:, -4:] = np.finfo("float32").min
    body = "%r = linalg.softmax dimension(1) ins(%0 : $0) outs(%e : $r) -> $r"
    return body, (scores,), softmax(scores)


def attention():
    query, key, value = (normal(rows, 16, dtype="float16") for rows in (8, 50, 50))
    maps = ", ".join(
        f"affine_map<(m, n, d, t) -> ({results})>"
        for results in ("m, d", "t, d", "t, n", "", "m, n")
    )
    body = f"""
%c = arith.constant 2.5e-01 : f16
%r = iree_linalg_ext.attention {{indexing_maps = [{maps}]}} \
ins(%0, %1, %2, %c : $0, $1, $2, f16) outs(%e : $r) {{
^bb0(%s: f32):
  iree_linalg_ext.yield %s : f32
}} -> $r"""
    weights = softmax(query.astype("float32") @ key.T / 4).astype("float16")
    return body, (query, key, value), (weights.astype("float32") @ value).astype("float16")


def gather_and_reshape():
    table, rows = normal(10, 6), RANDOM.integers(0, 10, 4)
    body = """
%t = tensor.empty() : tensor<4x6xf32>
%g = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]} \
ins(%1 : $1) outs(%t : tensor<4x6xf32>) {
^bb0(%in: i64, %out: f32):
  %i = arith.index_cast %in : i64 to index
  %j = linalg.index 1 : index
  %x = tensor.extract %0[%i, %j] : $0
  linalg.yield %x : f32
} -> tensor<4x6xf32>
%r = tensor.expand_shape %g [[0], [1, 2]] output_shape [4, 2, 3] : tensor<4x6xf32> into $r"""
    return body, (table, rows), table[rows].reshape(4, 2, 3)


def integer_power():
    values = normal(20)
    body = """
%c = arith.constant 3 : i64
%r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]} \
ins(%0 : $0) outs(%e : $r) {
^bb0(%in: f32, %out: f32):
  %p = math.fpowi %in, %c : f32, i64
  linalg.yield %p : f32
} -> $r"""
    return body, (values,), values * values * values


def argmax():
    logits = normal(3, 500)
    body = """
%t = tensor.empty() : tensor<3xf32>
%m:2 = iree_linalg_ext.arg_compare dimension(1) ins(%0 : $0) outs(%t, %e : tensor<3xf32>, $r) {
^bb0(%a: f32, %b: f32):
  %c = arith.cmpf ogt, %a, %b : f32
  iree_linalg_ext.yield %c : i1
} -> tensor<3xf32>, $r
%r = tensor.cast %m#1 : $r to $r"""
    return body, (logits,), logits.argmax(1).astype("int32")


@pytest.mark.parametrize(
    "kernel",
    [
        matmul,
        int8_matmul,
        int8_matmul_whose_sums_outgrow_f32,
        strided_convolution,
        max_pooling,
        masked_softmax,
        attention,
        gather_and_reshape,
        argmax,
        integer_power,
    ],
)
def test_a_right_result_passes_and_one_wrong_element_is_found(kernel):
    body, operands, result = kernel()
    right = check(body, operands, result)
    assert (right.verdict, right.compared) == ("right", result.size), right.reason
    wrong = result.copy()
    place = np.unravel_index(np.abs(result).argmax(), result.shape)
    wrong[place] += 1 if result.dtype.kind == "i" else result[place] / 25
    found = check(body, operands, wrong)
    assert found.verdict == "wrong"
    assert found.reason.startswith("1 of ")
    assert f"[{', '.join(map(str, place))}]" in found.reason


def test_only_a_value_next_to_a_tie_may_round_either_way():
    body = """
%c = arith.constant 1.000000e-01 : f32
%r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]} \
ins(%0 : $0) outs(%e : $r) {
^bb0(%in: f32, %out: i8):
  %q = arith.divf %in, %c : f32
  %w = math.roundeven %q : f32
  %n = arith.fptosi %w : f32 to i8
  linalg.yield %n : i8
} -> $r"""
    values = np.array([0.25, 0.26, -1.0], "float32")
    verdicts = [
        check(body, [values], np.array(rounded, "int8")).verdict
        for rounded in ([2, 3, -10], [3, 3, -10], [2, 2, -10])
    ]
    assert verdicts == ["right", "right", "wrong"]


def test_nan_where_a_number_belongs_is_wrong():
    body, operands, result = matmul()
    result[3, 4] = np.nan
    assert "[3, 4] is nan" in check(body, operands, result).reason


@pytest.mark.parametrize(
    ("term", "got", "effect"), [(1, 2048, "loses 50.0%"), (32, np.inf, "overflows")]
)
def test_a_sum_in_too_narrow_a_type_is_named_and_never_excused(term, got, effect):
    operands = (np.full((2, 4096), term, "float16"), np.ones((4096, 2), "float16"))
    body, result = filled("linalg.matmul", "f16"), np.full((2, 2), got, "float16")
    found = check(body, operands, result, blames_program=True)
    assert found.verdict == "wrong"
    assert f"linalg.matmul keeps a sum of 4,096 terms in f16, which {effect}" in found.reason
    assert check(body, operands, result).verdict == "unverified"


def test_a_read_out_of_bounds_is_never_verified():
    body, (table, rows), result = gather_and_reshape()
    rows[1] -= 10
    found = check(body, (table, rows), result, blames_program=True)
    assert found.verdict == "wrong"
    assert found.reason.startswith("tensor.extract reads out of bounds")


def test_an_unknown_operation_is_unverified_and_named():
    found = check("%r = novel.blur ins(%0 : $0) outs(%e : $r) -> $r", [normal(8)], normal(8))
    assert (found.verdict, found.reason) == ("unverified", "novel.blur is unknown to the evaluator")


@pytest.mark.slow
def test_one_wrong_element_among_millions_is_found():
    left, right = normal(1500, 8), normal(8, 1400)
    result = left @ right
    result[777, 701] += 1e-3
    reason = check(filled("linalg.matmul"), (left, right), result).reason
    assert reason.startswith("1 of 2,100,000 elements of result 0 are wrong: [777, 701]")


def test_a_changed_dispatch_says_what_changed_and_the_costliest_is_first():
    def record(name, identity, shape="8x8x8", **more):
        return DispatchRecord(name, "matmul", shape, "f32", 2, identity, **more)

    base = [
        record("d0", "a", fused="matmul", tiles="P wg=[64] k=[8]", matcher="big"),
        record("d1", "b", "4x4x4", fused="matmul"),
    ]
    head = [
        record("d0", "c", "4x4x4", fused="matmul erf"),
        record("d1", "a", fused="matmul", tiles="P wg=[16] k=[8]"),
    ]
    pairs = pair_dispatches(base, head, [Kernel("d0", vgprs=90)], [Kernel("d1", vgprs=200)])
    changes = costliest_first(pairs, {"d0:a": 1, "d1:b": 1}, {"d0:c": 2, "d1:a": 5})
    assert [(change.base_name, change.name, change.cost_ms) for change in changes] == [
        ("d0", "d1", 8),
        ("d1", "d0", 2),
    ]
    assert [change.details for change in changes] == [
        ("matcher: big → none", "tiles: wg=[64] → wg=[16]", "registers: VGPRs 90 → 200"),
        ("fusion: gained erf",),
    ]


def test_a_zero_that_a_mask_multiplies_by_a_huge_number_is_still_exact():
    body = """
%one = arith.constant 1.0 : f32
%huge = arith.constant -3.4e+38 : f32
%r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], \
iterator_types = ["parallel"]} ins(%0 : $0) outs(%e : $r) {
^bb0(%in: f32, %out: f32):
  %hidden = arith.subf %one, %in : f32
  %score = arith.mulf %hidden, %huge : f32
  linalg.yield %score : f32
} -> $r"""
    seen = np.ones(8, "float32")
    assert check(body, [seen], 0 * seen).verdict == "right"
    assert check(body, [seen], 0.02 * seen).verdict == "wrong"
