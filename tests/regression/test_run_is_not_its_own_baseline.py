"""A red job stays red when it is run again: it never becomes its own baseline."""

import shutil
from itertools import count
from pathlib import Path

import pytest

from ci_tools.model.results import SpecRecord, ToolchainRecord
from tests.support.cli import iree_ci
from tests.support.records import case, record

DAYS = count()


def judge(baseline, out, *cases, **run):
    head = record(f"head{next(DAYS)}", *cases, day=2, **run)
    return iree_ci("report", head, "--baseline", baseline, "--out", out)


def dispatches(number, name="a"):
    return case(name, dispatch_count=number)


def test_a_folder_keeps_its_baseline_when_it_is_moved():
    record("out", dispatches(1))
    assert judge("out", "out", dispatches(2)).code == 1
    Path("out").rename("moved")
    assert judge("moved", "moved", dispatches(2), commit="later").code == 1
    assert judge("moved", "moved", dispatches(1)).code == 0
    assert not Path("moved/results.before.json").exists()


@pytest.mark.parametrize("whole_folder", [True, False])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (dispatches(1), dispatches(2)),
        (case(ms=10), case(ms=20)),
        (
            case(spec=SpecRecord("s", "", matched={"m": 1}), module_bytes=1),
            case(spec=SpecRecord("s", "", dead=("m",)), module_bytes=1),
        ),
    ],
)
def test_a_regression_is_no_baseline_for_its_own_commit(before, after, whole_folder):
    first = judge(record("base", before, commit="one"), "red", after, commit="two")
    if not whole_folder:
        shutil.rmtree("red/baselines")
    again = judge("red", "again", after, commit="two")
    assert (again.code, again.case["reason"]) == (1, first.case["reason"])
    assert judge("red", "next", after, commit="three").code == 0


def test_a_green_part_does_not_replace_the_baseline_of_the_whole():
    record("out", dispatches(1), dispatches(1, "b"))
    assert judge("out", "out", dispatches(1, "b"), only=("s/b",)).code == 0
    assert judge("out", "out", dispatches(2), dispatches(1, "b")).code == 1


def test_a_shard_sets_aside_its_part_of_a_folder_of_shards():
    record("all/1", dispatches(1), shard=(1, 2))
    record("all/2", dispatches(1, "b"), shard=(2, 2))
    for commit in ("two", "three"):
        assert judge("all", "all/1", dispatches(2), commit=commit).code == 1


@pytest.mark.parametrize("simulated", [False, True])
def test_a_history_is_read_without_earlier_attempts_at_the_same_job(simulated):
    one, two = ({"commit": digit * 40, "simulated": simulated} for digit in "12")
    runs = record("r1", dispatches(1), **one), record("r2", dispatches(2), day=2, **two)
    iree_ci("history", "add", *runs, "--to", "past")
    assert iree_ci("report", "r2", "--baseline", "past").code == 1
    assert judge("past", "out", dispatches(2), **two).code == 1
    newer = ToolchainRecord(compiler_sha256="newer")
    assert judge("past", "out", dispatches(2), toolchain=newer, **two).code == 0


def test_results_are_not_compared_with_themselves():
    done = iree_ci("report", record("r", dispatches(1)), "--baseline", "r")
    assert done.case["versus"] is None and "these very results" in done.results["notices"][0]
