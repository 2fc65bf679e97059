# Changes accepted with `iree-ci accept`. Each lapses once the baseline has it too.
format: 1
accepted:
- id: s/a
  sku: cpu
  metric: dispatch_count
  was: 1
  value: 2
  reason: the bias is no longer fused
