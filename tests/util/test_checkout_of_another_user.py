"""git in a checkout that another user owns, as a container job's workspace is."""

import os
import subprocess
from pathlib import Path

import pytest

from ci_tools.util.git import RefusedCheckoutError, Repository, ask_git, checkout_of, has_edits
from tests.support.cli import iree_ci, write
from tests.support.programs import RIGHT, suite


def git(*words):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def commit(tmp_path, monkeypatch):
    """Enter a checkout of another user's, and return its commit."""
    git("init", "-q", "--bare", "origin")
    git("clone", "-q", "origin", "checkout")
    monkeypatch.chdir("checkout")
    write("ci/weights.irpa", "tracked")
    git("add", ".")
    git("commit", "-qm", "Start")
    head = git("rev-parse", "HEAD")
    if os.getuid() == 0:
        os.chown(".", 1001, 1001)
    else:
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
        git("config", "--global", "safe.directory", tmp_path / "origin")
    return head


def test_the_jobs_workspace_is_trusted(commit, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(Path.cwd()))
    assert checkout_of(Path("ci")) == (str(Path.cwd()), commit)
    assert ask_git("ls-files", "--", "weights.irpa", folder=Path("ci")) == "weights.irpa"
    assert not has_edits(Path("ci"))
    iree_ci("run", suite(RIGHT), "--out", "results")
    added = iree_ci("history", "add", "results", "--to", "branch:history")
    assert added.code == 0, added.text
    assert commit[:7] in git("-C", "../origin", "ls-tree", "-r", "--name-only", "history")


@pytest.mark.parametrize("workspace", ["", "ci", "../origin"])
def test_any_other_is_refused_and_is_not_taken_for_no_repository(commit, monkeypatch, workspace):
    monkeypatch.setenv("GITHUB_WORKSPACE", workspace and str(Path(workspace).absolute()))
    for ask in (Repository.around, has_edits):
        with pytest.raises(RefusedCheckoutError, match=r"--add safe\.directory"):
            ask(Path("ci"))


def test_cases_still_run_there_and_the_refusal_is_told(commit):
    done = iree_ci("run", suite(RIGHT), "--out", "results")
    assert (done.code, "safe.directory" in done.text) == (0, True), done.text
    added = iree_ci("history", "add", "results", "--to", "branch:history")
    assert (added.code, "safe.directory" in added.text) == (4, True), added.text


def test_a_broken_checkout_is_not_taken_for_no_repository():
    assert Repository.around(Path.cwd()) is None
    git("init", "-q")
    write(".git/config", "[core")
    with pytest.raises(RefusedCheckoutError, match="bad config"):
        Repository.around(Path.cwd())
