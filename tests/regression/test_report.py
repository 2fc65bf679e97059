"""`iree-ci report`: merging, and every comparison that needs no measuring."""

from pathlib import Path

import pytest

from ci_tools.model.results import Host, SpecRecord
from ci_tools.model.results_file import read_results
from ci_tools.model.target import Device
from ci_tools.regression.accepted import DEFAULT_FILE, accept_changes
from tests.support.cli import iree_ci, write
from tests.support.records import case, record


def compare(base, head, *options):
    sides = record("head", head), "--baseline", record("base", base)
    return iree_ci("report", *sides, "--out", "out", *options)


def changes(done):
    return {
        change["metric"]: change["verdict"] for change in done.case["versus"].get("changes", ())
    }


def test_shards_and_skus_merge_from_a_folder_of_artifacts():
    record("all/one", case("a"), shard=(1, 2))
    record("all/deep/two", case("b"), shard=(2, 2))
    record("all/gpu", case("a", "fail"), sku="mi300x")
    for _ in range(2):  # the first report must not be taken for a part
        done = iree_ci("report", "all", "--out", "all/merged")
        assert (done.code, done.results["problems"]) == (1, [])
    rows = {(case["sku"], case["id"], case["outcome"]) for case in done.results["cases"]}
    assert rows == {("cpu", "s/a", "pass"), ("cpu", "s/b", "pass"), ("mi300x", "s/a", "fail")}


@pytest.mark.parametrize("inner", ["red", "baselines", "files/red", ".hidden/red"])
def test_results_inside_a_results_folder_count_once(inner):
    record("all", case("a"))
    record(f"all/{inner}", case("b", "fail"))
    for sources in (["all"], ["all", f"all/{inner}"]):
        done = iree_ci("report", *sources, "--out", "out")
        assert (done.outcomes, done.results["problems"]) == ({"s/a": "pass", "s/b": "fail"}, [])


def test_a_merge_is_not_counted_again_with_the_parts_inside_it():
    record("all/one", case("a"))
    record("all/two", case("b"))
    assert iree_ci("report", "all/one", "all/two", "--out", "all").code == 0
    assert iree_ci("report", "all", "--out", "out").code == 0


def test_a_broken_link_among_results_fails_the_report():
    record("all/one", case("a"))
    Path("all/two").symlink_to("gone")
    done = iree_ci("report", "all", "--out", "out")
    assert done.code == 1 and "Broken link" in done.results["problems"][0]


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ([{"shard": (1, 3)}, {"shard": (3, 3)}], "Missing shard 2/3 of cpu"),
        ([{"shard": (1, 2)}, {"shard": (2, 2)}, {"shard": (2, 2)}], "Duplicated shard 2/2"),
        ([{"shard": (1, 2)}, {"shard": (2, 3)}], "split 2 and 3 ways"),
        ([{"shard": (1, 2)}, {"shard": (2, 2), "sku": "mi300x"}], "Missing shard 1/2 of mi300x"),
        ([{"shard": (1, 2), "suites": ("x",)}, {"shard": (2, 2), "suites": ("y",)}], "Missing"),
        ([{"shard": (1, 2), "commit": "a"}, {"shard": (2, 2), "commit": "b"}], "different commits"),
        ([{"interrupted": True}], "did not finish"),
    ],
)
def test_an_incomplete_set_fails_though_every_case_passed(parts, problem):
    folders = [record(f"p{index}", case(f"c{index}"), **part) for index, part in enumerate(parts)]
    done = iree_ci("report", *folders, "--out", "out")
    assert done.code == 1
    assert problem in " ".join(done.results["problems"])
    assert problem in (done.out / "junit.xml").read_text()


def test_a_missing_shard_can_be_merged_in_later():
    iree_ci("report", record("one", case("a"), shard=(1, 2)), "--out", "half")
    assert iree_ci("report", "half", "--out", "again").code == 1
    assert (
        iree_ci("report", "half", record("two", case("b"), shard=(2, 2)), "--out", "all").code == 0
    )


