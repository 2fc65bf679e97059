"""`iree-ci bundle`: compiles the selected cases into one file."""

from pathlib import Path

from ci_tools.app.request import Request
from ci_tools.model.results import Results
from ci_tools.run.bundling import write_bundle
from ci_tools.run.config import Config


def bundle(request: Request, out: Path) -> int:
    with request.open() as (config, terminal):
        results = bundle_selected(request, config, out, with_weights=True)
        terminal.conclude(results, out, "Bundle")
    return results.exit_code()


def bundle_selected(request: Request, config: Config, out: Path, *, with_weights: bool) -> Results:
    cases, selection = request.choose(config.target)
    return write_bundle(
        cases,
        config,
        out,
        selection=selection,
        suite_options=request.suite_options,
        cases_for=request.cases,
        with_weights=with_weights,
    )
