"""Posts reports to the pull request and the commit that they are about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ci_tools.github import posting
from ci_tools.github.gather import Subject
from ci_tools.github.pull_request import Report
from ci_tools.github.step import set_outputs, warn
from ci_tools.reports.terminal import Terminal
from ci_tools.toolchain.github_api.client import GitHub, RefusedError
from ci_tools.toolchain.github_api.payloads import PullRequest
from ci_tools.util.errors import UsageError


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
        current = [it for it in pulls if not sha or _is_at(it, sha)]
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
        """Where to post. Results are untrusted, so only the event and the API decide."""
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
