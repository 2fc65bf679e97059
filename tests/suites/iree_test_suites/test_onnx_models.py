"""onnx_models: its pytest files are read without being run, and ONNX Runtime is the judge."""

import subprocess
import sys

import pytest

from tests.suites.iree_test_suites import stand_ins as make
from tests.support.cli import iree_ci, write

ZOO = "https://huggingface.co/onnxmodelzoo/legacy_models/resolve/main"
FILE = "tests/vision/nets_test.py"
TESTS = """
import pytest

FOLDER = "vision/"


@pytest.mark.parametrize(
    "net",
    [
        "small.onnx",
        pytest.param("réseau.onnx", marks=pytest.mark.size_large),
        pytest.param("old.onnx", marks=[pytest.mark.skip("too old")], id="old"),
    ],
)
def test_nets(compare_between_iree_and_onnxruntime, net):
    compare_between_iree_and_onnxruntime(model_url=FOLDER + net, artifacts_subdir=FOLDER)


def test_alone(compare_between_iree_and_onnxruntime):
    compare_between_iree_and_onnxruntime(f"{FOLDER}alone.onnx")
"""
SMALL, ALONE = f"{FILE}::test_nets[small.onnx]", f"{FILE}::test_alone"


@pytest.fixture(autouse=True)
def _suite():
    write("onnx_models/pytest.ini", "[pytest]\nmarkers = size_large\n")
    write(f"onnx_models/{FILE}", TESTS)


def config(outcomes):
    return make.config(tests_and_expected_outcomes=outcomes)


def test_the_cases_are_those_that_pytest_collects():
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "onnx_models"]
    printed = subprocess.check_output(command, text=True).splitlines()
    given = config({"default": "pass", ALONE: "skip"})
    cases = iree_ci("list", "onnx_models/tests", "--test-config-file", given, "--json").json
    assert [case["id"] for case in cases] == [line for line in printed if "::" in line]
    assert [bool(case["skip"]) for case in cases] == [False, False, True, True]
    assert (cases[1]["markers"], cases[3]["sources"]) == (
        ["size_large"],
        [f"{ZOO}/vision/alone.onnx"],
    )


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ('"vision/"', 'os.environ["FOLDER"]', 3),
        ('skip("too old")', "skipif(True)", 11),
        ("    compare_between_iree_and_onnxruntime(f", "    print(f", 18),
        ("import pytest", "import", 1),
    ],
)
def test_what_only_python_could_tell_is_refused_at_its_line(old, new, line):
    write(f"onnx_models/{FILE}", TESTS.replace(old, new))
    done = iree_ci("list", "onnx_models")
    assert (done.code, f"{FILE}:{line}" in done.text) == (2, True), done.text


def test_convert_points_to_init():
    done = iree_ci("convert", "onnx_models", "--out", "new.yaml")
    assert (done.code, "iree-ci init" in done.text) == (2, True), done.text


@pytest.mark.slow
def test_a_model_is_fetched_and_judged_by_onnx_runtime(server):
    parser = pytest.importorskip("onnx.parser")
    # As in the zoo: an old opset, a dynamic batch, and weights that are also listed as inputs.
    model = parser.parse_model("""
        <ir_version: 6, opset_import: ["" : 11]>
        net (float[N, 2] x, float[2] weight, float[2] bias) => (float[N, 2] y)
            <float[2] weight = {2, 3}> {
            scaled = Mul(x, weight)
            y = Add(scaled, bias)
        }
    """)
    server.add("/vision/small.onnx", model.SerializeToString())
    model.graph.node[1].op_type = "NoSuchOperator"
    url = server.add("/vision/alone.onnx", model.SerializeToString())
    mirror = f"--mirror={ZOO}={url.removesuffix('/vision/alone.onnx')}"
    suite = ("onnx_models", "--config", config({SMALL: "fail-run", ALONE: "pass"}))
    done = iree_ci("run", *suite, mirror, "--out", "results")
    ran = {name: outcome for name, outcome in done.outcomes.items() if outcome != "skip"}
    assert ran == {SMALL: "xpass", ALONE: "fail"}, done.text
    assert [entry["atol"] for entry in done.cases[SMALL]["comparisons"]] == [1e-4]
    assert iree_ci("accept", "results").code == 0
    outcomes = make.read_json("config.json")["tests_and_expected_outcomes"]
    assert outcomes == {SMALL: "pass", ALONE: "fail-import"}
    assert iree_ci("run", *suite, mirror).code == 0
