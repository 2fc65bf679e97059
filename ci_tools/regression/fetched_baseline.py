"""A baseline that one job has fetched from GitHub for all the others, in a folder."""

import os
import shutil
from pathlib import Path

import msgspec

from ci_tools.model.case import Frozen
from ci_tools.model.results_file import NAME as RESULTS
from ci_tools.regression.results_source import Located
from ci_tools.toolchain.github_api.payloads import Artifact
from ci_tools.util.documents.stored import read_stored
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed

FORMAT = 1
_NAME = "fetched.json"


class FetchedBaseline(Frozen, frozen=True):
    """It lies beside results.json, which is absent when there was none to fetch."""

    format: int
    source: str  # as --baseline takes it, on any machine
    problem: str = ""
    repository: str | None = None
    artifacts: tuple[Artifact, ...] = ()  # what else that run uploaded


def save_fetched(asked: str, found: Located, folder: Path) -> FetchedBaseline:
    fetched = FetchedBaseline(FORMAT, asked, found.problem)
    if uploads := found.uploads:
        source = f"{uploads.url}#{uploads.artifacts[0].name}"
        fetched = FetchedBaseline(
            FORMAT, source, "", uploads.github.repository, tuple(uploads.others)
        )
    write_atomically(folder / _NAME, msgspec.json.encode(scrubbed(fetched)))
    (folder / RESULTS).unlink(missing_ok=True)
    if found.path:
        shutil.copyfile(found.path, folder / RESULTS)
    return fetched


def read_fetched(folder: Path) -> FetchedBaseline | None:
    if not os.path.isfile(folder / _NAME):  # noqa: PTH113 (Path raises on a long name)
        return None
    return read_stored(folder / _NAME, FetchedBaseline, "fetched baseline", FORMAT)
