"""The `iree-ci schema` command."""

import click

from ci_tools.cli.base import Command


@click.command("schema", cls=Command, section="Maintain")
def command() -> None:
    """Print the JSON Schema of suite files, for editors.

    \b
    Example:
      iree-ci schema > suite.schema.json
    """
    from ci_tools.reports.terminal import print_json
    from ci_tools.suites.yaml.schema import json_schema

    print_json(json_schema())
