"""The `iree-ci comment` command."""

from pathlib import Path
from typing import Any

import click

from ci_tools.cli import options
from ci_tools.cli.base import Command
from ci_tools.util.errors import UsageError


# It leaves iree-ci.toml unread, so that it can report a run that a broken file has stopped.
@click.command("comment", cls=Command, section="CI", settings=())
@options.path_argument("source", metavar="[RESULTS]", required=False)
@click.option("--repo", metavar="OWNER/NAME", help="Default: the workflow's, or origin's.")
@options.count("--pr", help="Default: the event's.")
@click.option("--sha", metavar="SHA", help="The commit that was tested. Default: the event's.")
@click.option("--name", default="", help="Keeps this comment and check apart from others.")
@click.option(
    "--check",
    type=click.Choice(["run", "status", "none"]),
    default="run",
    show_default=True,
    help="A check run (a status if the token cannot make one), a commit status, or neither.",
)
@options.flag(
    "--only-changes",
    help="Start no comment when all passed and nothing changed. An existing one is still updated.",
)
@click.option(
    "--coverage",
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="From `iree-ci coverage --out`. Default: coverage.json beside the results.",
)
@click.option("--author", metavar="LOGIN", help="Who a GitHub App's token posts as: my-app[bot].")
@options.flag("--allow-missing", help="If the run wrote no results, post that as a failure.")
@options.flag("--dry-run", help="Print the comment, and post nothing.")
@options.cache_dir
def command(
    source: str | None,
    repo: str | None,
    pr: int | None,
    sha: str | None,
    name: str,
    check: str,
    only_changes: bool,
    coverage: Path | None,
    author: str | None,
    allow_missing: bool,
    dry_run: bool,
    **given: Any,
) -> None:
    """Keep one comment on the pull request up to date, and publish a check.

    RESULTS is a results folder, its results.json, or a workflow run's URL. Default: in a
    workflow_run workflow, the artifacts of the run that started it; elsewhere iree-ci-results.
    The token is read from GH_TOKEN or GITHUB_TOKEN. The exit code is 0 whatever the verdict.

    \b
    Examples:
      iree-ci comment iree-ci-results
      iree-ci comment iree-ci-results --dry-run
    """
    from ci_tools.cli.request import request_from
    from ci_tools.github.comment import NAME, Poster, Subject, gather
    from ci_tools.reports.terminal import open_request
    from ci_tools.toolchain.github_api import environment
    from ci_tools.toolchain.github_api.client import GitHub

    request = request_from(given)
    if name and not NAME.fullmatch(name):
        raise UsageError(f"--name {name!r} will not do. Use up to 60 letters, digits and . _ -")
    if not dry_run and not environment.token():
        raise UsageError("there is no token to post with. Set GITHUB_TOKEN, or use --dry-run.")
    with open_request(request) as (config, terminal):
        subject, reports = gather(
            source,
            Subject(repo, sha, pr),
            config.cache,
            name=name,
            coverage=coverage,
            allow_missing=allow_missing,
        )
        if dry_run:
            for report in reports:
                terminal.say(report.comment())
                if only_changes and not report.has_news:
                    terminal.notice(
                        "nothing changed, so this would only update an existing comment"
                    )
            return
        github = GitHub.from_environment(subject.repository)
        github.on_wait = terminal.notice
        Poster(github, terminal, check, only_changes, author).post(reports, subject)
