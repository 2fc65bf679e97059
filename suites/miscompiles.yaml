# yaml-language-server: $schema=suite.schema.json
name: miscompiles
description: Small programs to which IREE 3.14 gives wrong values.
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

  # `iree-ci fuzz` found the rest. Their expected values were worked out by hand.
  - id: strided-second-use
    source: miscompiles/strided_second_use.mlir
    inputs: ["4xf32=1 2 3 4"]
    expect: ["4xf32=2 4 6 8", "2xf32=4 16"]
    xfail:
      stage: compare
      reason: FuseMultiUseElementwiseProducerPass fuses a returned value into a loop that skips elements

  - id: insert-in-loop
    source: miscompiles/insert_in_loop.mlir
    inputs: ["4xf32=1 2 3 4", 1xf32=9, 4xf32=0]
    expect: ["4xf32=1 2 3 9"]
    xfail:
      stage: compare
      reason: IREE updates a value from outside the loop in place, so each turn sees the earlier ones

  - id: scatter-into-result
    source: miscompiles/scatter_into_result.mlir
    inputs: ["2x2xf32=1 2 3 4", 1x2xf32=100, 1x1xi32=1]
    expect: ["2x2xf32=1 4 9 16", "2xf32=5 6", "2x2xf32=1 4 109 116"]
    xfail:
      stage: compare
      reason: IREE copies a returned value only after a scatter has overwritten it

  - id: insert-into-argument
    source: miscompiles/insert_into_argument.mlir
    inputs: ["4xf32=1 2 3 4", 1xf32=9]
    expect: ["4xf32=1 2 3 4", "4xf32=1 2 9 4"]
    xfail:
      stage: compare
      reason: IREE inserts in place into an argument that is also returned

  - id: insert-then-pad
    source: miscompiles/insert_then_pad.mlir
    inputs: [2x2x2x2xf32=1, 1x2x2x2xf32=9]
    expect: [2x2x2x2xf32=1, "2x2x2x3xf32=9 9 -2 9 9 -2 9 9 -2 9 9 -2 1 1 -2 1 1 -2 1 1 -2 1 1 -2"]
    xfail:
      stage: compare
      reason: IREE copies a returned value only after an insertion has overwritten it

  - id: gather-from-slice
    source: miscompiles/gather_from_slice.mlir
    inputs: ["3x4xf32=0 1 2 3 4 5 6 7 8 9 10 11", "2xi32=1 0"]
    expect: ["3x2xf32=2 1 6 5 10 9"]
    xfail:
      skus: [cuda, hip]
      stage: compare
      reason: IREE steps from row to row by the slice's width, and not by that of its source
