name: iree-ci
description: Run IREE suites, compare them with the merge base, and report on the pull request.

inputs:
  suites:
    description: Built-in names, YAML files or folders, separated by spaces or one to a line.
    default: smoke
  sku:
    description: A SKU such as mi300x, a gfx target, cpu or auto.
    default: auto
  toolchain:
    description: A folder, a release, nightly, commit:SHA or run:ID. Default, the newest release.
    default: ""
  baseline:
    description: What to compare with, as --baseline takes it, or none.
    default: merge-base
  args:
    description: More options for `iree-ci run`, quoted as in a shell. Nothing in them is expanded.
    default: ""
  name:
    description: Keeps this job's artifact, baseline, comment and check apart. A matrix needs it.
    default: ""
  out:
    description: The folder for the reports.
    default: iree-ci-results
  comment:
    description: always, changes (no new comment when nothing changed) or never.
    default: always
  token:
    description: Reads artifacts, and writes the comment and the check.
    default: ${{ github.token }}
  python-version:
    description: The Python that iree-ci runs on.
    default: "3.12"
  extras:
    description: Set it to onnx for ONNX sources.
    default: ""
  install-only:
    description: With true, put iree-ci on the PATH for later steps, and do no more.
    default: "false"

outputs:
  verdict:
    description: ok, failed, usage, nothing-selected, infrastructure, bug or interrupted.
    value: ${{ steps.run.outputs.verdict }}
  headline:
    description: The verdict and the counts, in one line.
    value: ${{ steps.run.outputs.headline }}
  results:
    description: The folder that holds results.json, junit.xml, summary.md and report.html.
    value: ${{ steps.run.outputs.results }}
  failed:
    description: How many cases are red.
    value: ${{ steps.run.outputs.failed }}
  regressed:
    description: How many of those are regressions.
    value: ${{ steps.run.outputs.regressed }}
  comment-url:
    description: The comment, if one was posted or updated.
    value: ${{ steps.comment.outputs.comment-url }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install iree-ci from this action's own checkout
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: bash "$GITHUB_ACTION_PATH/install.sh"

    - id: run
      name: Run
      if: inputs.install-only != 'true'
      shell: bash
      env:
        SUITES: ${{ inputs.suites }}
        RUN_SKU: ${{ inputs.sku }}
        TOOLCHAIN: ${{ inputs.toolchain }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
        NAME: ${{ inputs.name }}
        OUT: ${{ inputs.out }}
        GITHUB_TOKEN: ${{ inputs.token }}
      # A cancellation signals this process alone, so iree-ci must take its place.
      run: |
        source "$GITHUB_ACTION_PATH/words.sh"
        case "$BASELINE" in
          none | "") ;;
          merge-base) words+=(--baseline "merge-base#iree-ci-results${NAME:+-$NAME}") ;;
          *) words+=(--baseline "$BASELINE") ;;
        esac
        exec iree-ci run "${words[@]}" --sku "$RUN_SKU" ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} --out "$OUT"

    - name: Upload the reports
      if: always() && steps.run.outputs.results != ''
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: iree-ci-results${{ inputs.name && '-' }}${{ inputs.name }}
        path: ${{ steps.run.outputs.results }}
        overwrite: true

    - id: comment
      name: Comment
      # A fork's token cannot write. The comment workflow posts its results.
      if: >-
        !cancelled() && inputs.install-only != 'true' && inputs.comment != 'never'
        && github.event.pull_request.head.repo.full_name == github.repository
      shell: bash
      env:
        OUT: ${{ inputs.out }}
        NAME: ${{ inputs.name }}
        ONLY_CHANGES: ${{ inputs.comment == 'changes' && 'yes' || '' }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec iree-ci comment "$OUT" --name "$NAME" --allow-missing ${ONLY_CHANGES:+--only-changes}
