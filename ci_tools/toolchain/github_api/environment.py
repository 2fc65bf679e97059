"""The fields that we read from GitHub's answers, its events and its environment variables."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from ci_tools.util.documents.text import read_text
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.git import ask_git

REPOSITORY = r"[\w.-]*\w[\w.-]*/[\w.-]*\w[\w.-]*"


class User(Struct):
    login: str = ""


class HostedRepository(Struct):
    full_name: str = ""


class Branch(Struct):
    sha: str = ""
    ref: str = ""
    repo: HostedRepository | None = None  # None once a fork is deleted


class PullRequest(Struct):
    head: Branch
    number: int = 0
    base: Branch | None = None
    merge_commit_sha: str | None = None


class Comment(Struct):
    id: int
    body: str | None = None
    user: User | None = None
    html_url: str = ""


class CheckRun(Struct):
    id: int


class Commit(Struct):
    sha: str


class CommitComparison(Struct):
    merge_base_commit: Commit


class WorkflowRun(Struct):
    id: int
    event: str = ""
    head_sha: str = ""
    head_branch: str | None = None
    head_repository: HostedRepository | None = None
    conclusion: str | None = None
    path: str = ""  # of its workflow file

    def is_from(self, repository: str) -> bool:
        """Say whether the run is the repository's own. A fork's may share its branch or commit."""
        source = self.head_repository.full_name if self.head_repository else ""
        return source.lower() == repository.lower()


class RunArtifact(Struct):
    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False
    digest: str | None = None


class MergeGroup(Struct):
    head_sha: str
    base_sha: str = ""


class Event(Struct):
    """What started this workflow run."""

    pull_request: PullRequest | None = None
    number: int | None = None  # the pull request's
    workflow_run: WorkflowRun | None = None
    merge_group: MergeGroup | None = None
    before: str | None = None  # of a push


def server_url() -> str:
    host = os.environ.get("GH_HOST") or "github.com"
    return (os.environ.get("GITHUB_SERVER_URL") or f"https://{host}").rstrip("/")


def api_url() -> str:
    if given := os.environ.get("GITHUB_API_URL"):
        return given.rstrip("/")
    host = urlsplit(server_url()).netloc
    is_cloud = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if is_cloud else f"{server_url()}/api/v3"


def token() -> str | None:
    found = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
    # The HTTP library would quote a malformed header in its error.
    if found and not re.fullmatch(r"[!-~]+", found):
        raise UsageError("the GitHub token holds a space or a line break. Set it again.")
    return found or None


def repository(given: str | None = None) -> str:
    """Return OWNER/NAME: as given, or the workflow's, or that of the checkout's `origin`."""
    name = given or os.environ.get("GITHUB_REPOSITORY")
    if not name:
        remote = ask_git("remote", "get-url", "origin") or ""
        found = re.search(r"[:/]([^:/]+/[^:/]+?)(?:\.git)?/?$", remote)
        name = found[1] if found else None
    if not name:
        raise UsageError("the repository is unknown here. Set GITHUB_REPOSITORY to OWNER/NAME.")
    if not re.fullmatch(REPOSITORY, name, re.ASCII):
        raise UsageError(f"{name!r} is not a repository. Write it as OWNER/NAME.")
    return name


def event() -> Event:
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return Event()
    try:
        return msgspec.json.decode(read_text(Path(path)), type=Event)
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"not a GitHub event ({error}). Check GITHUB_EVENT_PATH."
        raise BadFileError(path, None, problem) from error


def run_url(repository: str, run_id: int | str) -> str:
    return f"{server_url()}/{repository}/actions/runs/{run_id}"


def this_run_url() -> str | None:
    name, run_id = os.environ.get("GITHUB_REPOSITORY"), os.environ.get("GITHUB_RUN_ID")
    return run_url(name, run_id) if name and run_id else None
