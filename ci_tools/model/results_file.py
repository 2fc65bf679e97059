"""Reads and writes results.json, and keeps a baseline that a run into its own folder would replace.

It stays the baseline until a run there passes that covers it. Results name the file that they left
in force by its hash and not by a path, so the folder may be moved, copied or uploaded.
"""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import STAGES
from ci_tools.model.results import FORMAT, Results, RunRecord
from ci_tools.util import limits
from ci_tools.util.documents.text import read_stored
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import replacing, sha256_of_file

NAME = "results.json"
KEPT_OUTPUTS = "kept-outputs"  # the folder of wrong and unchecked tensors
TRIAGES = "triage"  # holds a folder for each triage of one of the cases
JOURNAL = "journal.jsonl"
UNFINISHED = "unfinished.json"  # there from the start of a command until its reports are written

SET_ASIDE = "results.before.json"


class _Runs(msgspec.Struct):
    run: RunRecord
    parts: tuple[RunRecord, ...] = ()


def results_path(given: Path) -> Path:
    """Return the path of results.json, given the file or the folder that holds it."""
    return given / NAME if given.is_dir() else given


def is_unfinished(folder: Path) -> bool:
    return os.path.lexists(folder / UNFINISHED) or not os.path.lexists(folder / NAME)


def is_invalidated(path: Path) -> bool:
    """Return whether a later run has begun in the folder of these results, and has not finished."""
    return path.name == NAME and os.path.lexists(path.with_name(UNFINISHED))


def read_results(given: Path) -> Results:
    """Read the results of the folder's latest run, which must have finished."""
    if is_invalidated(path := results_path(given)):
        problem = "the run here was killed, stopped early or is still going"
        raise BadFileError(path.parent, None, f"{problem}. Run it again, or add --resume.")
    return read_earlier_results(path)


def read_earlier_results(given: Path) -> Results:
    """Read results even if a later run has begun there, as it does for a baseline or durations."""
    return read_stored(results_path(given), Results, "results", FORMAT, limits.RESULTS_BYTES)


def read_runs(path: Path) -> tuple[RunRecord, ...]:
    """Read the run, and then any that it was merged from, without their cases."""
    stored = read_stored(path, _Runs, "results", FORMAT, limits.RESULTS_BYTES)
    return stored.run, *stored.parts


def write_results(results: Results, folder: Path) -> None:
    """Write results.json case by case, so that a large run's text is never in memory at once."""
    before, _, after = msgspec.json.encode(replace(results, cases=())).partition(b'"cases":[]')
    with replacing(folder / NAME) as temporary, temporary.open("wb") as stream:
        stream.write(before + b'"cases":[')
        for index, case in enumerate(results.cases):
            stream.write((b"," if index else b"") + msgspec.json.encode(case))
        stream.write(b"]" + after + b"\n")


def in_force(folder: Path) -> Path | None:
    """Return the baseline that is set aside there, unless the folder's results do not name it."""
    aside, latest = folder / SET_ASIDE, folder / NAME
    if not os.path.lexists(aside):
        return None
    if not latest.exists():
        return aside
    run = read_runs(latest)[0]
    if run.set_aside:
        return aside if run.set_aside == sha256_of_file(aside) else None
    # The first release went by the path.
    return aside if _is_part_of(run.baseline_options.baseline, folder) else None


def make_room(folder: Path, baseline: str | None) -> None:
    """Set the folder's results aside before a run, if they are, or are part of, the baseline."""
    if baseline and Path(baseline).resolve() == folder.resolve() / SET_ASIDE:
        return
    if not _is_part_of(baseline, folder):
        (folder / SET_ASIDE).unlink(missing_ok=True)
    elif (folder / NAME).exists() and not in_force(folder):
        (folder / NAME).replace(folder / SET_ASIDE)


def outlives(results: Results, folder: Path) -> bool:
    """Say whether the folder's baseline must stay: these results are red, or cover only a part."""
    if not (folder / SET_ASIDE).is_file():
        return False
    if results.exit_code():
        return True
    try:
        earlier = read_earlier_results(folder / SET_ASIDE)
    except BadFileError:
        return False
    if _scope(earlier.run) == _scope(results.run):
        return False
    reached = {
        (case.sku or results.run.sku, case.id): STAGES.index(case.stage) for case in results.cases
    }
    return any(
        reached.get((case.sku or earlier.run.sku, case.id), -1) < STAGES.index(case.stage)
        for case in earlier.cases
    )


def linked(results: Results, folder: Path) -> Results:
    """Return the results, marked to say that the folder's baseline is still in force."""
    return replace(results, run=replace(results.run, set_aside=sha256_of_file(folder / SET_ASIDE)))


def _is_part_of(baseline: str | None, folder: Path) -> bool:
    if not baseline:
        return False
    named, own = Path(baseline).resolve(), folder.resolve()
    is_shard = own.is_relative_to(named) and not (named / NAME).exists()
    return is_shard or named in (own, own / NAME)


def _scope(run: RunRecord) -> tuple[object, ...]:
    """Return what a run was asked to cover.

    One that names no suites, such as a merge, cannot say.
    """
    return (
        run.sku,
        run.suites or run.id,
        replace(run.selection, durations=None),
        run.suite_options,
        run.options.compile_only,
    )
