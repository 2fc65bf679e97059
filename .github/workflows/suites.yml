# Plans the jobs, compiles on hosted runners, runs on self-hosted GPU runners, merges and reports.
# docs/github.md shows how to call it.
name: Suites

on:
  workflow_call:
    inputs:
      tools-repository:
        description: The repository that holds iree-ci, as in the caller's `uses`.
        type: string
        required: true
      tools-ref:
        description: Its commit, as in the caller's `uses`.
        type: string
        required: true
      suites:
        description: Built-in names, YAML files or folders, separated by spaces or one to a line.
        type: string
        default: smoke
      args:
        description: Options that choose cases, such as -k, -m and --config, quoted as in a shell.
        type: string
        default: ""
      skus:
        description: The SKUs to test, separated by spaces or commas.
        type: string
        default: cpu
      shards:
        description: At most this many jobs for each SKU.
        type: number
        default: 1
      runners:
        description: Lines of SKU=LABEL,LABEL. A GPU's default is self-hosted,rocm,SKU.
        type: string
        default: ""
      toolchain:
        description: A release, nightly:DATE, commit:SHA or run:ID. Default, the newest release.
        type: string
        default: ""
      baseline:
        description: What to compare with, as --baseline takes it, or an empty string for nothing.
        type: string
        default: merge-base
      comment:
        description: always, changes (no new comment when nothing changed) or never.
        type: string
        default: always
      extras:
        description: Set it to onnx for ONNX sources.
        type: string
        default: ""
    secrets:
      tools-token:
        description: Reads tools-repository, if that is private.
        required: false
    outputs:
      verdict:
        description: ok, failed, usage, infrastructure, bug or interrupted.
        value: ${{ jobs.report.outputs.verdict }}

permissions: {}

defaults:
  run:
    shell: bash

