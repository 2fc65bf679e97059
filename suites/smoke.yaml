# yaml-language-server: $schema=suite.schema.json
name: smoke
description: Needs no download, and shows that the whole path works on this machine.
cases:
  - id: softmax
    source: smoke/softmax.mlir
    # The second row overflows unless the maximum is taken off first.
    inputs: ["2x4xf32=[0 0.6931472 1.0986123 1.3862944][1000 1000 1000 1000]"]
    expect: ["2x4xf32=[0.1 0.2 0.3 0.4][0.25 0.25 0.25 0.25]"]

  - id: punet-mini
    generate: {kind: punet}
    markers: [punet]
    xfail: &no-attention
      skus: vulkan
      stage: compile
      match: online_attention
      reason: IREE's SPIR-V backend cannot lower attention
    overrides: # IREE 3.14 gets the group norms wrong on GPUs: see the case miscompiles/group-sum.
      cuda: &plain-reductions
        flags: [--iree-codegen-llvmgpu-use-reduction-vector-distribution=false]
      hip: *plain-reductions

  - id: dispatch
    generate: {kind: dispatch, op: matmul, shapes: 128x256x192, dtype: [f16, i8], rhs_layout: n}
    overrides: # NVIDIA's driver refuses IREE 3.14's cooperative matrices, which are invalid SPIR-V.
      vulkan-ampere: &no-cooperative-matrices
        flags: [--iree-vulkan-target=pascal]
      vulkan-turing: *no-cooperative-matrices
  - id: dispatch # Tile padding must not pass through the producers.
    generate: {kind: dispatch, op: matmul, shapes: 33x65x17, dtype: f16, fuse: {lhs: shift, rhs: shift}}
  - id: dispatch # The border must be exactly zero.
    generate: {kind: dispatch, op: matmul, shapes: 512x36x256, n_shape: [6, 6], epilogue: pad}
  - id: dispatch
    generate: {kind: dispatch, op: conv, shapes: 1x15x17x3x33, padding: 1, dtype: f16}
  - id: dispatch
    generate: {kind: dispatch, op: attention, shapes: 2x128x128x64, dtype: f16, mask: causal}
    xfail: *no-attention