def test_a_pass_cannot_hide_a_failure_of_the_same_case():
    done = iree_ci("report", record("x", case("a", "fail")), record("y", case("a")), "--out", "out")
    assert done.case["outcome"] == "fail"
    assert "Duplicated cases" in done.results["problems"][0]


def test_an_expected_sku_with_no_results_fails_every_later_report_too():
    done = iree_ci("report", record("x", case()), "--expect-sku", "MI300", "--out", "out")
    assert done.code == 1
    assert "mi300x" in done.results["problems"][0]
    assert iree_ci("report", "out", "--out", "again").code == 1
    assert iree_ci("report", "out", record("y", case(), sku="mi300x"), "--out", "all").code == 0


def test_a_sku_that_did_not_run_is_carried_with_its_true_age_and_not_counted():
    record("gpu", case("g"), sku="mi300x", day=1)
    iree_ci("report", record("x", case(), day=3), "--baseline", "gpu", "--out", "first")
    done = iree_ci("report", record("y", case(), day=8), "--baseline", "first", "--out", "out")
    (carried,) = done.results["carried"]
    assert (carried["sku"], carried["age_seconds"]) == ("mi300x", 7 * 86400)
    assert read_results(done.out).counts() == {"pass": 1}


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ({"dispatch_count": 4}, {"dispatch_count": 5}, "regressed"),
        ({"dispatch_count": 4}, {"dispatch_count": 3}, "improved"),
        ({"spills": 0}, {"spills": 2}, "regressed"),
        ({"matrix_instructions": 8}, {"matrix_instructions": 0}, "regressed"),
        ({"module_bytes": 1e6}, {"module_bytes": 1.06e6}, "regressed"),
        ({"module_bytes": 1e6}, {"module_bytes": 1.04e6}, "unchanged"),
        ({"module_bytes": 9000}, {"module_bytes": 9900}, "notice"),
        ({"tolerance_used": 0.01}, {"tolerance_used": 0.4}, "notice"),
        ({"tolerance_used": 0.2}, {"tolerance_used": 0.9}, "regressed"),
        ({"compile_seconds": 10}, {"compile_seconds": 100}, "notice"),
        ({"ms": 10}, {"ms": 20}, "regressed"),
    ],
)
def test_each_metric_has_its_rule(base, head, expected):
    done = compare(case(**base), case(**head))
    assert list(changes(done).values()) == [expected]
    assert done.code == (expected == "regressed")
    assert done.case["cause"] == ("regression" if done.code else None)


def test_the_minimum_effect_is_settable():
    assert compare(case(ms=10), case(ms=20), "--min-effect", "150").code == 0


@pytest.mark.parametrize(("dead", "code"), [(("mm",), 1), ((), 0)])
def test_a_matcher_that_stopped_firing_fails_unless_it_was_taken_out(dead, code):
    base = case(spec=SpecRecord("spec.mlir", "", matched={"mm": 3, "att": 1}))
    head = case(spec=SpecRecord("spec.mlir", "", matched={"att": 1}, dead=dead), module_bytes=1)
    done = compare(base, head)
    assert (done.code, done.case["versus"]["stopped_matchers"]) == (code, ["mm"])


@pytest.mark.parametrize(
    ("base", "head", "transition"),
    [
        (("pass",), ("fail",), "newly failing"),
        (("pass",), ("xfail",), "newly failing"),
        (("fail",), ("fail",), None),
        (("fail",), ("pass",), "fixed"),
        (("fail",), ("unchecked", "compile"), None),
        (("fail", "compile"), ("unchecked", "compile"), "fixed"),
        (("pass",), ("unchecked", "compile"), None),
        (("pass",), ("unchecked", "run"), "newly unchecked"),
        (("pass",), ("skip",), "newly skipped"),
        (("pass",), ("error",), None),
    ],
)
def test_changes_of_outcome_are_named(base, head, transition):
    assert (
        compare(case("a", *base), case("a", *head)).case["versus"].get("transition") == transition
    )


