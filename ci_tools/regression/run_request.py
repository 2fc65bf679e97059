"""The work of `run`, for the command and the Python API alike: cases, baseline and folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ci_tools.model.case import Case
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.results import Results
from ci_tools.reports.folder import ResultsFolder, hold_folder
from ci_tools.reports.job_summary import remove_job_summary, write_job_summary
from ci_tools.run.config import Config, Listener, open_config
from ci_tools.run.request import Request
from ci_tools.run.runner import run_cases

if TYPE_CHECKING:
    from ci_tools.regression.live import LiveComparison


@contextmanager
def run_request(
    request: Request, out: Path, listener: Listener, chosen: Sequence[Case] | None = None
) -> Iterator[tuple[Results, ResultsFolder]]:
    """Run a request. Yield its results, and the locked folder for the caller to finish.

    `chosen` are its cases, if the caller has loaded them already.
    """
    with (
        hold_folder(out, request.baseline_options.baseline) as folder,
        open_config(request.options, listener) as config,
    ):
        cases, selection = (chosen, request.selection) if chosen else request.choose(config.target)
        comparison = _comparison(request.baseline_options, config, out)
        folder.clear(keep_journal=request.resume)
        remove_job_summary(request.job_summary_path)
        results = run_cases(
            cases,
            config,
            comparison,
            selection=selection,
            suite_options=request.suite_options,
            journal_folder=out,
            resume=request.resume,
            save_outputs=Path(request.save_outputs) if request.save_outputs else None,
            fail_fast=request.fail_fast,
        )
        results = replace(results, run=replace(results.run, suites=request.suites))
        if comparison:
            results = comparison.conclude(results)
        if request.job_summary_path:
            write_job_summary(results, Path(request.job_summary_path))
        yield results, folder


def _comparison(options: BaselineOptions, config: Config, out: Path) -> "LiveComparison | None":
    if options == BaselineOptions():
        return None
    # Imported only now, so that a run with no baseline starts sooner.
    from ci_tools.regression.baseline_source import open_comparer
    from ci_tools.regression.live import LiveComparison

    comparer = open_comparer(options, config)
    return LiveComparison(comparer, config, out) if comparer else None
