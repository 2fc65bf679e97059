"""The one place that runs git. Nothing here changes the user's work tree, index or branches."""

import os
import re
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ci_tools.util.environment import helper_environment
from ci_tools.util.errors import InfrastructureError, readable
from ci_tools.util.process import Finished, run_process
from ci_tools.util.text import shorten

_NETWORK_SECONDS = 600
_QUESTION_SECONDS = 10
_OUTPUT_BYTES = 256 << 20
_NO_CHECKOUT = re.compile(r"not a git repository \(or any|must be run in a work tree")
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "iree-ci"), ("EMAIL", "iree-ci@localhost"))
}


class RefusedCheckoutError(InfrastructureError):
    """There is a checkout, and git will not read it."""


@dataclass(frozen=True)
class Repository:
    """A git checkout."""

    folder: Path
    index: Path | None = None  # used instead of the user's own

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """Return the checkout that holds `folder`, if there is one. Raise if git refuses it."""
        root = _describe_checkout(folder)
        return cls(Path(root)) if root else None

    def attempt(self, *arguments: str | Path, timeout: float = _NETWORK_SECONDS) -> Finished:
        """Run git, and return how it ended."""
        env = _IDENTITY | helper_environment() | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        start = partial(
            run_process,
            ["git", *arguments],
            timeout=timeout,
            cwd=self.folder,
            env=env,
            most_output=_OUTPUT_BYTES,
        )
        finished = start()
        if _distrusts_owner(finished) and (root := _checkout_in_workspace(self.folder)):
            # Git trusts a repository that is named. Before 2.38, it ignores `-c safe.directory`.
            finished = start(env=env | {"GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": str(root)})
        return finished

    def run(self, *arguments: str | Path) -> str:
        """Return what git prints. Raise if it fails."""
        finished = self.attempt(*arguments)
        if not finished.ok:
            raise git_error(f"git {arguments[0]} failed", finished)
        return finished.stdout.strip()


def _distrusts_owner(finished: Finished) -> bool:
    return not finished.ok and "safe.directory" in finished.stderr


def _checkout_in_workspace(folder: Path) -> Path | None:
    """Return the root of the checkout that holds `folder`, if it lies in the job's workspace.

    A container's steps run as root, in a workspace that the runner's user owns. No other checkout
    of another user's is trusted, since its configuration can start programs.
    """
    if not (workspace := os.environ.get("GITHUB_WORKSPACE")):
        return None
    folder = folder.resolve()
    root = next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)
    return root if root and root.is_relative_to(Path(workspace).resolve()) else None


def _describe_checkout(folder: Path, *questions: str) -> str | None:
    """Return the checkout's root, then a line for each question. Return None outside a checkout."""
    if not shutil.which("git"):
        return None
    command = ("rev-parse", "--show-toplevel", *questions)
    finished = Repository(folder).attempt(*command, timeout=_QUESTION_SECONDS)
    if finished.ok:
        return finished.stdout.rstrip("\n")
    if _NO_CHECKOUT.search(finished.stderr):
        return None
    raise _refusal(folder, finished)


def _refusal(folder: Path, finished: Finished) -> RefusedCheckoutError:
    problem = f"git will not read the checkout at {folder.absolute()}"
    return RefusedCheckoutError(str(git_error(problem, finished)))


def git_error(problem: str, finished: Finished) -> InfrastructureError:
    said = "it timed out" if finished.timed_out else shorten(finished.output, 1000)
    return InfrastructureError(f"{problem}:\n{said}")


def ask_git(*arguments: str, folder: Path | None = None) -> str | None:
    """Return what git prints, or None if it is absent or has no answer. Raise if it refuses."""
    if not shutil.which("git"):
        return None
    folder = folder or Path()
    finished = Repository(folder).attempt(*arguments, timeout=_QUESTION_SECONDS)
    if _distrusts_owner(finished):
        raise _refusal(folder, finished)
    return finished.stdout.rstrip("\n") if finished.ok else None


def checkout_of(
    folder: Path, notice: Callable[[str], None] | None = None
) -> tuple[str, str | None]:
    """Return the root of the checkout that holds `folder`, and its commit, or what Actions says.

    Cases can run without git, so a refusal is only passed to `notice`.
    """
    try:
        # --revs-only passes over a HEAD that has no commit yet.
        answer = _describe_checkout(folder, "--revs-only", "HEAD") or ""
    except RefusedCheckoutError as error:
        answer = ""
        if notice:
            notice(f"the commit is not known, since {error}")
    root, _, commit = answer.partition("\n")
    root = root or readable(os.environ.get("GITHUB_WORKSPACE", str(folder)))
    return root, commit or os.environ.get("GITHUB_SHA")


def has_edits(folder: Path) -> bool:
    """Return whether a tracked file differs from the commit that is checked out."""
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return bool(ask_git(*status, folder=folder))


def save_file_at(commit: str, path: str, copy: Path) -> None:
    """Write a file as it was at that commit, without touching the work tree or the index."""
    root, archive = Path(checkout_of(Path.cwd())[0]), copy.with_name(f"{copy.name}.zip")
    command = ("--literal-pathspecs", "archive", "-0", f"--output={archive}", commit, path)
    if ask_git(*command, folder=root) is None:
        raise FileNotFoundError(path)
    with zipfile.ZipFile(archive) as packed:
        copy.write_bytes(packed.read(path) if path in packed.namelist() else b"")
    archive.unlink()
