"""The `iree-ci init` command."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import UsageError


@click.command("init", cls=Command, section="Run")
@options.path_argument("sources", metavar="MODEL...", nargs=-1, required=True)
@options.out_file(
    "-o", "--out", "out", default="suite.yaml", show_default=True, help="The suite to write."
)
@options.flag("--settings", "with_settings", help="Also write iree-ci.toml, naming the suite.")
@options.flag("--workflow", "with_workflow", help="Also write a GitHub Actions workflow.")
@click.option(
    "--action",
    metavar="OWNER/REPO@COMMIT",
    help="Where the workflow finds iree-ci. Implies --workflow.",
)
@options.toolchain
@options.reference_python
@options.network
@options.timeout
def command(
    sources: tuple[str, ...],
    out: Path,
    with_settings: bool,
    with_workflow: bool,
    action: str | None,
    **given: Any,
) -> None:
    """Write a suite that runs as it is, from a model or from IREE's command lines.

    MODEL is a .mlir, .mlirbc or .onnx file or URL, or FILE.py:NAME, where NAME() returns a PyTorch
    module and its example inputs. It can also be a quoted iree-compile or iree-run-module line, a
    flag file, a script or bug report that holds such lines, or - for standard input. Nothing is
    overwritten.

    \b
    Examples:
      iree-ci init model.mlir --out ci/suite.yaml --settings --workflow
      iree-ci init model.py:build --reference-python .venv
      iree-ci init model.onnx run_flags.txt
      iree-ci init bug_report.md --out bug.yaml
    """
    from ci_tools.cli.request import request_from
    from ci_tools.reports.terminal import open_request
    from ci_tools.suites.draft.commands import cases_from
    from ci_tools.suites.draft.suite import WORKFLOW, Draft, settings_text, workflow_text
    from ci_tools.toolchain.budget import DEFAULT_TIMEOUT_SECONDS, Budget
    from ci_tools.util.files import write_atomically
    from ci_tools.util.git import checkout_of

    request = request_from(given)
    if os.path.lexists(out):
        raise UsageError(f"{out} exists, and init overwrites nothing. Name another with --out.")
    if action and not re.fullmatch(r"[\w.-]+/[\w.-]+@[\w./-]+", action):
        raise UsageError(f"--action {action!r} is not OWNER/REPOSITORY@COMMIT. Write it so.")
    cases, notes = cases_from(sources, request.options.reference_python)
    with open_request(request) as (config, _):
        budget = Budget(request.options.timeout or DEFAULT_TIMEOUT_SECONDS)
        draft = Draft(out, config.toolchain, config.cache, config.resolve, budget)
        draft.write(cases, notes)
        root, files = Path(checkout_of(Path.cwd())[0]), draft.files
        suite = os.path.relpath(out, root)
        if with_settings:
            files[root / "iree-ci.toml"] = settings_text(suite)
        if with_workflow or action:
            release = config.toolchain.record().release
            files[root / WORKFLOW] = workflow_text(suite, action, release, draft.extras())

    for path, text in files.items():
        if os.path.lexists(path):
            instead = f" It would have been:\n{text}" if isinstance(text, str) else ""
            click.echo(f"kept {os.path.relpath(path)}, which exists.{instead}")
        else:
            write_atomically(path, text)
            click.echo(f"wrote {os.path.relpath(path)}")
        if path == out:
            click.echo("".join(f"  {line}\n" for line in draft.summary), nl=False)
    if with_workflow and not action:
        click.echo("In the workflow, replace OWNER and COMMIT with where you keep iree-ci.")
    click.echo(f"Next: iree-ci run {shlex.quote(os.path.relpath(out))}")
