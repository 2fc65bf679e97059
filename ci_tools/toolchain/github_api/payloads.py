"""The fields that we read from GitHub's answers and events. The rest are ignored."""

from msgspec import Struct


class User(Struct):
    login: str = ""


class Repository(Struct):
    full_name: str = ""


class Branch(Struct):
    sha: str = ""
    ref: str = ""
    repo: Repository | None = None  # None once a fork is deleted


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


class Comparison(Struct):
    merge_base_commit: Commit


class WorkflowRun(Struct):
    id: int
    event: str = ""
    head_sha: str = ""
    head_branch: str | None = None
    head_repository: Repository | None = None
    conclusion: str | None = None
    path: str = ""  # of its workflow file

    def is_from(self, repository: str) -> bool:
        """False for a fork's run, which may share a branch name or a commit with ours."""
        source = self.head_repository.full_name if self.head_repository else ""
        return source.lower() == repository.lower()


class Artifact(Struct):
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
