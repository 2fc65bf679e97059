# Plans the jobs, compiles on hosted runners, runs on self-hosted GPU runners, merges and reports.
# docs/github.md shows how to call it.
name: Suites

on:
  workflow_call:
    inputs:
      name:
        description: Keeps this call's artifacts, baseline, comment and check apart from others'.
        type: string
        default: ""
      preset:
        description: Take options from [preset.NAME] of iree-ci.toml. Other inputs beat it.
        type: string
        default: ""
      suites:
        description: Built-in names, YAML files or folders, separated by spaces or one to a line.
        type: string
        default: "" # the preset's, or else smoke
      args:
        description: More options of `iree-ci run`, quoted as in a shell.
        type: string
        default: ""
      skus:
        description: The SKUs to test, separated by spaces or commas.
        type: string
        default: "" # the preset's, or else cpu
      shards:
        description: At most this many jobs for each SKU.
        type: number
        default: 0 # the preset's, or else 1
      toolchain:
        description: A release, nightly, commit:SHA or run:ID#ARTIFACT. Default, the newest release.
        type: string
        default: ""
      baseline:
        description: What to compare with, as --baseline takes it, or none.
        type: string
        default: merge-base
      simulate:
        description: When AMD SKUs run on AMD's simulator, and not on a GPU. never, forks or always.
        type: string
        default: never
      comment:
        description: always, changes (no new comment when nothing changed) or never.
        type: string
        default: always
      triage-minutes:
        description: How long each job may spend on triaging a new failure. Default, not at all.
        type: number
        default: 0
      timeout-minutes:
        description: The time limit of each job that plans, compiles or runs.
        type: number
        default: 120
      fork-environment:
        description: An environment whose required reviewers may let a fork's commit use the GPUs.
        type: string
        default: "" # forks get no GPU
      runners:
        description: Lines of SKU=LABEL,LABEL. A GPU's default is self-hosted,rocm,SKU.
        type: string
        default: ""
      compile-runner:
        description: The label, or a JSON list of labels, for every job that needs no GPU.
        type: string
        default: ubuntu-latest
      container:
        description: An image, or a job's `container` as JSON, for every job that needs no GPU.
        type: string
        default: ""
      gpu-container:
        description: The same, for the GPU jobs.
        type: string
        default: ""
      lfs:
        description: Whether to check out Git LFS files.
        type: boolean
        default: false
      submodules:
        description: true, recursive or false, as actions/checkout takes it.
        type: string
        default: "false"
      setup:
        description: A bash script to run in the checkout first, such as one that exports models.
        type: string
        default: ""
      cache:
        description: Keep compiled modules in GitHub's cache. always, never, or auto (hosted runners).
        type: string
        default: auto
      upload-weights:
        description: Whether bundles, results and the cache may hold weights.
        type: boolean
        default: false
      python-version:
        description: The Python that iree-ci runs on, or system for the python3 on the PATH.
        type: string
        default: "3.11" # which IREE builds the wheels of each commit for
      extras:
        description: onnx for ONNX models, jax for StableHLO, torch for PyTorch; or several, as in onnx,jax.
        type: string
        default: ""
      tools-repository:
        description: The repository that holds iree-ci. Default, the one in the caller's `uses`.
        type: string
        default: ""
      tools-ref:
        description: Its commit. Default, the one in the caller's `uses`.
        type: string
        default: ""
    secrets:
      HF_TOKEN:
        description: Reads private or gated files on Hugging Face.
        required: false
      checkout-token:
        description: Reads the repository and its submodules, if those are private.
        required: false
      tools-token:
        description: Reads tools-repository, if that is private.
        required: false
    outputs:
      verdict:
        description: ok, failed, usage, nothing-selected, infrastructure, bug or interrupted.
        value: ${{ jobs.report.outputs.verdict }}

permissions: {}

defaults:
  run:
    shell: bash

