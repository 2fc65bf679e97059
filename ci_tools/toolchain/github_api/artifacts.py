"""Lists a workflow run's artifacts, and downloads them as untrusted data."""

import errno
import hashlib
from pathlib import Path

from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.payloads import Artifact
from ci_tools.util import http
from ci_tools.util.archive import unpack_zip
from ci_tools.util.errors import BadFileError, InfrastructureError


class NoArtifactError(InfrastructureError):
    """It was never uploaded, or it has expired."""


def artifacts_of(github: GitHub, run_id: int) -> list[Artifact]:
    """Expired ones included. Of several attempts' uploads under one name, the last counts."""
    listed = github.pages(f"actions/runs/{run_id}/artifacts", Artifact, "artifacts")
    newest = {artifact.name: artifact for artifact in sorted(listed, key=lambda it: it.id)}
    return [newest[name] for name in sorted(newest)]


def unpack_artifact(
    github: GitHub, artifact: Artifact, folder: Path, cache: Cache, most_bytes: int
) -> None:
    """`most_bytes` bounds both the download and what it unpacks to."""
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
