"""A results folder holds one run: this is the only way to write into one.

A command locks the folder, and marks it unfinished until all of its reports are written. Readers
refuse a marked folder, so a command that is killed or stops early leaves nothing that looks green.
"""

import os
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ci_tools.model import coverage, results_file
from ci_tools.model.coverage import remove_coverage
from ci_tools.model.results import Results
from ci_tools.model.results_file import JOURNAL, KEPT_OUTPUTS, NAME, UNFINISHED, is_unfinished
from ci_tools.reports.html.page import render_html
from ci_tools.reports.job_summary import remove_job_summary
from ci_tools.reports.junit import render_junit
from ci_tools.reports.search import is_among
from ci_tools.reports.streams import in_actions
from ci_tools.reports.summary import render_summary
from ci_tools.util.errors import CiError, NothingSelectedError, UsageError
from ci_tools.util.files import write_atomically
from ci_tools.util.locks import try_lock
from ci_tools.util.secrets import scrubbed

PAGE = "report.html"
REPORTS: dict[str, Callable[[Results], str | bytes | Iterator[bytes]]] = {
    "junit.xml": render_junit,
    "summary.md": render_summary,
    PAGE: render_html,
}


def write_reports(results: Results, folder: Path) -> None:
    results_file.write_results(results, folder)
    for name, render in REPORTS.items():
        write_atomically(folder / name, render(results))


@dataclass(frozen=True)
class ResultsFolder:
    """A folder that this process has locked."""

    path: Path
    baseline: str | None  # as --baseline names it, which may be this very folder

    def mark_unfinished(self) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        note = {"started": started, "host": socket.gethostname(), "process": os.getpid()}
        write_atomically(self.path / UNFINISHED, msgspec.json.encode(note) + b"\n")

    def invalidate(self) -> None:
        """Remove the reports of an earlier job, and keep what this one may yet read."""
        self.mark_unfinished()
        if any((self.path / name).exists() for name in (NAME, results_file.SET_ASIDE, JOURNAL)):
            coverage.remove_coverage(self.path)  # with no run before it, it is this job's
        for name in REPORTS:
            (self.path / name).unlink(missing_ok=True)

    def clear(self, *, keep_journal: bool = False) -> None:
        """Remove the earlier run's results too. If they are the baseline, set them aside."""
        self.invalidate()
        results_file.make_room(self.path, self.baseline)
        (self.path / NAME).unlink(missing_ok=True)
        if not keep_journal:
            (self.path / JOURNAL).unlink(missing_ok=True)
            shutil.rmtree(self.path / KEPT_OUTPUTS, ignore_errors=True)

    def finish(self, results: Results) -> Results:
        """Write every report, only then say that the run has finished, and return it scrubbed."""
        job = os.environ.get("GITHUB_RUN_ID", "")
        results = scrubbed(replace(results, run=replace(results.run, workflow_run=job)))
        is_kept = results_file.outlives(results, self.path)
        write_reports(results_file.linked(results, self.path) if is_kept else results, self.path)
        if not is_kept:
            (self.path / results_file.SET_ASIDE).unlink(missing_ok=True)
        (self.path / UNFINISHED).unlink(missing_ok=True)
        return results


@contextmanager
def hold_folder(
    path: Path, baseline: str | None = None, *, is_input: bool = False
) -> Iterator[ResultsFolder]:
    """Lock and mark the folder. At a desk, a mistake found before `clear` leaves it as it was.

    A folder that `is_input` holds results that the command will read, so it is not marked.
    """
    is_new, was_marked = not path.exists(), (path / UNFINISHED).exists()
    path.mkdir(parents=True, exist_ok=True)
    # The lock is on the folder itself, so it moves with it and leaves no file to upload.
    if (descriptor := try_lock(path.resolve())) is None:
        raise UsageError(f"another iree-ci is writing to {path}. Give each job its own --out.")
    with ExitStack() as held:
        held.callback(os.close, descriptor)
        folder, before = ResultsFolder(path, baseline), _names_in(path)
        if not is_input:
            folder.mark_unfinished()
        try:
            yield folder
        except Exception as error:
            is_untouched = is_unfinished(path) and _names_in(path) == before and not is_input
            is_mistake = isinstance(error, UsageError | NothingSelectedError)
            with suppress(OSError, CiError):
                if is_untouched and in_actions():  # later steps upload whatever is here
                    folder.clear(keep_journal=True)
                elif is_untouched and is_mistake and not was_marked:
                    (path / UNFINISHED).unlink()
                    if is_new:
                        path.rmdir()
            raise


def _names_in(path: Path) -> set[str]:
    return {name for name in (NAME, JOURNAL, *REPORTS) if (path / name).exists()}


def invalidate_output(command: str, given: Mapping[str, Any]) -> None:
    """Remove or mark what `command` writes. `given` has the options that could be parsed.

    A runner's folders outlive its jobs, and later steps upload and post whatever they find there.
    """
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
