"""Fetches the results that a workflow run uploaded."""

from dataclasses import dataclass
from pathlib import Path

from ci_tools.model.results_file import NAME
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.github_api.artifacts import NoArtifactError, artifacts_of, unpack_artifact
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.environment import run_url
from ci_tools.toolchain.github_api.payloads import Artifact, WorkflowRun
from ci_tools.toolchain.github_api.runs import RunName, find_runs
from ci_tools.util import limits
from ci_tools.util.errors import BadFileError, UsageError, suggest
from ci_tools.util.files import key_of

ARTIFACT = "iree-ci-results"  # the workflows add `-NAME` where a run has several


def artifact_named(name: str) -> str:
    return f"{ARTIFACT}-{name}" if name else ARTIFACT


@dataclass(frozen=True)
class Uploads:
    """The results artifacts of one run."""

    github: GitHub
    run: WorkflowRun
    artifacts: list[Artifact]
    others: list[Artifact]  # whatever else it uploaded that has not expired

    @property
    def url(self) -> str:
        return run_url(self.github.repository, self.run.id)

    def refuse_if_from_fork(self, path: Path) -> None:
        if not self.run.is_from(self.github.repository):
            raise UsageError(
                f"{self.url} ran a fork's code, which wrote these results. Their compiler flags, "
                f"toolchain and programs can run anything as you. Read {path}, then add --trust."
            )

    def fetch(self, artifact: Artifact, cache: Cache) -> Path:
        """Downloads into the cache, outside the workspace. Returns the path of results.json."""
        key = key_of(self.url, artifact.id, artifact.digest)

        def unpack(folder: Path) -> None:
            # One level down, so that no member can replace the cache's own manifest.
            unpack_artifact(self.github, artifact, folder / "artifact", cache, limits.RESULTS_BYTES)

        path = cache.ensure("results", key, unpack).folder / "artifact" / NAME
        if not path.is_file():
            problem = f"it holds no {NAME}. Upload the folder that --out names."
            raise BadFileError(f"artifact {artifact.name!r}", None, problem)
        return path


def find_uploads(github: GitHub, name: RunName) -> Uploads:
    """The results artifacts of the best matching run whose artifacts have not expired."""
    seen: set[str] = set()
    expired = False
    for run in find_runs(github, name):
        listed = artifacts_of(github, run.id)
        seen |= {artifact.name for artifact in listed}
        wanted = [artifact for artifact in listed if _is_wanted(artifact.name, name.artifact)]
        if alive := [artifact for artifact in wanted if not artifact.expired]:
            others = [it for it in listed if not it.expired and it not in alive]
            return Uploads(github, run, alive, others)
        expired |= bool(wanted)
    what = f"{name.kind} {name.value}".strip()
    if expired:
        raise NoArtifactError(f"the results of {what} have expired. Run its workflow again.")
    problem = f"{what} in {github.repository} has no artifact {name.artifact or ARTIFACT!r}"
    hint = suggest(name.artifact or ARTIFACT, seen, 10) if seen else "Did its workflow finish?"
    raise NoArtifactError(f"{problem}. {hint}")


def _is_wanted(name: str, asked: str | None) -> bool:
    return name == asked if asked else name == ARTIFACT or name.startswith(f"{ARTIFACT}-")
