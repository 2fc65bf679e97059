"""A mistake in a case is never a pass, and never an expected failure."""

from pathlib import Path

import numpy as np
import pytest

from ci_tools.model.tensors.archives import write_irpa
from ci_tools.util import limits
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite

WITH_WEIGHTS = """
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<4xf32>
func.func @main() -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  return %w : tensor<4xf32>
}
"""


def identity(kind):
    return str(
        write("same.mlir", f"func.func @main(%x: {kind}) -> {kind} {{ return %x : {kind} }}")
    )


@pytest.mark.slow
def test_unusable_weights_are_not_an_expected_failure():
    write("w.mlir", WITH_WEIGHTS)
    write_irpa([("w", np.ones(4, "float32"))], Path("good.irpa"))
    write_irpa([("v", np.ones(4, "float32"))], Path("other.irpa"))
    Path("cut.irpa").write_bytes(Path("good.irpa").read_bytes()[:100])
    Path("empty.irpa").touch()
    cases = [
        {},
        {"weights": {"misspelt": "good.irpa"}},
        *({"weights": {"model": f"{name}.irpa"}} for name in ("other", "cut", "empty")),
        {"flags": ["--iree-opt-import-parameters=model=absent.irpa"]},
    ]
    known = {"source": "w.mlir", "xfail": {"stage": ["compile", "run"], "reason": "known"}}
    done = iree_ci("run", suite(*cases, defaults=known))
    for case in done.cases.values():
        assert case["outcome"] in ("fail", "error") and case["cause"] == "setup", case["reason"]


@pytest.mark.parametrize(("given", "said"), [("5.7", "whole number"), ("4294967301", "not fit")])
def test_a_number_is_not_cut_to_fit_the_signature(given, said):
    case = {"source": identity("i32"), "inputs": [given], "expect": ["5"]}
    found = iree_ci("run", suite(case)).case
    assert found["outcome"] == "fail" and said in found["reason"]


def test_a_tolerance_for_a_result_that_does_not_exist():
    found = iree_ci("run", suite(RIGHT | {"tolerance": {"atol": 0, "output": 1}})).case
    assert found["outcome"] == "fail" and "from 0 to 0" in found["reason"]


def test_a_packed_result_is_read_without_its_type_being_given():
    case = {"source": identity("tensor<4xi4>"), "inputs": ["4xi4=1 2 -3 4"]}
    done = iree_ci("run", suite(case | {"reference": "none"}, case | {"reference": "cpu"}, case))
    assert list(done.outcomes.values()) == ["unchecked", "pass", "pass"]


def test_one_of_irees_test_files_is_not_taken_for_a_suite():
    done = iree_ci("list", write("test.json", '{"type": "quality", "markers": []}'))
    assert done.code == 2 and "--only" in done.stderr


def test_triage_does_not_overwrite_the_files_of_its_case():
    source = write("repro.mlir", WITH_WEIGHTS)
    done = iree_ci("triage", suite({"source": "repro.mlir"}), "--out", ".")
    assert done.code == 2 and "another --out" in done.stderr
    assert "parameter.named" in source.read_text()


@pytest.mark.parametrize("number", ["nan", "inf"])
def test_a_time_limit_is_a_finite_number(number):
    assert iree_ci("run", suite(RIGHT), "--timeout", number).code == 2


def test_an_expected_number_that_overflows_does_not_match_an_overflow():
    case = {"source": identity("f32"), "inputs": ["inf"], "expect": ["1e60"]}
    found = iree_ci("run", suite(case)).case
    assert found["outcome"] != "pass" and "does not fit f32" in found["reason"]


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "is empty"), (b"<!-- portal -->\n<html>", "HTML"), (b"\xef\xbb\xbf//", "byte-order")],
)
def test_a_source_that_is_not_mlir_is_not_an_expected_failure(server, content, said):
    case = {"source": server.add("/m.mlir", content), "xfail": {"stage": "compile", "reason": "x"}}
    found = iree_ci("run", suite(case)).case
    assert (found["outcome"], found["stage"]) == ("error", "fetch") and said in found["reason"]


def test_too_many_cases_are_refused_before_any_is_loaded(monkeypatch):
    monkeypatch.setattr(limits, "CASES", 2)
    assert "over 2 cases" in iree_ci("list", suite({"no": "such key"}, RIGHT, RIGHT)).stderr