env:
  # The name comes first, so that no pattern fits another call's artifacts.
  PREFIX: ${{ inputs.name }}${{ inputs.name && '.' }}
  IREE_CI_UPLOAD_WEIGHTS: ${{ inputs.upload-weights }}

# Whatever the inputs say, a fork's code leaves hosted runners only after the job `approve`.
jobs:
  plan:
    name: Plan
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository
      && 'ubuntu-latest'
      || startsWith(inputs.compile-runner, '[') && fromJSON(inputs.compile-runner) || inputs.compile-runner }}
    container: ${{ startsWith(inputs.container, '{') && fromJSON(inputs.container) || inputs.container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
      actions: read # the baseline
    env:
      IS_FORK: ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && 'yes' || '' }}
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      gpu-matrix: ${{ steps.plan.outputs.gpu-matrix }}
      gpu-count: ${{ steps.plan.outputs.gpu-count }}
      base-commit: ${{ steps.plan.outputs.base-commit }}
      history: ${{ steps.plan.outputs.history }}
      verdict: ${{ steps.plan.outputs.verdict }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: ${{ inputs.lfs }}
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository || job.workflow_repository }}
          ref: ${{ inputs.tools-ref || job.workflow_sha }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - id: tools
        uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          python-version: ${{ inputs.python-version }}
          extras: ${{ inputs.extras }}
          upload-weights: ${{ inputs.upload-weights }}
      - name: Set up
        env:
          SETUP: ${{ inputs.setup }}
          HF_SECRET: ${{ secrets.HF_TOKEN }}
        run: exec bash .iree-ci/.github/actions/iree-ci/setup.sh
      - id: plan
        name: Plan the jobs
        env:
          NAME: ${{ inputs.name }}
          PRESET: ${{ inputs.preset }}
          SUITES: ${{ inputs.suites }}
          ARGS: ${{ inputs.args }}
          SKUS: ${{ inputs.skus }}
          SHARDS: ${{ inputs.shards || '' }}
          RUNNERS: ${{ inputs.runners }}
          TOOLCHAIN: ${{ inputs.toolchain }}
          BASELINE: ${{ inputs.baseline }}
          SIMULATE: ${{ inputs.simulate }}
          NO_GPUS: ${{ !(inputs.fork-environment && github.event_name == 'pull_request') && env.IS_FORK || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          source .iree-ci/.github/actions/iree-ci/words.sh
          while read -r line; do words+=(${line:+--runner "$line"}); done <<< "$RUNNERS"
          case "$SIMULATE" in
            always | true) words+=(--simulate) ;;
            # With --no-simulate, options such as --check-races wait for a fork and are not refused.
            forks) if [ -n "$IS_FORK" ]; then words+=(--simulate); else words+=(--no-simulate); fi ;;
            never | false | "") ;;
            *) echo "error: the simulate input must be never, forks or always." >&2 && exit 2 ;;
          esac
          exec iree-ci job plan ${BASELINE:+--baseline "$BASELINE"} "${words[@]}" --name "$NAME" \
            ${PRESET:+--preset "$PRESET"} ${SKUS:+--sku "$SKUS"} ${SHARDS:+--shards "$SHARDS"} \
            ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} ${NO_GPUS:+--no-gpus} --plan "$RUNNER_TEMP/plan"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-plan
          path: ${{ runner.temp }}/plan
          retention-days: 30 # like all that jobs hand over, for as long as one can be run again
          overwrite: true

  # The CPU's cases, and simulated ones, are run here. A GPU's are compiled here, to keep it free.
  build:
    name: ${{ (matrix.mode == 'run' || matrix.mode == 'simulate') && 'Run' || 'Compile' }} ${{ matrix.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository
      && 'ubuntu-latest'
      || matrix.has-own-runner && matrix.runner
      || startsWith(inputs.compile-runner, '[') && fromJSON(inputs.compile-runner) || inputs.compile-runner }}
    container: ${{ startsWith(inputs.container, '{') && fromJSON(inputs.container) || inputs.container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
      actions: read # the base's bundles, and a toolchain's wheels
    env:
      JOB: ${{ matrix.name }}
      IREE_CI_ANNOTATIONS: "false" # the report job annotates, once
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: ${{ inputs.lfs }}
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository || job.workflow_repository }}
          ref: ${{ inputs.tools-ref || job.workflow_sha }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - id: tools
        uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          python-version: ${{ inputs.python-version }}
          extras: ${{ inputs.extras }}
          upload-weights: ${{ inputs.upload-weights }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-plan
          path: ${{ runner.temp }}/plan
      # Without the base the cases still run, and the report says what was not compared.
      - id: base
        name: Check out the base
        if: matrix.rebuilds-base
        continue-on-error: true
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ needs.plan.outputs.base-commit }}
          path: .iree-ci-base
          lfs: ${{ inputs.lfs }}
          submodules: ${{ inputs.submodules }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - name: Set up the base
        if: steps.base.outcome == 'success' && inputs.setup != ''
        continue-on-error: true
        working-directory: .iree-ci-base
        env:
          SETUP: ${{ inputs.setup }}
          HF_SECRET: ${{ secrets.HF_TOKEN }}
        run: GITHUB_ENV=/dev/null GITHUB_PATH=/dev/null exec bash ../.iree-ci/.github/actions/iree-ci/setup.sh
      - name: Set up
        env:
          SETUP: ${{ inputs.setup }}
          HF_SECRET: ${{ secrets.HF_TOKEN }}
        run: exec bash .iree-ci/.github/actions/iree-ci/setup.sh
      - id: cache
        if: inputs.cache == 'always' || inputs.cache == 'auto' && runner.environment == 'github-hosted'
        continue-on-error: true
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ steps.tools.outputs.cache-paths }}
          key: iree-ci/${{ inputs.name }}/${{ matrix.sku }}/${{ matrix.shard }}/${{ github.sha }}
          restore-keys: |
            iree-ci/${{ inputs.name }}/${{ matrix.sku }}/${{ matrix.shard }}/
            iree-ci/${{ inputs.name }}/${{ matrix.sku }}/
      - id: compile
        name: Compile the bundles
        if: matrix.mode == 'bundle'
        env:
          BASE: ${{ steps.base.outcome == 'success' && '.iree-ci-base' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          exec iree-ci job compile "$JOB" --plan "$RUNNER_TEMP/plan" --bundles "$RUNNER_TEMP/bundles" \
            ${BASE:+--base-checkout "$BASE"}
      # A case that did not compile is in the bundle with its failure, and the others still run.
      - if: ${{ !cancelled() && steps.compile.outcome != 'skipped' }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-bundle-${{ matrix.name }}
          path: ${{ runner.temp }}/bundles
          retention-days: 30
          overwrite: true
      - id: run
        name: Run
        if: matrix.mode != 'bundle'
        env:
          BASE: ${{ steps.base.outcome == 'success' && '.iree-ci-base' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          exec iree-ci job run "$JOB" --plan "$RUNNER_TEMP/plan" --out "$RUNNER_TEMP/part" \
            ${BASE:+--base-checkout "$BASE"}
      - name: Triage a new failure
        if: failure() && steps.run.outputs.verdict == 'failed' && inputs.triage-minutes > 0
        continue-on-error: true
        timeout-minutes: ${{ inputs.triage-minutes || 1 }}
        env:
          MINUTES: ${{ inputs.triage-minutes }}
          GITHUB_TOKEN: ${{ github.token }}
        run: exec iree-ci job triage "$JOB" --plan "$RUNNER_TEMP/plan" --part "$RUNNER_TEMP/part" --minutes "$MINUTES"
      - if: always() && steps.run.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-part-${{ matrix.name }}
          path: ${{ steps.run.outputs.results }}
          retention-days: 30
          overwrite: true
      # Only a branch's cache is seen by other runs. A hosted runner's holds just this job's work.
      - id: trim
        name: Trim the cache
        if: >-
          !cancelled() && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true'
          && !github.event.pull_request && !github.event.merge_group
        continue-on-error: true
        run: '[ "${RUNNER_ENVIRONMENT:-}" != github-hosted ] || iree-ci cache trim --max-age 1'
      - if: ${{ !cancelled() && steps.trim.outcome == 'success' }}
        continue-on-error: true
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ steps.tools.outputs.cache-paths }}
          key: ${{ steps.cache.outputs.cache-primary-key }}

  # A run tests one commit, so its approval covers no other. GitHub starts this job at once if the
  # environment lacks reviewers, so it checks. It checks nothing out, since a fork can choose the
  # inputs, and it alone gets the environment's secrets.
  approve:
    name: Approve a fork for the GPUs
    needs: plan
    if: >-
      inputs.fork-environment != '' && needs.plan.outputs.gpu-count > 0
      && github.event_name == 'pull_request'
      && github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 5
    environment: ${{ inputs.fork-environment }}
    permissions:
      actions: read # the environment's rules, and this run's reviews
    steps:
      - name: Check that a required reviewer has approved this run
        env:
          ENVIRONMENT: ${{ inputs.fork-environment }}
          GITHUB_TOKEN: ${{ github.token }}
        shell: python3 -I {0}
        run: |
          import json, os, sys
          from urllib.parse import quote
          from urllib.request import Request, urlopen

          def get(path):
              url = "{GITHUB_API_URL}/repos/{GITHUB_REPOSITORY}/".format_map(os.environ) + path
              token = "Bearer " + os.environ["GITHUB_TOKEN"]
              headers = {"Authorization": token, "X-GitHub-Api-Version": "2022-11-28"}
              try:
                  return json.load(urlopen(Request(url, headers=headers), timeout=60))
              except OSError as error:
                  sys.exit(f"::error::Cannot read {path} ({error}). Run this job again.")

          environment = get("environments/" + quote(os.environ["ENVIRONMENT"], safe=""))
          if not any(rule.get("reviewers") for rule in environment.get("protection_rules", [])):
              sys.exit(
                  "::error::The fork-environment has no required reviewers, so a fork gets no GPU."
                  " Add them under Settings, Environments."
              )
          if not any(
              review["state"] == "approved" and reviewed["id"] == environment["id"]
              for review in get(f"actions/runs/{os.environ['GITHUB_RUN_ID']}/approvals")
              for reviewed in review["environments"]
          ):
              sys.exit("::error::No reviewer has approved this run. Run it again, and approve it.")

  gpu:
    name: Run ${{ matrix.name }}
    needs: [plan, build, approve]
    if: >-
      !cancelled() && needs.plan.outputs.gpu-count > 0
      && (!github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository
      || needs.approve.result == 'success')
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.gpu-matrix) }}
    runs-on: ${{ matrix.runner }}
    container: ${{ startsWith(inputs.gpu-container, '{') && fromJSON(inputs.gpu-container) || inputs.gpu-container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
      actions: read # a toolchain's wheels
    env:
      JOB: ${{ matrix.name }}
      IREE_CI_ANNOTATIONS: "false"
    steps:
      # The bundle holds all but the weights, so large files are fetched only for those, or triage.
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: ${{ (matrix.weights != 'none' || inputs.triage-minutes > 0) && inputs.lfs }}
          submodules: ${{ (matrix.weights != 'none' || inputs.triage-minutes > 0) && inputs.submodules || 'false' }}
          token: ${{ secrets.checkout-token || github.token }}
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository || job.workflow_repository }}
          ref: ${{ inputs.tools-ref || job.workflow_sha }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - id: tools
        uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          python-version: ${{ inputs.python-version }}
          extras: ${{ inputs.extras }}
          upload-weights: ${{ inputs.upload-weights }}
      - name: Set up
        env:
          SETUP: ${{ matrix.weights == 'setup' && inputs.setup || '' }}
          HF_SECRET: ${{ secrets.HF_TOKEN }}
        run: exec bash .iree-ci/.github/actions/iree-ci/setup.sh
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-bundle-${{ matrix.name }}
          path: ${{ runner.temp }}/bundles
      - id: run
        name: Run the bundle, in turns with the base's
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          exec iree-ci job run "$JOB" --plan "$RUNNER_TEMP/plan" --bundles "$RUNNER_TEMP/bundles" \
            --out "$RUNNER_TEMP/part"
      - name: Triage a new failure
        if: failure() && steps.run.outputs.verdict == 'failed' && inputs.triage-minutes > 0
        continue-on-error: true
        timeout-minutes: ${{ inputs.triage-minutes || 1 }}
        env:
          SETUP: ${{ matrix.weights != 'setup' && inputs.setup || '' }}
          MINUTES: ${{ inputs.triage-minutes }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          bash .iree-ci/.github/actions/iree-ci/setup.sh
          exec iree-ci job triage "$JOB" --plan "$RUNNER_TEMP/plan" --part "$RUNNER_TEMP/part" --minutes "$MINUTES"
      - if: always() && steps.run.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-part-${{ matrix.name }}
          path: ${{ steps.run.outputs.results }}
          retention-days: 30
          overwrite: true

  report:
    name: Report
    needs: [plan, build, gpu]
    if: ${{ !cancelled() }}
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository
      && 'ubuntu-latest'
      || startsWith(inputs.compile-runner, '[') && fromJSON(inputs.compile-runner) || inputs.compile-runner }}
    # Outside it, this job could not clear a workspace in which the container's root has written.
    container: ${{ startsWith(inputs.container, '{') && fromJSON(inputs.container) || inputs.container }} # zizmor: ignore[unpinned-images]
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read
      pull-requests: write # the comment
      checks: write # the check run
    outputs:
      verdict: ${{ steps.report.outputs.verdict || needs.plan.outputs.verdict || 'infrastructure' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # A history branch is fetched through the checkout, and its runs are placed by ancestry.
          fetch-depth: ${{ needs.plan.outputs.history == 'true' && '0' || '1' }}
          persist-credentials: ${{ needs.plan.outputs.history == 'true' }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository || job.workflow_repository }}
          ref: ${{ inputs.tools-ref || job.workflow_sha }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - id: tools
        uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          python-version: ${{ inputs.python-version }}
          extras: ${{ inputs.extras }}
          upload-weights: ${{ inputs.upload-weights }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ env.PREFIX }}iree-ci-plan
          path: ${{ runner.temp }}/plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ env.PREFIX }}iree-ci-part-*
          path: ${{ runner.temp }}/parts
      # A job that died left no part. The missing shard or SKU then fails this step.
      - id: report
        name: Merge and compare
        run: exec iree-ci job report "$RUNNER_TEMP/parts" --plan "$RUNNER_TEMP/plan" --out "$RUNNER_TEMP/results"
      - if: always() && steps.report.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-results${{ inputs.name && '-' }}${{ inputs.name }}
          path: ${{ steps.report.outputs.results }}
          overwrite: true
      # A fork's token cannot write. The comment workflow posts its results.
      - name: Comment
        if: >-
          !cancelled() && inputs.comment != 'never'
          && (github.event.pull_request.head.repo.full_name == github.repository
          || github.event_name == 'merge_group')
        env:
          NAME: ${{ inputs.name }}
          ONLY_CHANGES: ${{ inputs.comment == 'changes' && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          exec iree-ci comment "$RUNNER_TEMP/results" --name "$NAME" --allow-missing \
            ${ONLY_CHANGES:+--only-changes}
