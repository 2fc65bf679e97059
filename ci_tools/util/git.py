"""The one place that runs git. Nothing here changes the user's work tree, index or branches."""

import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from ci_tools.util.encoding import readable
from ci_tools.util.environment import helper_environment
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.process import Finished, run_process
from ci_tools.util.text import shorten

_NETWORK_SECONDS = 600
_QUESTION_SECONDS = 10
_OUTPUT_BYTES = 256 << 20
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "iree-ci"), ("EMAIL", "iree-ci@localhost"))
}


@dataclass(frozen=True)
class Repository:
    folder: Path
    index: Path | None = None  # used instead of the user's own

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        root = ask_git("rev-parse", "--show-toplevel", folder=folder)
        return cls(Path(root)) if root else None

    def attempt(self, *arguments: str | Path, timeout: float = _NETWORK_SECONDS) -> Finished:
        env = _IDENTITY | helper_environment() | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        return run_process(
            ["git", *arguments],
            timeout=timeout,
            cwd=self.folder,
            env=env,
            most_output=_OUTPUT_BYTES,
        )

    def run(self, *arguments: str | Path) -> str:
        """What git prints. Raises if it fails."""
        finished = self.attempt(*arguments)
        if not finished.ok:
            raise git_error(f"git {arguments[0]} failed", finished)
        return finished.stdout.strip()


def git_error(problem: str, finished: Finished) -> InfrastructureError:
    said = "it timed out" if finished.timed_out else shorten(finished.output, 1000)
    return InfrastructureError(without_credentials(f"{problem}:\n{said}"))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def ask_git(*arguments: str, folder: Path | None = None) -> str | None:
    """What git prints, or None when it is absent or fails."""
    if not shutil.which("git"):
        return None
    finished = Repository(folder or Path()).attempt(*arguments, timeout=_QUESTION_SECONDS)
    return finished.stdout.rstrip("\n") if finished.ok else None


def checkout_of(folder: Path) -> tuple[str, str | None]:
    """The root of the repository that holds `folder`, and its commit; or what Actions says."""
    # --revs-only passes over a HEAD that has no commit yet.
    answer = ask_git("rev-parse", "--show-toplevel", "--revs-only", "HEAD", folder=folder) or ""
    root, _, commit = answer.partition("\n")
    root = root or readable(os.environ.get("GITHUB_WORKSPACE", str(folder)))
    return root, commit or os.environ.get("GITHUB_SHA")


def has_edits(folder: Path) -> bool:
    """Whether a tracked file differs from the commit that is checked out."""
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return bool(ask_git(*status, folder=folder))


def save_file_at(commit: str, path: str, copy: Path) -> None:
    """Writes a file as it was at that commit, without touching the work tree or the index."""
    root, archive = Path(checkout_of(Path.cwd())[0]), copy.with_name(f"{copy.name}.zip")
    command = ("--literal-pathspecs", "archive", "-0", f"--output={archive}", commit, path)
    if ask_git(*command, folder=root) is None:
        raise FileNotFoundError(path)
    with zipfile.ZipFile(archive) as packed:
        copy.write_bytes(packed.read(path) if path in packed.namelist() else b"")
    archive.unlink()
