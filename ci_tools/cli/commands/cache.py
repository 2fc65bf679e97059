"""The `iree-ci cache` command."""

import re
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Group
from ci_tools.util.errors import ExitCode
from ci_tools.util.text import counted


def _size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a size. Write it like 500M or 20G.")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


@click.group("cache", cls=Group, section="Maintain", invoke_without_command=True)
@options.cache_dir
@options.as_json
@click.pass_context
def command(
    context: click.Context, /, cache_dir: str | None, as_json: bool, **_settings: Any
) -> None:
    """Show, verify or trim the cache. All are safe while jobs use it.

    \b
    Examples:
      iree-ci cache
      iree-ci cache trim --max-size 200G
    """
    if not context.invoked_subcommand:
        _show(cache_dir, as_json)


@command.command()
@options.cache_dir
@options.as_json
def show(cache_dir: str | None, as_json: bool, **_settings: Any) -> None:
    """Show where the cache is, and what it holds.

    \b
    Example:
      iree-ci cache show --json
    """
    _show(cache_dir, as_json)


def _show(cache_dir: str | None, as_json: bool) -> None:
    from ci_tools.reports.terminal import print_json
    from ci_tools.toolchain.cache import upkeep
    from ci_tools.toolchain.cache.store import Cache, cache_folder
    from ci_tools.util.files import format_bytes

    cache = Cache(cache_folder(cache_dir))
    kinds: dict[str, dict[str, int]] = {}
    for entry in upkeep.list_entries(cache):
        use = kinds.setdefault(entry.kind, {"entries": 0, "bytes": 0})
        use["entries"] += 1
        use["bytes"] += entry.size
    total = sum(use["bytes"] for use in kinds.values())
    if as_json:
        print_json({"path": str(cache.folder), "bytes": total, "kinds": kinds})
        return
    click.echo(f"{cache.folder}: {format_bytes(total)}")
    for kind, use in sorted(kinds.items()):
        click.echo(f"  {kind:<12} {use['entries']:>7} {format_bytes(use['bytes']):>11}")


@command.command()
@options.cache_dir
def verify(cache_dir: str | None, **_settings: Any) -> int:
    """Rehash every entry, and remove the damaged ones. Exits with 4 if there were any.

    \b
    Example:
      iree-ci cache verify
    """
    from ci_tools.toolchain.cache import upkeep

    with upkeep.writable_cache(cache_dir) as cache:
        damaged = upkeep.verify(cache)
    for folder in damaged:
        click.echo(f"removed the damaged entry {folder}; it is made again when next needed")
    click.echo(f"{len(damaged)} damaged")
    return ExitCode.INFRASTRUCTURE if damaged else ExitCode.OK


@command.command()
@click.option("--max-size", type=_size, metavar="SIZE", help="Keep at most this much: 20G, or 0.")
@click.option(
    "--max-age",
    type=options.FiniteRange(0),
    metavar="DAYS",
    help="Remove what has not been used for this long. Default, with no --max-size: 30.",
)
@options.cache_dir
def trim(
    max_size: int | None, max_age: float | None, cache_dir: str | None, **_settings: Any
) -> None:
    """Remove the least recently used entries, except those that running jobs use.

    \b
    Example:
      iree-ci cache trim --max-size 200G --max-age 14
    """
    from ci_tools.toolchain.cache import upkeep
    from ci_tools.util.files import format_bytes

    days = 30 if max_size is None and max_age is None else max_age
    with upkeep.writable_cache(cache_dir) as cache:
        removed = upkeep.trim(cache, max_size, None if days is None else days * 86400)
    freed = format_bytes(sum(entry.size for entry in removed))
    click.echo(f"removed {counted(len(removed), 'entry', 'entries')}, {freed}")
