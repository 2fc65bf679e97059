"""In GitHub Actions, first invalidates the output that an earlier job left behind.

A runner's folders outlive its jobs, and later steps upload and post whatever they find there.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ci_tools.model.coverage import remove_coverage
from ci_tools.reports.folder import hold_folder
from ci_tools.reports.job_summary import remove_job_summary
from ci_tools.reports.search import is_among
from ci_tools.util.errors import CiError


def invalidate_output(command: str, given: Mapping[str, Any]) -> None:
    """Remove or mark what `command` writes. `given` has the options that could be parsed."""
    if isinstance(summaries := given.get("job_summary_path"), str):
        with suppress(OSError):
            remove_job_summary(summaries)
    if not isinstance(out := given.get("out"), Path) or not out.exists():
        return
    with suppress(CiError, OSError):  # the command itself will meet it too, and say so
        if command == "bundle":
            out.unlink()
        elif command == "coverage":
            remove_coverage(out)
        elif not is_among(out, (*(given.get("sources") or ()), given.get("recorded"))):
            with hold_folder(out) as folder:
                folder.invalidate()
