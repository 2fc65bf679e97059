"""Writes to a pull request: one comment that is kept up to date, and a check or a status."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ci_tools.toolchain.github_api.client import ATTEMPTS, GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import (
    CheckRun,
    Comment,
    PullRequest,
    User,
    WorkflowRun,
)
from ci_tools.util import http

BODY_BYTES = 65_000  # of a comment or a check's summary; GitHub stops at 65,535
_WORKFLOW_AUTHOR = "github-actions[bot]"
_ANNOTATIONS_PER_REQUEST = 50
_STATUS_CHARACTERS = 140
_STATES = {"success": "success", "failure": "failure", "cancelled": "error"}

Conclusion = Literal["success", "failure", "cancelled"]


class CheckAnnotation(Struct):
    path: str
    start_line: int
    end_line: int
    annotation_level: str
    title: str
    message: str


@dataclass(frozen=True)
class Check:
    name: str
    conclusion: Conclusion
    title: str
    summary: str
    url: str | None
    annotations: Sequence[CheckAnnotation] = ()


def marker(key: str) -> str:
    """Return the hidden first line by which a comment is found again."""
    return f"<!-- iree-ci:{key} -->"


def own_login(github: GitHub) -> str:
    try:
        return github.get("/user", User).login
    except RefusedError as error:
        if error.is_denial:  # a workflow's token does not belong to a user
            return _WORKFLOW_AUTHOR
        raise


def upsert_comment(
    github: GitHub, number: int, key: str, body: str, author: str, *, create: bool = True
) -> tuple[str, Comment] | None:
    """Update our comment, or post it if `create`. Return what was done, and the comment."""
    attempt = 0
    while True:
        attempt += 1
        found = _find_comment(github, number, key, author)
        if found and (found.body or "").strip() == body.strip():
            return "is up to date", found
        try:
            if found:
                path = f"issues/comments/{found.id}"
                return "was updated", github.write("PATCH", path, {"body": body}, Comment)
            if not create:
                return None
            path = f"issues/{number}/comments"
            return "was posted", github.write("POST", path, {"body": body}, Comment, once=True)
        except http.NetworkError:
            # The comment may have been made all the same, so look before posting again.
            if found or attempt == ATTEMPTS:
                raise


def post_check_run(github: GitHub, sha: str, check: Check) -> None:
    def output(start: int) -> dict[str, object]:
        batch = check.annotations[start : start + _ANNOTATIONS_PER_REQUEST]
        return {"title": check.title[:255], "summary": check.summary, "annotations": batch}

    body = {
        "name": check.name,
        "head_sha": sha,
        "status": "completed",
        "conclusion": check.conclusion,
        "output": output(0),
    }
    link = {"details_url": check.url} if check.url else {}
    made = github.write("POST", "check-runs", body | link, CheckRun)
    for start in range(_ANNOTATIONS_PER_REQUEST, len(check.annotations), _ANNOTATIONS_PER_REQUEST):
        github.write("PATCH", f"check-runs/{made.id}", {"output": output(start)}, CheckRun)


def post_status(github: GitHub, sha: str, check: Check) -> None:
    body = {
        "state": _STATES[check.conclusion],
        "context": check.name,
        "description": check.title[:_STATUS_CHARACTERS],
        "target_url": check.url,
    }
    github.write("POST", f"statuses/{sha}", body, object)


def pull_requests_of(github: GitHub, run: WorkflowRun) -> list[PullRequest]:
    """Ask the API for the branch's open pull requests, since a fork's event lists none."""
    if not run.head_repository or not run.head_branch:
        return []
    source = run.head_repository.full_name
    head = f"{source.partition('/')[0]}:{run.head_branch}"
    return [
        pull
        for pull in github.pages("pulls", PullRequest, head=head, state="open")
        if pull.head.repo and pull.head.repo.full_name == source
    ]


def _find_comment(github: GitHub, number: int, key: str, author: str) -> Comment | None:
    """Find our comment with this key. Anyone can paste a marker, so the author must match too."""
    for comment in github.pages(f"issues/{number}/comments", Comment):
        is_ours = comment.user and comment.user.login.lower() == author.lower()
        if is_ours and (comment.body or "").startswith(marker(key)):
            return comment
    return None
