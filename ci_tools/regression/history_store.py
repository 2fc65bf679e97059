"""A history, in a folder or on a git branch: one file per run and SKU, never changed again.

No two writers ever touch the same file, so concurrent additions cannot conflict.
"""

import os
import random
import re
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.results import FORMAT, CaseResult, Results
from ci_tools.util import cancel, limits
from ci_tools.util.documents.text import decode_stored, read_bytes
from ci_tools.util.errors import BadFileError, UsageError
from ci_tools.util.files import absolute, key_of, safe_name, write_atomically
from ci_tools.util.git import Repository, git_error
from ci_tools.util.secrets import scrubbed

_HISTORY_FORMAT = 1
MARKER = "iree-ci-history.json"
_MARKER_CONTENT = msgspec.json.encode({"format": _HISTORY_FORMAT}) + b"\n"
_NAME = re.compile(r"runs/(\w[\w.-]*)/(\d*)_(\w+)_\w+\.json", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_REASON_CHARACTERS = 300

PREFIX = "branch:"
_ATTEMPTS = 20
_LONGEST_PAUSE_SECONDS = 5.0
_FILES_AT_ONCE = 100

RECENT_RUNS = 30
_MOST_ANCESTORS = 100_000


@dataclass(frozen=True, order=True)
class RunFile:
    """What a file's name says, so that runs can be chosen without being read."""

    stamp: str
    name: str
    sku: str
    commit: str

    @classmethod
    def parse(cls, name: str) -> "RunFile | None":
        found = _NAME.fullmatch(name)
        return cls(found[2], name, found[1], found[3]) if found else None


def files_of(results: Results) -> Iterator[tuple[str, bytes]]:
    """Yield each SKU's file. Names come from content, so results added twice are stored once."""
    for alone in results.by_sku():
        run = alone.run
        data = msgspec.json.encode(scrubbed(replace(alone, cases=tuple(map(slim, alone.cases)))))
        stamp = re.sub(r"[^0-9]", "", run.started)[:17]
        commit = run.commit if _COMMIT.fullmatch(run.commit or "") else "none"
        digest = key_of(run.id or data)[:12]
        yield f"runs/{safe_name(run.label)}/{stamp}_{commit}_{digest}.json", data + b"\n"


def slim(case: CaseResult) -> CaseResult:
    """Return the result without the fields that a later comparison does not read."""
    versus = case.versus
    # A skipped case has the base's numbers there, and a regressed one those that it was held to.
    is_needed = versus and (
        versus.not_run or any(change.verdict == "regressed" for change in versus.changes)
    )
    return CaseResult(
        id=case.id,
        outcome=case.outcome,
        stage=case.stage,
        reason=case.reason[:_REASON_CHARACTERS],
        sku=case.sku,
        simulated=case.simulated,
        cause=case.cause,
        target_flags=case.target_flags,
        spec=case.spec and replace(case.spec, trail=()),
        specs=tuple(replace(spec, trail=()) for spec in case.specs),
        metrics=case.metrics,
        seconds=case.seconds,
        timing=case.timing and replace(case.timing, repetitions_ms=(), fastest_ms=()),
        fingerprint=case.fingerprint,
        demands=case.demands,
        files=case.files,
        dispatches=case.dispatches,
        kernels=case.kernels,
        case=case.case,
        versus=replace(versus, history=(), kept=None, dispatches=())
        if versus and is_needed
        else None,
    )


class BranchStore:
    """A history on a git branch, which is read and written without a checkout of it."""

    def __init__(self, text: str, scratch: Path) -> None:
        """Open branch:NAME, or branch:NAME@REMOTE with a remote's name, a URL or a path."""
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
        """Push the files that are new, and return their names.

        It never forces. When another job pushes first, the commit is made again on top of that.
        """
        blobs = {
            name: self._blob(data) for name, data in {MARKER: _MARKER_CONTENT, **files}.items()
        }
        tip = self._fetch()
        for attempt in range(1, _ATTEMPTS + 1):
            if not (new := sorted(files.keys() - self._names_at(tip))):
                return []
            commit = self._commit(tip, {name: blobs[name] for name in (new if tip else blobs)})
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
        """Return the branch's newest commit, or None when there is no such branch yet."""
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
        _check_marker(marker.stdout.encode(), f"{self.label}/{MARKER}")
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


class FolderStore:
    """A history in a folder, which many jobs may write at once."""

    def __init__(self, folder: Path) -> None:
        self.label = str(folder)
        self._folder = folder

    def names(self) -> list[str]:
        marker = self._folder / MARKER
        if not marker.is_file():
            fix = "`iree-ci history add` starts one; a branch is written branch:NAME."
            raise UsageError(f"{self.label} is not a history: it has no {MARKER}. {fix}")
        _check_marker(read_bytes(marker), str(marker))
        return [path.relative_to(self._folder).as_posix() for path in self._folder.glob("runs/*/*")]

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        return (read_bytes(self._folder / name, limits.RESULTS_BYTES) for name in names)

    def add(self, files: Mapping[str, bytes]) -> list[str]:
        if self._folder.is_file():
            raise UsageError(f"{self.label} is a file. Name a folder, or branch:NAME.")
        if not (self._folder / MARKER).exists():
            write_atomically(self._folder / MARKER, _MARKER_CONTENT)
        new = sorted(files.keys() - self.names())
        for name in new:
            write_atomically(self._folder / name, files[name])
        return new


Store = FolderStore | BranchStore


def is_store(text: str) -> bool:
    return text.startswith(PREFIX) or ("://" not in text and (absolute(text) / MARKER).is_file())


@contextmanager
def open_store(text: str) -> Iterator[Store]:
    if not text.startswith(PREFIX):
        yield FolderStore(absolute(text))
        return
    with tempfile.TemporaryDirectory(prefix="iree-ci-history-") as scratch:
        yield BranchStore(text, Path(scratch))


def entries_of(store: Store) -> list[RunFile]:
    """Return the store's runs, oldest first."""
    return sorted(filter(None, map(RunFile.parse, store.names())))


def read_runs(store: Store, entries: Sequence[RunFile]) -> Iterator[Results]:
    names = [entry.name for entry in entries]
    for name, data in zip(names, store.read(names), strict=True):
        yield decode_stored(data, f"{store.label}/{name}", Results, "results", FORMAT)


def recent(entries: Sequence[RunFile], count: int) -> list[RunFile]:
    """Return the last `count` entries of each SKU."""
    return [entry for own in by_sku(entries).values() for entry in own[-count:]]


def up_to_merge_base(
    entries: Sequence[RunFile], target: str | None, notice: Callable[[str], None]
) -> list[RunFile]:
    """Return the runs of commits that HEAD shares with `target`, in the order of those commits."""
    checkout = Repository.around(Path.cwd())
    age = _ancestors(checkout, target)
    chosen = []
    for sku, own in by_sku(entries).items():
        shared = sorted(
            (entry for entry in own if entry.commit in age), key=lambda entry: -age[entry.commit]
        )
        if not shared and any(entry.commit != "none" for entry in own):
            notice(
                f"No {sku} run in the history is of a commit that this checkout descends from, so "
                "its newest runs stand in. A shallow clone does that: use fetch-depth: 0."
            )
        chosen += shared or own
    return chosen


def by_sku(entries: Sequence[RunFile]) -> dict[str, list[RunFile]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.sku].append(entry)
    return groups


def _check_marker(data: bytes, origin: str) -> None:
    decode_stored(data, origin, dict, "history", _HISTORY_FORMAT)


def _ancestors(checkout: Repository | None, target: str | None) -> Mapping[str, int]:
    """Map each commit up to the merge base to the number of commits after it."""
    base = "HEAD"
    if target:
        found = checkout and checkout.attempt("merge-base", "--end-of-options", "HEAD", target)
        if not found or not found.ok:
            fix = "Run in a checkout that has fetched it, with its whole history."
            raise UsageError(f"--merge-base {target}: git finds no commit shared with HEAD. {fix}")
        base = found.stdout.strip()
    if checkout is None:
        return {}
    listed = checkout.attempt("rev-list", "--date-order", f"-{_MOST_ANCESTORS}", base, "--")
    return {commit: age for age, commit in enumerate(listed.stdout.split())}
