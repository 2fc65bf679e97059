name: iree-ci
description: Run IREE suites, compare them with the merge base, and report on the pull request.

inputs:
  suites:
    description: Built-in names, YAML files or folders, separated by spaces or one to a line.
    default: "" # the preset's, or else smoke
  preset:
    description: Take options from [preset.NAME] of iree-ci.toml. Other inputs beat it.
    default: ""
  sku:
    description: A SKU such as mi300x, a gfx target, cpu or auto.
    default: "" # the preset's, or else auto
  simulate:
    description: With true, run an AMD SKU on AMD's simulator, which the job must have.
    default: "false"
  toolchain:
    description: A folder or tar file, a release, nightly, commit:SHA or run:ID. Default, the newest release.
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
    description: The Python that iree-ci runs on, or system for the python3 on the PATH.
    default: "3.11" # which IREE builds the wheels of each commit for
  extras:
    description: onnx for ONNX models, jax for StableHLO, torch for PyTorch; or several, as in onnx,jax.
    default: ""
  cache:
    description: Keep compiled modules in GitHub's cache. always, never, or auto (hosted runners).
    default: auto
  upload-weights:
    description: With true, the artifact and the cache may hold weights.
    default: "false"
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
  cache-paths:
    description: The folders that are worth giving to actions/cache, one to a line.
    value: ${{ steps.install.outputs.cache-paths }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.python-version != 'system'
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      name: Install iree-ci from this action's own checkout
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
        IREE_CI_UPLOAD_WEIGHTS: ${{ inputs.upload-weights }}
      run: bash "$GITHUB_ACTION_PATH/install.sh"

    - id: cache
      if: >-
        inputs.install-only != 'true'
        && (inputs.cache == 'always' || inputs.cache == 'auto' && runner.environment == 'github-hosted')
      continue-on-error: true
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.install.outputs.cache-paths }}
        key: iree-ci/${{ github.job }}/${{ inputs.name }}/${{ github.sha }}
        restore-keys: iree-ci/${{ github.job }}/${{ inputs.name }}/

    - id: run
      name: Run
      if: inputs.install-only != 'true'
      shell: bash
      env:
        SUITES: ${{ inputs.suites }}
        PRESET: ${{ inputs.preset }}
        RUN_SKU: ${{ inputs.sku }}
        SIMULATE: ${{ inputs.simulate }}
        TOOLCHAIN: ${{ inputs.toolchain }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
        NAME: ${{ inputs.name }}
        OUT: ${{ inputs.out }}
        IREE_CI_UPLOAD_WEIGHTS: ${{ inputs.upload-weights }}
        GITHUB_TOKEN: ${{ inputs.token }}
      # A cancellation signals this process alone, so iree-ci must take its place.
      run: |
        source "$GITHUB_ACTION_PATH/words.sh"
        case "$BASELINE" in
          "") ;;
          merge-base | merge-base@*.yml | merge-base@*.yaml)
            words+=(--baseline "$BASELINE#iree-ci-results${NAME:+-$NAME}") ;;
          *) words+=(--baseline "$BASELINE") ;;
        esac
        [ "$SIMULATE" != true ] || words+=(--simulate)
        exec iree-ci run "${words[@]}" ${PRESET:+--preset "$PRESET"} ${RUN_SKU:+--sku "$RUN_SKU"} \
          ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} --out "$OUT"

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
        && (github.event.pull_request.head.repo.full_name == github.repository
        || github.event_name == 'merge_group')
      shell: bash
      env:
        OUT: ${{ inputs.out }}
        NAME: ${{ inputs.name }}
        ONLY_CHANGES: ${{ inputs.comment == 'changes' && 'yes' || '' }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec iree-ci comment "$OUT" --name "$NAME" --allow-missing ${ONLY_CHANGES:+--only-changes}

    # Only a branch's cache is seen by other runs. A hosted runner's holds just this job's work.
    - id: trim
      name: Trim the cache
      if: >-
        !cancelled() && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true'
        && !github.event.pull_request && !github.event.merge_group
      continue-on-error: true
      shell: bash
      run: '[ "${RUNNER_ENVIRONMENT:-}" != github-hosted ] || iree-ci cache trim --max-age 1'
    - if: ${{ !cancelled() && steps.trim.outcome == 'success' }}
      continue-on-error: true
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.install.outputs.cache-paths }}
        key: ${{ steps.cache.outputs.cache-primary-key }}
