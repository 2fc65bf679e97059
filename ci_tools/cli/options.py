"""Options that several commands share. Each is named after its field in a `Request`."""

import math
import os
import re
import shlex
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from ci_tools.cli.base import Building, Choosing, Comparing, Fetching, Running, Setting, Simulating
from ci_tools.util.shipped import built_in_suites

F = TypeVar("F", bound=Callable[..., Any])

# Where the relative paths inside a value start. iree-ci.toml sets its own folder.
paths_start = ContextVar("paths_start", default=Path())

FILE = click.Path(dir_okay=False, exists=True, resolve_path=True)
FOLDER = click.Path(file_okay=False, exists=True, resolve_path=True)
NEW_FOLDER = click.Path(file_okay=False, resolve_path=True)
_OUTPUT_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _complete_paths(_context: click.Context, _option: click.Parameter, start: str) -> list[Any]:
    return [CompletionItem(start, type="file")]


def _complete_suites(context: click.Context, option: click.Parameter, start: str) -> list[Any]:
    names = [name for name in built_in_suites() if name.startswith(start)]
    if not names:
        return _complete_paths(context, option, start)
    # The shell completes files only where it is offered nothing else.
    near = (path for path in Path().iterdir() if path.is_dir() or path.suffix in (".yaml", ".yml"))
    return sorted([*names, *(path.name for path in near if path.name.startswith(start))])


def _complete_skus(_context: click.Context, _option: click.Parameter, start: str) -> list[str]:
    from ci_tools.toolchain.backends.registry import target_names

    return [name for name in target_names() if name.startswith(start)]


# Kinds of option. Each takes the remaining arguments of `click.option` or `click.argument`.
out_folder = partial(click.option, type=_OUTPUT_FOLDER, metavar="DIR", show_default=True)
out_file = partial(
    click.option, type=click.Path(dir_okay=False, resolve_path=True, path_type=Path), metavar="FILE"
)
unchecked_file = partial(
    click.option, type=click.Path(dir_okay=False, resolve_path=True), metavar="FILE"
)
folder = partial(click.option, type=FOLDER, metavar="DIR")
count = partial(click.option, type=click.IntRange(1), metavar="N")
toolchain_option = partial(click.option, metavar="DIR|VERSION", shell_complete=_complete_paths)
path_option = partial(click.option, shell_complete=_complete_paths)
path_argument = partial(click.argument, shell_complete=_complete_paths)
flag = partial(click.option, is_flag=True)
repeatable = partial(click.option, multiple=True)


class FiniteRange(click.FloatRange):
    """A range of floats that refuses `nan` and `inf`, which Click's own lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that declares all of these options, in this order."""

    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N. Write it like 2/4.")
    return int(found[1]), int(found[2])


def _percent(text: str) -> float:
    found = re.fullmatch(r"([0-9]{0,6}\.?[0-9]{1,6}) ?%?", text.strip())
    if not found or not float(found[1]):
        raise click.BadParameter(f"{text!r} is not a percentage above 0. Write it like 5 or 2.5%.")
    return float(found[1])


def is_version(text: str) -> bool:
    """Return whether it reads as an IREE release, which wins over a folder of that name."""
    return bool(re.fullmatch(r"v?[0-9][0-9.]*(rc[0-9]+)?", text))


def _absolute(path: str | Path) -> Path:
    return (paths_start.get() / path).absolute()


def _toolchain(text: str) -> str:
    is_folder = text and not is_version(text) and Path(text).is_dir()
    is_tar = re.search(r"\.(tar(\.\w+)?|tgz)$", text) and Path(text).is_file()
    return str(Path(text).absolute()) if is_folder or is_tar else text


def _compile_flag(text: str) -> str:
    from ci_tools.toolchain.flags import anchored

    return anchored(text, _absolute("."))


def _mirror(text: str) -> str:
    """Make a replacement that is a folder absolute, so that repro commands work anywhere."""
    prefix, sign, replacement = text.partition("=")
    if replacement and "://" not in replacement:
        replacement = f"{_absolute(replacement).resolve()}{'/' if prefix.endswith('/') else ''}"
    return prefix + sign + replacement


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
    """Make a path in a word absolute, since tools run in a scratch folder."""
    flag, sign, value = word.rpartition("=")
    is_path = value.startswith(("./", "../")) or (
        not {"/", "."}.isdisjoint(value) and os.path.exists(_absolute(value))  # noqa: PTH110 (long words)
    )
    return f"{flag}{sign}{_absolute(value)}" if is_path else word


suites = click.argument("suites", metavar="[SUITE]...", nargs=-1, shell_complete=_complete_suites)
as_json = flag("--json", "as_json", cls=Setting, help="Print JSON.")
quiet = flag("-q", "--quiet", cls=Setting, help="Print only failures, changes and the verdict.")
sku = click.option(
    "--sku",
    cls=Building,
    default="auto",
    shell_complete=_complete_skus,
    metavar="NAME",
    help="A SKU such as mi300x, a gfx target, cpu, or auto (the default).",
)
cache_dir = click.option(
    "--cache-dir",
    cls=Fetching,
    envvar="IREE_CI_CACHE_DIR",
    show_envvar=True,
    type=click.Path(resolve_path=True),
    metavar="DIR",
    help="The cache. Jobs may share one.",
)
toolchain = toolchain_option(
    "--toolchain",
    cls=Building,
    type=_toolchain,
    help="A build tree or a tar of it, an environment, a release, nightly, commit:SHA or run:ID. "
    "Default: the installed wheels.",
)
compile_flag = repeatable(
    "--compile-flag",
    cls=Building,
    metavar="FLAG",
    type=_compile_flag,
    help="Add this to every compile. Repeatable.",
)
compile_only = flag("--compile-only", cls=Building, help="Stop after compiling. Needs no GPU.")
bundle = click.option(
    "--bundle",
    cls=Choosing,
    type=FILE,
    metavar="FILE",
    help="Take the cases, compiled, from this bundle.",
)
samples = partial(count, "--samples", cls=Running)  # each command words its own default
top = partial(click.option, "--top", type=click.IntRange(0), show_default=True, metavar="N")
jobs = count("-j", "--jobs", cls=Building, help="Compiles at once. Default: the cores.")
timeout = click.option(
    "--timeout",
    cls=Running,
    type=FiniteRange(0, min_open=True),
    metavar="SECONDS",
    help="Each case's limit, downloads aside. Default: its own, or 1200.",
)
out = out_folder("--out", cls=Setting, default="iree-ci-results", help="Where the reports go.")
shard = click.option(
    "--shard", cls=Choosing, metavar="I/N", type=_shard, help="The I-th of N parts, from 1."
)

