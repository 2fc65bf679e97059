"""A history on a git branch. It works through the checkout, whose credentials it needs."""

import os
import random
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ci_tools.regression.history_layout import MARKER, MARKER_CONTENT, check_marker
from ci_tools.util import cancel, limits
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.git import Repository, git_error
from ci_tools.util.secrets import scrubbed

PREFIX = "branch:"
_ATTEMPTS = 20
_LONGEST_PAUSE_SECONDS = 5.0
_FILES_AT_ONCE = 100


class BranchStore:
    def __init__(self, text: str, scratch: Path) -> None:
        """`text` is branch:NAME, or branch:NAME@REMOTE with a remote's name, a URL or a path."""
        self.label = scrubbed(text)
        name, _, remote = text.removeprefix(PREFIX).partition("@")
        self._ref, self._scratch = f"refs/heads/{name}", scratch
        checkout = Repository.around(Path.cwd())
        if not checkout and not remote:
            fix = f"Run inside a checkout, or write {text}@URL."
            raise UsageError(f"{self.label} names no repository. {fix}")
        self._git = Repository(checkout.folder if checkout else scratch, scratch / "index")
        if not checkout:
            self._git.run("init", "--quiet", "--template=")
        if remote.startswith("-") or not self._git.attempt("check-ref-format", self._ref).ok:
            raise UsageError(f"{self.label} names no branch. Write it like branch:iree-ci-history.")
        remotes = self._git.run("remote").splitlines()
        if remote and remote not in remotes and "://" not in remote and Path(remote).is_dir():
            remote = str(Path(remote).resolve())
        self._remote = remote or ("origin" if "origin" in remotes else ".")

    def names(self) -> list[str]:
        return self._names_at(self._tip)

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        archive = self._scratch / "runs.tar"
        for start in range(0, len(names), _FILES_AT_ONCE):
            batch = names[start : start + _FILES_AT_ONCE]
            self._git.run("archive", f"--output={archive}", str(self._tip), "--", *batch)
            with tarfile.open(archive) as tar:
                for member in map(tar.getmember, batch):
                    stream = tar.extractfile(member) if member.isfile() else None
                    if stream is None or member.size > limits.RESULTS_BYTES:
                        place = f"{self.label}/{member.name}"
                        raise BadFileError(place, None, "not results. Remove it from the branch.")
                    yield stream.read()

    def add(self, files: Mapping[str, bytes]) -> list[str]:
        """Never forces. When another job pushes first, this commit is made again on top of it."""
        blobs = {name: self._blob(data) for name, data in {MARKER: MARKER_CONTENT, **files}.items()}
        tip = self._fetch()
        for attempt in range(1, _ATTEMPTS + 1):
            if not (new := sorted(files.keys() - self._names_at(tip))):
                return []
            commit = self._commit(tip, {it: blobs[it] for it in (new if tip else blobs)})
            pushed = self._git.attempt(
                "push", "--quiet", "--no-verify", self._remote, f"{commit}:{self._ref}"
            )
            if pushed.ok:
                return new
            cancel.sleep(random.uniform(0, min(0.1 * 2**attempt, _LONGEST_PAUSE_SECONDS)))
            earlier, tip = tip, self._fetch()
            if tip == earlier and "lock" not in pushed.output.replace("block", ""):
                break  # no other job pushed in between, so a retry would fail the same way
        problem = f"cannot push to {self.label}. Check that this job may write to the repository"
        raise git_error(problem, pushed)

    @cached_property
    def _tip(self) -> str | None:
        return self._fetch()

    def _fetch(self) -> str | None:
        """The branch's newest commit, or None when there is no such branch yet."""
        private = f"refs/iree-ci/{os.urandom(8).hex()}"
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        fetched = self._git.attempt(
            "fetch", *quietly, "--no-auto-gc", "--refmap=", self._remote, f"{self._ref}:{private}"
        )
        if not fetched.ok:
            if "couldn't find remote ref" in fetched.output:
                return None
            raise git_error(f"cannot fetch {self.label}. Check the remote and the network", fetched)
        tip = self._git.run("rev-parse", private)
        self._git.run("update-ref", "-d", private)
        return tip

    def _names_at(self, tip: str | None) -> list[str]:
        if tip is None:
            return []
        marker = self._git.attempt("cat-file", "blob", f"{tip}:{MARKER}")
        if not marker.ok:
            fix = "Name a branch that holds nothing else; `iree-ci history add` creates it."
            raise UsageError(f"{self.label} is not a history: it has no {MARKER}. {fix}")
        check_marker(marker.stdout.encode(), f"{self.label}/{MARKER}")
        return self._git.run("ls-tree", "-r", "--name-only", tip, "--", "runs").splitlines()

    def _blob(self, data: bytes) -> str:
        (self._scratch / "blob").write_bytes(data)
        return self._git.run("hash-object", "-w", "--no-filters", self._scratch / "blob")

    def _commit(self, tip: str | None, blobs: Mapping[str, str]) -> str:
        self._git.run("read-tree", "--no-sparse-checkout", tip or "--empty")
        for name, blob in blobs.items():
            self._git.run("update-index", "--add", "--cacheinfo", f"100644,{blob},{name}")
        message = "Add results\n\n" + "\n".join(blobs)
        parent = ("-p", tip) if tip else ()
        tree = self._git.run("write-tree")
        return self._git.run("commit-tree", "--no-gpg-sign", *parent, "-m", message, tree)