env:
  SUITES: ${{ inputs.suites }}
  ARGS: ${{ inputs.args }}
  TOOLCHAIN: ${{ inputs.toolchain }}

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read # the merge base's durations
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      gpu-matrix: ${{ steps.plan.outputs.gpu-matrix }}
      gpu-count: ${{ steps.plan.outputs.gpu-count }}
      skus: ${{ steps.plan.outputs.skus }}
      # A fork's code is compiled for each GPU on hosted runners, and never reaches one.
      use-gpus: >-
        ${{ !github.event.pull_request
        || github.event.pull_request.head.repo.full_name == github.repository }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository }}
          ref: ${{ inputs.tools-ref }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          extras: ${{ inputs.extras }}
      - id: plan
        name: Plan the jobs
        env:
          SKUS: ${{ inputs.skus }}
          SHARDS: ${{ inputs.shards }}
          RUNNERS: ${{ inputs.runners }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          source .iree-ci/.github/actions/iree-ci/words.sh
          while read -r line; do words+=(${line:+--runner "$line"}); done <<< "$RUNNERS"
          [ "$SHARDS" = 1 ] || words+=(--baseline merge-base)
          exec iree-ci matrix "${words[@]}" --sku "$SKUS" --shards "$SHARDS" --out "$RUNNER_TEMP/plan"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-plan
          path: ${{ runner.temp }}/plan
          overwrite: true

  # The CPU's cases are run here. A GPU's are compiled here, to keep the GPU free.
  build:
    name: ${{ matrix.gpu && 'Compile' || 'Run' }} ${{ matrix.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ !matrix.gpu && needs.plan.outputs.use-gpus == 'true' && matrix.runner || 'ubuntu-latest' }}
    timeout-minutes: 120
    permissions:
      contents: read
      actions: read # a toolchain's wheels
    env:
      JOB_SKU: ${{ matrix.sku }}
      SHARD: ${{ matrix.shard }}
      IREE_CI_ANNOTATIONS: "false" # the report job annotates, once
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository }}
          ref: ${{ inputs.tools-ref }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          extras: ${{ inputs.extras }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: iree-ci-plan
          path: ${{ runner.temp }}/plan
      - id: bundle
        name: Compile a bundle
        if: matrix.gpu && needs.plan.outputs.use-gpus == 'true'
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          source .iree-ci/.github/actions/iree-ci/words.sh
          exec iree-ci bundle "${words[@]}" --sku "$JOB_SKU" ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} \
            --shard "$SHARD" --durations "$RUNNER_TEMP/plan/durations.json" --out "$RUNNER_TEMP/cases.bundle"
      # A case that did not compile is in the bundle with its failure, and the others still run.
      - if: ${{ !cancelled() && steps.bundle.outcome != 'skipped' }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-bundle-${{ matrix.name }}
          path: ${{ runner.temp }}/cases.bundle
          retention-days: 3
          overwrite: true
      - id: run
        name: Run
        if: steps.bundle.outcome == 'skipped'
        env:
          COMPILE_ONLY: ${{ matrix.gpu && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          source .iree-ci/.github/actions/iree-ci/words.sh
          exec iree-ci run "${words[@]}" --sku "$JOB_SKU" ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} \
            --shard "$SHARD" --durations "$RUNNER_TEMP/plan/durations.json" ${COMPILE_ONLY:+--compile-only} \
            --out "$RUNNER_TEMP/part"
      - if: always() && steps.run.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-part-${{ matrix.name }}
          path: ${{ steps.run.outputs.results }}
          retention-days: 7
          overwrite: true

  gpu:
    name: Run ${{ matrix.name }}
    needs: [plan, build]
    if: ${{ !cancelled() && needs.plan.outputs.gpu-count > 0 && needs.plan.outputs.use-gpus == 'true' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.gpu-matrix) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
      actions: read # a toolchain's wheels
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository }}
          ref: ${{ inputs.tools-ref }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          extras: ${{ inputs.extras }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: iree-ci-bundle-${{ matrix.name }}
          path: ${{ runner.temp }}
      - id: run
        name: Run the bundle
        env:
          JOB_SKU: ${{ matrix.sku }}
          IREE_CI_ANNOTATIONS: "false"
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          exec iree-ci run --bundle "$RUNNER_TEMP/cases.bundle" --sku "$JOB_SKU" \
            ${TOOLCHAIN:+--toolchain "$TOOLCHAIN"} --out "$RUNNER_TEMP/part"
      - if: always() && steps.run.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-part-${{ matrix.name }}
          path: ${{ steps.run.outputs.results }}
          retention-days: 7
          overwrite: true

  report:
    name: Report
    needs: [plan, build, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read # the merge base's results
      pull-requests: write # the comment
      checks: write # the check run
    outputs:
      verdict: ${{ steps.report.outputs.verdict }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # A history branch is fetched through the checkout, and its runs are placed by ancestry.
          fetch-depth: ${{ startsWith(inputs.baseline, 'branch:') && '0' || '1' }}
          persist-credentials: ${{ startsWith(inputs.baseline, 'branch:') }}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.tools-repository }}
          ref: ${{ inputs.tools-ref }}
          token: ${{ secrets.tools-token || github.token }}
          path: .iree-ci
          persist-credentials: false
      - uses: ./.iree-ci/.github/actions/iree-ci
        with:
          install-only: true
          extras: ${{ inputs.extras }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: iree-ci-part-*
          path: ${{ runner.temp }}/parts
      # A job that died left no part. The missing shard or SKU then fails this step.
      - id: report
        name: Merge and compare
        env:
          SKUS: ${{ needs.plan.outputs.skus }}
          BASELINE: ${{ inputs.baseline }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          words=(${BASELINE:+--baseline "$BASELINE"})
          for sku in $SKUS; do words+=(--expect-sku "$sku"); done
          exec iree-ci report "$RUNNER_TEMP/parts" "${words[@]}" --out "$RUNNER_TEMP/results"
      - if: always() && steps.report.outputs.results != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: iree-ci-results
          path: ${{ steps.report.outputs.results }}
          overwrite: true
      # A fork's token cannot write. The comment workflow posts its results.
      - name: Comment
        if: >-
          !cancelled() && inputs.comment != 'never'
          && github.event.pull_request.head.repo.full_name == github.repository
        env:
          ONLY_CHANGES: ${{ inputs.comment == 'changes' && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
        run: exec iree-ci comment "$RUNNER_TEMP/results" --allow-missing ${ONLY_CHANGES:+--only-changes}
