"""`iree-ci history`, in folders and in real git repositories."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from ci_tools.regression.accepted import read_levels
from ci_tools.regression.kept_baseline import read_kept_baselines
from tests.support.cli import IREE_CI, iree_ci, write
from tests.support.records import case, record

FORMATS = Path(__file__).parents[1] / "data/formats"


def git(*words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def commit():
    git("commit", "-q", "--allow-empty", "-m", str(len(git("rev-list", "--all"))))
    return git("rev-parse", "HEAD")


@pytest.fixture
def origin(tmp_path, monkeypatch):
    git("init", "-q", "--bare", "origin.git")
    git("init", "-q", "-b", "main", "work")
    monkeypatch.chdir("work")
    git("remote", "add", "origin", str(tmp_path / "origin.git"))
    commit()
    git("push", "-q", "origin", "main")
    return tmp_path / "origin.git"


def fill(store, cases, commits=None):
    runs = [
        record(
            f"../runs/{day}" if commits else f"runs/{day}",
            result,
            day=day,
            commit=commits[day - 1] if commits else None,
        )
        for day, result in enumerate(cases, 1)
    ]
    done = iree_ci("history", "add", *runs, "--to", store)
    assert done.code == 0, done.text


def values(store):
    (track,) = iree_ci("history", "show", store, "--metric", "time_ms", "--json").json
    return [point["value"] for point in track["points"]]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["past é", "branch:ci/history"])
def test_concurrent_writers_lose_nothing(origin, store, tmp_path):
    runs = [record(tmp_path / f"r{day}", case(ms=day), day=day) for day in range(1, 5)]
    jobs = [subprocess.Popen([IREE_CI, "history", "add", run, "--to", store]) for run in runs]
    assert [job.wait() for job in jobs] == [0] * 4
    assert "1 already there" in iree_ci("history", "add", runs[0], "--to", store).stdout
    assert values(store) == [1, 2, 3, 4]


def test_a_push_that_loses_a_race_is_made_again(origin, monkeypatch):
    from ci_tools.regression.history_store import BranchStore

    make_commit, rivals = BranchStore._commit, [record("../rival", case(ms=1), day=1)]

    def overtaken(*arguments):
        if rivals:
            iree_ci("history", "add", rivals.pop(), "--to", "branch:h")
        return make_commit(*arguments)

    monkeypatch.setattr(BranchStore, "_commit", overtaken)
    assert (
        iree_ci("history", "add", record("../r", case(ms=2), day=2), "--to", "branch:h").code == 0
    )
    assert values("branch:h") == [1, 2]


def test_a_branch_leaves_the_checkout_alone_and_can_be_read_from_outside(origin, monkeypatch):
    write("staged.txt", "x")
    git("add", "staged.txt")
    before = (
        git("status", "--porcelain", "--branch"),
        git("for-each-ref", "refs/heads", "refs/iree-ci"),
    )
    fill("branch:h", [case(ms=3)], [git("rev-parse", "HEAD")])
    assert before == (
        git("status", "--porcelain", "--branch"),
        git("for-each-ref", "refs/heads", "refs/iree-ci"),
    )
    monkeypatch.chdir(origin.parent)
    assert values("branch:h@origin.git") == [3]


def test_a_branch_that_holds_something_else_is_refused(origin):
    done = iree_ci("history", "add", record("../r", case()), "--to", "branch:main")
    assert (done.code, "is not a history" in done.stderr) == (2, True)
    assert git("rev-list", "--count", "origin/main") == "1"


def test_a_refused_push_is_an_infrastructure_error(origin):
    write(origin / "hooks/pre-receive", "#!/bin/sh\necho read-only today; exit 1\n").chmod(0o755)
    done = iree_ci("history", "add", record("../r", case()), "--to", "branch:h")
    assert (done.code, "read-only today" in done.stderr) == (4, True)


def test_a_branch_that_does_not_exist_yet_is_a_notice(origin):
    done = iree_ci("report", record("../r", case()), "--baseline", "branch:h", "--out", "../out")
    assert done.code == 0
    assert "no runs at all" in done.results["notices"][0]


@pytest.mark.parametrize("store", ["../past", "branch:h"])
def test_the_baseline_ends_at_the_merge_base(origin, store):
    shared = [commit(), commit()]
    git("branch", "topic")
    later = commit()
    git("checkout", "-q", "topic")
    own = commit()
    fill(store, [case(dispatch_count=count) for count in (9, 5, 2, 3)], [*shared, later, own])
    head = record("../head", case(dispatch_count=4))
    done = iree_ci("report", head, "--baseline", store, "--merge-base", "main", "--out", "../out")
    assert (done.code, done.case["versus"]["history"][0]["values"]) == (0, [9, 5])
    assert [run["commit"] for run in done.results["baselines"][0]["runs"]] == shared
    assert iree_ci("report", head, "--baseline", store, "--merge-base", "nope").code == 2


def test_runs_of_unknown_commits_stand_in_with_a_notice(origin):
    fill("../past", [case(dispatch_count=1)], ["a" * 40])
    done = iree_ci("report", record("../head", case(dispatch_count=2)), "--baseline", "../past")
    assert (done.code, "newest runs stand in" in done.results["notices"][0]) == (1, True)


def test_a_quiet_history_shows_what_one_run_could_not():
    fill("past", [case(ms=10 + day % 3 / 50) for day in range(12)])
    head = record("head", case(ms=11))
    assert iree_ci("report", head, "--baseline", "runs/12").code == 0
    done = iree_ci("report", head, "--baseline", "past")
    assert (done.code, "against 12 earlier runs" in done.case["reason"]) == (1, True)
    kept = done.out / done.case["versus"]["kept"]
    assert (
        iree_ci("report", head, "--baseline", kept, "--out", "o").case["reason"]
        == done.case["reason"]
    )


def test_a_step_fails_until_it_is_accepted():
    fill("past", [case(ms=10 if day < 8 else 13) for day in range(14)])
    done = iree_ci("history", "steps", "past", "--fail-on-step")
    assert done.code == 1
    assert "from 10 to 13, +30.0%, between 2026-01-08T00:00:00 and 2026-01-09" in done.stdout
    write(
        "iree-ci-accepted.yaml",
        "accepted: [{id: s/a, sku: cpu, metric: time_ms, was: 10, value: 13}]",
    )
    done = iree_ci("history", "steps", "past", "--fail-on-step")
    assert (done.code, "(accepted)" in done.stdout) == (0, True)


def test_slow_creep_is_found():
    fill("past", [case(ms=10 * 1.003**day) for day in range(28)])
    (shift,) = iree_ci("history", "steps", "past", "--json").json
    assert (shift["kind"], shift["standing"]) == ("creep", True)


def test_export_is_the_newest_run_in_the_actions_format():
    fill("past", [case(ms=1, dispatch_count=7), case(ms=2, dispatch_count=8)])
    assert iree_ci("history", "export", "past", "--output", "rows.json").code == 0
    rows = json.loads(Path("rows.json").read_text())
    assert [(row["name"], row["unit"], row["value"]) for row in rows] == [
        ("cpu s/a dispatch_count", "dispatches", 8),
        ("cpu s/a time_ms", "ms", 2),
    ]


def test_only_whole_runs_are_stored():
    one, two = (record(f"r{n}", case(f"c{n}"), shard=(n, 2)) for n in (1, 2))
    assert "Missing shard 2/2" in iree_ci("history", "add", one, "--to", "past").stderr
    assert "added 1 run " in iree_ci("history", "add", one, two, "--to", "past").stdout


def test_no_name_in_results_leaves_the_folder():
    iree_ci(
        "history", "add", record("r", case(ms=1), sku="../../x", commit="../y"), "--to", "in/past"
    )
    assert [path.name for path in Path("in").iterdir()] == ["past"]
    assert values("in/past") == [1]


def test_stored_formats_stay_readable_and_later_ones_are_refused():
    assert read_levels(FORMATS / "accepted-1.yaml")[0].metric == "dispatch_count"
    assert (
        read_kept_baselines([FORMATS / "baseline-1.json"], "").past("cpu", "s/a").metrics["time_ms"]
        == 1
    )
    shutil.copytree(FORMATS / "history-1.d", "past")
    assert values("past") == [1]
    write("past/iree-ci-history.json", '{"format": 2}')
    assert "Upgrade iree-ci" in iree_ci("history", "show", "past").stderr
