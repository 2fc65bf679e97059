"""Finds the workflow runs that a name means, such as the merge base's, in a handful of requests."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote, urlsplit

from ci_tools.toolchain.github_api import environment
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import Commit, CommitComparison, WorkflowRun
from ci_tools.util.errors import UsageError
from ci_tools.util.git import ask_git

ANCESTORS = 20  # commits to look back from a merge base that has no results
MOST_RUNS = 4  # it takes a request to see what each has uploaded
_ONE_PAGE = 100
# Best first. A merge queue's run is of the very commit that then lands.
_EVENTS = ("push", "merge_group", "workflow_dispatch", "schedule")

MERGE_BASE = "merge-base"
_BRANCH_RUNS = 30
_FULL_SHA = re.compile(r"[0-9a-f]{40}")
_URL = re.compile(
    rf"(https?://[^/]+)/({environment.REPOSITORY})/actions/runs/([0-9]{{1,18}})(?:[/?].*)?"
)
_SPELLED = re.compile(rf"(run|commit|latest):(?:({environment.REPOSITORY})@)?(\S+)")


@dataclass(frozen=True)
class RunName:
    """How a user named a workflow run, such as `latest:main`."""

    kind: str  # run, commit, latest (of a branch) or merge-base
    value: str = ""  # for a merge base, the workflow's file name, if it is not this one
    repository: str | None = None
    artifact: str | None = None

    @property
    def is_fixed(self) -> bool:
        """Return whether it will always mean the same commit."""
        return self.kind == "run" or (self.kind == "commit" and is_full_sha(self.value))


def is_full_sha(text: str) -> bool:
    return bool(_FULL_SHA.fullmatch(text))


def run_name(text: str) -> RunName | None:
    """Parse a run's name, unless a file or a folder of that name exists."""
    return None if os.path.lexists(text) else parse_run_name(text)


def parse_run_name(text: str) -> RunName | None:
    """Parse a run's name. Return None if the text is none, and so may be a path."""
    name, _, fragment = text.strip().partition("#")
    # A link copied from a job's page may end in #step:4:12 or #summary-123.
    is_anchor = re.fullmatch(r"step:.*|summary-[0-9]+|artifacts|", fragment)
    artifact = None if is_anchor else fragment
    if found := re.fullmatch(rf"{MERGE_BASE}(?:@([^/]+\.ya?ml))?", name):
        return RunName(MERGE_BASE, found[1] or "", artifact=artifact)
    if is_full_sha(name):
        return RunName("commit", name, artifact=artifact)
    if found := _SPELLED.fullmatch(name):
        if found[1] == "run" and not re.fullmatch(r"[0-9]{1,18}", found[3]):
            raise UsageError(f"{name} names no run. Give the number in its URL, as in run:1234.")
        return RunName(found[1], found[3], found[2], artifact)
    if not name.startswith(("http://", "https://")):
        return None
    if not (found := _URL.fullmatch(name)):
        example = f"{environment.server_url()}/OWNER/NAME/actions/runs/1234"
        raise UsageError(f"that URL is not a workflow run's. Give one like {example}.")
    if found[1].lower() != environment.server_url().lower():
        # Otherwise a pasted link could send the token to another host.
        host = found[1].rpartition("@")[2].rpartition("/")[2]
        problem = f"the run is on {host}, not on {urlsplit(environment.server_url()).netloc}"
        raise UsageError(f"{problem}. If that is your GitHub, set GITHUB_SERVER_URL to it.")
    return RunName("run", found[3], found[2], artifact)


def find_runs(github: GitHub, name: RunName, workflow: str | None = None) -> Iterator[WorkflowRun]:
    """Yield the runs that `name` may mean, best first. A fork's run is found only by its id."""

    def runs(**query: str) -> Iterator[WorkflowRun]:
        return (run for run in github.runs(workflow, **query) if run.is_from(github.repository))

    if name.kind == "run":
        yield github.get(f"actions/runs/{name.value}", WorkflowRun)
    elif name.kind == "latest":
        yield from islice(runs(branch=name.value, event="push"), _BRANCH_RUNS)
    elif name.kind == "commit":
        # A pull request's run is filed under its head, though it tested a merge.
        found = runs(head_sha=_full_sha(github, name.value))
        yield from sorted(found, key=lambda run: run.event != "push")
    else:
        yield from _runs_at_merge_base(github, name.value or None)


def _runs_at_merge_base(github: GitHub, workflow: str | None) -> Iterator[WorkflowRun]:
    """Yield the runs at the merge base or shortly before it, nearest first.

    Another workflow ran other cases or tools, so only this one's count.
    """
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
    """Return the file name of the workflow that started this run, or None at a desk."""
    path = os.environ.get("GITHUB_WORKFLOW_REF", "")
    if not path and (run_id := os.environ.get("GITHUB_RUN_ID", "")).isdecimal():
        with suppress(RefusedError):
            path = github.get(f"actions/runs/{run_id}", WorkflowRun).path
    return path.partition("@")[0].rpartition("/")[2] or None


def _merge_base(github: GitHub) -> str | None:
    """Return the newest commit that is in what was tested, and not part of the change."""
    event = environment.event()
    tested = os.environ.get("GITHUB_SHA")
    if event.pull_request and (base := event.pull_request.base):
        span = f"{quote(base.ref)}...{tested or event.pull_request.head.sha}"
        try:
            return github.get(f"compare/{span}", CommitComparison, per_page=1).merge_base_commit.sha
        except RefusedError:  # a newer push has replaced the test merge
            return base.sha
    if event.merge_group:
        return event.merge_group.base_sha
    if event.before and event.before.strip("0"):
        return event.before
    bases = (ask_git("merge-base", "HEAD", f"origin/{name}") for name in ("HEAD", "main", "master"))
    return tested or next(filter(None, bases), None)


def _full_sha(github: GitHub, ref: str) -> str:
    return ref if is_full_sha(ref) else github.get(f"commits/{quote(ref, safe='')}", Commit).sha
