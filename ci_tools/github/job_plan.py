"""Settles the options, the baseline and the matrix of a workflow run in one plan."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from ci_tools.github.comment import NAME as REPORT_NAME
from ci_tools.github.matrix import (
    HOSTED_RUNNER,
    Job,
    as_matrix,
    split_into_jobs,
    targets_named,
)
from ci_tools.github.step import set_outputs
from ci_tools.model.changes import BaselineOptions
from ci_tools.model.options import RunOptions
from ci_tools.model.results import Results
from ci_tools.model.results_file import read_results
from ci_tools.model.target import Target
from ci_tools.regression import history_store as history
from ci_tools.regression.results_source import (
    FetchedBaseline,
    Located,
    locate_baseline,
    save_fetched,
)
from ci_tools.reports.terminal import open_request, print_json
from ci_tools.run.config import Config
from ci_tools.run.request import Request
from ci_tools.run.weights import is_upload_asked_for, private_files
from ci_tools.suites.selection import save_durations
from ci_tools.toolchain.backends.rocm import Rocm
from ci_tools.toolchain.github_api.artifacts import artifact_named
from ci_tools.toolchain.github_api.runs import MERGE_BASE, run_name
from ci_tools.util.documents.text import read_stored
from ci_tools.util.documents.tree import texts_in
from ci_tools.util.environment import passed_by_name, variables_of
from ci_tools.util.errors import BadFileError, UsageError, suggest
from ci_tools.util.files import write_atomically
from ci_tools.util.git import ask_git
from ci_tools.util.secrets import scrubbed, with_variables
from ci_tools.util.text import counted

FORMAT = 1
BASELINE, DURATIONS, _NAME = "baseline", "durations.json", "plan.json"
CACHE_VARIABLE = "IREE_CI_CACHE_DIR"

Mode = Literal[
    "run",  # compiled and run in one job, as on the CPU
    "bundle",  # compiled in one job, and run on a GPU in another
    "simulate",
    "compile-only",
]
Weights = Literal["none", "checkout", "setup"]  # where a GPU job gets weights that are not bundled


class PlannedJob(Job, rename="kebab"):
    """An entry of the workflow's matrix."""

    mode: Mode = "run"
    has_own_runner: bool = False  # whether `runner`, and not the one that compiles, is to build it
    rebuilds_base: bool = False  # whether it needs a checkout of the base
    weights: Weights = "none"


class JobPlan(msgspec.Struct, frozen=True):
    format: int
    name: str
    workspace: str  # where it was made; the paths in `request` start there
    request: Request
    jobs: tuple[PlannedJob, ...]
    is_baseline_fetched: bool = False  # into the plan's folder
    is_baseline_a_history: bool = False  # which only the report reads

    def job(self, name: str) -> PlannedJob:
        if job := next((job for job in self.jobs if job.name == name), None):
            return job
        known = (job.name for job in self.jobs)
        raise UsageError(f"the plan has no job {name!r}. {suggest(name, known)}")

    def bundle_artifact(self, job: str) -> str:
        """Name a job's bundle. The call's name leads, so that no glob matches another call's."""
        return f"{self.name}{self.name and '.'}iree-ci-bundle-{job}"


def write_plan(plan: JobPlan, folder: Path) -> None:
    """Write the plan. A variable goes by its name, and any other secret is refused."""
    clean = scrubbed(plan)
    passed = variables_of(passed_by_name(plan.request.options.env))
    given, kept = (texts_in(msgspec.to_builtins(side.request)) for side in (plan, clean))
    for before, after in zip(given, kept, strict=True):
        if with_variables(before, passed) != with_variables(after, passed):
            problem = f"the plan is uploaded, so it cannot hold the secret in {after!r}"
            fix = "Leave it out, or give --env NAME and write ${NAME} in a flag or a wrapper."
            raise UsageError(f"{problem}. {fix}")
    write_atomically(folder / _NAME, msgspec.json.encode(clean))


def read_plan(folder: Path) -> JobPlan:
    """Read the plan, and move its paths from the planning job's checkout to this one."""
    plan = read_stored(folder / _NAME, JobPlan, "plan", FORMAT)
    there, here = (msgspec.json.encode(path)[1:-1] for path in (plan.workspace, str(Path.cwd())))
    moved = re.sub(
        rb"(?<![\w/.-])" + re.escape(there) + rb'(?=["/])',
        lambda _: here,
        msgspec.json.encode(plan.request),
    )
    request = msgspec.json.decode(moved, type=Request)
    comparing, cache_dir = request.baseline_options, request.options.cache_dir
    if plan.is_baseline_fetched:
        comparing = replace(comparing, baseline=str(folder / BASELINE))
    request = dataclasses.replace(
        request,
        selection=replace(request.selection, durations=str(folder / DURATIONS)),
        options=replace(request.options, cache_dir=os.environ.get(CACHE_VARIABLE) or cache_dir),
        baseline_options=comparing,
    )
    return replace(plan, request=request)


