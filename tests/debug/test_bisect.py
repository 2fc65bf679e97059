"""Bisection: over real releases, over build trees, and the search itself."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_tools.debug.bisect import measure as listing
from ci_tools.debug.bisect.measure import JudgedBuild
from ci_tools.debug.bisect.search import Standard, bisect, conclusion
from ci_tools.model.options import RunOptions
from ci_tools.model.results import Sample
from ci_tools.regression.slowdown import paired
from ci_tools.run.config import open_config
from tests.support import faults, programs
from tests.support.cli import iree_ci
from tests.support.toolchains import build_tree, on_models

CASES = Path(__file__).parents[1] / "data/cases"


@pytest.fixture
def suite():
    return faults.buried_concat(".", 0, 1)


def search(steps, metric="correctness"):
    names = [str(index) for index in range(len(steps))]
    tried = []

    def measure(name):
        tried.append(name)
        return JudgedBuild(name, *steps[int(name)])

    return bisect("a/b", names, metric, Standard(), measure, lambda _: None), tried


@pytest.mark.network
@pytest.mark.parametrize("ends", [("3.5.0", "3.4.0"), ("3.4.0", "3.5.0")])
@pytest.mark.exhaustive
def test_the_release_that_fixed_it_is_found_from_either_end(suite, ends):
    done = iree_ci("bisect", suite, "--good", ends[0], "--bad", ends[1], "--json")

    assert done.code == 0, done.text
    assert (done.json["first_bad"], done.json["last_good"]) == ("3.4.0", "3.5.0")
    assert (done.json["change"], done.json["changed_in"]) == ("fix", "3.5.0")
    assert "was fixed in 3.5.0" in done.stderr


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_list_of_builds_runs_from_the_older_end(suite):
    done = iree_ci("bisect", suite, "--good=installed", "--bad=3.4.0", "--among=3.5.0", "--json")

    assert (done.json["change"], done.json["changed_in"]) == ("fix", "3.5.0")
    assert "left out releases" not in done.stderr


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_that_a_builds_own_reference_shares_is_found_with_that_of_the_good_end():
    case = {"source": str(CASES / "concat_order.mlir"), "inputs": ["1x2xf32=1 3"]}
    ends = ("--good=installed", "--bad=3.4.0", "--among=3.4.0")
    done = iree_ci("bisect", programs.suite(case | {"reference": "cpu"}), *ends, "--json")

    assert (done.code, done.json["change"], done.json["first_bad"]) == (0, "fix", "3.4.0")
    assert "now using that of installed" in done.stderr
    assert "left out releases between installed and 3.4.0" in done.stderr


@pytest.mark.network
@pytest.mark.slow
def test_builds_that_cannot_be_used_are_stepped_over(suite):
    unbuilt = build_tree("unbuilt", iree_compile=None)
    crashing = build_tree("crashing", iree_compile=on_models("exit 139"))
    among = [f"--among={build}" for build in (unbuilt, crashing)]
    done = iree_ci("bisect", suite, "--good", "installed", "--bad", "3.4.0", *among, "--json")

    assert (done.code, done.json["status"], done.json["changed_in"]) == (1, "range", None)
    assert done.json["undecided"] == [str(unbuilt), str(crashing)]
    assert "fails at compile, not at compare" in done.stderr


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.exhaustive
def test_ends_that_agree_end_it_but_a_count_may_differ(suite):
    ends = ("--good", "installed", "--bad", "3.5.0", "--json")
    same = iree_ci("bisect", suite, *ends)
    counted = iree_ci("bisect", suite, *ends, "--metric", "dispatch_count", "--among", "3.5.0")

    assert (same.code, same.json["status"], same.json["first_bad"]) == (1, "no-change", None)
    assert (counted.code, counted.json["first_bad"]) == (0, "3.5.0")


@pytest.mark.network
@pytest.mark.slow
def test_exit_codes_for_git(suite):
    def code(*more):
        return iree_ci("bisect", suite, "--git-run", *more).code

    assert (code(), code("--invert"), code("--toolchain", "3.4.0")) == (0, 1, 1)
    assert code("--toolchain", build_tree("unbuilt", iree_compile=None)) == 125
    assert code("--metric", "time_ms", "--limit", "1e-9", "--samples", "1") == 1
    assert code("--only", "buried/typo") == code("--no-such-option") == 128


def test_nightlies_fall_between_their_releases_and_no_list_is_no_obstacle(monkeypatch, own_cache):
    nightlies = ["3.4.0rc20250401", "3.5.0rc20250501", "3.5.0rc20250601", "3.7.0rc20250801"]
    monkeypatch.setattr(listing, "nightly_versions", lambda: nightlies)
    with open_config(RunOptions(offline=True)) as config:
        builds = listing.builds_between("3.6", "3.4.0", (), config, nightlies=True)

    assert builds == ["3.4.0", *nightlies[1:3], "3.5.0", "3.6"]


def test_commits_are_ordered_as_github_compares_them(server, monkeypatch):
    old, middle, new = (letter * 40 for letter in "abc")
    compare = "/repos/iree-org/iree/compare"
    server.add(f"{compare}/{new}...{old}", '{"commits": []}')
    commits = [{"sha": middle}, {"sha": new}]
    server.add(f"{compare}/{old}...{new}", json.dumps({"commits": commits}))
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    with open_config(RunOptions()) as config:
        builds = listing.builds_between(f"commit:{new}", old, (), config, nightlies=False)

    assert builds == [old, f"commit:{middle}", f"commit:{new}"]


@given(st.integers(1, 40), st.integers(1, 40), st.sets(st.integers(1, 78)), st.booleans())
def test_the_change_always_lies_in_the_range_that_is_reported(before, after, unusable, broke):
    old, new = ("good", "bad") if broke else ("bad", "good")
    verdicts = [old] * before + [new] * after
    skipped = unusable - {len(verdicts) - 1}
    found, tried = search(
        [("skip" if n in skipped else verdict, "") for n, verdict in enumerate(verdicts)]
    )

    low, high = sorted(map(int, (found.first_bad, found.last_good)))
    assert low < before <= high
    assert set(range(low + 1, high)) <= skipped
    assert (verdicts[int(found.first_bad)], found.change) == ("bad", "break" if broke else "fix")
    assert len(tried) <= 2 + 7 + len(skipped)


def test_a_time_is_bisected_only_where_the_ends_clearly_differ():
    def timed(*medians):
        steps = []
        for time in medians:
            times = [(medians[0] * drift, time * drift) for drift in (0.9, 1, 1.1)] * 5
            verdict = paired([(Sample(a, a), Sample(b, b)) for a, b in times], 0.05).verdict
            steps.append(("good", "", None, time, (time * 0.9, time, time * 1.1), verdict))
        return steps

    assert search(timed(1, 1.05, 0.98, 2.1, 2), "time_ms")[0].changed_in == "3"
    assert search(timed(1, 1.02, 1.04), "time_ms")[0].status == "no-change"


@pytest.mark.slow
def test_a_clean_slowdown_of_nine_percent_is_found_as_run_flags_it():
    def reporting(name, milliseconds):
        rows = json.dumps({"benchmarks": [{"real_time": milliseconds, "time_unit": "ms"}]})
        script = f"""for it; do case $it in --benchmark_out=*) echo '{rows}' >"${{it#*=}}";; esac; done"""
        return build_tree(name, iree_benchmark_module=script)

    old, middle, new = reporting("old", 1), reporting("middle", 1.09), reporting("new", 1.091)
    path = programs.suite(programs.RIGHT | {"benchmark": True})
    iree_ci("run", path, "--toolchain", old, "--out", "base")
    flagged = iree_ci("run", path, "--toolchain", new, "--baseline", "base").case
    ends = ("--good", old, "--bad", new, "--among", middle)
    done = iree_ci("bisect", path, *ends, "--metric", "time_ms", "--json")

    assert flagged["cause"] == "regression"
    assert (done.code, done.json["first_bad"]) == (0, str(middle))


@pytest.mark.parametrize(
    ("stages", "change", "said"),
    [
        ("compare compare compile compile", "stage", "1 gives wrong values and 2 fails at compile"),
        ("compare run compile compile", "stage", "1 fails at run and 2 fails at compile"),
        ("compare good compile compile", "break", "broke in 2"),
        ("compile good import", "break", "was fixed, bisect between 0 and 1"),
        ("compile good compile", None, "both ends fail at compile"),
    ],
)
def test_ends_that_fail_at_different_stages_are_searched(stages, change, said):
    found, _ = search(
        [("good", "") if stage == "good" else ("bad", "", stage) for stage in stages.split()]
    )

    assert (found.change, found.changed_in) == (change, "2" if change else None)
    assert said in conclusion(found)


@pytest.mark.parametrize(
    ("errors", "change", "said"),
    [
        ("vector vector stack stack", "error", '1 fails with "vector" and 2 fails with "stack"'),
        ("vector stack good good", "fix", "1 fails with another error than 0"),
    ],
)
def test_one_error_is_not_taken_for_another(errors, change, said):
    def judged(error):
        return ("good", "") if error == "good" else ("bad", error, "compile", None, (), None, error)

    found, _ = search([judged(error) for error in errors.split()])

    assert (found.change, found.changed_in) == (change, "2")
    assert said in conclusion(found)


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_release_where_wrong_values_became_a_compile_error_is_found():
    ends = ("--good=installed", "--bad=3.4.0", "--among=3.10.0", "--among=3.11.0")
    done = iree_ci("bisect", CASES / "stage_changes/suite.yaml", *ends, "--json")

    assert (done.code, done.json["change"], done.json["changed_in"]) == (0, "stage", "3.11.0")
    assert "3.10.0 gives wrong values and 3.11.0 fails at compile" in done.stderr


def test_a_release_that_cannot_read_the_source_is_not_taken_for_a_compile_error():
    done = iree_ci("bisect", CASES / "old_bytecode/suite.yaml", "--git-run", "--stage", "compile")
    assert done.code == 125
