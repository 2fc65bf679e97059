"""`iree-ci list`, `convert` and `schema`: the commands that read suites and run nothing."""

from pathlib import Path

import click

from ci_tools.app.request import Request, print_json
from ci_tools.backends.machine import Machine
from ci_tools.model.case import Case, label_of
from ci_tools.suites.export import Export
from ci_tools.suites.generators.torch_inputs import write_argument
from ci_tools.suites.yaml.schema import json_schema
from ci_tools.util.errors import UsageError
from ci_tools.util.files import replacing, write_atomically
from ci_tools.util.plurals import counted


def list_cases(request: Request) -> None:
    target = Machine().target(request.options.sku)
    cases = request.cases(target)
    if not request.as_json:
        _print_warnings(cases)
        click.echo("".join(f"{case.id}\n" for case in cases), nl=False)
        return
    print_json(
        [
            {
                "id": case.id,
                "markers": case.markers,
                "sources": [label_of(module.source) for module in case.modules],
                "skip": case.skip_reason(target),
                "warnings": case.warnings,
                "origin": case.origin,
            }
            for case in cases
        ]
    )


def convert(request: Request, out: Path | None, force: bool) -> None:
    if not request.suites or not all(Path(suite).is_dir() for suite in request.suites):
        raise UsageError("convert reads folders in IREE's formats. Name one.")
    if out and out.exists() and not force:
        raise UsageError(f"{out} exists. Name another file, or pass --force.")
    target = Machine().target(request.options.sku)
    cases = request.cases(target)
    formats = ", ".join(dict.fromkeys(case.format for case in cases))
    heading = f"Converted from {formats} for {target.sku}."
    export = Export(out or Path.cwd() / "suite.yaml")
    text = export.suite(cases, heading)
    _print_warnings(cases)
    if out is None:
        if export.data:
            raise UsageError("these cases have inputs to write beside the suite. Give --out FILE.")
        click.echo(text, nl=False)
        return
    for path, file in export.data.items():
        with replacing(path) as temporary:
            write_argument(file.params, (), temporary)
    write_atomically(out, text)
    inputs = f", and their inputs to {out.with_suffix('.data')}" if export.data else ""
    click.echo(f"wrote {counted(len(cases), 'case')} to {out}{inputs}")


def print_schema() -> None:
    print_json(json_schema())


def _print_warnings(cases: list[Case]) -> None:
    for warning in dict.fromkeys(text for case in cases for text in case.warnings):
        click.echo(f"warning: {warning}", err=True)
