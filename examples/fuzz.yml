# Fuzzes IREE's nightly in four shards. Only a cause that iree-ci-known.yaml lacks is red.
# To silence one, download its artifact, run `iree-ci accept FOLDER`, and commit that file.
name: Fuzz
on:
  schedule:
    - cron: "47 11 * * *" # IREE cuts its nightly at 05:00 UTC
  workflow_dispatch:
permissions:
  contents: read
jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/iree-ci/.github/actions/iree-ci@COMMIT
        with:
          install-only: true
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          touch iree-ci-known.yaml
          exec iree-ci fuzz --seed "$(date -u +%Y%m%d)" --shard "$SHARD" --budget 1800 \
            --sku cpu --toolchain nightly --known iree-ci-known.yaml
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: iree-ci-fuzz-${{ matrix.shard }}
          path: iree-ci-fuzz
