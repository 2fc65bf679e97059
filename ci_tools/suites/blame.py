"""Gives an error the file and the line that caused it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ci_tools.model.tensors.dtypes import TensorError
from ci_tools.util.errors import BadFileError, UsageError


@contextmanager
def blaming(path: Path, line: int | None) -> Iterator[None]:
    """Adds this file and line to an error that has no location yet."""
    try:
        yield
    except BadFileError:
        raise
    except (UsageError, TensorError) as error:
        raise BadFileError(path, line, str(error)) from error
