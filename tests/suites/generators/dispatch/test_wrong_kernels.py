"""Each family of the dispatch suite is given a kernel with the fault that it is there to find."""

import re

import pytest
from msgspec.structs import replace

from ci_tools.mlir.write import FunctionWriter, listing
from ci_tools.model.tensors.dtypes import TensorType
from ci_tools.suites.generators.dispatch import files
from ci_tools.suites.generators.dispatch.files import mlir_of
from tests.support.cli import iree_ci


def edited(pattern, replacement):
    def kernel(dispatch):
        text, count = re.subn(pattern, replacement, mlir_of(dispatch))
        assert count
        return text

    return kernel


def resized(field, change):
    """Sums over a longer, zero-padded dimension or a shorter one, as a kernel with a bad tail."""

    def kernel(dispatch):
        size = getattr(dispatch.operation, field) + change
        inner = replace(dispatch, operation=replace(dispatch.operation, **{field: size}))
        body = FunctionWriter()
        given = [body.argument(name, kind) for name, kind in dispatch.arguments.items()]
        passed = [
            fitted(body, argument, kind)
            for argument, kind in zip(given, inner.arguments.values(), strict=True)
        ]
        names, types = listing(*passed).split(" : ")
        call = f"func.call @inner({names}) : ({types}) -> $T"
        result = body.emit(call, dispatch.result.shape, dispatch.result.dtype)
        return mlir_of(inner, "inner") + body.text("main", result)

    return kernel


def fitted(body, source, kind):
    shared = TensorType(tuple(map(min, source.shape, kind.shape)), kind.dtype)
    place = f"{[0] * len(kind.shape)} {list(shared.shape)} {[1] * len(kind.shape)}"
    text = f"tensor.extract_slice {source.name}{place} : {source.type} to tensor<{shared}>"
    part = body.emit(text, shared.shape, shared.dtype)
    text = f"tensor.insert_slice {part.name} into {body.zeros(kind.shape, kind.dtype).name}{place}"
    return body.emit(f"{text} : {part.type} into $T", kind.shape, kind.dtype)


def with_bf16_operand(dispatch):
    body = FunctionWriter()
    cut = body.cast(body.cast(body.argument("lhs", dispatch.arguments["lhs"]), "bf16"), "f32")
    lines = "\n".join(body.lines).replace("%empty", "%spare")
    text = mlir_of(dispatch).replace("ins(%lhs", f"ins({cut.name}")
    return text.replace("%zero =", f"{lines}\n%zero =")


FAULTS = {
    "plain/matmul_128x128x12288_f16t_f16t_f16t": resized("k", -32),
    "plain/matmul_128x64x512_f32t_f32t_f32t_real": with_bf16_operand,
    "plain/attention_2x128x256x64_bf16_bf16": edited(r"constant 0\.125 ", "constant 0.1 "),
    "punet/matmul_8192x640x640_i8t_i8n_i32t": edited("arith.extsi", "arith.extui"),
    "ragged/matmul_15x17x33_f16t_f16t_f32t": resized("k", -1),
    "ragged/attention_2x65x63x64_f16_f16": resized("keys", +1),
    # Far inside any tolerance that the rest of this result could have.
    "pad/matmul_512x6by6x256_f32t_f32t_f32t_pad_real": edited(
        r"%border = arith.constant 0\.0", "%border = arith.constant 1.0e-30"
    ),
    "fusion/matmul_33x65x17_f16t_f16t_f32t_shift_lhs_shift_rhs_forced": resized("k", +1),
    "fusion/matmul_33x65x17_f16t_f16t_f32t_exp_lhs_exp_rhs_data_tiled": resized("k", +1),
    "fusion/conv2d_nhwc_hwcf_1x11x19x6_3x3x33_f16_f32_exp_image_exp_filter_forced": resized(
        "c", +1
    ),
    "fusion/attention_1x33x65x32_f16_f16_shift_key_shift_value_forced": resized("keys", +1),
    "epilogue/matmul_129x127x33_f16t_f16t_f32t_triangle": edited(
        r"%row = linalg.index 0 : index",
        "%whole = linalg.index 0 : index\n%tile = arith.constant 128 : index\n"
        "%row = arith.remui %whole, %tile : index",
    ),
    "concat/matmul_1x1x17_f32t_f32t_f32t_concat_self": edited(
        "%negated, %doubled", "%doubled, %negated"
    ),
    "masked/attention_1x65x129x64_f16_f16_causal": edited("cmpi ule", "cmpi uge"),
}


def only(ids):
    return [word for name in ids for word in ("--only", f"dispatch/{name}")]


def test_every_family_has_a_fault():
    families = {case["id"].split("/")[1] for case in iree_ci("list", "dispatch", "--json").json}
    assert families == {name.split("/")[0] for name in FAULTS}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_right_kernels_pass():
    run = iree_ci("run", "dispatch", "-j", "1", *only(FAULTS))
    assert run.outcomes == {f"dispatch/{name}": "pass" for name in FAULTS}
    assert not [case["id"] for case in run.cases.values() if case.get("warnings")]
    counts = {name: case["metrics"]["dispatch_count"] for name, case in run.cases.items()}
    assert {count for name, count in counts.items() if name.endswith("_forced")} == {1}


@pytest.mark.slow
@pytest.mark.usefixtures("own_cache")
@pytest.mark.exhaustive
def test_the_wrong_kernels_fail_at_comparison(monkeypatch):
    kernels = {
        name.split("/")[1].removesuffix("_data_tiled"): kernel for name, kernel in FAULTS.items()
    }
    monkeypatch.setattr(files, "mlir_of", lambda dispatch, *_: kernels[dispatch.name](dispatch))
    run = iree_ci("run", "dispatch", "-j", "1", *only(FAULTS))
    ends = {name: (case["outcome"], case["stage"]) for name, case in run.cases.items()}
    assert ends == {f"dispatch/{name}": ("fail", "compare") for name in FAULTS}
    border = run.cases["dispatch/pad/matmul_512x6by6x256_f32t_f32t_f32t_pad_real"]
    assert f"{512 * (64 - 36):,} of {512 * 64:,} elements are wrong" in border["reason"]


@pytest.mark.network
def test_a_real_miscompile_is_caught():
    swapped = only(["concat/matmul_1x1x17_f32t_f32t_f32t_concat_self"])
    case = iree_ci("run", "dispatch", "--toolchain", "3.4.0", *swapped).case
    assert (case["outcome"], case["stage"]) == ("fail", "compare")
