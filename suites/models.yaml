# yaml-language-server: $schema=suite.schema.json
name: models
description: Real models with real weights, imported from ONNX and checked against ONNX Runtime.
cases:
  - id: minilm
    source:
      url: https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9/onnx/model.onnx
      sha256: 759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e
    inputs:
      - {random: 1x32xi64, low: 1000, high: 30000} # token ids
      # The last four tokens are padding, so a mask that is ignored shows.
      - "1x32xi64=1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 0 0 0 0"
      - {random: 1x32xi64, low: 0, high: 1} # token types
    reference: onnxruntime
    tolerance: {atol: 1e-4, rtol: 1e-4}
    verify: dispatches
    benchmark: true
    markers: [onnx]
