"""Shards, and the matrix of jobs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.model.case import Case, LocalFile, Module, Weights
from ci_tools.suites.selection import split
from tests.github.samples import case, model, saved
from tests.support.cli import iree_ci, write
from tests.support.github import sha
from tests.support.step import read_outputs

SHAPES = st.lists(
    st.tuples(st.integers(0, 20), st.none() | st.integers(0, 3), st.integers(1, 100)), min_size=1
)


def suite_of(names):
    for name in names:
        write(f"{name}.mlir", model())
    cases = [{"id": name, "source": f"{name}.mlir"} for name in names]
    return write("suite.yaml", json.dumps({"name": "s", "cases": cases}))


def make_case(name, module, weights=None, root="/a"):
    files = () if weights is None else (Weights("w", LocalFile(f"{root}/{weights}.irpa")),)
    return Case(name, (Module(LocalFile(f"{root}/{module}.mlir")),), weights=files)


def ids(shards):
    return [sorted(case.id for case in shard) for shard in shards]


@given(SHAPES, st.integers(1, 8))
def test_shards_are_a_partition_that_no_host_or_order_changes(shapes, count):
    costs = {str(n): shape[2] for n, shape in enumerate(shapes)}
    here, there = (
        [make_case(str(n), *shape[:2], root) for n, shape in enumerate(shapes)]
        for root in ("/a", "/z/z")
    )
    shards = ids(split(here, count, costs))
    assert shards == ids(split(there[::-1], count, costs))
    assert sorted(name for shard in shards for name in shard) == sorted(costs)
    assert len(shards) == min(count, len(shapes))
    assert all(shards)


@given(st.lists(st.integers(1, 100), min_size=1), st.integers(1, 8))
def test_no_shard_leads_by_more_than_one_case(times, count):
    costs = {str(n): time for n, time in enumerate(times)}
    shards = ids(split([make_case(name, name) for name in costs], count, costs))
    loads = [sum(map(costs.get, shard)) for shard in shards]
    assert max(loads) - min(loads) <= max(times)


def test_sharers_stay_together_until_a_shard_would_idle():
    cases = [make_case("a", 1), make_case("b", 1, 7), make_case("c", 2, 7), make_case("d", 3)]
    costs = dict.fromkeys("abcd", 1)
    assert ids(split(cases, 2, costs)) == [["a", "b", "c"], ["d"]]
    assert ids(split(cases, 3, costs)) == [["a", "b"], ["c"], ["d"]]


def test_jobs_have_labels_and_none_is_empty(step):
    words = ["--sku", "cpu, MI300", "--sku", "w7900", "--runner", "gfx1100=self-hosted, navi"]
    done = iree_ci("matrix", suite_of("ab"), *words, "--shards", 5)
    assert [(job["name"], job["shard"], job["runner"]) for job in done.json["include"][::2]] == [
        ("cpu-1-of-2", "1/2", ["ubuntu-latest"]),
        ("mi300x-1-of-2", "1/2", ["self-hosted", "rocm", "mi300x"]),
        ("w7900-1-of-2", "1/2", ["self-hosted", "navi"]),
    ]
    outputs = read_outputs(step.outputs)
    assert json.loads(outputs["matrix"]) == done.json
    assert (outputs["count"], outputs["gpu-count"]) == ("6", "4")


def test_every_job_splits_by_the_planned_durations(github):
    times = {"a": 10, "b": 10, "c": 40, "d": 10}  # e is new
    base = saved(*(case(f"s/{name}", "pass", seconds=seconds) for name, seconds in times.items()))
    run = github.add_run(sha("base"))
    github.add_artifact(run, "iree-ci-results", base)
    suite = suite_of("abcde")
    words = ["--baseline", run["html_url"], "--shard-seconds", 45, "--out", "plan"]
    assert [job["seconds"] for job in iree_ci("matrix", suite, *words).json["include"]] == [40, 40]
    listed = iree_ci("list", suite, "--shard", "1/2", "--durations", "plan/durations.json")
    assert listed.stdout == "s/c\n"


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--shards", 130, "--sku", "cpu,mi300x"], "GitHub allows 256"),
        (["--runner", "cpu"], "names no labels"),
        (["--sku", "mi30x"], "Did you mean"),
        (["--baseline", "merge-base"], "needs --out"),
    ],
)
def test_a_bad_request_is_refused(words, problem):
    done = iree_ci("matrix", suite_of([f"c{n}" for n in range(130)]), *words)
    assert (done.code, problem in done.text) == (2, True)
