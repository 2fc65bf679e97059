# IREE's suite jobs as one workflow. Call it from pkgci.yml after build_packages, with the same
# permissions. Make the environment fork-gpus and copy comment.yml, as docs/github.md describes.
#
# These stay behind, since they are not suite files: sharktank's Python tests, the unit tests, and
# the W7900, R9700, Android, RISC-V, TensorFlow and PJRT jobs. For a fork, the three CPU model jobs
# run on ubuntu-latest, which may be too small for SDXL: use the action in a job of your own there.
name: PkgCI Test Suites
on: workflow_call
jobs:
  suites:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {suite: onnx_ops, config: cpu_llvm_sync_O0, sku: cpu}
          - {suite: onnx_ops, config: cpu_llvm_sync_O2, sku: cpu}
          - {suite: onnx_ops, config: gpu_hip_rdna3_O3, sku: gfx1100, labels: gfx1100}
          - {suite: onnx_ops, config: gpu_hip_rdna4_O3, sku: gfx1201, labels: gfx1201}
          - {suite: onnx_ops, config: gpu_vulkan_rdna3_O0, sku: vulkan, labels: rdna3}
          - {suite: onnx_models, config: cpu_llvm_task, sku: cpu, labels: persistent-cache}
          - {suite: onnx_models, config: gpu_hip_rdna3, sku: gfx1100, labels: "gfx1100,persistent-cache"}
          - {suite: onnx_models, config: gpu_hip_rdna4, sku: gfx1201, labels: "gfx1201,persistent-cache"}
          - {suite: onnx_models, config: gpu_vulkan, sku: vulkan, labels: "rdna3,persistent-cache,shark10-ci"}
          - {suite: torch_ops, config: cpu_llvm_sync, sku: cpu}
          - {suite: torch_ops, config: gpu_hip_gfx1100_O3, sku: gfx1100, labels: gfx1100}
          - {suite: torch_ops, config: gpu_hip_gfx1201_O3, sku: gfx1201, labels: gfx1201}
          - {suite: torch_ops, config: gpu_vulkan_rdna3_O3, sku: vulkan, labels: rdna3}
          - {suite: torch_models, args: -m cpu, sku: cpu, labels: "persistent-cache,threadripper"}
          - {suite: sharktank_models, args: --backend cpu, sku: cpu, labels: persistent-cache}
    uses: OWNER/iree-ci/.github/workflows/suites.yml@COMMIT
    permissions: {contents: read, actions: read, pull-requests: write, checks: write}
    with:
      name: ${{ matrix.suite }}-${{ matrix.config || matrix.sku }}
      # A suite that takes a config is in iree-test-suites. The others are in IREE's own tree.
      suites: ${{ matrix.config && 'iree-test-suites' || 'tests/external/iree-test-suites' }}/${{ matrix.suite }}
      args: >-
        ${{ matrix.args
        || format('--config tests/external/iree-test-suites/{0}/{0}_{1}.json', matrix.suite, matrix.config) }}
      skus: ${{ matrix.sku }}
      runners: ${{ matrix.labels && format('all=Linux,X64,{0}', matrix.labels) || '' }}
      setup: |
        git init -q iree-test-suites && cd iree-test-suites
        git fetch -q --depth 1 https://github.com/iree-org/iree-test-suites 612f93663b32ea86ea442e87be549f1056a5de1c
        git checkout -q FETCH_HEAD
      toolchain: run:${{ github.run_id }}#linux_x86_64_release_packages
      extras: onnx
      fork-environment: fork-gpus
      timeout-minutes: 360
      comment: changes