selection = group(
    click.option(
        "-k",
        "keywords",
        cls=Choosing,
        metavar="EXPR",
        help="Cases whose id holds these words: 'punet and not fp8'.",
    ),
    click.option(
        "-m",
        "markers",
        cls=Choosing,
        metavar="EXPR",
        help="Cases with these markers, combined as for -k.",
    ),
    repeatable("--only", cls=Choosing, metavar="ID", help="This case. Repeatable."),
    shard,
    click.option(
        "--durations",
        cls=Choosing,
        type=click.Path(exists=True, resolve_path=True),
        metavar="RESULTS",
        help="Balance shards by the times in these results.",
    ),
)
network = group(
    cache_dir,
    flag("--offline", cls=Fetching, help="Use only what the cache holds."),
    repeatable(
        "--mirror",
        cls=Fetching,
        takes_table=True,
        metavar="PREFIX=REPLACEMENT",
        type=_mirror,
        help="Fetch URLs with this prefix from another host, or a folder. Repeatable.",
    ),
)
specs = group(
    unchecked_file("--spec", cls=Building, help="Use this tuning spec."),
    folder(
        "--spec-dir", cls=Building, multiple=True, help="Look here first for specs. Repeatable."
    ),
    flag("--no-spec", cls=Building, help="Compile untuned, even where a spec is required."),
)
reference_python = path_option(
    "--reference-python",
    cls=Running,
    # Not resolved, since a virtual environment's python is a link to the system's.
    type=lambda text: str(_absolute(Path(text).expanduser())),
    metavar="PATH",
    help="The Python or environment for modules and references. Default: the suite's, or ours.",
)
compiling = group(
    sku,
    toolchain,
    compile_flag,
    specs,
    reference_python,
    network,
    jobs,
    timeout,
)

# Comparing with a baseline.
min_effect = click.option(
    "--min-effect",
    cls=Comparing,
    type=_percent,
    takes_number=True,
    metavar="PERCENT",
    help="The smallest change in time or size that counts. Default: 5, but 1 for a time "
    "that is taken in turns with its base on a GPU.",
)
accepted = click.option(
    "--accepted",
    cls=Comparing,
    type=FILE,
    help="The accepted changes. Default: iree-ci-accepted.yaml at the repository's root.",
)
comparing = group(
    path_option(
        "--baseline",
        cls=Comparing,
        metavar="RESULTS",
        help="Compare with these results, a history folder, branch:NAME, a workflow run such as "
        "merge-base, or none.",
    ),
    click.option(
        "--merge-base",
        cls=Comparing,
        metavar="REF",
        help="Of a history, use the runs up to where HEAD left this branch. Default: HEAD.",
    ),
    min_effect,
    accepted,
    flag(
        "--no-shortcut",
        cls=Comparing,
        help="Test the time even when module, runtime and inputs are the base's.",
    ),
)
measuring = group(
    toolchain_option(
        "--base-toolchain",
        cls=Comparing,
        help="Build the base with this, and time it in turns with head.",
    ),
    click.option(
        "--base-bundle", cls=Comparing, type=FILE, help="Time this bundle in turns with head."
    ),
    folder(
        "--base-checkout",
        cls=Comparing,
        help="Build the base from the files here, where git lacks them.",
    ),
    flag(
        "--skip-unchanged",
        cls=Comparing,
        help="Do not run a case that passed in the baseline, if nothing about it has changed.",
    ),
)


simulate = click.option(
    "--simulate/--no-simulate",
    cls=Simulating,
    default=None,
    help="Run an AMD SKU (default: mi300x) on the CPU, under AMD's rocjitsu. Nothing is timed.",
)
device_options = group(
    simulate,
    click.option(
        "--simulator",
        cls=Simulating,
        type=click.Path(path_type=str),
        callback=lambda _context, _option, path: path and str(Path(path).absolute()),
        metavar="PATH",
        help="Simulate with this rocjitsu or mirage. Default: on PATH, or under ROCM_PATH.",
    ),
    flag(
        "--check-races", cls=Simulating, help="With --simulate, fail a case that has a data race."
    ),
    click.option(
        "--simulation-limit",
        cls=Simulating,
        type=FiniteRange(0, min_open=True),
        metavar="N",
        help="Skip cases estimated at more than N million operations. Default: 500.",
    ),
    flag(
        "--no-worker",
        cls=Running,
        help="Start iree-run-module for each case, and do not keep the device open between them.",
    ),
    click.option(
        "--run-wrapper",
        cls=Running,
        type=_wrapper,
        metavar="COMMAND",
        help="Put this before each command that uses a device, such as a profiler.",
    ),
    repeatable(
        "--env",
        cls=Running,
        type=_variable,
        takes_table=True,
        metavar="NAME[=VALUE]",
        help="Pass this variable to the tools. With NAME alone, no value is stored. Repeatable.",
    ),
)
