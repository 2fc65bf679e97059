name: dispatch
description: Single dispatches, at the sizes and in the fusions where compilers go wrong.
defaults:
  xfail:
    - cases: "*f8E4M3FN*"
      skus: cuda
      stage: compile
      match: unrealized_conversion_cast
      reason: sm_80 has no fp8, and IREE's CUDA backend does not lower conversions from it
    - cases: "*f8E4M3FN*"
      skus: [gfx90a, gfx1100]
      stage: compile
      match: enable-small-float-emulation
      reason: this GPU has no fp8, and IREE emulates it only on request
    - cases: "*_f32t_f32?_*data_tiled"
      skus: [gfx1100, gfx1201]
      stage: compile
      match: explicitly marked illegal
      reason: RDNA has no f32 matrix instruction, and without one IREE leaves the encodings unresolved
    - cases: "attention_*"
      skus: vulkan
      stage: compile
      match: online_attention
      reason: IREE's SPIR-V backend cannot lower attention
# The marker `simulation` picks some of each kind, few and small enough for --simulate.
cases:
  # Plain operations, in each type and layout.
  - id: plain
    markers: [plain, simulation]
    generate: {kind: dispatch, op: matmul, shapes: 128x256x192, dtype: [f32, f16, bf16, fp8, i8], rhs_layout: [t, n]}
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: matmul, shapes: 128x256x192, dtype: [f32, f16], lhs_layout: n}
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: matmul, shapes: 64x96x128, batch: 3, dtype: [f32, f16, i8], data_tiling: [false, true]}
  - id: plain # Whole numbers survive a loss of precision; these do not.
    markers: [plain]
    generate: {kind: dispatch, op: matmul, shapes: 128x64x512, dtype: [f32, f16, bf16], data: real}
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: matmul, m: 128, n: 128, k: [2048, 12288], dtype: f16, accumulator: f16}
    xfail:
      skus: [gfx90a, gfx942, gfx950]
      stage: compile
      match: failed to distribute
      reason: MFMA has no f16 accumulator, and IREE picks an f32 instruction that it cannot then use
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: matmul, shapes: 128x128x256, dtype: [f16, bf16], result: bf16}
  - id: plain
    markers: [plain, simulation]
    generate: {kind: dispatch, op: conv, shapes: 2x16x16x32x64, padding: 1, dtype: [f32, f16, bf16, i8]}
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: conv, shapes: 1x18x18x16x32, layout: [nhwc_fhwc, nchw_fchw], stride: [1, 2]}
    xfail:
      cases: "*nhwc*_s2_*"
      skus: [gfx90a, gfx942, gfx950]
      stage: compile
      match: padding must be non-negative
      reason: IREE pads by -1 when the stride leaves the image's last row unread
  - id: plain
    markers: [plain]
    generate: {kind: dispatch, op: conv, shapes: 1x20x20x16x32, dilation: 2, dtype: f16}
  - id: plain
    markers: [plain, simulation]
    generate: {kind: dispatch, op: attention, shapes: 2x128x256x64, dtype: [f32, f16, bf16, fp8]}

  # SDXL punet's own shapes.
  - id: punet
    markers: [punet]
    generate:
      kind: dispatch
      op: matmul
      shapes: [2048x10240x1280, 2048x1280x5120, 2048x1280x1280, 8192x640x640, 8192x5120x640]
      dtype: i8
      rhs_layout: n
  - id: punet
    markers: [punet]
    generate: {kind: dispatch, op: conv, shapes: 2x32x32x1280x1280, padding: 1, dtype: i8}
  - id: punet
    markers: [punet]
    generate: {kind: dispatch, op: attention, shapes: [40x1024x1024x64, 40x1024x64x64, 20x4096x64x64], dtype: f16, value_layout: n}

  # Sizes one under and one over a tile, in each dimension in turn.
  - id: ragged
    markers: [ragged]
    generate:
      kind: dispatch
      op: matmul
      shapes: [15x17x33, 17x31x15, 33x63x65, 63x129x31, 65x127x129, 129x65x63, 257x255x17]
      dtype: f16
      data_tiling: [false, true]
  - id: ragged
    markers: [ragged, simulation]
    generate: {kind: dispatch, op: matmul, shapes: [31x33x127, 127x257x65], dtype: [f32, i8], rhs_layout: n, data_tiling: [false, true]}
  - id: ragged
    markers: [ragged]
    generate: {kind: dispatch, op: matmul, shapes: [1x129x257, 129x1x257, 65x33x1], data_tiling: [false, true]}
  - id: ragged
    markers: [ragged, simulation]
    generate: {kind: dispatch, op: conv, shapes: [1x15x17x3x33, 2x9x7x17x15], padding: 1, dtype: [f16, i8]}
  - id: ragged
    markers: [ragged]
    generate: {kind: dispatch, op: conv, shapes: 1x17x15x33x31, stride: 2, layout: [nhwc_hwcf, nchw_fchw]}
  - id: ragged
    markers: [ragged]
    generate: {kind: dispatch, op: attention, shapes: [2x63x65x64, 2x65x63x64, 1x128x77x64, 1x1x129x64, 1x64x64x40], dtype: f16}
    xfail:
      cases: attention_1x1x129x64_*
      skus: [cuda, hip]
      stage: compile
      match: failed to distribute
      reason: IREE cannot distribute one query in one batch over a ragged number of keys

  # A contraction, then a pad whose border must be exactly zero. The first two once gave NaNs on
  # gfx942, and only at this size. IREE does not data-tile either.
  - id: pad
    markers: [pad, simulation]
    generate: {kind: dispatch, op: matmul, shapes: 512x36x256, n_shape: [6, 6], epilogue: pad}
  - id: pad
    markers: [pad]
    generate: {kind: dispatch, op: conv, shapes: 1x6x6x256x512, kh: 1, kw: 1, layout: [nchw_fchw, nhwc_hwcf], epilogue: [pad, conv3x3]}
  - id: pad
    markers: [pad]
    generate: {kind: dispatch, op: matmul, shapes: 512x36x256, n_shape: [6, 6], epilogue: pad, data: real}
  - id: pad
    markers: [pad]
    generate: {kind: dispatch, op: matmul, shapes: [62x62x64, 33x65x17], dtype: [f16, i8], epilogue: pad, data_tiling: [false, true]}
  - id: pad
    markers: [pad, simulation]
    generate: {kind: dispatch, op: conv, shapes: 1x9x9x16x33, dtype: [f32, f16], epilogue: [bias, pad]}

  # Producers that turn zero into something else. Tile padding must not pass through them.
  # Data tiling fuses them with the packing; otherwise most join the contraction only if forced.
  - id: fusion
    markers: [fusion, simulation]
    generate:
      kind: dispatch
      op: matmul
      shapes: 33x65x17
      dtype: f16
      force_fusion: true
      fuse: &matmul_fusions
        - {lhs: shift}
        - {lhs: shift, rhs: shift}
        - {rhs: exp}
        - {lhs: exp, rhs: exp}
        - {rhs: dequantize}
        - {lhs: dequantize, rhs: dequantize}
  - id: fusion
    markers: [fusion]
    generate: {kind: dispatch, op: matmul, shapes: 33x65x17, dtype: f16, fuse: *matmul_fusions, data_tiling: true}
  - id: fusion
    markers: [fusion]
    generate: {kind: dispatch, op: matmul, shapes: 63x129x65, dtype: [f32, i8], rhs_layout: n, fuse: {lhs: shift, rhs: shift}, force_fusion: true}
  - id: fusion
    markers: [fusion]
    generate: {kind: dispatch, op: matmul, shapes: 63x129x65, dtype: [f32, i8], rhs_layout: n, fuse: {lhs: shift, rhs: shift}, data_tiling: true}
  - id: fusion # The compiler fuses these of its own accord.
    markers: [fusion]
    generate: {kind: dispatch, op: matmul, shapes: [127x129x63, 128x128x100], dtype: f16, fuse: {lhs: dequantize, rhs: dequantize}}
  - id: fusion
    markers: [fusion]
    generate:
      kind: dispatch
      op: conv
      shapes: 1x11x19x6x33
      dtype: f16
      force_fusion: true
      fuse:
        - {image: shift}
        - {image: shift, filter: shift}
        - {image: exp}
        - {image: exp, filter: exp}
        - {filter: dequantize}
        - {image: dequantize, filter: dequantize}
  - id: fusion
    markers: [fusion]
    generate: {kind: dispatch, op: conv, shapes: 1x9x7x5x17, dtype: f16, fuse: {image: exp, filter: exp}, force_fusion: true}
    xfail:
      skus: hip
      stage: compile
      crash: true
      match: Cannot select
      reason: LLVM's AMDGPU backend cannot select a store of five f16 values to the stack
  - id: fusion # The convolution's own padding comes after the producer, and stays zero.
    markers: [fusion]
    generate: {kind: dispatch, op: conv, shapes: 1x9x7x5x17, padding: 1, dtype: f16, fuse: [{image: shift}, {image: dequantize, filter: dequantize}]}
  - id: fusion
    markers: [fusion]
    generate:
      kind: dispatch
      op: attention
      shapes: 1x33x65x32
      dtype: f16
      force_fusion: true
      fuse:
        - {value: shift}
        - {key: shift, value: shift}
        - {key: exp}
        - {query: exp, key: exp}
        - {value: dequantize}
        - {key: dequantize, value: dequantize}

  # Bias, activations and masks. A mask by index shows a lost tile offset.
  - id: epilogue
    markers: [epilogue, simulation]
    generate: {kind: dispatch, op: matmul, shapes: 65x129x33, dtype: [f16, i8], epilogue: [bias, relu], data_tiling: [false, true]}
  - id: epilogue
    markers: [epilogue]
    generate: {kind: dispatch, op: matmul, shapes: 65x129x33, dtype: f16, result: f16, epilogue: [bias, silu], data: real, data_tiling: [false, true]}
  - id: epilogue
    markers: [epilogue]
    generate: {kind: dispatch, op: matmul, shapes: [256x256x64, 129x127x33], dtype: f16, epilogue: triangle, data_tiling: [false, true]}
  - id: epilogue
    markers: [epilogue]
    generate: {kind: dispatch, op: matmul, shapes: 129x65x31, batch: 2, epilogue: [bias, stripes], data_tiling: [false, true]}
  - id: epilogue
    markers: [epilogue]
    generate: {kind: dispatch, op: conv, shapes: 1x17x15x16x33, padding: 1, layout: [nhwc_hwcf, nchw_fchw], dtype: f16, epilogue: [bias, relu, stripes]}

  # A result joined to other tensors, which shows misplaced parts.
  - id: concat
    markers: [concat]
    generate: {kind: dispatch, op: matmul, shapes: [64x64x64, 33x65x17], dtype: f16, epilogue: [concat_rows, concat_columns], data_tiling: [false, true]}
  - id: concat
    markers: [concat]
    generate: {kind: dispatch, op: matmul, shapes: [1x1x17, 33x65x17], epilogue: concat_self, data_tiling: [false, true]}
  - id: concat
    markers: [concat, simulation]
    generate: {kind: dispatch, op: conv, shapes: 1x9x9x16x31, layout: [nhwc_hwcf, nchw_fchw], epilogue: concat_columns}

  # Attention with masks, which may be ignored, be shifted or give NaN.
  - id: masked
    markers: [masked]
    generate: {kind: dispatch, op: attention, shapes: [2x128x128x64, 1x65x129x64], dtype: f16, mask: [causal, boolean, additive]}
  - id: masked
    markers: [masked, simulation]
    generate: {kind: dispatch, op: attention, shapes: 1x64x64x32, mask: [boolean, additive, empty_row]}
    xfail:
      cases: "*_empty_row"
      stage: compare
      match: 32 of 2,048 elements are wrong; 32 NaNs
      reason: IREE gives NaN for a query whose keys are all masked, where PyTorch gives zeros
