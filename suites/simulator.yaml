# yaml-language-server: $schema=suite.schema.json
name: simulator
description: Known answers, each of which rests on one thing that a simulator can get wrong.
defaults:
  timeout: 180
# Each comes after any other that it may rest on, so that one fault does not look like several.
cases:
  - id: kernel-argument-preload
    source: simulator/fill.mlir
    inputs: ["3xf32=1 2 3"]
    expect: ["8xf32=7 7 1 2 3 7 7 7"]
  - id: lds-and-barriers
    source: simulator/row_sum.mlir
    inputs: [2x4096xf32=1]
    expect: [2xf32=4096]
  - id: two-dimensional-workgroup
    source: simulator/transpose.mlir
    inputs: [64x64xi32=7]
    expect: [64x64xi32=7]
  - id: inline-f16-constant
    source: simulator/constants.mlir
    function: single
    inputs: [1xf16=1]
    expect: [1xf16=5]
  - id: packed-f16-constant
    source: simulator/constants.mlir
    function: packed
    inputs: [4096xf16=1]
    expect: [4096xf16=5]
  - id: packed-f32-scalar-pair
    source: simulator/scalar_pair.mlir
    inputs: ["1x8xf32=1 2 3 4 5 6 7 8", 8x1xf32=1]
    expect: [1x1xf32=36]
  - id: matrix-instructions
    generate: {kind: dispatch, op: matmul, shapes: 64x64x64, dtype: f16}
  - id: buffer-range-checks # Loads past the end of a buffer must give zeros.
    generate: {kind: dispatch, op: matmul, shapes: 33x65x17, dtype: f16}
  - id: halves-of-high-registers # On RDNA 3 it rounds to f16 in a register beyond v127.
    generate: {kind: dispatch, op: attention, shapes: 1x64x128x64, dtype: f16}
