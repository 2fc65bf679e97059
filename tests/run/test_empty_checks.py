"""A check that could not have failed is no pass."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.judge.compare import compare
from ci_tools.model.case import Tolerance
from ci_tools.model.tensors.tensor import Tensor
from ci_tools.suites.generators import random_data
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, spec_text, suite

NAN = {"source": "double.mlir", "inputs": ["4xf32=nan 1 2 3"]}


def f32(*values):
    return Tensor(np.array(values, "float32"), "f32")


def test_a_nan_that_a_reference_computed_passes_only_where_the_case_says_so():
    computed = NAN | {"reference": "cpu"}
    done = iree_ci(
        "run",
        suite(
            computed,
            computed | {"tolerance": {"atol": 1}},
            computed | {"tolerance": {"dtype": "f16", "equal_nan": True}},
            computed | {"xfail": {"stage": "compare", "reason": "must not hide it"}},
            computed | {"tolerance": {"equal_nan": True}},
            NAN | {"expect": ["4xf32=nan 2 4 6"]},
        ),
    )
    assert list(done.outcomes.values()) == ["fail"] * 4 + ["pass"] * 2
    first = done.cases["demo/c0"]
    assert "equal_nan: true" in first["reason"] and "max_error" not in first["metrics"]


def test_a_stored_tolerance_that_leaves_out_equal_nan_still_means_true():
    stored = msgspec.json.decode(b'{"atol": 1}', type=Tolerance)
    assert compare(f32(np.nan), f32(np.nan), stored).passed


@pytest.mark.parametrize("expected", [np.inf, 1.0])
def test_an_infinite_result_never_has_an_error_of_zero(expected):
    found = compare(f32(np.inf), f32(expected))
    assert "error 0" not in found.summary and not found.has_finite_error


@pytest.mark.slow
@given(
    st.lists(st.tuples(*[st.floats(-(2.0**60), 2.0**60, width=32)] * 2), min_size=1, max_size=4),
    st.sampled_from([None, 0.0, 0.1, 2**-9]),
)
def test_the_atol_that_would_be_needed_passes_when_it_is_written_down(pairs, rtol):
    actual, expected = (f32(*side) for side in zip(*pairs, strict=True))
    found = compare(actual, expected, Tolerance(rtol=rtol))
    if not found.passed:
        told = float(found.summary.split("would need atol ")[1].split()[0])
        assert told == found.needed_atol <= found.max_error * 1.02
        assert compare(actual, expected, Tolerance(told, rtol)).passed


def declare(**kinds):
    return "".join(
        f'util.global private @"{name}" = #flow.parameter.named<"model"::"{name}"> : tensor<{kind}>\n'
        for name, kind in kinds.items()
    )


def drawn(monkeypatch, text, **params):
    found = {}
    monkeypatch.setattr(random_data, "write_irpa", lambda pairs, _: found.update(pairs))
    random_data.write_weights({"seed": 0} | params, [write("m.mlir", text)], Path("unused"))
    return found


def test_weights_suit_the_role_that_their_name_or_use_shows(monkeypatch):
    text = declare(
        running_var="64xf32", norm_weight="64xf16", fc="8x400xf32", ids="9xi64", p4="64xf32"
    )
    text += """%a = util.global.load @"p4" : tensor<64xf32>
    %b = torch_c.from_builtin_tensor %a : tensor<64xf32> -> !torch.vtensor<[64],f32>
    %c = torch.operator "onnx.BatchNormalization"(%x, %g, %o, %m, %b) : () -> ()"""
    found = drawn(monkeypatch, text, by_role="if needed")
    assert all(found[name].min() > 0.5 for name in ("running_var", "norm_weight", "p4"))
    assert found["fc"].std() == pytest.approx(1 / 20, rel=0.1) and set(found["ids"]) <= {0, 1}


def test_stored_values_keep_the_draws_that_they_were_made_with(monkeypatch):
    text = declare(weight="64xf32")
    plain = drawn(monkeypatch, text)["weight"]
    assert (drawn(monkeypatch, text, by_role="if needed")["weight"] == plain).all()
    assert plain.min() < 0 < drawn(monkeypatch, text, by_role="always")["weight"].min()


def test_a_model_with_a_variance_is_finite_against_its_reference():
    write(
        "norm.mlir",
        declare(moving_variance="16xf32")
        + """func.func @f() -> tensor<16xf32> {
          %v = util.global.load @moving_variance : tensor<16xf32>
          %r = math.rsqrt %v : tensor<16xf32>
          return %r : tensor<16xf32>
        }""",
    )
    case = {"source": "norm.mlir", "weights": {"model": {"random": True}}, "reference": "cpu"}
    found = iree_ci("run", suite(case)).case
    assert found["outcome"] == "pass" and "non_finite" not in found["comparisons"][0]


def test_a_family_with_no_file_at_all_is_a_misspelling():
    done = iree_ci("run", suite(RIGHT | {"spec": {"family": "pnet"}}))
    assert (done.code, done.case["stage"]) == (1, "spec")
    assert "Did you mean 'punet'" in done.case["reason"]
    which = iree_ci("spec", "which", "unet", "--sku", "mi308x")
    assert which.code == 2 and "'unet' has no file for any SKU" in which.stderr


def test_a_family_that_ends_untuned_is_in_the_headline_and_fails_the_check():
    path = suite(RIGHT | {"spec": {"family": "punet"}}, RIGHT)
    done = iree_ci("run", path)
    assert done.code == 0 and "Passed: 2 pass; 1 case untuned" in done.stdout
    checked = iree_ci("spec", "check", path)
    assert checked.code == 1 and "ends untuned" in checked.stdout


def test_a_suites_spec_dirs_come_after_the_option():
    own, given = (
        write(f"{folder}/attention_and_matmul_spec_toy_cpu.mlir", spec_text())
        for folder in ("ci/specs", "given")
    )
    path = suite(RIGHT | {"spec": {"family": "toy"}}, path="ci/suite.yaml")
    content = {"spec_dirs": ["specs"], "cases": [{"id": "a", "spec": {"family": "toy"}} | RIGHT]}
    path.write_text(json.dumps(content))
    for more, expected in (([], own), (["--spec-dir", "given"], given)):
        (found,) = iree_ci("spec", "check", path, "--json", *more).json
        assert found["spec"]["file"] == str(expected)
    path.write_text(json.dumps(content | {"spec_dirs": "spcs"}))
    assert "spcs, which is not a folder" in iree_ci("list", path).stderr
