format: 1
name: sample
defaults:
  source: double.mlir
  flags: [--iree-llvmcpu-target-cpu=generic]
  markers: [kept]
cases:
  - id: right
    inputs: ["4xf32=1 2 3 4"]
    expect: ["4xf32=2 4 6 8"]
    goldens: {dispatch_count: {value: 1, skus: [cpu]}}
    benchmark: {samples: 2}
  - id: wrong
    inputs: [{random: 4xf32, seed: 1, low: 1, high: 2}]
    expect: ["4xf32=0"]
    tolerance: {atol: 1e-3, rtol: 1e-3}
    xfail: {skus: [gfx90a], stage: compile, reason: an example}
    overrides: {mi300: {spec: {family: punet, fallback: [mi308x], required: [gfx942]}}}
  - id: remote
    source: https://example.invalid/model.mlir
    weights: {model: {url: "https://example.invalid/weights.irpa"}}
    skip: {reason: an example}
