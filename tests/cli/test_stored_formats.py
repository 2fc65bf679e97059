"""What a release wrote must open in every later one. Never regenerate these samples."""

import json
import os
from pathlib import Path

import pytest

from ci_tools.model.case import GeneratedFile, files_of
from ci_tools.model.options import RunOptions
from ci_tools.model.results_file import read_results
from ci_tools.run.config import open_config
from ci_tools.suites.load import load_suites
from ci_tools.suites.resolve import LoadContext
from tests.support.cli import iree_ci

SAMPLES = Path(__file__).parent.parent / "data" / "formats"
OUTCOMES = {"sample/right": "pass", "sample/wrong": "fail", "sample/remote": "skip"}


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_suite_and_pins_format_1():
    assert iree_ci("run", SAMPLES / "suite-1.yaml").outcomes == OUTCOMES
    remote = load_suites([str(SAMPLES / "suite-1.yaml")], LoadContext())[2]
    assert remote.modules[0].source.sha256 == "ab" * 32


def test_results_format_1(monkeypatch, tmp_path):
    stored = json.loads((SAMPLES / "results-1.json").read_text())
    again = iree_ci("report", SAMPLES / "results-1.json", "--out", "again")
    assert holds_all_of(again.results["cases"], stored["cases"])
    monkeypatch.chdir(SAMPLES)  # where repro finds the source, by its hash
    replayed = iree_ci("repro", "results-1.json", "--out", tmp_path / "replayed")
    assert replayed.case["reason"] == stored["cases"][1]["reason"]


@pytest.mark.network
def test_bundle_format_1():
    command = ("run", "--bundle", SAMPLES / "bundle-1.bundle", "--toolchain", "3.14.0")
    assert iree_ci(*command).outcomes == OUTCOMES


@pytest.mark.network
def test_generated_cases_of_format_1_still_run_reproduce_and_compare(monkeypatch, tmp_path):
    stored = json.loads((SAMPLES / "generated-results-1.json").read_text())["cases"]
    bundle = ("--bundle", SAMPLES / "generated-1.bundle", "--toolchain", "3.14.0")
    ran = iree_ci("run", *bundle, "--baseline", SAMPLES / "generated-history-1.d")
    for old in stored:
        new = ran.cases[old["id"]]
        for comparison in old["comparisons"]:
            comparison.pop("needed_atol", None)  # which the first release did not round up
        assert new["outcome"] == old["outcome"]
        assert holds_all_of(new["comparisons"], old["comparisons"])
        assert new["versus"]["base_outcome"] == old["outcome"]
    assert "time_ms" in [
        change["metric"] for change in ran.cases["generated/drawn"]["versus"]["changes"]
    ]

    monkeypatch.chdir(SAMPLES)
    for old in (case for case in stored if case["outcome"] != "skip"):
        again = iree_ci("repro", "generated-results-1.json", old["id"], "--out", tmp_path / "again")
        # The first release did not say when the compiler was its own judge.
        reason = again.case["reason"].partition(" the compiler itself")[0]
        assert (again.case["outcome"], reason) == (old["outcome"], old["reason"])


def test_the_generators_that_format_1_names_all_exist():
    cases = [result.case for result in read_results(SAMPLES / "generated-results-1.json").cases]
    files = {
        file.recipe: file for file in files_of(tuple(cases)) if isinstance(file, GeneratedFile)
    }
    assert {name.partition(".")[0] for name in files} == {"dispatch", "punet", "random_data"}
    with open_config(RunOptions(cache_dir=os.environ["IREE_CI_CACHE_DIR"])) as config:
        assert all(config.resolve(file).path.stat().st_size for file in files.values())
