"""The `iree-ci accept` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command


@click.command("accept", cls=Command, section="Run", settings=())
@options.path_argument("recorded", metavar="RESULTS")
@options.flag("--dry-run", help="Show the changes, and write nothing.")
@options.flag(
    "--record", help="Give YAML cases that have no `expect` the results and goldens of this run."
)
@click.option("-k", "keywords", metavar="EXPR", help="Only cases whose id holds these words.")
@click.option("-m", "markers", metavar="EXPR", help="Only cases with these markers.")
@options.repeatable("--only", metavar="ID", help="Only this case. Repeatable.")
@click.option("--like", metavar="ID", help="Only the cases that failed as this one did.")
@click.option("--sku", metavar="SKU", help="Only the cases of this SKU, or --like one of them.")
@click.option(
    "--reason", default="", metavar="TEXT", help="Recorded with each change against a baseline."
)
@click.option(
    "--workspace",
    type=click.Path(file_okay=False, exists=True, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="The checkout to edit, for results that were made in another.",
)
@options.cache_dir
@options.as_json
def command(
    recorded: str,
    like: str | None,
    sku: str | None,
    dry_run: bool,
    record: bool,
    reason: str,
    workspace: Path | None,
    **given: Any,
) -> None:
    """Update expected failures and goldens, in place, to what a run found.

    Only cases that ran are touched. Errors, timeouts and faults in the set-up are never accepted.
    Given the folder that `fuzz` wrote, it adds its causes to iree-ci-known.yaml, for --known.

    \b
    Examples:
      iree-ci accept iree-ci-results --dry-run
      iree-ci accept iree-ci-results --record
      iree-ci accept downloaded/results.json -k punet
    """
    from ci_tools.cli.request import request_from
    from ci_tools.debug.fuzz.findings import KNOWN_FILE, RECORD, accept_findings
    from ci_tools.model.results_file import read_results
    from ci_tools.regression.accept.acceptance import Acceptance
    from ci_tools.regression.accepted import accept_changes, accepted_path, default_path
    from ci_tools.regression.results_source import locate_results
    from ci_tools.reports.causes import cases_like
    from ci_tools.reports.next_steps import as_typed
    from ci_tools.reports.terminal import open_request, print_json
    from ci_tools.suites.selection import select
    from ci_tools.toolchain.backends.registry import find_target
    from ci_tools.util.errors import NothingSelectedError, UsageError

    request = request_from(given)
    if Path(recorded, RECORD).is_file():
        if like or sku or record or request.selection.keywords or request.selection.markers:
            raise UsageError("of the findings of `fuzz`, only --only ID chooses. Drop the rest.")
        path = (workspace or default_path().parent) / KNOWN_FILE
        added = accept_findings(Path(recorded), path, request.selection.only, reason, dry_run)
        if request.as_json:
            files = [path] if added else []
            print_json({"written": bool(added) and not dry_run, "files": [*map(str, files)]})
        else:
            verb = "Would add" if dry_run else "Added"
            click.echo(f"{verb} {', '.join(added) or 'nothing'} to {as_typed(path)}.")
        return
    with open_request(request) as (config, _):
        results = read_results(path := locate_results(recorded, config))
    cases = [result.case for result in results.cases if result.case]
    narrowed = request.selection.keywords or request.selection.markers or request.selection.only
    ids = {case.id for case in (select(cases, request.selection)[0] if narrowed else results.cases)}
    sku = target.sku if sku and (target := find_target(sku)) else sku
    on_sku = [result for result in results.cases if sku in (None, result.sku)]
    if sku and not on_sku:
        raise NothingSelectedError(f"no case ran on {sku}. These results have {results.run.sku}.")
    alike = cases_like(like, results.cases, sku) if like else on_sku
    chosen = [result for result in alike if result.id in ids]
    acceptance = Acceptance(results, chosen, workspace, path.parent if record else None)
    notes = acceptance.notes
    diff = "".join(source.diff(as_typed(source.path)) for source in acceptance.changed)
    files = [source.path for source in acceptance.changed] + [
        data.target for data in acceptance.data
    ]
    levels_file = accepted_path(results.run, workspace)
    levels = accept_changes(results, chosen, levels_file, reason=reason, dry_run=dry_run)
    files += [levels_file] if levels else []
    runs = [run.options for run in results.parts or (results.run,)]
    if files and any(run.compile_flag or run.spec or run.no_spec for run in runs):
        unusual = "--compile-flag, --spec or --no-spec"
        click.echo(f"warning: the run was given {unusual}, so a plain one may differ", err=True)
    if not dry_run:
        acceptance.save()
    if request.as_json:
        print_json(
            {
                "written": bool(files) and not dry_run,
                "files": list(map(str, files)),
                "accepted": notes.accepted,
                "against_baseline": levels,
                "declined": notes.declined,
                "diff": diff,
            }
        )
        return
    for line in diff.splitlines():
        click.secho(line, fg={"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    lines = [f"{note.id} on {note.sku}: {note.text}" for note in notes.accepted] + levels
    declined = [f"not accepted: {note.id} on {note.sku}: {note.text}" for note in notes.declined]
    verb = "Would update" if dry_run else "Updated"
    ending = f"{verb} {', '.join(map(as_typed, files))}." if files else "Nothing to update."
    left = f" Not accepted: {len(declined)}." if declined else ""
    for line in (*lines, *declined, ending + left):
        click.echo("".join(character if character.isprintable() else " " for character in line))
