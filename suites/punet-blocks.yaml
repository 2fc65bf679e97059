# yaml-language-server: $schema=suite.schema.json
name: punet-blocks
description: The transformer blocks of SDXL's int8 UNet at their real size, checked against NumPy.
defaults:
  spec: {family: punet, fallback: [mi300x], required: [gfx942]}
  markers: [punet]
cases:
  # 10 heads over 4096 tokens
  - id: 640-f16
    generate: &narrow
      kind: punet
      part: transformer
      precision: int8
      widths: [640]
      rows: 64
      columns: 64
      groups: 32
      prompt_width: 2048
  - id: 640-fp8
    generate: {<<: *narrow, attention: fp8}
    markers: [fp8]
  # 20 heads over 1024 tokens
  - id: 1280-f16
    generate: &wide {<<: *narrow, widths: [1280], rows: 32, columns: 32}
  - id: 1280-fp8
    generate: {<<: *wide, attention: fp8}
    markers: [fp8]
