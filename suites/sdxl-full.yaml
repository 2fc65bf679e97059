# yaml-language-server: $schema=suite.schema.json
name: sdxl-full
description: All of SDXL in f16 at 960x1024, with seeded weights, checked and timed. Needs PyTorch.
defaults:
  timeout: 3600
  markers: [sdxl]
  skip: {simulated: true, reason: far too large to simulate}
cases:
  - id: text-encoder
    source: {torch: "sdxl/parts.py:full_text_encoder"}
    <<: &part {verify: dispatches, benchmark: {samples: 3}}
  - id: text-encoder-2
    source: {torch: "sdxl/parts.py:full_text_encoder_2"}
    <<: *part
  - id: unet
    source: {torch: "sdxl/parts.py:full_unet"}
    spec: {family: unet_fp16, fallback: [mi308x], required: [gfx942]}
    <<: *part
  - id: scheduler
    source: {torch: "sdxl/parts.py:full_scheduler"}
    <<: *part
  - id: vae-decoder
    source: {torch: "sdxl/parts.py:full_vae_decoder"}
    <<: *part
    verify: results # its dispatches' operands are tens of gigabytes, too slow to check one by one

  # One layer each, as PyTorch exports it. The parts above work around these faults of IREE 3.14.
  - id: faults/group-norm
    source: {torch: "sdxl/parts.py:group_norm"}
    xfail:
      skus: cpu # an H200 adds in a tree, which loses less
      stage: compare
      reason: IREE imports an f16 group norm with its sum in f16, where PyTorch keeps it in f32
  - id: faults/large-group-norm
    source: {torch: "sdxl/parts.py:large_group_norm"}
    xfail:
      stage: compare
      reason: the count of a group's elements is infinite in f16, so the mean is 0 or NaN
  - id: faults/shortcut
    source: {torch: "sdxl/parts.py:shortcut"}
    xfail:
      skus: cuda
      stage: compare
      reason: a 1x1 convolution becomes a matmul as in miscompiles/transposed-result
