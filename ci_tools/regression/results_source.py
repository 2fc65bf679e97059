"""Finds and reads the results that a user names, and names all that cannot be used."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from ci_tools.model.case import Frozen
from ci_tools.model.results import RED, Results, RunRecord
from ci_tools.model.results_file import NAME, is_invalidated, read_results, read_runs, results_path
from ci_tools.reports.search import Found, holds_run
from ci_tools.run.config import Config
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.toolchain.github_api.artifacts import ARTIFACT, NoArtifactError, Uploads, find_uploads
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.environment import RunArtifact
from ci_tools.toolchain.github_api.runs import MERGE_BASE, run_name
from ci_tools.util.documents.text import read_stored
from ci_tools.util.errors import BadFileError, InfrastructureError, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed

T = TypeVar("T")

FORMAT = 1
_FETCHED = "fetched.json"


@dataclass(frozen=True)
class Located:
    path: Path | None  # of results.json
    uploads: Uploads | None = None  # of a workflow run, with just the artifact that was taken
    problem: str = ""  # why there is no path


def locate_results(text: str, config: Config) -> Path:
    """Return the results.json that `text` means: a path, or a workflow run's artifact."""
    return _locate(text, config)[0]


def locate_baseline(text: str, config: Config) -> Located:
    """Locate a baseline's results. A merge base whose results cannot be had is only a notice.

    Every project has a first run, and trouble at GitHub must not keep the tests from running.
    """
    try:
        return Located(*_locate(text, config))
    except (InfrastructureError, BadFileError) as error:
        name = run_name(text)
        if not name or name.kind != MERGE_BASE:
            raise
        is_absent = isinstance(error, NoArtifactError)
        lead = "there is no baseline" if is_absent else "the baseline could not be fetched"
        config.listener.notice(f"{lead}: {error}")
        return Located(None, problem="" if is_absent else f"{lead.capitalize()}: {error}")


def locate_replayable(text: str, config: Config, case_id: str | None, *, trust: bool) -> Path:
    """Locate results that will be run again. Of several, take those with the failure."""
    if not (uploads := _uploads_named(text, config)):
        return locate_results(text, config)
    paths = {uploads.fetch(artifact, config.cache): artifact.name for artifact in uploads.artifacts}
    asked = find_target(config.options.sku)

    def fit(path: Path) -> tuple[bool, bool, bool]:
        cases = [case for case in read_results(path).cases if case_id in (None, case.id)]
        has_sku = any(asked and case.sku == asked.sku for case in cases)
        return bool(cases), has_sku, any(case.outcome in RED for case in cases)

    path = max(paths, key=fit) if len(paths) > 1 else next(iter(paths))
    if not trust:
        uploads.refuse_if_from_fork(path)
    config.listener.notice(f"using {paths[path]} of commit {uploads.run.head_sha[:12]}")
    return path


def find_results(
    texts: Sequence[str], config: Config, out: Path | None = None, *, is_input: bool = False
) -> Found:
    """Find the results that each text names. A folder is searched to any depth.

    `out` is left out of the search, unless it `is_input`: it holds one of the runs to merge.
    """
    found, ignored = Found(), None if is_input else out
    for text in texts:
        place = Path(text).resolve()
        if not place.is_dir():
            if is_invalidated(place):
                found.add_run(place.parent)
            else:
                found.paths.append(locate_results(text, config))
            continue
        below = Found().runs_below(place, ignored)
        if place == out and below and (place / NAME).exists():
            # Its own may be an earlier merge of those, or another run.
            problem = f"{text} is --out, and has results both in it and in folders below it"
            raise UsageError(f"{problem}. Name the ones to merge, as in {below[0]}.")
        if is_input and out in below:
            raise UsageError(f"--out {out} holds one of the runs in {text}. Name another folder.")
        if not (below or (place != ignored and holds_run(place))):
            raise UsageError(f"there is no {NAME} in or below {text}. Check the path.")
        found.add_folder(place, ignored)
    found.paths = _without_nested_copies(found.paths)
    if not found.paths:
        raise UsageError(" ".join([f"there is no {NAME} of a finished run.", *found.problems]))
    return found


def read_all(found: Found) -> Iterator[Results]:
    return _each(found, read_results)


def runs_of(found: Found) -> list[RunRecord]:
    return [run for runs in _each(found, read_runs) for run in runs]


class FetchedBaseline(Frozen, frozen=True):
    """Where a downloaded baseline came from. results.json lies beside it, if there was one."""

    format: int
    source: str  # as --baseline takes it, on any machine
    problem: str = ""
    repository: str | None = None
    artifacts: tuple[RunArtifact, ...] = ()  # what else that run uploaded


def save_fetched(asked: str, found: Located, folder: Path) -> FetchedBaseline:
    fetched = FetchedBaseline(FORMAT, asked, found.problem)
    if uploads := found.uploads:
        source = f"{uploads.url}#{uploads.artifacts[0].name}"
        fetched = FetchedBaseline(
            FORMAT, source, "", uploads.github.repository, tuple(uploads.others)
        )
    write_atomically(folder / _FETCHED, msgspec.json.encode(scrubbed(fetched)))
    (folder / NAME).unlink(missing_ok=True)
    if found.path:
        shutil.copyfile(found.path, folder / NAME)
    return fetched


def read_fetched(folder: Path) -> FetchedBaseline | None:
    if not os.path.isfile(folder / _FETCHED):  # noqa: PTH113 (Path raises on a long name)
        return None
    return read_stored(folder / _FETCHED, FetchedBaseline, "fetched baseline", FORMAT)


def _locate(text: str, config: Config) -> tuple[Path, Uploads | None]:
    if not (uploads := _uploads_named(text, config)):
        return results_path(Path(text)).resolve(), None
    plain = [artifact for artifact in uploads.artifacts if artifact.name == ARTIFACT]
    artifact, *others = plain or uploads.artifacts
    if others:
        names = ", ".join(f"#{artifact.name}" for artifact in uploads.artifacts)
        raise UsageError(f"{uploads.url} has several results. Add one of {names}.")
    config.listener.notice(
        f"{text} is {artifact.name} of commit {uploads.run.head_sha[:12]}, from {uploads.url}"
    )
    return uploads.fetch(artifact, config.cache), replace(uploads, artifacts=[artifact])


def _uploads_named(text: str, config: Config) -> Uploads | None:
    """Return the artifacts of the workflow run that `text` names, or None for a path."""
    if not (name := run_name(text)):
        return None
    if config.options.offline:
        raise InfrastructureError(f"{text} is on GitHub, and --offline is set. Give a folder.")
    github = GitHub.from_environment(name.repository)
    github.on_wait = config.listener.notice
    return find_uploads(github, name)


def _without_nested_copies(paths: Sequence[Path]) -> list[Path]:
    """Leave out results inside another's folder, where those others already hold their runs."""

    def runs_in(path: Path) -> set[tuple[str, str]]:
        try:
            return {(run.id, run.started) for run in read_runs(path)}
        except BadFileError:  # which is reported when it is read in full
            return {(str(path), "")}

    kept: list[Path] = []
    for path in paths:
        outer = [other for other in paths if other.parent in path.parent.parents]
        if not any(path in kept or runs_in(path) <= runs_in(other) for other in outer):
            kept.append(path)
    return kept


def _each(found: Found, read: Callable[[Path], T]) -> Iterator[T]:
    errors = []
    for path in found.paths:
        try:
            yield read(path)
        except BadFileError as error:
            errors.append(error)
    if errors:
        problems = [*map(str, errors), *found.problems]
        raise UsageError("\n".join(problems)) if len(problems) > 1 else errors[0]
