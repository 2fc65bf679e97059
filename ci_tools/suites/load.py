"""Finds each named suite and loads it, whatever its format, with the hashes pinned beside it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ci_tools.model.case import Case, File, RemoteFile, files_of, label_of, map_files
from ci_tools.model.options import SuiteOptions
from ci_tools.suites.resolve import LoadContext
from ci_tools.suites.yaml.loader import load_yaml_suite
from ci_tools.util import limits
from ci_tools.util.documents.text import read_stored
from ci_tools.util.errors import BadFileError, UsageError, check_storable, suggest
from ci_tools.util.files import absolute, write_atomically
from ci_tools.util.secrets import is_withheld, scrubbed
from ci_tools.util.shipped import built_in_suites

FORMAT = 1

_DEFAULT_SUITE = "smoke"


class Pins(msgspec.Struct):
    format: int
    sha256: dict[str, str]


def pins_beside(suite: Path) -> Path:
    return suite / "iree-ci.pins" if suite.is_dir() else suite.with_suffix(".pins")


def _read_pins(path: Path) -> dict[str, str]:
    return read_stored(path, Pins, "pins", FORMAT).sha256


def record_pins(path: Path, found: dict[str, str]) -> None:
    """Write these pins, and keep those of the URLs that were not fetched this time."""
    pins = Pins(FORMAT, (_read_pins(path) if path.exists() else {}) | found)
    write_atomically(
        path, msgspec.json.format(msgspec.json.encode(pins, order="deterministic")) + b"\n"
    )


def _pinned(cases: Sequence[Case], pins: dict[str, str]) -> list[Case]:
    """Give each URL its pin, unless the suite itself has a hash for it."""

    def pin(file: File) -> File:
        if isinstance(file, RemoteFile) and file.sha256 is None:
            return RemoteFile(file.url, pins.get(file.url))
        return file

    return [map_files(case, pin) for case in cases]


def _suite_path(name: str) -> Path:
    """Find a suite. A built-in name wins over a file, so the working directory has no say."""
    built_in = built_in_suites()
    if name in built_in:
        return built_in[name]
    if not (path := absolute(name)).exists():
        problem = f"{name!r} is not a file, a folder or a built-in suite"
        raise UsageError(f"{problem}. {suggest(name, built_in)}")
    return path


def load_suites(names: Sequence[str], context: LoadContext, *, use_pins: bool = True) -> list[Case]:
    """Return the cases of these built-in suites, files and folders. Their ids must differ."""
    cases: dict[str, Case] = {}
    for path, name in {_suite_path(name): name for name in names or [_DEFAULT_SUITE]}.items():
        loaded = _load(path, context)
        check_storable(str(path), loaded)
        pins = Path(context.options.pins) if context.options.pins else pins_beside(path)
        if use_pins and (context.options.pins or pins.exists()):
            loaded = _pinned(loaded, _read_pins(pins))
        suite = name if name in built_in_suites() else str(path)
        for case in loaded:
            if first := cases.get(case.id):
                raise _duplicate(case, first, path)
            cases[case.id] = as_asked(replace(case, suite=suite), context.options)
        if len(cases) > limits.CASES:
            raise BadFileError(path, None, f"over {limits.CASES:,} cases. Run fewer at once.")
    return list(cases.values())


def with_whole_urls(cases: Sequence[Case], context: LoadContext) -> list[Case]:
    """Return stored cases with their URLs' queries, which only their suites hold."""
    urls: dict[str, str] = {}
    for suite in {case.suite for case in cases if any(map(is_withheld, _urls_of(case)))}:
        parts = Path(suite).parts
        moved = (str(Path(*parts[start:])) for start in range(1, len(parts)))
        with suppress(UsageError):  # the file may be in the cache, and fetching says if it is not
            loaded = load_suites([next(filter(os.path.exists, moved), suite)], context)
            urls |= {scrubbed(url): url for url in _urls_of(tuple(loaded))}

    def whole(file: File) -> File:
        is_known = isinstance(file, RemoteFile) and file.url in urls
        return replace(file, url=urls[label_of(file)]) if is_known else file

    return [map_files(case, whole) if urls else case for case in cases]


def _urls_of(item: object) -> list[str]:
    return [file.url for file in files_of(item) if isinstance(file, RemoteFile)]


def as_asked(case: Case, options: SuiteOptions) -> Case:
    """Apply the options that act on a loaded case, from a suite or a bundle alike."""
    return replace(
        case,
        xfails=() if options.ignore_xfails else case.xfails,
        compile_only=case.compile_only or options.skip_all_runs,
    )


def _load(path: Path, context: LoadContext) -> list[Case]:
    if path.is_dir():
        # These are slow to import.
        from ci_tools.suites.iree_test_suites.config import narrow_failures
        from ci_tools.suites.iree_test_suites.folder import load_folder

        return narrow_failures(load_folder(path, context))
    return load_yaml_suite(path, context)


def _duplicate(case: Case, first: Case, suite: Path) -> BadFileError:
    earlier = f"{first.origin.file}:{first.origin.line or 1}" if first.origin else first.suite
    file, line = (case.origin.file, case.origin.line) if case.origin else (suite, None)
    two_harnesses = case.details.get("type") != first.details.get("type")
    fix = "Name the folder that holds both" if two_harnesses else "Rename one"
    return BadFileError(file, line, f"duplicate id {case.id!r}, first at {earlier}. {fix}.")
