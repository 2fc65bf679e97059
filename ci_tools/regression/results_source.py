"""Turns what a user typed for RESULTS into a path on this machine."""

from dataclasses import dataclass, replace
from pathlib import Path

from ci_tools.model.results import RED
from ci_tools.model.results_file import read_results, results_path
from ci_tools.run.config import Config
from ci_tools.toolchain.backends.registry import find_target
from ci_tools.toolchain.github_api.artifacts import NoArtifactError
from ci_tools.toolchain.github_api.client import GitHub
from ci_tools.toolchain.github_api.runs import MERGE_BASE, run_name
from ci_tools.toolchain.github_api.stored_results import ARTIFACT, Uploads, find_uploads
from ci_tools.util.errors import BadFileError, InfrastructureError, UsageError


@dataclass(frozen=True)
class Located:
    path: Path | None  # of results.json
    uploads: Uploads | None = None  # of a workflow run, with just the artifact that was taken
    problem: str = ""  # why there is no path


def locate_results(text: str, config: Config) -> Path:
    """The results.json that `text` means: a path, or a workflow run's artifact."""
    return _locate(text, config)[0]


def locate_baseline(text: str, config: Config) -> Located:
    """Like `locate_results`, but a merge base whose results cannot be had is only a notice.

    Every project has a first run, and trouble at GitHub must not keep the tests from running.
    """
    try:
        return Located(*_locate(text, config))
    except (InfrastructureError, BadFileError) as error:
        name = run_name(text)
        if not name or name.kind != MERGE_BASE:
            raise
        is_absent = isinstance(error, NoArtifactError)
        lead = "there is no baseline" if is_absent else "the baseline could not be fetched"
        config.listener.notice(f"{lead}: {error}")
        return Located(None, problem="" if is_absent else f"{lead.capitalize()}: {error}")


def locate_replayable(text: str, config: Config, case_id: str | None, *, trust: bool) -> Path:
    """Like `locate_results`, for results that will be run. Of several, those with the failure."""
    if not (uploads := _uploads_named(text, config)):
        return locate_results(text, config)
    paths = {uploads.fetch(it, config.cache): it.name for it in uploads.artifacts}
    asked = find_target(config.options.sku)

    def fit(path: Path) -> tuple[bool, bool, bool]:
        cases = [case for case in read_results(path).cases if case_id in (None, case.id)]
        has_sku = any(asked and case.sku == asked.sku for case in cases)
        return bool(cases), has_sku, any(case.outcome in RED for case in cases)

    path = max(paths, key=fit) if len(paths) > 1 else next(iter(paths))
    if not trust:
        uploads.refuse_if_from_fork(path)
    config.listener.notice(f"using {paths[path]} of commit {uploads.run.head_sha[:12]}")
    return path


def _locate(text: str, config: Config) -> tuple[Path, Uploads | None]:
    if not (uploads := _uploads_named(text, config)):
        return results_path(Path(text)).resolve(), None
    plain = [artifact for artifact in uploads.artifacts if artifact.name == ARTIFACT]
    artifact, *others = plain or uploads.artifacts
    if others:
        names = ", ".join(f"#{it.name}" for it in uploads.artifacts)
        raise UsageError(f"{uploads.url} has several results. Add one of {names}.")
    config.listener.notice(
        f"{text} is {artifact.name} of commit {uploads.run.head_sha[:12]}, from {uploads.url}"
    )
    return uploads.fetch(artifact, config.cache), replace(uploads, artifacts=[artifact])


def _uploads_named(text: str, config: Config) -> Uploads | None:
    """None when `text` is a path."""
    if not (name := run_name(text)):
        return None
    if config.options.offline:
        raise InfrastructureError(f"{text} is on GitHub, and --offline is set. Give a folder.")
    github = GitHub.from_environment(name.repository)
    github.on_wait = config.listener.notice
    return find_uploads(github, name)
