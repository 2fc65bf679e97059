"""The files around a suite: the repository's settings, and a workflow that runs it."""

import json
import shlex
from pathlib import Path

WORKFLOW = Path(".github/workflows/iree-ci.yml")
UNKNOWN_ACTION = "OWNER/iree-ci@COMMIT"
_SETTINGS = """\
# Options that CI and your desk share. The keys are the long options of `iree-ci run`.
suites = [{suite}]
"""
_WORKFLOW = """\
name: IREE
on: {{push: {{branches: [main]}}, pull_request: {{}}}}
permissions: {{contents: read, actions: read, pull-requests: write, checks: write}}
jobs:
  iree:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {{persist-credentials: false, lfs: true}}
      - uses: {repository}/.github/actions/iree-ci@{commit}
        with:
          suites: {suite}
"""


def settings_text(suite: str) -> str:
    return _SETTINGS.format(suite=json.dumps(suite, ensure_ascii=False))


def workflow_text(suite: str, action: str, release: str, *, extras: list[str]) -> str:
    """`action` is OWNER/REPOSITORY@COMMIT."""
    repository, _, commit = action.partition("@")
    quoted = json.dumps(shlex.quote(suite), ensure_ascii=False)
    text = _WORKFLOW.format(repository=repository, commit=commit, suite=quoted)
    if release:
        text += (
            f'          toolchain: "{release}" # so that a new release is not blamed on a change\n'
        )
    return text + (f"          extras: {','.join(extras)}\n" if extras else "")
