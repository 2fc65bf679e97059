"""The `iree-ci job` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ci_tools.cli import options
from ci_tools.cli.base import Group
from ci_tools.cli.commands import matrix, run
from ci_tools.cli.suite_options import suite_options
from ci_tools.util.errors import UsageError

if TYPE_CHECKING:
    from ci_tools.model.changes import BaselineOptions

_ACT_WHILE_RUNNING = ("base_toolchain", "base_bundle", "base_checkout", "skip_unchanged")
_SHARE_FOR_TRIAGE = 0.8  # of the step's time limit, which must also cover starting up
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

_plan = click.option(
    "--plan", type=_FOLDER, required=True, metavar="DIR", help="What `job plan` wrote."
)
_job = click.argument("name", metavar="JOB")
_base_checkout = options.folder(
    "--base-checkout", "checkout", help="The base's files, for building it again."
)


@click.group("job", cls=Group, section="CI")
def command() -> None:
    """Run the reusable workflow's steps. This is plumbing, for a workflow of your own.

    Options are given once, to `plan`. Every other step takes them from the folder that it writes.

    \b
    Examples:
      iree-ci job plan --preset pr --sku mi300x --baseline merge-base --plan plan
      iree-ci job compile mi300x-1-of-1 --plan plan --bundles bundles
      iree-ci job run mi300x-1-of-1 --plan plan --bundles bundles --out parts/one
      iree-ci job report parts --plan plan --out results
    """


@command.command()
@options.out_folder("--plan", required=True, help="Where the plan and the baseline go.")
@click.option("--name", default="", help="Keeps this call's baseline apart from others'.")
@options.flag("--no-gpus", help="Use no GPU runner: only compile a GPU's cases, or simulate them.")
@suite_options
def plan(
    plan: Path,
    name: str,
    no_gpus: bool,
    skus: tuple[str, ...],
    shards: int | None,
    shard_seconds: float | None,
    runners: tuple[str, ...],
    **given: Any,
) -> None:
    """Resolve the options, fetch the baseline, and split the cases into jobs.

    It takes the options of `run` and `matrix`, except those that name a job's own files.
    In a step it sets the outputs matrix, gpu-matrix,
    gpu-count, base-commit and history.

    \b
    Example:
      iree-ci job plan smoke --sku cpu,mi300x --shards 2 --baseline merge-base --plan plan
    """
    from ci_tools.cli.request import request_from
    from ci_tools.github.job_plan import plan_jobs

    request = request_from(given)
    _refuse_unusable(request.baseline_options)
    plan_jobs(request, plan, name, no_gpus, skus, shards, shard_seconds, runners)


def _refuse_unusable(comparing: BaselineOptions) -> None:
    """Refuse a typed option for comparing that no job could act on.

    A key of iree-ci.toml is not refused, since the file serves other runs too.
    """
    from ci_tools.regression.history_store import is_store

    source_of = click.get_current_context().get_parameter_source
    for name in comparing.__struct_fields__:
        is_set = getattr(comparing, name) != getattr(type(comparing)(), name)
        if not is_set or source_of(name) is not ParameterSource.COMMANDLINE:
            continue
        flag = f"--{name.replace('_', '-')}"
        if comparing.baseline is None:
            raise UsageError(f"{flag} needs something to compare with. Add --baseline.")
        if name in _ACT_WHILE_RUNNING and comparing.baseline and is_store(comparing.baseline):
            problem = f"{flag} acts while a job runs, and only the report reads a history"
            raise UsageError(f"{problem}. Drop it, or give --baseline merge-base.")


def _borrow(options: list[click.Parameter], *, leaving: tuple[str, ...]) -> None:
    """Give `plan` another command's options, so that a new one reaches the workflow by itself."""
    taken = {*leaving, "preset", "no_settings", *(option.name for option in plan.params)}
    plan.params += [option for option in options if option.name not in taken]


_borrow(run.command.params, leaving=("sku", "out", "bundle", "base_bundle", "base_checkout"))
_borrow(matrix.command.params, leaving=("out",))


@command.command("compile")
@_job
@_plan
@options.out_folder("--bundles", required=True, help="Where head's and the base's bundles go.")
@_base_checkout
def compile_(name: str, plan: Path, bundles: Path, checkout: str | None) -> int:
    """Bundle a GPU job's cases, and the base of those that have changed.

    The base is taken from its own run's bundles, or else is compiled again.

    \b
    Example:
      iree-ci job compile mi300x-1-of-1 --plan plan --bundles bundles
    """
    from ci_tools.github.job_steps import compile_job

    return compile_job(name, plan, bundles, checkout)


@command.command("run")
@_job
@_plan
@click.option("--bundles", type=_FOLDER, metavar="DIR", help="What `job compile` wrote.")
@_base_checkout
@options.out_folder("--out", "part", required=True, help="Where this job's results go.")
def run_(name: str, plan: Path, bundles: Path | None, checkout: str | None, part: Path) -> int:
    """Run a job's cases, and time them in turns with the base.

    \b
    Example:
      iree-ci job run cpu-1-of-2 --plan plan --out parts/one
    """
    from ci_tools.github.job_steps import request_to_run

    return run.run_suites(request_to_run(name, plan, bundles, checkout), part)


@command.command()
@_job
@_plan
@click.option("--part", type=_FOLDER, required=True, metavar="DIR", help="What `job run` wrote.")
@click.option(
    "--minutes",
    type=options.FiniteRange(0),
    default=10,
    show_default=True,
    metavar="N",
    help="The time available. Half of it goes to reducing.",
)
def triage(name: str, plan: Path, part: Path, minutes: float) -> None:
    """Triage the quickest of a job's new failures, into triage/JOB beside its results.

    \b
    Example:
      iree-ci job triage cpu-1-of-2 --plan plan --part parts/one --minutes 5
    """
    from ci_tools.cli.commands.triage import triage_case
    from ci_tools.github.job_steps import request_to_triage
    from ci_tools.model.results_file import TRIAGES

    # The exit code is 0 whatever is found, since the run has given the verdict.
    if request := request_to_triage(name, plan, part):
        triage_case(request, part / TRIAGES / name, None, (), minutes * 60 * _SHARE_FOR_TRIAGE)


@command.command()
@options.path_argument("parts", metavar="PARTS")
@_plan
@options.out_folder("--out", "merged", required=True, help="Where the merged reports go.")
def report(parts: str, plan: Path, merged: Path) -> int:
    """Merge the results in the folder PARTS. A job that left none fails this.

    \b
    Example:
      iree-ci job report parts --plan plan --out results
    """
    from ci_tools.cli.commands.report import merge_and_report
    from ci_tools.github.job_steps import gather_reproducers, request_to_report

    request, skus = request_to_report(plan)
    code = merge_and_report(request, (parts,), merged, skus)
    gather_reproducers(Path(parts), merged)
    return code
