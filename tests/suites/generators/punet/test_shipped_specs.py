"""Every matcher of the shipped specs fires, and what it configures compiles for gfx942."""

import itertools
import re

import pytest

from ci_tools.util import shipped
from tests.suites.generators.punet.programs import attention, matmul, projection
from tests.support.cli import iree_ci, write

# MxNxK, written out here so that a slip in a spec is not repeated in its test.
PUNET = "2048x10240x1280 2048x1280x5120 2048x1280x1280 8192x640x640 8192x5120x640"
UNET = """1920x10240x1280 1920x1280x1280 1920x1280x5120 7680x5120x640 128x1280x2048
    7680x640x640 7680x640x2560"""
PROJECTIONS = [  # heads, tokens, input channels, and the axes of the result
    (20, 1024, 1280, "bhtc"),
    (20, 1024, 1280, "bhct"),
    (20, 64, 2048, "bhtc"),
    (20, 64, 2048, "bhct"),
    (10, 4096, 640, "bhtc"),
]
SPECS = {
    "punet": ("mi300", "i8", PUNET, ["f16", "f8E4M3FNUZ"]),
    "unet_fp16": ("mi308", "f16", UNET, ["f16"]),
}


def suite_for(family, functions):
    write("model.mlir", "".join(functions))
    case = f"{{id: it, source: model.mlir, spec: {{family: {family}, required: true}}}}"
    return write("suite.yaml", f"cases: [{case}]")


def one_of_each(family):
    _, dtype, shapes, attention_types = SPECS[family]
    for shape in shapes.split():
        m, n, k = map(int, shape.split("x"))
        yield matmul(f"plain_{shape}", (m,), n, k, dtype)
        yield matmul(f"batched_{shape}", (2, m // 2), n, k, dtype)
    for index, sizes in enumerate(PROJECTIONS if family == "punet" else ()):
        yield projection(f"projection_{index}", *sizes)
    for kind in attention_types:
        for folded in (False, True):
            for axes in ("nt", "tn"):
                yield attention(f"attention_{kind}_{folded}_{axes}", kind, folded, axes)


def each_matcher_once(family, folder):
    text = (folder / f"attention_and_matmul_spec_{family}_{SPECS[family][0]}.mlir").read_text()
    return dict.fromkeys(re.findall(r"named_sequence @(match_\w+)", text), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["punet", pytest.param("unet_fp16", marks=pytest.mark.exhaustive)]
)
def test_every_matcher_fires_and_compiles(family):
    functions = list(one_of_each(family))
    for folded, axes in itertools.product((False, True), ("nt", "tn")):
        functions.append(attention(f"pytorch_{folded}_{axes}", "f16", folded, axes, scale="f32"))
    done = iree_ci("run", suite_for(family, functions), "--sku", SPECS[family][0], "--compile-only")
    assert done.code == 0, done.text
    assert done.case["spec"]["matched"] == each_matcher_once(family, shipped.SPECS)
    assert len(done.case["spec"]["matched"]) == len(functions)
    assert all(kernel["matrix_instructions"] for kernel in done.case["kernels"])


@pytest.mark.network
@pytest.mark.parametrize("family", SPECS)
@pytest.mark.exhaustive
def test_every_matcher_fires_in_the_variant_for_iree_3_9(family):
    suite = suite_for(family, one_of_each(family))
    done = iree_ci("spec", "check", suite, "--sku", SPECS[family][0], "--toolchain", "3.9.0")
    assert done.code == 0, done.text
    fired = {name: int(count) for name, count in re.findall(r"(match_\w+) x(\d+)", done.text)}
    assert fired == each_matcher_once(family, shipped.SPECS / "iree-3.9")


def test_operations_that_the_tiles_do_not_fit_are_left_alone():
    misfits = [
        matmul("other_type", (2048,), 1280, 1280, "f16"),
        matmul("other_size", (2048,), 1280, 640, "i8"),
        attention("few_queries", "f16", True, "tn", queries=64),
    ]
    done = iree_ci("spec", "check", suite_for("punet", misfits), "--sku", "mi300x")
    assert done.code == 1
    assert "matches nothing" in done.text


@pytest.mark.slow
def test_punet_blocks_on_mi325_falls_back_and_is_tuned():
    done = iree_ci("run", "punet-blocks", "--sku", "mi325x", "--compile-only", "-k", "1280 and fp8")
    assert done.code == 0, done.text
    assert done.case["spec"]["file"].endswith("attention_and_matmul_spec_punet_mi300.mlir")
    assert "fallback: there is no punet spec for mi325x" in done.text
    assert done.case["spec"]["matched"]["match_attention_fp8"] == 2
    assert "match_mmt_i8_2048x10240x1280" in done.case["spec"]["matched"]


@pytest.mark.parametrize(
    ("suite", "sku", "blocks"), [("punet-blocks", "mi300x", 4), ("unet-blocks", "mi308x", 2)]
)
@pytest.mark.slow
def test_each_block_has_attention_and_matmuls_to_match(suite, sku, blocks):
    done = iree_ci("spec", "check", suite, "--sku", sku)
    assert done.code == 0, done.text
    assert len(re.findall(r"fired: match_attention_\w+ x2,\s+match_mmt", done.text)) == blocks


def test_fp8_is_skipped_where_the_type_is_missing():
    done = iree_ci("run", "punet-blocks", "--sku", "w7900", "--compile-only", "-m", "fp8")
    assert set(done.outcomes.values()) == {"skip"}
    assert all("gfx1100 has no f8E4M3FNUZ" in case["reason"] for case in done.cases.values())