def plan_jobs(
    request: Request,
    plan: Path,
    name: str,
    no_gpus: bool,
    skus: tuple[str, ...],
    shards: int | None,
    shard_seconds: float | None,
    runners: tuple[str, ...],
) -> None:
    """Write the plan of a workflow run into the folder `plan`, and set the step's outputs."""
    if name and not REPORT_NAME.fullmatch(name):
        raise UsageError(f"the name {name!r} will not do. Use up to 60 letters, digits and . _ -")
    if not (asked := request.baseline_options.baseline):
        request = dataclasses.replace(request, baseline_options=BaselineOptions())
    as_json = request.as_json
    with open_request(request) as (config, terminal):
        request = _for_every_job(request, config)
        fetched, base = _fetch_baseline(asked, name, config, plan / BASELINE)
        durations = request.selection.durations or (str(plan / BASELINE) if base else None)
        save_durations(durations, plan / DURATIONS)
        targets = targets_named(sku for sku in skus if sku != "auto")
        jobs = split_into_jobs(request, targets, runners, shards, shard_seconds, durations)
        is_history = bool(asked and history.is_store(asked))
        made = JobPlan(
            FORMAT,
            name,
            workspace=str(Path.cwd()),
            request=request,
            jobs=(),
            is_baseline_fetched=bool(fetched),
            is_baseline_a_history=is_history,
        )
        planned: list[PlannedJob] = []
        for target in targets:
            mode = _mode(target, request, no_gpus)
            rebuilds = _must_rebuild(target, mode, made, fetched, base)
            weights = _weights_on_gpu(request, target) if mode == "bundle" else "none"
            planned += [
                PlannedJob(
                    **asdict(job),
                    mode=mode,
                    has_own_runner=mode == "run" and job.runner != HOSTED_RUNNER,
                    rebuilds_base=rebuilds,
                    weights=weights,
                )
                for job in jobs
                if job.sku == target.sku
            ]
        if all(job.mode != "simulate" for job in planned):
            _account_for_simulator(request.options, config)
        write_plan(replace(made, jobs=tuple(planned)), plan)
        for job in planned:
            terminal.say(f"{job.name}: {counted(job.cases, 'case')}, {job.mode}")
    if as_json:
        print_json(planned)
    on_gpus = [job for job in planned if job.mode == "bundle"]
    set_outputs(
        {
            "matrix": as_matrix(planned),
            "gpu-matrix": as_matrix(on_gpus),
            "gpu-count": len(on_gpus),
            "base-commit": (base and base.run.commit) or "",
            "history": str(is_history).lower(),
        }
    )


def _account_for_simulator(options: RunOptions, config: Config) -> None:
    """Name the simulator's options, in a plan that has no simulated job."""
    if options.compile_only or options.simulate is False:
        return
    if options.check_races:
        problem = "--check-races needs a simulated job, and this plan has none"
        raise UsageError(f"{problem}. Give --simulate and an AMD SKU, or --no-simulate.")
    if options.wants_simulator:
        config.listener.notice("--simulate applies to AMD SKUs, and this plan has none")


def _for_every_job(request: Request, config: Config) -> Request:
    """Pin a moving toolchain such as `nightly`, and drop what holds only on this machine."""
    options = request.options
    if (tools := options.toolchain) and (tools.startswith("nightly") or run_name(tools)):
        options = replace(options, toolchain=config.toolchain.installation.origin)
    if os.environ.get(CACHE_VARIABLE):
        options = replace(options, cache_dir=None)
    return dataclasses.replace(request, options=options, as_json=False)


def _fetch_baseline(
    asked: str | None, name: str, config: Config, folder: Path
) -> tuple[FetchedBaseline | None, Results | None]:
    """Download a workflow run's results once, so that every job compares with the same run."""
    if not asked or not (run := run_name(asked)):
        return None, None
    if not run.artifact and (name or run.kind == MERGE_BASE):
        asked = f"{asked.partition('#')[0]}#{artifact_named(name)}"
    found = locate_baseline(asked, config)
    try:
        base = read_results(found.path) if found.path else None
    except BadFileError as error:
        base, found = None, Located(None, problem=f"The baseline cannot be read: {error.problem}")
    return save_fetched(asked, found, folder), base


def _mode(target: Target, request: Request, no_gpus: bool) -> Mode:
    if request.options.compile_only:
        return "compile-only"
    if not target.is_gpu:
        return "run"
    if request.options.wants_simulator and target.backend == Rocm.name:
        return "simulate"
    return "compile-only" if no_gpus else "bundle"


def _must_rebuild(
    target: Target, mode: Mode, plan: JobPlan, fetched: FetchedBaseline | None, base: Results | None
) -> bool:
    """Return whether the base has times for this SKU, and no bundles that would give them again."""
    if not (fetched and base and base.run.commit and mode in ("run", "bundle")):
        return False
    if not any(case.timing for case in base.cases if case.sku == target.sku):
        return False
    prefix = plan.bundle_artifact(f"{target.sku}-")
    kept = sum(artifact.name.startswith(prefix) for artifact in fetched.artifacts)
    return mode == "run" or kept < max(1, sum(part.sku == target.sku for part in base.parts))


def _weights_on_gpu(request: Request, target: Target) -> Weights:
    paths = {path for case in request.cases(target) for path in private_files(case)}
    inside = [Path(path) for path in paths if Path(path).is_relative_to(Path.cwd())]
    if not inside or is_upload_asked_for():
        return "none"
    tracked = (ask_git("ls-files", "--", path.name, folder=path.parent) for path in inside)
    return "checkout" if all(path.exists() for path in inside) and all(tracked) else "setup"
