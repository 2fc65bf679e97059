"""Copies the local files of failed cases into the results folder, so that it can travel."""

import shutil
from contextlib import suppress
from pathlib import Path

from ci_tools.foundations import limits
from ci_tools.foundations.model.results import RED, Results
from ci_tools.foundations.system import cancel
from ci_tools.foundations.system.files import replacing, safe_name
from ci_tools.services.store.artifacts import is_url

FOLDER = "files"


def kept_path(results_folder: Path, name: str, sha256: str) -> Path:
    return results_folder / FOLDER / safe_name(sha256[:16]) / safe_name(Path(name).name)


def keep_files(results: Results, folder: Path) -> None:
    room = limits.SAVED_TOTAL_BYTES
    for case in results.cases:
        for name, digest in case.files.items() if case.outcome in (*RED, "flaky") else ():
            copy = kept_path(folder, name, digest)
            if is_url(name) or copy.exists() or cancel.is_requested():
                continue
            with suppress(OSError):  # repro says which files it lacks
                size = Path(name).stat().st_size
                if size <= min(room, limits.SAVED_FILE_BYTES):
                    with replacing(copy) as temporary:
                        shutil.copyfile(name, temporary)
                    room -= size
