"""The `iree-ci repro` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import UsageError


# It replays recorded options, so the file may only say what is particular to this machine.
@click.command(
    "repro",
    cls=Command,
    section="Investigate",
    settings=("cache-dir", "offline", "mirror", "jobs"),
    is_uploaded=True,
)
@options.path_argument("recorded", metavar="RESULTS")
@click.argument("case_id", metavar="[ID]", required=False)
@options.compiling
@options.compile_only
@options.device_options
@options.out_folder("--out", default="iree-ci-repro", help="Where the new reports go.")
@options.flag("--trust", help="Use the flags and files that a fork's workflow run recorded.")
@options.quiet
@options.as_json
def command(recorded: str, case_id: str | None, out: Path, trust: bool, **given: Any) -> int:
    """Run recorded cases again, and list what differs here.

    RESULTS is a results folder, its results.json, or a workflow run's URL. With no ID, every case
    that failed is run. Options given here replace the recorded ones.

    \b
    Examples:
      iree-ci repro iree-ci-results
      iree-ci repro downloaded/results.json sdxl/punet-int8-fp16 --compile-only
      iree-ci repro https://github.com/OWNER/NAME/actions/runs/1234
    """
    from msgspec.structs import replace

    from ci_tools.cli.request import request_from
    from ci_tools.debug.repro import machine_differences
    from ci_tools.github.step import publish
    from ci_tools.model.results_file import read_results
    from ci_tools.regression.live import comparison_for_repro
    from ci_tools.regression.results_source import locate_replayable
    from ci_tools.reports.folder import hold_folder
    from ci_tools.reports.terminal import open_request
    from ci_tools.run.recorded import RecordedFiles, recorded_cases, replay_options
    from ci_tools.run.request import Request
    from ci_tools.run.runner import run_cases
    from ci_tools.suites.load import with_whole_urls
    from ci_tools.suites.resolve import LoadContext

    asked = request_from(given)
    with open_request(asked) as (config, _):
        path = locate_replayable(recorded, config, case_id, trust=trust)
    if path.parent == out:
        raise UsageError(f"--out {out} would overwrite the recorded results. Name another folder.")
    results = read_results(path)
    chosen, run = recorded_cases(results, case_id, asked.options.sku)
    request = Request(
        (),
        asked.selection,
        run.suite_options,
        replay_options(run, asked.options),
        asked.as_json,
        quiet=asked.quiet,
    )
    with hold_folder(out) as folder, open_request(request) as (config, terminal):
        replay = RecordedFiles(path.parent, config.cache)
        context = LoadContext(config.target, run.suite_options)
        cases = with_whole_urls([replay.case(result) for result in chosen], context)
        differences = dict.fromkeys(machine_differences(run, config) + replay.differences)
        terminal.say("Different here:" if differences else "Nothing differs from the recorded run.")
        for difference in differences:
            terminal.say(f"  {difference}")
        comparison = comparison_for_repro(results.run, chosen, path.parent, config)
        folder.clear()
        again = run_cases(cases, config, comparison, suite_options=run.suite_options)
        for old, new in zip(chosen, again.cases, strict=True):
            same = (old.outcome, old.stage) == (new.outcome, new.stage)
            terminal.say(
                f"{old.id}: {'as recorded' if same else f'was {old.outcome} at {old.stage}'}"
            )
        # The suite may not exist here, so the way back to each case is this command.
        again = replace(
            again,
            cases=tuple(
                replace(result, repro=replay.command(result.id, asked.options))
                for result in again.cases
            ),
        )
        return publish(again, folder, terminal, as_json=request.as_json)
