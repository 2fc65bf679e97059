"""Errors that the user can act on. Anything else that reaches the command line is our bug."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOTHING_SELECTED = 3
    INFRASTRUCTURE = 4
    BUG = 5
    INTERRUPTED = 130


class CiError(Exception):
    """A problem whose message names the cause and the fix."""

    exit_code = ExitCode.BUG

    def __str__(self) -> str:
        from ci_tools.util.secrets import scrub  # slow to import, for --help

        return scrub(super().__str__())


class UsageError(CiError):
    exit_code = ExitCode.USAGE


class BadFileError(UsageError):
    """A file that a person wrote is wrong at a known place."""

    def __init__(self, path: Path | str, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.path = str(path)
        self.line = line
        self.problem = problem


class NothingSelectedError(CiError):
    exit_code = ExitCode.NOTHING_SELECTED


class InfrastructureError(CiError):
    """The network, a device, the disk or a tool is at fault, not the code under test."""

    exit_code = ExitCode.INFRASTRUCTURE


class UndiagnosedError(InfrastructureError):
    """One whose advice is to run `iree-ci doctor`, which itself shows only the `problem`."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem = problem


class CancelledError(BaseException):
    """The run was interrupted. Not an Exception, so that no handler takes it for a verdict."""


@contextmanager
def as_ci_errors() -> Iterator[None]:
    """Turn the errors of the system that a user can act on into our own."""
    try:
        yield
    except OSError as error:
        raise InfrastructureError(describe_os_error(error)) from None
    except UnicodeEncodeError as error:
        raise UsageError(describe_encoding_error(error)) from None


def suggest(word: str, choices: Iterable[str], most_listed: int = 30) -> str:
    """Return a sentence that offers the nearest spellings, or else the choices."""
    known = sorted(set(choices))
    if near := difflib.get_close_matches(word.lower(), known, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(repr(choice) for choice in near)}?"
    if not known:
        return "There is nothing to choose from."
    more = ", ..." if len(known) > most_listed else "."
    return f"Choose from: {', '.join(known[:most_listed])}{more}"


def describe_os_error(error: OSError) -> str:
    """Return an operating-system error as one sentence, with the usual fix."""
    fixes = {
        "No space left on device": "Free some space, for instance with `iree-ci cache trim`.",
        "Disk quota exceeded": "Free some space, for instance with `iree-ci cache trim`.",
        "Read-only file system": "Point --cache-dir and --out at folders that can be written.",
        "Permission denied": "Check its owner and mode.",
    }
    cause = error.strerror or str(error)
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{cause}. {fixes.get(cause, '')}".strip()


def readable(text: str) -> str:
    """Escape the bytes that are not UTF-8, in what is shown or recorded and never opened."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def check_storable(*values: object) -> None:
    """Refuse now what would stop the results from being written at the end."""
    import msgspec  # too slow for --help to import

    try:
        msgspec.json.encode(values)
    except UnicodeEncodeError as error:
        raise UsageError(describe_encoding_error(error)) from None


def describe_encoding_error(error: UnicodeEncodeError) -> str:
    near = error.object[max(0, error.start - 200) : error.end + 100]
    shown = near.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")
    return f"{shown} is not UTF-8, so results cannot hold it. Rename it."
