"""iree-ci cache"""

import re

import click

from ci_tools.cli import options
from ci_tools.cli.request import calls


def _size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a size. Write it like 500M or 20G.")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


@click.group("cache", invoke_without_command=True)
@options.cache_dir
@options.as_json
@calls("ci_tools.app.cache:show")
def command() -> None:
    """Show, verify or trim the cache. All are safe while jobs use it.

    \b
    Examples:
      iree-ci cache
      iree-ci cache trim --max-size 200G
    """


@command.command()
@options.cache_dir
@options.as_json
@calls("ci_tools.app.cache:show")
def show() -> None:
    """Where the cache is, and what it holds.

    \b
    Example:
      iree-ci cache show --json
    """


@command.command()
@options.cache_dir
@calls("ci_tools.app.cache:verify")
def verify() -> None:
    """Rehash every entry, and remove the damaged ones. Exits with 4 if there were any.

    \b
    Example:
      iree-ci cache verify
    """


@command.command()
@click.option("--max-size", type=_size, metavar="SIZE", help="Keep at most this much: 20G, or 0.")
@click.option(
    "--max-age",
    type=options.FiniteRange(0),
    metavar="DAYS",
    help="Remove what has not been used for this long. Default, with no --max-size: 30.",
)
@options.cache_dir
@calls("ci_tools.app.cache:trim")
def trim() -> None:
    """Remove the least recently used entries, except those that running jobs use.

    \b
    Example:
      iree-ci cache trim --max-size 200G --max-age 14
    """
