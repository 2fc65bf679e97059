# yaml-language-server: $schema=suite.schema.json
name: punet-mini
description: SDXL's int8 UNet at a small size, with seeded weights, checked against NumPy.
cases:
  - id: punet
    generate: {kind: punet}
    markers: [punet]