@pytest.mark.parametrize(("only", "removed"), [((), ["s/old"]), (("s/a", "s/new"), [])])
def test_added_and_removed_cases(only, removed):
    record("base", case("a"), case("old"))
    record("head", case("a"), case("new"), only=only)
    done = iree_ci("report", "head", "--baseline", "base", "--out", "out")
    assert done.cases["s/new"]["versus"]["transition"] == "added"
    assert done.results["baselines"][0].get("removed", []) == removed


def gpu(**facts):
    return {
        "sku": "mi300x",
        "devices": (Device(backend="hip", arch="gfx942", sku="mi300x", **facts),),
    }


@pytest.mark.parametrize(
    ("base", "head", "said"),
    [
        ({"host": Host(cpu="EPYC")}, {"host": Host(cpu="Xeon")}, "processor was EPYC"),
        (gpu(), gpu(partition="CPX"), "partition was whole card, and is CPX"),
    ],
)
def test_unlike_machines_keep_their_times_apart_and_say_so(base, head, said):
    record("base", case(ms=1, dispatch_count=2), **base)
    record("head", case(ms=8, dispatch_count=1), **head)
    done = iree_ci("report", "head", "--baseline", "base", "--out", "out")
    assert (done.code, changes(done)) == (
        0,
        {"time_ms": "inconclusive", "dispatch_count": "improved"},
    )
    assert said in done.results["notices"][0]


@pytest.mark.parametrize(
    ("base", "sku", "said"),
    [
        (case(), "mi300x", "no cpu results"),
        (case("b"), "cpu", "none of"),
        (case(), "cpu", "no time"),
    ],
)
def test_a_baseline_with_nothing_to_compare_says_so(base, sku, said):
    sides = record("head", case(ms=1)), "--baseline", record("base", base, sku=sku)
    assert said in iree_ci("report", *sides, "--out", "out").results["notices"][0]


def accept(done):
    results = read_results(done.out)
    return accept_changes(results, results.cases, Path(DEFAULT_FILE), reason="worth it")


@pytest.mark.parametrize("metric", ["dispatch_count", "ms"])
def test_an_accepted_regression_passes_but_allows_no_more(metric):
    def code(base, head):
        return compare(case(**{metric: base}), case(**{metric: head})).code

    failed = compare(case(**{metric: 10}), case(**{metric: 20}))
    assert len(accept(failed)) == 1
    assert accept(failed) == []
    assert code(10, 20) == 0
    assert code(10, 30) == 1
    assert code(20, 40) == 1  # the baseline has the accepted level by now


def test_an_accepted_improvement_is_held_and_comments_are_kept():
    write(
        DEFAULT_FILE,
        "accepted:\n  # mine\n  - {id: s/b, sku: MI300, metric: spills, was: 0, value: '1'}\n",
    )
    accept(compare(case(dispatch_count=10), case(dispatch_count=7)))
    assert "# mine" in Path(DEFAULT_FILE).read_text()
    assert changes(compare(case(dispatch_count=10), case(dispatch_count=7))) == {
        "dispatch_count": "accepted"
    }
    assert (
        "from 7 to 10" in compare(case(dispatch_count=10), case(dispatch_count=10)).case["reason"]
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["nowhere"], "nowhere"),
        (["empty"], "no results.json in or below empty"),
        (["good", "--baseline", "nowhere"], "nowhere"),
        (["good", "--baseline", ""], "--baseline is empty"),
        (["good", "--min-effect", "3"], "Add --baseline"),
        (["good", "--baseline", "good", "--min-effect", "nan"], "--min-effect"),
        (["good", "--baseline", "good", "--accepted", "bad.yaml"], "bad.yaml:2"),
    ],
)
def test_bad_input_is_a_usage_error(words, said):
    record("good", case())
    Path("empty").mkdir()
    write("bad.yaml", "accepted:\n- {id: a, sku: cpu, metric: spills, was: 1, valeu: 2}\n")
    done = iree_ci("report", *words, "--out", "out")
    assert (done.code, said in done.stderr) == (2, True), done.text
