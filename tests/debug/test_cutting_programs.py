"""The text that triage takes apart."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.debug.triage.classify import needed
from ci_tools.mlir import simplify
from ci_tools.mlir import syntax as mlir
from ci_tools.mlir.constants import cropped_constants
from ci_tools.mlir.parse import Operation
from ci_tools.mlir.program import Program
from ci_tools.mlir.simplify import in_one_line
from ci_tools.mlir.types import resized

strings = st.text("a,()<>[]{} -loc", max_size=8).map(lambda text: f'"{text}"')
items = st.recursive(
    st.sampled_from(["f32", "%0#1", "(d0) -> (d0)", "d0 >= 0"]) | strings,
    lambda inner: st.tuples(st.sampled_from(["()", "<>", "[]", "{}"]), st.lists(inner)).map(
        lambda pair: f"x{pair[0][0]}{', '.join(pair[1])}{pair[0][1]}"
    ),
    max_leaves=8,
)


@given(st.lists(items, max_size=5))
def test_a_list_splits_only_outside_brackets_and_strings(parts):
    assert mlir.split_list(", ".join(parts)) == parts


@given(items, strings)
def test_locations_go_and_nothing_else(item, file):
    located = f"{item} loc(callsite({file}:1:2 at #loc3)) : {item} loc(unknown)"
    assert mlir.without_locations(located) == f"{item} : {item}"


@given(st.sets(st.integers(0, 19)))
def test_exactly_the_needed_items_are_kept(culprits):
    wanted = set(map(str, culprits))
    assert (
        set(needed([str(number) for number in range(20)], lambda kept: wanted <= set(kept)))
        == wanted
    )


def test_resizing_leaves_offsets_names_and_element_types_alone():
    line = "%32 = tensor.extract_slice %x[32, 0] [{0}, %32] [1, 1] : tensor<{0}x?xf32>"
    assert resized(line.format(32), {32: 2}) == line.format(2)


def test_a_generic_is_shortened_only_where_that_means_the_same():
    def generic(second_map, operands):
        return (
            f"%2 = linalg.generic {{indexing_maps = [#same, {second_map}, #same], iterator_types ="
            ' ["parallel"]} ins(%0, %1 : tensor<2xf32>, tensor<2xf32>) outs(%e : tensor<2xf32>) {\n'
            "^bb0(%in: f32, %in_0: f32, %out: f32):\n"
            f"  %3 = arith.subf {operands} : f32\n  linalg.yield %3 : f32\n}} -> tensor<2xf32>"
        )

    assert in_one_line(generic("#same", "%in_0, %in")) == "%2 = arith.subf %1, %0 : tensor<2xf32>"
    assert in_one_line(generic("#reversed", "%in_0, %in")) is None
    assert in_one_line(generic("#same", "%in, %out")) is None


@pytest.mark.parametrize(
    "aside",
    [
        "// ported from bf16, not quantized",
        'util.print "was tensor<4xbf16>, then arith.fptosi"',
        'return loc(fused<bf16>["quantize"("a, bf16.py":1:2)])',
        "%cst_4xbf16 = func.call @dequantize_4xbf16() {quantized = 1, bf16 = 1} : () -> !xbf16",
        '%quantized = func.call @"quantize"() : () -> i8',
        "%0 = arith.constant dense_resource<quantized_4xbf16> : tensor<4xi8>",
        "%0 = arith.constant dense<0xbf16> : tensor<4xi16>",
    ],
)
def test_comments_strings_locations_and_names_are_neither_types_nor_operations(aside):
    program = f"{aside}\n%1 = math.exp %0 : tensor<4xf32>"
    assert not re.search("bf16|quantize|fptosi", mlir.bare_code(program))


def test_an_operation_counts_when_its_name_is_quoted():
    assert "onnx.QuantizeLinear" in mlir.bare_code('torch.operator "onnx.QuantizeLinear"(%0)')


LOOP = """\
%r:2 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %y) -> (T, T)  : i32 {
  %1 = math.exp %a : T
  %2 = math.absf %1 : T
  %3 = math.tanh %2 : T
  %4 = arith.addf %b, %a : T
  scf.yield %3, %4 : T, T
}""".replace("T", "tensor<2xf32>")


def looping():
    types = dict.fromkeys(("%x", "%y", "%r#0", "%r#1"), "tensor<2xf32>") | {"%n": "i32"}
    return Program(("%x", "%y", "%n"), (Operation(LOOP),), ("%r#1",), types, "", (), {})


def test_a_chain_in_a_loop_is_bypassed_whole_before_it_is_by_one_step():
    found = simplify.bypasses(program := looping(), program.statements[0], lambda _: True)
    whole, step = (bypass.text for bypass in found if bypass.operation == "math.tanh")

    assert ("math." in whole, "scf.yield %a, %4" in whole) == (False, True)
    assert ("math.tanh" in step, "scf.yield %2, %4" in step) == (False, True)


REDUCTIONS = """\
%r = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (T)  : i32 {
  %1 = "stablehlo.reduce_window"(%a, %zero) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %3 = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %3 : tensor<f32>
  }) : (T, tensor<f32>) -> T
  %2 = linalg.generic {iterator_types = ["reduction"]} ins(%1 : T) outs(%y : T) {
  ^bb0(%in: f32, %out: f32):
    %3 = math.exp %in : f32
    %4 = arith.addf %out, %3 : f32
    linalg.yield %4 : f32
  } -> T
  scf.yield %2 : T
}""".replace("T", "tensor<2xf32>")


def test_a_reduction_keeps_its_combiner_where_values_are_compared():
    def bypassed(**how):
        found = simplify.bypasses(looping(), Operation(REDUCTIONS), lambda _: True, **how)
        return {bypass.operation for bypass in found}

    assert bypassed() - bypassed(same_values=True) == {"stablehlo.add", "arith.addf"}


def test_a_carried_value_goes_with_all_that_computes_it():
    shorter = simplify.without_carried(program := looping(), program.statements[0], 0)

    assert shorter.results == ("%r#0",)
    assert shorter.statements[0].text.replace("tensor<2xf32>", "T").split("\n") == [
        "%r:1 = scf.for %i = %n to %n step %n iter_args(%b = %y) -> (T)  : i32 {",
        "  %4 = arith.addf %b, %x : T",
        "  scf.yield %4 : T",
        "}",
    ]


def test_constants_are_cropped_along_each_axis_or_not_at_all():
    kind = " : tensor<2x3xi8>"
    texts = [
        constant + kind for constant in ("dense<[[1, 2, 3], [4, 5, 6]]>", 'dense<"0x010203040506">')
    ]
    blob = {"w": '"0x01000000010203040506"'}
    cropped, blobs = cropped_constants([*texts, "dense_resource<w>" + kind], blob, {3: 1})

    assert cropped[:2] == ["dense<[[1], [4]]>" + kind, 'dense<"0x0104">' + kind]
    assert blobs == {"w": '"0x010000000104"'}
    with pytest.raises(mlir.UnreadableError):
        cropped_constants(["dense_resource<w> : tensor<4x3xi4>"], blob, {3: 1})
