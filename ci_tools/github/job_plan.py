"""What the first job of a workflow run settles for all the others, in a folder that they fetch."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from ci_tools.run.request import Request
from ci_tools.suites.sharding import Job
from ci_tools.util.documents.text import read_stored
from ci_tools.util.documents.tree import texts_in
from ci_tools.util.environment import passed_by_name, variables_of
from ci_tools.util.errors import UsageError, suggest
from ci_tools.util.files import write_atomically
from ci_tools.util.secrets import scrubbed, with_variables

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
