"""Reads and writes results.json."""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.results import FORMAT, Results, RunRecord
from ci_tools.util import limits
from ci_tools.util.documents.stored import read_stored
from ci_tools.util.errors import BadFileError
from ci_tools.util.files import replacing

NAME = "results.json"
KEPT_OUTPUTS = "kept-outputs"  # the folder of wrong and unchecked tensors
JOURNAL = "journal.jsonl"
UNFINISHED = "unfinished.json"  # there from the start of a command until its reports are written


class _Runs(msgspec.Struct):
    run: RunRecord
    parts: tuple[RunRecord, ...] = ()


def results_path(given: Path) -> Path:
    """Commands take the file or the folder that holds it."""
    return given / NAME if given.is_dir() else given


def is_unfinished(folder: Path) -> bool:
    return os.path.lexists(folder / UNFINISHED) or not os.path.lexists(folder / NAME)


def is_invalidated(path: Path) -> bool:
    """Whether a later run has begun in the folder of these results, and has not finished."""
    return path.name == NAME and os.path.lexists(path.with_name(UNFINISHED))


def read_results(given: Path) -> Results:
    """Those of the folder's latest run."""
    if is_invalidated(path := results_path(given)):
        problem = "the run here was killed, stopped early or is still going"
        raise BadFileError(path.parent, None, f"{problem}. Run it again, or add --resume.")
    return read_earlier_results(path)


def read_earlier_results(given: Path) -> Results:
    """For what a run takes from its predecessor, such as a baseline or durations."""
    return read_stored(results_path(given), Results, "results", FORMAT, limits.RESULTS_BYTES)


def read_runs(path: Path) -> tuple[RunRecord, ...]:
    """The run, and then any that it was merged from, without their cases."""
    stored = read_stored(path, _Runs, "results", FORMAT, limits.RESULTS_BYTES)
    return stored.run, *stored.parts


def write_results(results: Results, folder: Path) -> None:
    """Case by case, so that the text of a large run is never in memory at once."""
    before, _, after = msgspec.json.encode(replace(results, cases=())).partition(b'"cases":[]')
    with replacing(folder / NAME) as temporary, temporary.open("wb") as stream:
        stream.write(before + b'"cases":[')
        for index, case in enumerate(results.cases):
            stream.write((b"," if index else b"") + msgspec.json.encode(case))
        stream.write(b"]" + after + b"\n")
