"""Copies the local files of failed cases into the results folder, so that it can travel."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from ci_tools.model.results import RED, Results
from ci_tools.run.bundle_format import open_bundle
from ci_tools.run.weights import may_write_weights, public_files
from ci_tools.toolchain.cache.artifacts import is_url
from ci_tools.toolchain.cache.store import Cache, cache_folder
from ci_tools.util import cancel, limits
from ci_tools.util.files import replacing, safe_name, sha256_of_file

FOLDER = "files"


def kept_path(results_folder: Path, name: str, sha256: str) -> Path:
    return results_folder / FOLDER / safe_name(sha256[:16]) / safe_name(Path(name).name)


def keep_files(results: Results, folder: Path) -> None:
    """In a workflow, keep only what `public_files` lets in, and remove any other kept file."""
    failed = [case for case in results.cases if case.outcome in (*RED, "flaky")]
    files = {
        name: digest for case in failed for name, digest in case.files.items() if not is_url(name)
    }
    options, moved = results.run.options, {}
    with ExitStack() as stack:
        if files and options.bundle and Path(options.bundle).is_file():
            cache = stack.enter_context(Cache(cache_folder(options.cache_dir)))
            bundle = open_bundle(Path(options.bundle), cache)
            inside = bundle.index.local_files
            moved = {name: bundle.artifact(inside[name]).path for name in files if name in inside}
        if not may_write_weights():
            files = _only_public(files, moved, results, folder)
        _copy(files, moved, folder)


def _only_public(
    files: dict[str, str], moved: dict[str, Path], results: Results, folder: Path
) -> dict[str, str]:
    def locate(name: str) -> Path:
        copy = kept_path(folder, name, files[name])  # merged results have only this
        return copy if copy.is_file() else moved.get(name, Path(name))

    cases = results.cases if files else ()
    runs = (results.run, *results.parts)
    flags = " ".join(flag for run in runs for flag in run.as_compiled().options.compile_flag)
    settings = {spec.file for case in cases for spec in case.all_specs if spec.file}
    public = public_files(
        (case.case for case in cases if case.case),
        settings | {name for name in files if name in flags},
        lambda name: locate(name) if name in files else Path(os.devnull),
    )
    files = {name: digest for name, digest in files.items() if name in public}
    wanted = {kept_path(folder, name, digest) for name, digest in files.items()}
    for path in {*folder.glob(f"{FOLDER}/{'[0-9a-f]' * 16}/*")} - wanted:
        path.unlink()
    return files


def _copy(files: dict[str, str], moved: dict[str, Path], folder: Path) -> None:
    room = limits.SAVED_TOTAL_BYTES
    for name, digest in files.items():
        source = moved.get(name, Path(name))
        copy = kept_path(folder, name, digest)
        with suppress(OSError):  # repro says which files it lacks
            size = source.stat().st_size
            fits = source.is_file() and size <= min(room, limits.SAVED_FILE_BYTES)
            # Merged results come from elsewhere, so a path alone is no reason to publish a file.
            if fits and not cancel.is_requested() and sha256_of_file(source) == digest:
                with replacing(copy) as temporary:
                    shutil.copyfile(source, temporary)
                room -= size
