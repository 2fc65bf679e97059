"""Finds and reads the results that RESULTS... names, and names all that cannot be used."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ci_tools.model.results import Results, RunRecord
from ci_tools.model.results_file import NAME, is_invalidated, read_results, read_runs
from ci_tools.regression.results_source import locate_results
from ci_tools.reports.search import Found, holds_run
from ci_tools.run.config import Config
from ci_tools.util.errors import BadFileError, UsageError

T = TypeVar("T")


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


def read_all(found: Found) -> Iterator[Results]:
    return _each(found, read_results)


def runs_of(found: Found) -> list[RunRecord]:
    return [run for runs in _each(found, read_runs) for run in runs]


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
