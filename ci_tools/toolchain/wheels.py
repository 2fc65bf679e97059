"""Finds IREE's nightly wheels, and the wheels or packed build tree that a workflow run uploaded."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ci_tools.toolchain.github_api.artifacts import NoArtifactError, artifacts_of
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import Artifact, WorkflowRun
from ci_tools.toolchain.github_api.runs import RunName, find_runs
from ci_tools.util import http
from ci_tools.util.archive import TAR_SUFFIXES
from ci_tools.util.errors import InfrastructureError

_PAGE_BYTES = 64 << 20
_WHEEL = re.compile(r"iree_base_(compiler|runtime)-(\d+\.\d+\.\d+rc\d{8})-")

REPOSITORY = "iree-org/iree"
MOST_BYTES = 8 << 30
_WORKFLOW = "pkgci.yml"
_ARTIFACT = "linux_x86_64_release_packages"


def nightlies_url() -> str:
    return os.environ.get("IREE_CI_NIGHTLIES_URL") or "https://iree.dev/pip-release-links.html"


def nightly_versions() -> list[str]:
    """List the nightlies for which both wheels were built, oldest first."""
    with http.request("GET", nightlies_url()) as answer:
        if answer.status != 200:
            problem = f"{nightlies_url()} answered {answer.status}"
            raise InfrastructureError(f"{problem}. Try again, or name a release.")
        found = set(_WHEEL.findall(answer.read(_PAGE_BYTES).decode(errors="replace")))
    whole = {
        version for _, version in found if {("compiler", version), ("runtime", version)} <= found
    }
    return sorted(whole, key=lambda version: (version[-8:], *map(int, re.findall(r"\d+", version))))


def repository_of(name: RunName) -> str:
    """Return IREE's repository, unless the run is of the workflow's own.

    No two repositories share a run's id.
    """
    own = os.environ.get("GITHUB_REPOSITORY")
    if name.repository or name.kind != "run" or own in (None, "", REPOSITORY):
        return name.repository or REPOSITORY
    github = GitHub.from_environment()
    with suppress(RefusedError):
        github.get(f"actions/runs/{name.value}", WorkflowRun)
        return github.repository
    return REPOSITORY


def tar_in(folder: Path) -> Path | None:
    """Return the packed tree, where that is what the artifact holds."""
    packed = (path for path in sorted(folder.rglob("*")) if path.name.endswith(TAR_SUFFIXES))
    return None if any(folder.rglob("iree_*.whl")) else next(packed, None)


def find_wheels(github: GitHub, name: RunName) -> tuple[WorkflowRun, Artifact]:
    """Find the run and the artifact that hold the wheels.

    A run whose tests failed still serves, since its wheels are uploaded first.
    """
    wanted = name.artifact or _ARTIFACT
    state = f"has no artifact {wanted!r}"
    # A team that names its own artifact has its own workflow too.
    for run in find_runs(github, name, None if name.artifact else _WORKFLOW):
        for artifact in artifacts_of(github, run.id):
            if artifact.name == wanted and not artifact.expired:
                return run, artifact
            if artifact.name == wanted:
                state = "has wheels that have expired"
    problem = f"{name.kind} {name.value} in {github.repository} {state}"
    raise NoArtifactError(f"{problem}. Take a commit near it, or a nightly.")


def wheels_in(folder: Path, origin: str) -> list[Path]:
    """Return the compiler's and the runtime's wheels. Until late 2024 their names lacked `base`."""
    wheels = []
    for part in ("compiler", "runtime"):
        if not (found := sorted(folder.rglob(f"iree_*{part}-*.whl"))):
            problem = f"the artifact of {origin} holds no wheel of IREE's {part}, and no tar file"
            raise InfrastructureError(f"{problem}. Name the right one, as in run:ID#ARTIFACT.")
        wheels.append(found[0])
    return wheels
