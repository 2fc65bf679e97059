"""No key of a suite is accepted and then ignored."""

import itertools

import pytest

from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.yaml import schema
from ci_tools.toolchain.backends.registry import target_named
from ci_tools.util.errors import CiError
from tests.support.cli import write

SAMPLES = {
    "url": "'https://host.invalid/a.npz'",
    "path": "a.npz",
    "sha256": "a" * 64,
    "seed": 7,
    "of": "other.mlir",
    "written": "w.irpa",
    "use": "x",
    "type": "4xf32",
    "name": "x",
    "low": "-1, high: 2",
    "high": "3, low: 0",
    "family": "punet",
    "file": "spec.mlir",
    "fallback": "mi300x",
    "required": "true",
}
PLACES = {
    schema.WeightsEntry: ("weights: {model: ENTRY}", {"random": "true"}),
    schema.ValueEntry: ("inputs: [ENTRY]", {"random": "4xf32"}),
    schema.SpecEntry: ("spec: ENTRY", {}),
}


def load(keys, defaults=""):
    text = f"defaults: {{source: m.mlir, {defaults}}}\ncases:\n  - {{id: a, {keys}}}"
    return load_suites([str(write("s.yaml", text))], LoadContext(target_named("cpu")))


@pytest.mark.parametrize("kind", PLACES)
def test_each_key_added_to_an_entry_changes_the_case_or_is_named(kind):
    place, own = PLACES[kind]

    def loaded(keys):
        entry = ", ".join(f"{key}: {(SAMPLES | own)[key]}" for key in keys)
        try:
            return load(place.replace("ENTRY", f"{{{entry}}}"))
        except CiError:
            return None

    pairs = {pair: loaded(pair) for pair in itertools.permutations(kind.__struct_fields__, 2)}
    assert any(pairs.values())
    for (first, second), both in pairs.items():
        is_always_so = (first, second) == ("file", "required")
        assert both is None or is_always_so or both != loaded([first]), (
            f"{second} is ignored beside {first}"
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("weights: {m: {random: true, path: w.irpa}}", "`path` has no effect beside `random`"),
        ("weights: {m: [{written: a.irpa}, {written: b.irpa}]}", "several `written`"),
        ("spec: {family: f}, flags: [--iree-codegen-tuning-spec-path=s.mlir]", "`spec` has no"),
        ("values: {x: 4xf32}, expect_values: {x: 4xf32}", "no call is given the value 'x'"),
        ("tolerance: [{atol: 1}, {output: 0, atol: 0}]", "tolerance 2 is never used"),
        ("goldens: {dispatch_count: [{value: 9}, {value: 1}]}", "two goldens"),
    ],
)
def test_a_key_without_effect_is_refused_at_its_line(keys, message):
    with pytest.raises(CiError, match=f"s.yaml:3: .*{message}"):
        load(keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("calls: [{inputs: [{path: a.npy, seed: 1}]}]", "`seed` has no effect beside `path`"),
        ("onnx_opset: 18", "no source is an .onnx file"),
        ("skip: {reason: r, cases: b}", "`cases: b` matches no"),
    ],
)
def test_a_key_that_cannot_change_a_verdict_is_named_and_the_suite_still_opens(keys, message):
    (warning,) = load(keys)[0].warnings
    assert warning.startswith("line 3") and message in warning


def test_a_default_may_be_meant_for_other_cases():
    assert load("timeout: 5", defaults="onnx_opset: 18")[0].warnings == ()
