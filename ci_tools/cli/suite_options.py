"""Options that say how suites are read."""

import click

from ci_tools.cli import options

suite_options = options.group(
    click.option(
        "--pins",
        type=click.Path(dir_okay=False, resolve_path=True),
        metavar="FILE",
        help="The file of pinned hashes. Default: the one beside each suite.",
    ),
)
