# Posts the results of pull requests whose own token cannot write: forks' and Dependabot's.
# It runs the default branch's code alone. The pull request is never checked out, and its artifact
# is only parsed as data.
name: Comment

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [IREE]
    types: [completed]

permissions: {}

concurrency:
  group: comment-${{ github.event.workflow_run.head_repository.full_name }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    name: Comment
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'action_required'
      && (github.event.workflow_run.head_repository.full_name != github.repository
      || github.event.workflow_run.actor.login == 'dependabot[bot]')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      actions: read # the run's artifacts
      pull-requests: write # the comment
      checks: write # the check run
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/iree-ci
        with:
          install-only: true
      - name: Post the results
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: exec iree-ci comment
