"""Downloads a workflow run's artifacts, and the results among them, as untrusted data."""

import errno
import hashlib
from dataclasses import dataclass
from pathlib import Path

from ci_tools.model.results_file import NAME
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import RunArtifact, WorkflowRun, run_url
from ci_tools.toolchain.github_api.runs import RunName, find_runs
from ci_tools.util import http, limits
from ci_tools.util.archive import unpack_zip
from ci_tools.util.errors import BadFileError, InfrastructureError, UsageError, suggest
from ci_tools.util.files import key_of

ARTIFACT = "iree-ci-results"  # the workflows add `-NAME` where a run has several


class NoArtifactError(InfrastructureError):
    """It was never uploaded, or it has expired."""


def artifacts_of(github: GitHub, run_id: int) -> list[RunArtifact]:
    """List a run's artifacts, expired ones too.

    Of several attempts' uploads under one name, the last counts.
    """
    listed = github.pages(f"actions/runs/{run_id}/artifacts", RunArtifact, "artifacts")
    newest = {artifact.name: artifact for artifact in sorted(listed, key=lambda upload: upload.id)}
    return [newest[name] for name in sorted(newest)]


def unpack_artifact(
    github: GitHub, artifact: RunArtifact, folder: Path, cache: Cache, most_bytes: int
) -> None:
    """Download an artifact into a folder.

    `most_bytes` bounds both the download and what it unpacks to.
    """
    label = f"artifact {artifact.name!r}"
    too_large = BadFileError(label, None, f"over the limit of {most_bytes >> 20} MiB. Split it.")
    expired = NoArtifactError(f"{label} has expired. Run the workflow again, or take a newer run.")
    if artifact.expired:
        raise expired
    if artifact.size_in_bytes > most_bytes:
        raise too_large
    with cache.scratch() as scratch:
        archive = scratch / "artifact.zip"

        def receive(answer: http.Response) -> None:
            digest = hashlib.sha256()
            with archive.open("wb") as stream:
                for chunk in answer.chunks():
                    digest.update(chunk)
                    stream.write(chunk)
                    if stream.tell() > most_bytes:
                        raise too_large
            if artifact.digest and artifact.digest != f"sha256:{digest.hexdigest()}":
                raise http.NetworkError(f"{label} does not match the SHA-256 that GitHub gives")

        try:
            github.call("GET", github.url(f"actions/artifacts/{artifact.id}/zip"), receive)
            unpack_zip(archive, folder, most_bytes)
        except RefusedError as error:
            if error.status == 410:
                raise expired from error
            raise
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            raise BadFileError(label, None, "a name in it is too long. Shorten it.") from error
        except BadFileError as error:
            raise BadFileError(label, None, error.problem) from error


def artifact_named(name: str) -> str:
    return f"{ARTIFACT}-{name}" if name else ARTIFACT


@dataclass(frozen=True)
class Uploads:
    """The results artifacts of one run."""

    github: GitHub
    run: WorkflowRun
    artifacts: list[RunArtifact]
    others: list[RunArtifact]  # whatever else it uploaded that has not expired

    @property
    def url(self) -> str:
        return run_url(self.github.repository, self.run.id)

    def refuse_if_from_fork(self, path: Path) -> None:
        if not self.run.is_from(self.github.repository):
            raise UsageError(
                f"{self.url} ran a fork's code, which wrote these results. Their compiler flags, "
                f"toolchain and programs can run anything as you. Read {path}, then add --trust."
            )

    def fetch(self, artifact: RunArtifact, cache: Cache) -> Path:
        """Download an artifact into the cache, and return the path of its results.json."""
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
    """Return the results artifacts of the best matching run whose artifacts have not expired."""
    seen: set[str] = set()
    expired = False
    for run in find_runs(github, name):
        listed = artifacts_of(github, run.id)
        seen |= {artifact.name for artifact in listed}
        wanted = [artifact for artifact in listed if _is_wanted(artifact.name, name.artifact)]
        if alive := [artifact for artifact in wanted if not artifact.expired]:
            others = [other for other in listed if not other.expired and other not in alive]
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
