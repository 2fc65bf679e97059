# yaml-language-server: $schema=suite.schema.json
name: punet-full
description: SDXL's int8 UNet at its real size, with seeded weights, verified dispatch by dispatch.
defaults:
  spec: {family: punet, fallback: [mi300x], required: [gfx942]}
  verify: dispatches
  reference: none # in int8, rounding alone decorrelates the whole model's result
  benchmark: {samples: 3}
  timeout: 3600
  markers: [punet]
  overrides: # IREE 3.14 gets some group norms wrong on GPUs: see the case miscompiles/group-sum.
    cuda: &plain-reductions
      flags: [--iree-codegen-llvmgpu-use-reduction-vector-distribution=false]
    hip: *plain-reductions
cases:
  - id: f16
    generate: &model
      kind: punet
      precision: int8
      widths: [320, 640, 1280]
      depths: [0, 2, 10]
      resnets: 2
      rows: 128
      columns: 128
      groups: 32
      prompt_width: 2048
      pooled_width: 1280
      time_id_width: 256
      expected: false # NumPy would take hours, and int8 noise would hide a fault in the image
  - id: fp8
    generate: {<<: *model, attention: fp8}
    markers: [fp8]
