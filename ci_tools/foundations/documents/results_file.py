"""Reads and writes results.json."""

from pathlib import Path

import msgspec

from ci_tools.foundations import limits
from ci_tools.foundations.documents.stored import read_stored
from ci_tools.foundations.model.results import FORMAT, Results
from ci_tools.foundations.system.files import write_atomically

NAME = "results.json"


def results_path(given: Path) -> Path:
    """Commands take the file or the folder that holds it."""
    return given / NAME if given.is_dir() else given


def read_results(given: Path) -> Results:
    return read_stored(results_path(given), Results, "results", FORMAT, limits.RESULTS_BYTES)


def write_results(results: Results, folder: Path) -> None:
    write_atomically(folder / NAME, msgspec.json.encode(results) + b"\n")
