"""`iree-ci run`: runs the selected cases and writes the reports."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ci_tools.app.publish import publish
from ci_tools.app.request import Request
from ci_tools.model.changes import BaselineOptions
from ci_tools.reports.folder import hold_folder
from ci_tools.reports.job_summary import remove_job_summary, write_job_summary
from ci_tools.run.config import Config
from ci_tools.run.runner import run_cases

if TYPE_CHECKING:
    from ci_tools.regression.live import LiveComparison


def run(
    request: Request,
    out: Path,
    resume: bool,
    job_summary_path: Path | None,
    save_outputs: Path | None = None,
) -> int:
    with (
        hold_folder(out, request.baseline_options.baseline) as folder,
        request.open() as (config, terminal),
    ):
        cases, selection = request.choose(config.target)
        comparison = _comparison(request.baseline_options, config, out)
        folder.clear(keep_journal=resume)
        remove_job_summary(job_summary_path)
        results = run_cases(
            cases,
            config,
            comparison,
            selection=selection,
            suite_options=request.suite_options,
            journal_folder=out,
            resume=resume,
            save_outputs=save_outputs,
            fail_fast=request.fail_fast,
        )
        results = replace(results, run=replace(results.run, suites=request.suites))
        if comparison:
            results = comparison.conclude(results)
        if job_summary_path:
            write_job_summary(results, job_summary_path)
        return publish(results, folder, terminal, as_json=request.as_json)


def _comparison(options: BaselineOptions, config: Config, out: Path) -> "LiveComparison | None":
    if options == BaselineOptions():
        return None
    # Imported only now, so that a run with no baseline starts sooner.
    from ci_tools.app.baseline_source import open_comparer
    from ci_tools.regression.live import LiveComparison

    comparer = open_comparer(options, config)
    return LiveComparison(comparer, config, out) if comparer else None
