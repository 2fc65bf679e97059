# yaml-language-server: $schema=suite.schema.json
name: smoke
description: Needs no download, and shows that the whole path works on this machine.
cases:
  - id: softmax
    source: smoke/softmax.mlir
    # The second row overflows unless the maximum is taken off first.
    inputs: ["2x4xf32=[0 0.6931472 1.0986123 1.3862944][1000 1000 1000 1000]"]
    expect: ["2x4xf32=[0.1 0.2 0.3 0.4][0.25 0.25 0.25 0.25]"]
