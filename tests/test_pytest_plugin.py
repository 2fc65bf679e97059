"""`pytest --iree-suite`, in a pytest of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from ci_tools import api
from tests.support.cli import write
from tests.support.programs import RIGHT, WRONG, suite

TIMED = RIGHT | {"benchmark": {"samples": 1}}


def pytest_with(*words):
    """Return its exit code, each test's outcome by name, and its output."""
    command = [sys.executable, "-m", "pytest", "-v", "-rs", "-p", "ci_tools.pytest_plugin", *words]
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(Path.cwd())}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    outcomes = dict(re.findall(r"::(\S+) ([A-Z]+)\b", done.stdout))
    return done.returncode, outcomes, done.stdout + done.stderr


def test_each_outcome_has_its_place_in_a_folder_with_no_tests():
    unchecked = {"source": "double.mlir", "inputs": RIGHT["inputs"], "reference": "none"}
    known = {"xfail": {"stage": "compare", "reason": "known"}}
    lost = RIGHT | {"source": "https://example.invalid/model.mlir"}
    suite(RIGHT, WRONG, unchecked, WRONG | known, RIGHT | known, lost)
    code, outcomes, text = pytest_with("--iree-suite", "suite.yaml", "--iree-options=--offline")
    assert list(outcomes.values()) == ["PASSED", "FAILED", "SKIPPED", "XFAIL", "FAILED", "FAILED"]
    assert code == 1 and "expected 9.0" in text and "c4: xpass" in text and "c5: error" in text
    assert re.search(r"suite.yaml:\d+: demo/c2: unchecked", text)
    (folder,) = Path().glob("iree-ci-results-*")
    assert len(api.read_results(folder).cases) == 6


def test_the_selected_cases_run_as_one_batch_beside_the_users_tests():
    suite(TIMED, WRONG, RIGHT, WRONG | {"markers": ["big"]}, path="ci/suite.yaml")
    write("tests/test_own.py", "def test_own(): pass")
    words = ("tests", "--iree-suite=ci/suite.yaml", "-k", "not c1", "-m", "not big")
    code, outcomes, _ = pytest_with(*words, "--strict-markers", "--iree-options=--out results")
    assert code == 0 and outcomes == dict.fromkeys(("test_own", "demo/c0", "demo/c2"), "PASSED")
    timed, plain = api.read_results("results").cases
    assert (timed.id, plain.id) == ("demo/c0", "demo/c2") and timed.timing


def test_a_tests_id_chooses_its_case_and_a_pass_keeps_no_files():
    suite(RIGHT, WRONG)
    code, outcomes, _ = pytest_with("suite.yaml::demo/c0", "--iree-suite=suite.yaml")
    assert (code, outcomes) == (0, {"demo/c0": "PASSED"})
    assert not list(Path().glob("iree-ci-results*"))


def test_under_xdist_each_case_runs_alone_and_untimed():
    suite(TIMED, WRONG)
    words = ("-p", "xdist", "-n", "1", "--iree-suite=suite.yaml", "--iree-options=--out results")
    _, _, text = pytest_with(*words)
    assert "1 failed, 1 passed" in text and "nothing is timed under pytest-xdist" in text
    runs = [api.read_results(folder).cases for folder in Path("results").iterdir()]
    assert [[case.timing for case in cases] for cases in runs] == [[None], [None]]


def test_a_bad_suite_stops_pytest_with_its_line():
    code, _, text = pytest_with("--iree-suite", write("bad.yaml", "casess: []"))
    assert code == 4 and "bad.yaml:1" in text and "Traceback" not in text


def test_with_no_suite_named_it_collects_and_imports_nothing():
    suite(WRONG)
    test = """
        import sys

        def test_own():
            ours = {name for name in sys.modules if name.startswith(("ci_tools.", "numpy"))}
            assert ours == {"ci_tools.pytest_plugin"}
        """
    write("test_own.py", test)
    assert pytest_with()[:2] == (0, {"test_own": "PASSED"})
