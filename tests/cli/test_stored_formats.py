"""What a release wrote must open in every later one. Never regenerate these samples."""

import json
from pathlib import Path

from ci_tools.suites.context import LoadContext
from ci_tools.suites.load import load_suites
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


def test_bundle_format_1():
    command = ("run", "--bundle", SAMPLES / "bundle-1.bundle", "--toolchain", "3.14.0")
    assert iree_ci(*command).outcomes == OUTCOMES
