"""What every command that produces results does with them."""

from msgspec.structs import replace

from ci_tools.github.step import report_to_step, will_annotate
from ci_tools.model.results import Results
from ci_tools.reports.folder import ResultsFolder
from ci_tools.reports.terminal import Terminal, print_json
from ci_tools.run.recorded_files import keep_files
from ci_tools.util import cancel
from ci_tools.util.secrets import scrubbed


def publish(
    results: Results, folder: ResultsFolder, terminal: Terminal, *, as_json: bool = False
) -> int:
    """Writes and shows the reports, and returns the exit code."""
    out, results = folder.path, scrubbed(replace(results, annotated=will_annotate()))
    with cancel.deferred():
        try:
            folder.finish(results)
            keep_files(results, out)
        finally:
            terminal.conclude(results, out)
            report_to_step(results, out, terminal.stream)
    if as_json:
        print_json(results)
    return results.exit_code()
