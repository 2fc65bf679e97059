"""A results folder holds one run, and says whether it finished."""

import json
import shutil
from pathlib import Path

import pytest

from ci_tools.reports.folder import hold_folder
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite
from tests.support.records import case, record


def kill_a_run_in(folder):
    """What is on disk the moment after a run has begun there."""
    with hold_folder(Path(folder).absolute()):
        pass


def comment(folder):
    return iree_ci("comment", folder, "--allow-missing", "--dry-run").stdout


@pytest.mark.parametrize("command", [["run"], ["report", "other"]])
@pytest.mark.parametrize("in_actions", ["true", "false"])
def test_a_second_writer_is_refused_and_touches_nothing(monkeypatch, command, in_actions):
    monkeypatch.setenv("GITHUB_ACTIONS", in_actions)
    record("other", case())
    record("out", case())
    Path("link").symlink_to("out")
    with hold_folder(Path("out").absolute()):
        done = iree_ci(*command, "--out", "link")
    assert done.code == 2 and "another iree-ci is writing" in done.stderr
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "results.json",
        "unfinished.json",
    ]


@pytest.mark.parametrize(
    "command",
    [["report", "out"], ["report", "out/results.json"], ["accept", "out"], ["repro", "out"],
     ["history", "add", "out", "--to", "past"], ["comment", "out", "--dry-run"]],
)  # fmt: skip
def test_no_command_takes_earlier_results_for_those_of_a_killed_run(command):
    record("out", case())
    kill_a_run_in("out")
    done = iree_ci(*command)
    assert done.code == 2 and "was killed" in done.stderr


def test_a_report_names_every_folder_that_it_could_not_use():
    record("all/good", case("a"))
    record("all/good/inner", case("b"))
    record("elsewhere", case("c"))
    Path("all/linked").symlink_to("../elsewhere")
    Path("all/loop").symlink_to(".")
    kill_a_run_in("all/killed")
    write("all/older/journal.jsonl", "")
    write("all/other/notes.txt", "")
    done = iree_ci("report", "all", "--out", "merged")
    assert done.code == 1 and list(done.outcomes) == ["s/a", "s/b", "s/c"]
    problems, notices = (" ".join(done.results[key]) for key in ("problems", "notices"))
    assert "all/killed" in problems and "all/older" in problems
    assert "all/other" in notices
    assert iree_ci("report", "merged", "--out", "again").code == 1

    write("all/cut/results.json", "{")
    write("all/junk/results.json", "[]")
    done = iree_ci("report", "all", "--out", "merged")
    assert done.code == 2 and all(
        f"all/{name}" in done.stderr for name in ("cut", "junk", "killed")
    )


def test_a_report_does_not_overwrite_one_of_its_parts(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    record("all/one", case("a"))
    record("all/two", case("b", "fail"))
    write("all/two/journal.jsonl", "")
    done = iree_ci("report", "all", "--out", "all/two")
    assert (done.code, done.outcomes) == (2, {"s/b": "fail"})


@pytest.mark.parametrize(
    "command",
    [["run", "--bogus"], ["run", "--shard", "3/2"], ["run", "--spec", "a", "--no-spec"],
     ["run", "--preset", "none"], ["report"], ["report", "nowhere"]],
)  # fmt: skip
@pytest.mark.parametrize("named_in_settings", [True, False])
def test_a_step_that_stops_early_leaves_no_green(monkeypatch, command, named_in_settings):
    assert iree_ci("report", record("first", case()), "--out", "out").code == 0
    assert "Passed" in comment("out")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    if named_in_settings:
        write("iree-ci.toml", 'out = "out"')
    assert iree_ci(*command, *([] if named_in_settings else ["--out", "out"])).code == 2
    assert "Passed" not in comment("out") and not Path("out/junit.xml").exists()


@pytest.mark.parametrize(
    ("in_actions", "command"), [("true", ["run", "--bogus"]), ("false", ["report", "nowhere"])]
)
def test_an_earlier_job_summary_does_not_outlast_a_stop(monkeypatch, in_actions, command):
    iree_ci("report", record("first", case()), "--job-summary-path", "job")
    assert len(list(Path("job").iterdir())) == 2
    monkeypatch.setenv("GITHUB_ACTIONS", in_actions)
    assert iree_ci(*command, "--job-summary-path", "job").code == 2
    assert not list(Path("job").iterdir())


def test_a_mistake_at_a_desk_loses_nothing_and_makes_nothing():
    record("out", case())
    assert iree_ci("run", "no-such-suite", "--out", "out").code == 2
    assert iree_ci("run", "no-such-suite", "--out", "new").code == 2
    assert "Passed" in comment("out") and not Path("new").exists()


def test_results_of_another_workflow_run_are_not_posted_for_a_step_that_never_ran(monkeypatch):
    monkeypatch.setenv("GITHUB_RUN_ID", "1")
    iree_ci("report", record("first", case()), "--out", "out")
    assert "Passed" in comment("out")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert "Passed" not in comment("out")


def test_coverage_belongs_to_one_run():
    write("good.info", "SF:a.c\nDA:1,1\nend_of_record\n")
    report = ("report", record("first", case()), "--out", "out")
    iree_ci("coverage", "good.info", "--out", "out")
    iree_ci(*report)
    assert Path("out/coverage.json").exists()  # measured first, in a new folder
    iree_ci(*report)
    assert not Path("out/coverage.json").exists()
    iree_ci("coverage", "good.info", "--out", "out")
    assert iree_ci("coverage", write("cut.info", "SF:a.c\nDA:1,"), "--out", "out").code == 2
    assert not list(Path("out").glob("coverage.*"))


def test_a_bundle_step_that_stops_leaves_no_earlier_bundle(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert iree_ci("bundle", "no-such-suite", "--out", write("a.bundle", "old")).code == 2
    assert not Path("a.bundle").exists()


def test_a_case_that_names_its_own_target_upsets_neither_shards_nor_skus():
    on_cpu = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    later = RIGHT | {"skip": {"reason": "later"}}
    path = suite(later, later | {"flags": on_cpu})
    for sku in ("mi300x", "mi325x"):
        for shard in "12":
            out = f"all/{sku}-{shard}"
            iree_ci("run", path, "--sku", sku, "--shard", f"{shard}/2", "--out", out)
    assert {
        json.loads(path.read_text())["run"]["sku"] for path in Path().glob("all/*/results.json")
    } > {"cpu"}
    assert iree_ci("report", "all", "--out", "merged").results["problems"] == []
    shutil.rmtree("all/mi325x-2")
    (problem,) = iree_ci("report", "all", "--out", "merged").results["problems"]
    assert "Missing shard 2/2 of mi325x" in problem
