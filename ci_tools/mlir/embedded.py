"""Tells whether a program's own file holds tensors, as an export that keeps its weights does."""

import mmap
import re
from pathlib import Path

_DATA = (
    re.compile(rb"\0"),  # bytecode, or no program at all, which cannot be shown to hold none
    re.compile(rb'"0x[0-9A-Fa-f]{16}'),  # a dense constant, or a resource's blob
    re.compile(rb"dense<\s*\[[^>]{400}"),
)


def is_plain_text(path: Path) -> bool:
    """Return whether the file is text with no tensor in it, short of a few written-out numbers."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return not any(pattern.search(text) for pattern in _DATA)
    except ValueError:  # it is empty
        return True
    except OSError:
        return False
