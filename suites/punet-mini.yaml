# yaml-language-server: $schema=suite.schema.json
name: punet-mini
description: SDXL's int8 UNet at a small size, with seeded weights, checked against NumPy.
cases:
  - id: punet
    generate: {kind: punet}
    verify: dispatches
    benchmark: true
    markers: [punet]
    overrides: # IREE 3.14 gets the group norms wrong on GPUs: see the case miscompiles/group-sum.
      cuda: &plain-reductions
        flags: [--iree-codegen-llvmgpu-use-reduction-vector-distribution=false]
      hip: *plain-reductions
