"""iree-ci init"""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import InfrastructureError, UsageError

if TYPE_CHECKING:
    from ci_tools.model.case import Case

_FLAGS_BESIDE_A_MODEL = "run_module_io_flags.txt"  # as IREE's ONNX tests have them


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

    MODEL is a .mlir, .mlirbc or .onnx file or URL. It can also be a quoted iree-compile or
    iree-run-module line, a flag file, a script or bug report that holds such lines, or - for
    standard input. Nothing is overwritten.

    \b
    Examples:
      iree-ci init model.mlir --out ci/suite.yaml --settings --workflow
      iree-ci init model.onnx run_flags.txt
      iree-ci init bug_report.md --out bug.yaml
    """
    from ci_tools.cli.request import request_from
    from ci_tools.judge.frontends import FRONTENDS
    from ci_tools.mlir.parse import Module
    from ci_tools.mlir.syntax import source_dialect
    from ci_tools.model.case import File, LocalFile, label_of
    from ci_tools.reports.terminal import open_request
    from ci_tools.run.plan import DEFAULT_TIMEOUT_SECONDS
    from ci_tools.suites.draft.neighbours import Neighbours
    from ci_tools.suites.draft.outline import Outline, outline_of
    from ci_tools.suites.draft.suite import (
        UNKNOWN_ACTION,
        WORKFLOW,
        Draft,
        settings_text,
        workflow_text,
    )
    from ci_tools.toolchain.budget import Budget
    from ci_tools.toolchain.cache.artifacts import Artifact
    from ci_tools.toolchain.compiler import CompileJob, Compiler
    from ci_tools.util.files import write_atomically
    from ci_tools.util.git import checkout_of

    request = request_from(given)
    if os.path.lexists(out):
        raise UsageError(f"{out} exists, and init overwrites nothing. Name another with --out.")
    if action and not re.fullmatch(r"[\w.-]+/[\w.-]+@[\w./-]+", action):
        raise UsageError(f"--action {action!r} is not OWNER/REPOSITORY@COMMIT. Write it so.")
    cases, notes = _cases_from(sources)
    with open_request(request) as (config, _):
        budget = Budget(request.options.timeout or DEFAULT_TIMEOUT_SECONDS)
        compiler = Compiler(config.toolchain, config.cache)

        @cache
        def at_input_phase(source: Artifact) -> Module:
            return Module.parse(compiler.input_phase(CompileJob(source, ()), budget))

        @cache
        def outline(file: File) -> Outline:
            try:
                source = config.resolve(file)
            except InfrastructureError as error:
                raise (UsageError(str(error)) if isinstance(file, LocalFile) else error) from None
            return outline_of(label_of(file), source, compiler, config.cache, budget)

        copies = out.with_name(f"{out.stem}-data")
        draft = Draft(
            out,
            outline,
            lambda model: Neighbours(model, copies, config.toolchain, budget),
            lambda file: config.resolve(file).path,
            at_input_phase,
            budget.seconds / 10,
        )
        draft.write(cases, notes)
        root, files = Path(checkout_of(Path.cwd())[0]), draft.files
        suite = os.path.relpath(out, root)
        if with_settings:
            files[root / "iree-ci.toml"] = settings_text(suite)
        if with_workflow or action:
            models = (outline(module.source).source for case in cases for module in case.modules)
            frontends = (FRONTENDS.get(source_dialect(model.path)) for model in models)
            extras = {frontend.extra for frontend in frontends if frontend}
            files[root / WORKFLOW] = workflow_text(
                suite,
                action or UNKNOWN_ACTION,
                config.toolchain.record().release,
                extras=sorted(extras),
            )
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


def _cases_from(sources: Sequence[str]) -> tuple[list[Case], list[str]]:
    """The cases as far as the sources spell them out, and notes on what was left out."""
    from ci_tools.model.case import File, label_of
    from ci_tools.suites.draft.commands import MODEL_SUFFIXES, Commands
    from ci_tools.suites.resolve import file_at
    from ci_tools.toolchain.cache.artifacts import suffix_of
    from ci_tools.util.documents.text import decode_text, read_text
    from ci_tools.util.files import absolute

    here, commands, models = Path.cwd(), Commands(), list[File]()
    for source in sources:
        is_typed = re.match(r"--|.*iree-[a-z-]+\s", source, re.S) and not os.path.exists(source)  # noqa: PTH110
        if source == "-":
            text = decode_text(sys.stdin.buffer.read(), "standard input")
            commands.read(text, here / "standard input")
        elif is_typed:
            commands.read(source, here / "the command line")
        elif suffix_of(source) == ".vmfb":
            raise UsageError(f"{source} is compiled already. Name the model that it was made from.")
        else:
            file = file_at(source, here)  # which refuses a pickle
            if suffix_of(source) in MODEL_SUFFIXES:
                models.append(file)
            else:
                commands.read(read_text(absolute(source)), absolute(source))
    if len(models) < len(sources):
        named: Sequence[File | None] = [*models] or [None]
        found = [case for model in named for case in commands.cases(model)]
        # A command that names its own source gives the same case for every model.
        return [case for at, case in enumerate(found) if case not in found[:at]], commands.notes
    cases = []
    for model in models:
        commands, flags = Commands(), Path(label_of(model)).with_name(_FLAGS_BESIDE_A_MODEL)
        if flags.is_file():
            commands.read(read_text(flags), flags)
        cases += commands.cases(model)
    return cases, []
