"""Opens a history, and picks the runs that led up to a commit."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ci_tools.model.results import FORMAT, SIMULATED_SUFFIX, Results
from ci_tools.regression.history_branch import PREFIX, BranchStore
from ci_tools.regression.history_layout import MARKER, MARKER_CONTENT, Entry, check_marker
from ci_tools.suites.expression import parse_expression
from ci_tools.toolchain.backends.registry import canonical_name
from ci_tools.util import limits
from ci_tools.util.documents.stored import decode_stored
from ci_tools.util.documents.text import read_bytes
from ci_tools.util.errors import NothingSelectedError, UsageError, suggest
from ci_tools.util.files import absolute, write_atomically
from ci_tools.util.git import Repository

RECENT_RUNS = 30
_MOST_ANCESTORS = 100_000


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
        check_marker(read_bytes(marker), str(marker))
        return [it.relative_to(self._folder).as_posix() for it in self._folder.glob("runs/*/*")]

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        return (read_bytes(self._folder / name, limits.RESULTS_BYTES) for name in names)

    def add(self, files: Mapping[str, bytes]) -> list[str]:
        if self._folder.is_file():
            raise UsageError(f"{self.label} is a file. Name a folder, or branch:NAME.")
        if not (self._folder / MARKER).exists():
            write_atomically(self._folder / MARKER, MARKER_CONTENT)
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


def entries_of(store: Store) -> list[Entry]:
    """Oldest first."""
    return sorted(filter(None, map(Entry.parse, store.names())))


def read_runs(store: Store, entries: Sequence[Entry]) -> Iterator[Results]:
    names = [entry.name for entry in entries]
    for name, data in zip(names, store.read(names), strict=True):
        yield decode_stored(data, f"{store.label}/{name}", Results, "results", FORMAT)


def newest_runs(text: str, count: int, sku: str | None, keywords: str | None) -> Iterator[Results]:
    """The last `count` runs of `sku`, or of every SKU, with the cases that match `keywords`."""
    matches = parse_expression(keywords or "", "-k")

    def is_wanted(case_id: str) -> bool:
        return matches(lambda word: word.lower() in case_id.lower())

    with open_store(text) as store:
        if not (entries := entries_of(store)):
            fix = "`iree-ci history add` adds one."
            raise NothingSelectedError(f"{store.label} has no runs. {fix}")
        if sku:
            real, suffix, _ = sku.partition(SIMULATED_SUFFIX)
            sku, known = canonical_name(real) + suffix, _by_sku(entries)
            if sku not in known:
                fix = suggest(sku, known)
                raise NothingSelectedError(f"{store.label} has no {sku} runs. {fix}")
            entries = known[sku]
        for results in read_runs(store, recent(entries, count)):
            yield replace(results, cases=tuple(it for it in results.cases if is_wanted(it.id)))


def recent(entries: Sequence[Entry], count: int) -> list[Entry]:
    """The last `count` of each SKU."""
    return [entry for own in _by_sku(entries).values() for entry in own[-count:]]


def up_to_merge_base(
    entries: Sequence[Entry], target: str | None, notice: Callable[[str], None]
) -> list[Entry]:
    """The runs of commits that HEAD shares with `target`, in the order of those commits."""
    checkout = Repository.around(Path.cwd())
    age = _ancestors(checkout, target)
    chosen = []
    for sku, own in _by_sku(entries).items():
        shared = sorted((it for it in own if it.commit in age), key=lambda it: -age[it.commit])
        if not shared and any(entry.commit != "none" for entry in own):
            notice(
                f"No {sku} run in the history is of a commit that this checkout descends from, so "
                "its newest runs stand in. A shallow clone does that: use fetch-depth: 0."
            )
        chosen += shared or own
    return chosen


def _ancestors(checkout: Repository | None, target: str | None) -> Mapping[str, int]:
    """Each commit up to the merge base, and how many come after it."""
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


def _by_sku(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.sku].append(entry)
    return groups
