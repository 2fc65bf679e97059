"""Gathers what `iree-ci comment` has to say, and posts it to the pull request and its commit."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ci_tools.github import posting
from ci_tools.github.pull_request import Report
from ci_tools.github.step import set_outputs, warn
from ci_tools.model.coverage import COVERAGE_FILE, read_coverage
from ci_tools.model.results_file import NAME as RESULTS
from ci_tools.model.results_file import is_invalidated, read_results, read_runs, results_path
from ci_tools.reports.next_steps import as_typed
from ci_tools.reports.terminal import Terminal
from ci_tools.toolchain.cache.store import Cache
from ci_tools.toolchain.github_api import environment
from ci_tools.toolchain.github_api.artifacts import (
    ARTIFACT,
    NoArtifactError,
    Uploads,
    artifact_named,
    find_uploads,
)
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.environment import Event, PullRequest, WorkflowRun
from ci_tools.toolchain.github_api.runs import RunName, run_name
from ci_tools.util.errors import BadFileError, UsageError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_MOST_REPORTS = 20  # of one run, so that a fork cannot flood its pull request


@dataclass(frozen=True)
class Subject:
    """The repository, commit and pull request that the reports are about."""

    repository: str | None
    sha: str | None
    number: int | None = None
    run: WorkflowRun | None = None  # when it is not the run that we are part of

    def blank_report(self, name: str) -> Report:
        url = environment.this_run_url()
        if self.run:
            url = environment.run_url(environment.repository(self.repository), self.run.id)
        return Report(name, commit=self.sha, run_url=url)


def gather(
    source: str | None,
    asked: Subject,
    cache: Cache,
    *,
    name: str,
    coverage: Path | None,
    allow_missing: bool,
) -> tuple[Subject, list[Report]]:
    event = environment.event()
    subject = _subject_of(event, asked)
    if source is None and event.workflow_run:
        artifact = artifact_named(name) if name else None
        run: RunName | None = RunName("run", str(event.workflow_run.id), artifact=artifact)
    else:
        run = run_name(source) if source else None
    if not run:
        path = results_path(Path(source or ARTIFACT))
        if allow_missing and (is_invalidated(path) or not path.exists()):
            trouble = "The run ended before it wrote results. Its log says why."
            return subject, [replace(subject.blank_report(name), trouble=trouble)]
        if allow_missing and not event.workflow_run and _is_of_another_run(path):
            trouble = "The run never began: the results there are an earlier job's."
            return subject, [replace(subject.blank_report(name), trouble=trouble)]
        blank = replace(subject.blank_report(name), folder=_as_in_a_checkout(path))
        return subject, [_read(path, blank, coverage)]
    if asked.sha or coverage:
        raise UsageError("--sha and --coverage go with a results folder, not a workflow run.")
    github = GitHub.from_environment(run.repository or asked.repository)
    try:
        uploads = find_uploads(github, run)
    except NoArtifactError as error:
        if source:
            raise
        return subject, [replace(subject.blank_report(name), trouble=str(error))]
    subject = Subject(github.repository, uploads.run.head_sha, asked.number, uploads.run)
    return subject, _reports_of(uploads, subject.blank_report(name), cache)


@dataclass
class Poster:
    github: GitHub
    terminal: Terminal
    check: str  # run, status or none
    only_changes: bool
    author: str | None

    def post(self, reports: Sequence[Report], subject: Subject) -> None:
        try:
            pulls = self._pull_requests(subject)
        except RefusedError as error:
            if error.status != 403:  # a 404 here is a wrong number or repository
                raise
            self._notice(f"nothing was posted, and the verdict stands: {error}")
            return
        results = reports[0].results
        sha = subject.sha or (results.run.commit if results else None)
        if not sha and not pulls:
            raise UsageError("there is no pull request or commit to report on. Give --pr or --sha.")
        current = [pull for pull in pulls if not sha or _is_at(pull, sha)]
        if pulls and not current:
            moved = f"the head of #{pulls[0].number} has moved to {pulls[0].head.sha[:12]}"
            self.terminal.say(f"Skipped: these results are of {(sha or '')[:12]}, and {moved}.")
            return
        for report in reports:
            for pull in current:
                with self._unless_read_only("the comment", "pull-requests"):
                    self._comment(report, pull.number)
            if self.check != "none":
                with self._unless_read_only("the check", "checks"):
                    self._check(report.check(), current[0].head.sha if current else sha or "")

    def _pull_requests(self, subject: Subject) -> list[PullRequest]:
        """Return where to post. Results are untrusted, so only the event and the API decide."""
        if subject.number:
            return [self.github.get(f"pulls/{subject.number}", PullRequest)]
        if subject.run and subject.run.event == "pull_request":
            return posting.pull_requests_of(self.github, subject.run)
        return []

    def _comment(self, report: Report, number: int) -> None:
        author = self.author = self.author or posting.own_login(self.github)
        create = report.has_news or not self.only_changes
        kept = posting.upsert_comment(
            self.github, number, report.key, report.comment(), author, create=create
        )
        if not kept:
            self.terminal.say(f"Nothing changed, so #{number} gets no comment.")
            return
        state, comment = kept
        self.terminal.say(f"The comment on #{number} {state}: {comment.html_url}")
        set_outputs({"comment-url": comment.html_url})
        if comment.user and comment.user.login.lower() != author.lower():
            login = comment.user.login
            self._notice(f"the token posts as {login}. Pass --author {login} to keep one comment.")

    def _check(self, check: posting.Check, sha: str) -> None:
        if self.check == "run":
            try:
                posting.post_check_run(self.github, sha, check)
            except RefusedError as error:
                if not error.is_denial:  # a person's token may set statuses, but never checks
                    raise
            else:
                self.terminal.say(f"Check {check.name!r} on {sha[:12]}: {check.conclusion}")
                return
        posting.post_status(self.github, sha, check)
        self.terminal.say(f"Status {check.name!r} on {sha[:12]}: {check.conclusion}")

    @contextmanager
    def _unless_read_only(self, what: str, permission: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            if not error.is_denial:
                raise
            self._notice(
                f"{what} was not posted: the token is read-only. The verdict stands. Give the job "
                f"the permission `{permission}: write`; a fork's results are posted by a "
                f"workflow_run workflow instead. {error}"
            )

    def _notice(self, message: str) -> None:
        self.terminal.notice(message)
        warn(message)


def _is_at(pull: PullRequest, sha: str) -> bool:
    return pull.head.sha.startswith(sha) or sha == pull.merge_commit_sha


def _as_in_a_checkout(results: Path) -> str:
    """Name the results folder for the comment: from the checkout, or else by its usual name."""
    typed = as_typed((results.parent if results.name == RESULTS else results).absolute())
    return ARTIFACT if Path(typed).is_absolute() else typed


def _is_of_another_run(path: Path) -> bool:
    """Return whether an earlier workflow run left these results, as when a step is skipped."""
    ours, theirs = os.environ.get("GITHUB_RUN_ID"), read_runs(path)[0].workflow_run
    return bool(ours and theirs and ours != theirs)


def _subject_of(event: Event, asked: Subject) -> Subject:
    if run := event.workflow_run:
        return replace(asked, sha=run.head_sha, run=run)
    if pull := event.pull_request:
        # GITHUB_SHA is a test merge, on which nobody sees a check.
        number = asked.number or event.number or pull.number
        return replace(asked, sha=asked.sha or pull.head.sha, number=number)
    if event.merge_group:
        return replace(asked, sha=asked.sha or event.merge_group.head_sha)
    return replace(asked, sha=asked.sha or (None if asked.number else os.environ.get("GITHUB_SHA")))


def _read(path: Path, blank: Report, coverage: Path | None = None) -> Report:
    beside = path.with_name(COVERAGE_FILE)
    coverage = coverage or (beside if beside.is_file() else None)
    return replace(
        blank,
        results=read_results(path),
        coverage=read_coverage(coverage) if coverage else None,
    )


def _reports_of(uploads: Uploads, blank: Report, cache: Cache) -> list[Report]:
    """Return a report per artifact. An unreadable one fails, to replace a passing comment."""
    reports = []
    for artifact in uploads.artifacts[:_MOST_REPORTS]:
        name = artifact.name.removeprefix(ARTIFACT).removeprefix("-")
        report = replace(blank, name=blank.name or (name if NAME.fullmatch(name) else ""))
        try:
            reports.append(_read(uploads.fetch(artifact, cache), report))
        except (BadFileError, NoArtifactError) as error:
            problem = error.problem if isinstance(error, BadFileError) else error
            reports.append(replace(report, trouble=f"{artifact.name} cannot be used: {problem}"))
    if (extra := len(uploads.artifacts) - _MOST_REPORTS) > 0:
        trouble = f"{extra} more results are left out. Merge them with iree-ci report."
        reports.append(replace(blank, name="left-out", trouble=trouble))
    elif uploads.run.conclusion not in (None, "success") and all(
        report.conclusion == "success" for report in reports
    ):
        trouble = f"These results pass, but their workflow ended in: {uploads.run.conclusion}."
        reports = [replace(report, trouble=trouble) for report in reports]
    return reports
