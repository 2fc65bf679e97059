# yaml-language-server: $schema=suite.schema.json
name: miscompiles
description: Kernels to which IREE 3.14 gives wrong values on a GPU, cut from the generated models.
cases:
  - id: group-sum
    source: miscompiles/group_sum.mlir
    inputs: ["2x64x8x20xf16=1"]
    expect: ["2x8xf32=1280"]
    xfail:
      skus: [cuda, hip]
      stage: compare
      reason: with one lane in each of five subgroups, IREE stores only the first subgroup's sum

  - id: transposed-result
    source: miscompiles/transposed_result.mlir
    inputs: [{random: 2x64x2048xf16}, {random: 640x2048xf16}]
    xfail:
      skus: cuda
      stage: compare
      reason: IREE swaps two of each lane's four mma.sync results when the result is transposed
