"""A bundle gives the verdicts of a direct run, or is refused."""

from pathlib import Path

import pytest

from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, WRONG, suite

LATER = RIGHT | {"skip": {"reason": "nothing need compile"}}


@pytest.mark.parametrize(
    "setting",
    [
        {"skus": ["mi300x"]},
        {"overrides": {"mi300x": {"tolerance": {"atol": 0}}}},
        {"spec": {"family": "toy"}},
        {"spec": {"family": "toy", "required": ["mi300x"]}},
    ],
)
def test_a_bundle_for_an_architecture_serves_only_the_skus_that_are_alike(setting):
    write("attention_and_matmul_spec_toy_mi300.mlir", "")
    iree_ci("bundle", suite(LATER | setting), "--sku", "gfx942", "--out", "a.bundle")
    run = ("run", "--bundle", "a.bundle", "--compile-only", "--sku")
    refused = iree_ci(*run, "mi300x")
    assert refused.code == 2 and "does not serve mi300x: demo/c0" in refused.stderr
    assert iree_ci(*run, "mi325x").code == 0


def test_options_act_on_a_bundle_or_are_refused():
    path = suite(WRONG | {"xfail": {"stage": "compare", "reason": "known"}})
    Path("specs").mkdir()
    iree_ci("bundle", path, "--spec-dir", "specs", "--timeout", "900", "--out", "a.bundle")
    for option in (["--ignore-xfails"], ["--skip-all-runs"], ["--spec-dir", "specs"]):
        bundled = iree_ci("run", "--bundle", "a.bundle", *option).case
        assert bundled["outcome"] == iree_ci("run", path, *option).case["outcome"]
        assert bundled["case"]["timeout"] == 900
    for option in (["--pins", "a.pins"], ["--spec-dir", "."]):
        done = iree_ci("run", "--bundle", "a.bundle", *option)
        assert done.code == 2 and f"Give {option[0]} to `iree-ci bundle`" in done.stderr
