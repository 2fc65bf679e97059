"""Options that say how the processes that use a device are started, and on which simulator."""

import os
import shlex
from pathlib import Path

import click

from ci_tools.cli import options
from ci_tools.cli.base import Running, Simulating


def _variable(text: str) -> str:
    """Check NAME=VALUE, which goes on record, or NAME, whose value does not."""
    from ci_tools.util.environment import VARIABLE_NAME
    from ci_tools.util.secrets import is_secret

    name, sign, _ = text.partition("=")
    if not VARIABLE_NAME.fullmatch(name):
        raise click.BadParameter(f"{name!r} cannot name a variable. Write it like HSA_XNACK=1.")
    if sign and is_secret(name):
        fix = f"Export it and give --env {name}, which records only the name."
        raise click.BadParameter(f"{name} looks like a secret, and results would hold it. {fix}")
    if not sign and name not in os.environ:
        raise click.BadParameter(f"{name} is not set. Export it, or write {name}=VALUE.")
    return text


def _wrapper(text: str) -> str:
    from ci_tools.util.environment import VARIABLE_NAME

    try:
        words = shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}. Quote it as you would for a shell.") from None
    if words and VARIABLE_NAME.fullmatch(words[0].partition("=")[0]) and "=" in words[0]:
        raise click.BadParameter(f"no shell runs it. Give --env {shlex.quote(words[0])} instead.")
    return shlex.join(map(_anchored, words))


def _anchored(word: str) -> str:
    """Tools run in a scratch folder, where a relative path would name nothing."""
    flag, sign, value = word.rpartition("=")
    is_path = value.startswith(("./", "../")) or (
        not {"/", "."}.isdisjoint(value) and os.path.exists(value)  # noqa: PTH110 (long words)
    )
    return f"{flag}{sign}{Path(value).absolute()}" if is_path else word


simulate = click.option(
    "--simulate/--no-simulate",
    cls=Simulating,
    default=None,
    help="Run an AMD SKU (default: mi300x) on the CPU, under AMD's rocjitsu. Nothing is timed.",
)
device_options = options.group(
    simulate,
    click.option(
        "--simulator",
        cls=Simulating,
        type=click.Path(path_type=str),
        callback=lambda _context, _option, path: path and str(Path(path).absolute()),
        metavar="PATH",
        help="Simulate with this rocjitsu or mirage. Default: on PATH, or under ROCM_PATH.",
    ),
    options.flag(
        "--check-races", cls=Simulating, help="With --simulate, fail a case that has a data race."
    ),
    click.option(
        "--simulation-limit",
        cls=Simulating,
        type=options.FiniteRange(0, min_open=True),
        metavar="N",
        help="Skip cases estimated at more than N million operations. Default: 500.",
    ),
    click.option(
        "--no-worker",
        cls=Running,
        is_flag=True,
        help="Start iree-run-module for each case, and do not keep the device open between them.",
    ),
    click.option(
        "--run-wrapper",
        cls=Running,
        type=_wrapper,
        metavar="COMMAND",
        help="Put this before each command that uses a device, such as a profiler.",
    ),
    options.repeatable(
        "--env",
        cls=Running,
        type=_variable,
        takes_table=True,
        metavar="NAME[=VALUE]",
        help="Pass this variable to the tools. With NAME alone, no value is stored. Repeatable.",
    ),
)
