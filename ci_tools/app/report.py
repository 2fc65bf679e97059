"""`iree-ci report`: merges results, compares them with a baseline and writes the reports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ci_tools.app.baseline_source import open_comparer
from ci_tools.app.found_results import find_results, read_all, runs_of
from ci_tools.app.publish import publish
from ci_tools.app.request import Request
from ci_tools.backends.registry import canonical_name
from ci_tools.regression.carried import carry_forward
from ci_tools.regression.kept_baseline import gather_kept_files, with_kept_baselines
from ci_tools.regression.merge import merge
from ci_tools.reports.folder import hold_folder
from ci_tools.reports.job_summary import remove_job_summary, write_job_summary
from ci_tools.reports.search import is_among


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Results hold no reference cycles, yet collecting garbage takes a quarter of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def report(
    request: Request,
    sources: tuple[str, ...],
    out: Path,
    expect_sku: tuple[str, ...],
    job_summary_path: Path | None,
) -> int:
    is_input = is_among(out, sources)
    with (
        hold_folder(out, request.baseline_options.baseline, is_input=is_input) as folder,
        request.open() as (config, terminal),
        _gc_disabled(),
    ):
        remove_job_summary(job_summary_path)
        found = find_results(sources, config, out, is_input=is_input)
        # Read the baseline first, so that its raw bytes are freed before the results are loaded.
        head = runs_of(found) if request.baseline_options.baseline else ()
        comparer = open_comparer(request.baseline_options, config, head)
        results = merge(read_all(found), [canonical_name(sku) for sku in expect_sku])
        results = replace(
            results,
            problems=tuple(dict.fromkeys((*found.problems, *results.problems))),
            notices=tuple(dict.fromkeys((*found.notices, *results.notices))),
        )
        if comparer:
            results = carry_forward(comparer.results(results), comparer.baseline)
            results = with_kept_baselines(results, comparer, out)
            del comparer  # a large baseline need not share the memory with the reports
        if not is_input:
            folder.clear()
        gather_kept_files([path.parent for path in found.paths], out)
        if job_summary_path:
            write_job_summary(results, job_summary_path)
        return publish(results, folder, terminal, as_json=request.as_json)
