"""Reads and writes results.json."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.foundations import limits
from ci_tools.foundations.documents.stored import read_stored
from ci_tools.foundations.model.results import FORMAT, Results
from ci_tools.foundations.system.files import replacing

NAME = "results.json"
SET_ASIDE = (
    "results.before.json"  # results that are the baseline of an unfinished run in their folder
)


def results_path(given: Path) -> Path:
    """Commands take the file or the folder that holds it."""
    return given / NAME if given.is_dir() else given


def read_results(given: Path) -> Results:
    return read_stored(results_path(given), Results, "results", FORMAT, limits.RESULTS_BYTES)


def write_results(results: Results, folder: Path) -> None:
    """Case by case, so that the text of a large run is never in memory at once."""
    before, _, after = msgspec.json.encode(replace(results, cases=())).partition(b'"cases":[]')
    with replacing(folder / NAME) as temporary, temporary.open("wb") as stream:
        stream.write(before + b'"cases":[')
        for index, case in enumerate(results.cases):
            stream.write((b"," if index else b"") + msgspec.json.encode(case))
        stream.write(b"]" + after + b"\n")
