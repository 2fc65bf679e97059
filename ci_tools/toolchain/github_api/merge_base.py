"""Finds the runs that can be a change's baseline, in a handful of the token's hourly requests."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import quote

from ci_tools.toolchain.github_api import environment
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.payloads import Commit, Comparison, WorkflowRun
from ci_tools.util.git import ask_git

ANCESTORS = 20  # commits to look back from a merge base that has no results
MOST_RUNS = 4  # it takes a request to see what each has uploaded
_ONE_PAGE = 100
# Best first. A merge queue's run is of the very commit that then lands.
_EVENTS = ("push", "merge_group", "workflow_dispatch", "schedule")


def runs_at_merge_base(github: GitHub, workflow: str | None) -> Iterator[WorkflowRun]:
    """Nearest first. Another workflow ran other cases or tools, so only this one's count."""
    if commit := _merge_base(github):
        yield from islice(_nearest(github, commit, workflow or _own_workflow(github)), MOST_RUNS)


def _nearest(github: GitHub, commit: str, workflow: str | None) -> Iterator[WorkflowRun]:
    def listed(**query: str) -> list[WorkflowRun]:
        return _usable(islice(github.runs(workflow, **query), _ONE_PAGE), github.repository)

    yield from listed(head_sha=commit)
    pull = environment.event().pull_request
    pushes = listed(event="push", **{"branch": pull.base.ref} if pull and pull.base else {})
    if earlier := [run for run in pushes if run.head_sha != commit]:
        for ancestor in islice(github.pages("commits", Commit, sha=commit), ANCESTORS + 1):
            yield from (run for run in earlier if run.head_sha == ancestor.sha)


def _usable(runs: Iterable[WorkflowRun], repository: str) -> list[WorkflowRun]:
    usable = (
        run
        for run in runs
        if run.is_from(repository)
        and run.event in _EVENTS
        and run.conclusion != "cancelled"
        and str(run.id) != os.environ.get("GITHUB_RUN_ID")
    )
    return sorted(usable, key=lambda run: _EVENTS.index(run.event))


def _own_workflow(github: GitHub) -> str | None:
    """The file name of the workflow that started this run. None at a desk."""
    path = os.environ.get("GITHUB_WORKFLOW_REF", "")
    if not path and (run_id := os.environ.get("GITHUB_RUN_ID", "")).isdecimal():
        with suppress(RefusedError):
            path = github.get(f"actions/runs/{run_id}", WorkflowRun).path
    return path.partition("@")[0].rpartition("/")[2] or None


def _merge_base(github: GitHub) -> str | None:
    """The newest commit that is in what was tested, and not part of the change."""
    event = environment.event()
    tested = os.environ.get("GITHUB_SHA")
    if event.pull_request and (base := event.pull_request.base):
        span = f"{quote(base.ref)}...{tested or event.pull_request.head.sha}"
        try:
            return github.get(f"compare/{span}", Comparison, per_page=1).merge_base_commit.sha
        except RefusedError:  # a newer push has replaced the test merge
            return base.sha
    if event.merge_group:
        return event.merge_group.base_sha
    if event.before and event.before.strip("0"):
        return event.before
    bases = (ask_git("merge-base", "HEAD", f"origin/{name}") for name in ("HEAD", "main", "master"))
    return tested or next(filter(None, bases), None)
