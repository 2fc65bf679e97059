"""The `iree-ci convert` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import UsageError
from ci_tools.util.text import counted


@click.command("convert", cls=Command, section="Maintain", settings=())
@options.path_argument("suites", metavar="[FOLDER]...", nargs=-1)
@options.out_file(
    "-o",
    "--out",
    "--output",
    "out",
    help="The YAML file to write. Default: print it, with paths from the working directory.",
)
@options.flag("--force", help="Overwrite FILE.")
@options.selection
@options.sku
@suite_options
def command(out: Path | None, force: bool, **given: Any) -> None:
    """Write a suite in one of IREE's formats as our YAML, with the same ids and verdicts.

    What depends on the machine (the backend, the chip, the tuner file) is written as it is for
    --sku.

    \b
    Examples:
      iree-ci convert onnx_ops --config configs/onnx_ops_cpu_llvm_sync_O0.json --out onnx.yaml
      iree-ci convert sharktank_models --sku mi300x --backend rocm --out sdxl-mi300x.yaml
    """
    from ci_tools.cli.request import print_warnings, request_from
    from ci_tools.suites.export import Export
    from ci_tools.suites.generators.torch_inputs import write_argument
    from ci_tools.toolchain.backends.machine import Machine
    from ci_tools.util.files import replacing, write_atomically

    request = request_from(given)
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
    print_warnings(cases)
    if out is None:
        if export.data:
            raise UsageError("these cases have inputs to write beside the suite. Give --out FILE.")
        click.echo(text.encode(), nl=False)  # a suite, so its URLs stay whole
        return
    for path, file in export.data.items():
        with replacing(path) as temporary:
            write_argument(file.params, (), temporary)
    write_atomically(out, text)
    inputs = f", and their inputs to {out.with_suffix('.data')}" if export.data else ""
    click.echo(f"wrote {counted(len(cases), 'case')} to {out}{inputs}")
