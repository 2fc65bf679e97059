"""What an earlier run or another job left behind never makes a run green, and is not lost."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, WRONG, suite
from tests.support.records import case, record
from tests.support.toolchains import build_tree


def baseline(name, dispatches, case_id="c0"):
    return record(name, case(case_id, dispatch_count=dispatches))


def test_shards_that_were_split_differently_fail_the_report():
    path = suite(RIGHT, RIGHT, WRONG, name="s")
    times = (
        replace(case(f"c{index}"), seconds=seconds) for index, seconds in enumerate((10, 1, 1))
    )
    iree_ci("run", path, "--shard", "1/2", "--durations", record("t", *times), "--out", "all/1")
    iree_ci("run", path, "--shard", "2/2", "--out", "all/2")
    done = iree_ci("report", "all", "--out", "merged")
    assert done.outcomes == {"s/c0": "pass", "s/c1": "pass"}
    assert done.code == 1 and "split the cases differently" in done.results["problems"][0]


def test_resuming_against_another_baseline_judges_again():
    path = suite(RIGHT, name="s")
    assert iree_ci("run", path, "--baseline", baseline("same", 1)).code == 0
    assert "nothing to resume" not in iree_ci("run", path, "--baseline", "same", "--resume").text
    done = iree_ci("run", path, "--baseline", baseline("fewer", 0), "--resume")
    assert (done.code, done.case["cause"]) == (1, "regression")


def test_a_report_against_another_baseline_compares_or_says_that_it_did_not():
    path, fewer = suite(RIGHT, name="s"), baseline("fewer", 0)
    iree_ci("run", path, "--baseline", baseline("unrelated", 1, "other"), "--out", "unjudged")
    done = iree_ci("report", "unjudged", "--baseline", fewer, "--out", "out")
    assert done.code == 1 and "none of these cases" not in " ".join(done.results["notices"])

    iree_ci("run", path, "--out", "same")
    iree_ci("run", path, "--baseline", "same", "--out", "judged")
    done = iree_ci("report", "judged", "--baseline", fewer, "--out", "out")
    assert "were not compared with" in " ".join(done.results["notices"])


def test_a_report_written_among_its_parts_is_not_read_in_their_place():
    record("all/one", case("a"))
    assert iree_ci("report", "all", "--out", "all").code == 0
    record("all/one", case("a", "fail"))
    done = iree_ci("report", "all", "--out", "all")
    assert done.code == 2 and "Name the ones to merge" in done.stderr


def test_part_of_a_bundled_shard_is_not_taken_for_the_whole():
    iree_ci("bundle", suite(RIGHT, RIGHT), "--shard", "1/2", "--out", "one.bundle")
    assert iree_ci("run", "--bundle", "one.bundle", "--shard", "1/1").code == 2
    iree_ci("run", "--bundle", "one.bundle", "-k", "demo", "--out", "part")
    assert "Missing shard 2/2" in iree_ci("report", "part", "--out", "out").results["problems"][0]


def test_an_expected_sku_may_be_a_gfx_target():
    gpu = record("gpu", case("a"), sku="mi300x")
    codes = [
        iree_ci("report", gpu, "--expect-sku", sku, "--out", "out").code
        for sku in ("gfx942", "gfx90a")
    ]
    assert codes == [0, 1]


def test_a_baseline_in_the_output_folder_outlives_a_run_that_stops():
    both = (suite(RIGHT, name="s"), "--baseline", baseline("out", 0), "--out", "out")
    assert iree_ci("run", *both, "--toolchain", build_tree("tree", iree_compile=None)).code == 4
    assert not Path("out/results.json").exists()
    for _ in range(2):
        assert iree_ci("run", *both).case["cause"] == "regression"
    baseline("out", 1)  # as a fresh download would
    assert iree_ci("run", *both).code == 0
    assert not Path("out/results.before.json").exists()


@pytest.mark.parametrize("in_actions", [True, False])
def test_a_mistake_clears_old_reports_only_where_they_would_be_posted(monkeypatch, in_actions):
    record("out", case("a"))
    monkeypatch.setenv("GITHUB_ACTIONS", json.dumps(in_actions))
    assert iree_ci("run", write("bad.yaml", "cases: 5"), "--out", "out").code == 2
    assert Path("out/results.json").exists() != in_actions
