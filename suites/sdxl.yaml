# yaml-language-server: $schema=suite.schema.json
#
# URLs, flags, tolerances and goldens are those that IREE publishes in its `sharktank_models` tests
# and, for the cases marked `newer`, its `torch_models` tests. No file is pinned, and this suite has
# only run against stand-ins: see docs/built-in-suites.md.
#
# The times were published for IREE 3.12, and count only under the conditions that each one names.
name: sdxl
description: The real SDXL models. Downloads many gigabytes.
defaults:
  skus: [cpu, hip]
  timeout: 3600
  markers: [sdxl]
  reference: none # the cases that expect nothing are only timed, on zeros
  skip: {simulated: true, reason: far too large to simulate}
cases:
  - id: clip
    source: &clip https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/model.mlir
    function: encode_prompts
    weights: &clip-weights
      model: &clip-archive https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/real_weights.irpa
    inputs: &clip-inputs
      - "1x64xi64=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_input.0.bin"
      - "1x64xi64=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_input.1.bin"
      - "1x64xi64=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_input.2.bin"
      - "1x64xi64=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_input.3.bin"
    expect: &clip-results
      - "2x64x2048xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_output.0.bin"
      - "2x1280xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-prompt-encoder/inference_output.1.bin"
    tolerance: {atol: 1.0}
    markers: [clip]
    overrides:
      cpu:
        flags: [--iree-opt-level=O1, --iree-opt-data-tiling, --iree-llvmcpu-distribution-size=32]
        # The published time is left out: it says nothing about another processor.
        goldens: {dispatch_count: 2130, module_bytes: 600000}
      hip:
        benchmark: &timed
          flags: [--benchmark_repetitions=10, --benchmark_min_warmup_time=3.0, --device_allocator=caching]
          statistic: mean
        goldens:
          dispatch_count: {value: 792, skus: [mi250, mi300x, mi308x]}
          module_bytes: {value: 460000, skus: [mi250, mi300x, mi308x]}
        flags: &clip-flags
          - --iree-opt-level=O3
          - --iree-opt-const-eval=false
          - --iree-rocm-waves-per-eu=2
          - --iree-llvmgpu-prefetch-num-stages=2
          - --iree-dispatch-creation-enable-fuse-horizontal-contractions=true
          - --iree-execution-model=async-external
          - "--iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline,iree-preprocessing-pad-to-intrinsics{pad-target-type=conv})"

  # IREE takes its times on zeros, so their goldens are on cases that have no result to check.
  - id: clip-time
    skus: [hip]
    source: *clip
    flags: *clip-flags
    function: encode_prompts
    weights: *clip-weights
    inputs: [1x64xi64=0, 1x64xi64=0, 1x64xi64=0, 1x64xi64=0]
    benchmark: *timed
    goldens:
      time_ms:
        - {value: 9.0, factor: 1.3, skus: [mi250], measured_with: &published {iree: "3.12", inputs: zeros}}
        - {value: 7.65, factor: 1.1, skus: [mi300x], measured_with: *published}
        - {value: 7.45, factor: 1.1, skus: [mi308x], measured_with: *published}
    markers: [clip]

  - id: scheduler
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduler/11-26-2024/model.mlir
    compile_only: true
    markers: [scheduler]
    overrides:
      cpu: &cpu
        flags: &cpu-flags [--iree-opt-level=O3, --iree-opt-data-tiling]
      hip:
        flags:
          - --iree-opt-const-eval=false
          - --iree-llvmgpu-prefetch-num-stages=2
          - --iree-execution-model=async-external
          - --iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline,iree-preprocessing-pad-to-intrinsics)

  - id: unet-fp16-960x1024
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/ian/sdxl_960x1024/stable_diffusion_xl_base_1_0_bs1_64_960x1024_fp16_unet.mlir
    function: run_forward
    weights: &unet-weights
      model: &unet-archive https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/real_weights.irpa
    inputs:
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input1.npy"
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input2.npy"
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input3.npy"
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input4.npy"
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input5.npy"
      - "@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/input6.npy"
    expect: ["@https://sharkpublic.blob.core.windows.net/sharkpublic/ian/unet_npys/golden_out.npy"]
    spec: {family: unet_fp16}
    markers: [unet]
    overrides:
      cpu: {<<: *cpu, tolerance: {atol: 0.8}}
      hip:
        tolerance: {atol: 0.705}
        flags: &unet-flags
          - --iree-opt-const-eval=false
          - --iree-opt-level=O3
          - --iree-dispatch-creation-enable-fuse-horizontal-contractions=true
          - --iree-vm-target-truncate-unsupported-floats
          - --iree-llvmgpu-prefetch-num-stages=2
          - --iree-rocm-waves-per-eu=2
          - --iree-execution-model=async-external
          - --iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline,iree-preprocessing-pad-to-intrinsics)

  # The whole denoising loop, which a second module drives.
  - id: unet-fp16
    modules:
      - source: &unet https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/model.mlir
        flags: *cpu-flags
      - source: &loop https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/sdxl_unet_pipeline_bench_f16.mlir
    function: produce_image_latents
    weights: *unet-weights
    inputs:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/inference_input.0.bin"
      - "2x64x2048xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/inference_input.1.bin"
      - "2x1280xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/inference_input.2.bin"
      - "1xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/inference_input.3.bin"
    expect:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-scheduled-unet/inference_output.0.bin"
    tolerance: {atol: 0.8}
    spec: {family: unet_fp16}
    markers: [unet]
    overrides:
      hip:
        tolerance: {atol: 0.705}
        modules:
          - {source: *unet, flags: *unet-flags}
          - {source: *loop, flags: [--verify=false, --iree-opt-const-eval=false]}

  # One step of that loop, on zeros. It is timed, and has no result to compare with.
  - id: unet-fp16-step
    skus: [hip]
    source: *unet
    flags: *unet-flags
    function: run_forward
    weights: *unet-weights
    inputs: [1x4x128x128xf16=0, 2x64x2048xf16=0, 2x1280xf16=0, 2x6xf16=0, 1xf16=0, 1xi64=0]
    spec: {family: unet_fp16}
    benchmark: *timed
    goldens:
      dispatch_count: {value: 1152, skus: [mi250, mi300x, mi308x]}
      module_bytes: [{value: 1300000, skus: [mi250]}, {value: 1400000, skus: [mi300x, mi308x]}]
      time_ms:
        - {value: 206, factor: 1.3, skus: [mi250], measured_with: *published}
        - {value: 59.0, factor: 1.1, skus: [mi300x], measured_with: *published}
        - {value: 64.7, factor: 1.1, skus: [mi308x], measured_with: &unet-tuned {<<: *published, spec: b2c19f682b67d8fa}}
    markers: [unet]

  - &punet
    id: punet-int8-fp16
    skus: [hip]
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/08042025/mlir/stable_diffusion_xl_base_1_0_punet_bs1_64_1024x1024_i8.mlir
    function: main
    flags:
      - --iree-opt-const-eval=false
      - --iree-opt-level=O3
      - --iree-dispatch-creation-enable-fuse-horizontal-contractions=true
      - --iree-vm-target-truncate-unsupported-floats
      - --iree-llvmgpu-prefetch-num-stages=2
      - --iree-rocm-waves-per-eu=2
      - --iree-execution-model=async-external
      - "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-flow-canonicalize), iree-preprocessing-transpose-convolution-pipeline, iree-preprocessing-pad-to-intrinsics)"
    weights:
      model: https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-punet/punet_weights.irpa
    inputs:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input0.bin"
      - "1xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input1.bin"
      - "2x64x2048xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input2.bin"
      - "2x1280xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input3.bin"
      - "2x6xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input4.bin"
      - "1xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_input5.bin"
    expect:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_fp16_out_v2.0.bin"
    tolerance: {atol: 0.2}
    # Untuned, it once gave wrong values on MI300.
    spec: {family: punet, fallback: [mi300x], required: [gfx942]}
    xfail: {skus: [gfx90a], stage: compile, reason: IREE does not compile punet for gfx90a}
    benchmark: *timed
    goldens:
      dispatch_count: {value: 1259, skus: [mi300x, mi308x]}
      module_bytes: {value: 2000000, skus: [mi300x, mi308x]}
    markers: [punet]

  - &punet-time
    <<: *punet
    id: punet-int8-fp16-time
    skus: [gfx942]
    inputs: [1x4x128x128xf16=0, 1xf16=0, 2x64x2048xf16=0, 2x1280xf16=0, 2x6xf16=0, 1xf16=0]
    expect: []
    goldens:
      time_ms:
        - {value: 34.2, factor: 1.1, skus: [mi300x], measured_with: &punet-tuned {<<: *published, spec: aa88a07aadf858ff}}
        - {value: 39.9, factor: 1.1, skus: [mi308x], measured_with: *punet-tuned}

  - <<: *punet
    id: punet-int8-fp8
    skus: [gfx942, gfx90a] # only gfx942 has f8E4M3FNUZ; gfx90a keeps its expected failure
    source: &punet-fp8 https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/08122025_transpose_manual/mlir/punet_fp8.mlir
    weights: &punet-fp8-weights
      model: https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-punet/punet_fp8_weights.irpa
    expect:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sdxl/03142025/IO/punet_output_v2.bin"
    goldens:
      dispatch_count: {value: 1399, skus: [mi300x, mi308x]}
      module_bytes: {value: 2200000, skus: [mi300x, mi308x]}
    markers: [punet, fp8]

  - <<: *punet-time
    id: punet-int8-fp8-time
    source: *punet-fp8
    weights: *punet-fp8-weights
    goldens:
      time_ms:
        - {value: 34.2, factor: 1.1, skus: [mi300x], measured_with: *punet-tuned}
        - {value: 40.9, factor: 1.1, skus: [mi308x], measured_with: *punet-tuned}
    markers: [punet, fp8]

  - id: vae
    source: &vae https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-vae-decode/model.mlir
    function: main
    weights:
      model: &vae-archive https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-vae-decode/real_weights.irpa
    inputs:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-vae-decode/inference_input.0.bin"
    expect:
      - "1x3x1024x1024xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/sai/sdxl-vae-decode/inference_output.0.bin"
    markers: [vae]
    overrides:
      cpu: {<<: *cpu, tolerance: {atol: 0.02}}
      hip:
        tolerance: {atol: 0.4}
        flags: &vae-flags
          - --iree-opt-level=O3
          - --iree-opt-const-eval=false
          - --iree-llvmgpu-prefetch-num-stages=2
          - --iree-rocm-waves-per-eu=2
          - --iree-execution-model=async-external
          - --iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline,iree-preprocessing-pad-to-intrinsics)
        benchmark: *timed
        goldens:
          dispatch_count: {value: 172, skus: [mi250, mi300x, mi308x]}
          module_bytes: [{value: 370000, skus: [mi250, mi308x]}, {value: 371000, skus: [mi300x]}]

  - id: vae-time
    skus: [hip]
    source: *vae
    flags: *vae-flags
    function: main
    weights: {model: *vae-archive}
    inputs: [1x4x128x128xf16=0]
    benchmark: *timed
    goldens:
      time_ms:
        - {value: 260.0, factor: 1.3, skus: [mi250], measured_with: *published}
        - {value: 59.6, factor: 1.1, skus: [mi300x], measured_with: *published}
        - {value: 66.0, factor: 1.1, skus: [mi308x], measured_with: *published}
    markers: [vae]

  # From tokens to an image, on zeros. It is timed, and has no result to compare with.
  - id: pipeline
    skus: [hip]
    modules:
      - {source: *clip, flags: *clip-flags}
      - {source: *unet, flags: *unet-flags, spec: {family: unet_fp16}}
      - {source: *vae, flags: *vae-flags}
      - source: https://raw.githubusercontent.com/iree-org/iree/b48a5955575cf8924ffc191f3b0804976e5738b9/tests/external/iree-test-suites/test_suite_files/sdxl_pipeline_bench_f16.mlir
        flags: [--iree-rocm-waves-per-eu=2, --iree-opt-outer-dim-concat=true, --iree-llvmgpu-prefetch-num-stages=2]
    function: tokens_to_image
    weights:
      model: [*clip-archive, *unet-archive, *vae-archive]
    inputs: [1x4x128x128xf16=0, 1xf16=0, 1x64xi64=0, 1x64xi64=0, 1x64xi64=0, 1x64xi64=0]
    benchmark: *timed
    goldens:
      time_ms:
        - {value: 900.0, factor: 1.3, skus: [mi250], measured_with: *published}
        - {value: 241.2, factor: 1.1, skus: [mi300x], measured_with: *published}
        - {value: 270.2, factor: 1.1, skus: [mi308x], measured_with: *unet-tuned}
    markers: [pipeline]

  - id: newer/clip
    skus: [gfx942]
    source: *clip
    function: encode_prompts
    flags:
      - --iree-opt-level=O3
      - --iree-dispatch-creation-enable-fuse-horizontal-contractions=true
      - --iree-llvmgpu-prefetch-num-stages=2
      - --iree-execution-model=async-external
      - "--iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline,iree-preprocessing-pad-to-intrinsics{pad-target-type=conv})"
    weights: *clip-weights
    inputs: *clip-inputs
    expect: *clip-results
    tolerance: {atol: 1.0}
    benchmark: &timed-by-least {<<: *timed, statistic: min}
    goldens: {dispatch_count: 790, module_bytes: 470000, time_ms: {value: 7.3, factor: 1.1, skus: [mi325x], measured_with: &newer {iree: "3.12"}}}
    markers: [clip, newer]

  # IREE took these goldens with no spec but the one built into the compiler.
  - id: newer/punet-int8-fp16
    skus: [gfx942]
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/iree_ci/sdxl/punet/punet_int8mm_f16attn.mlir
    function: main
    flags:
      - --iree-opt-level=O3
      - --iree-execution-model=async-external
      - "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-global-opt-raise-special-ops, iree-flow-canonicalize), iree-preprocessing-transpose-convolution-pipeline, iree-preprocessing-pad-to-intrinsics{pad-target-type=conv})"
    run_flags: &streams [--hip_use_streams=true, --hip_allow_inline_execution=true]
    weights: &newer-punet-weights
      model: https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_int8.irpa
    inputs:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input0.bin"
      - "1xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input1.bin"
      - "2x64x2048xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input2.bin"
      - "2x1280xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input3.bin"
      - "2x6xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input4.bin"
      - "1xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_input5.bin"
    expect:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet/punet_output_v2.bin"
    tolerance: {atol: 0.2}
    benchmark: *timed-by-least
    goldens: {dispatch_count: 1463, module_bytes: 2000000, time_ms: {value: 42.0, factor: 1.1, skus: [mi325x], measured_with: *newer}}
    markers: [punet, newer]

  # IREE's second export of punet. It too is only timed.
  - id: newer/punet-int8-fp16-v2
    skus: [gfx942]
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/punet_v2/punet_int8mm_f16attn.mlir
    function: run_forward
    flags:
      - --iree-opt-level=O3
      - --iree-execution-model=async-external
      - --iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline)
    run_flags: *streams
    weights: *newer-punet-weights
    inputs: [1x4x128x128xf16=0, 2x64x2048xf16=0, 2x1280xf16=0, 2x6xf16=0, 1xf16=0, 1xsi64=0, 100xf32=0, 100xf32=0]
    benchmark: *timed-by-least
    goldens: {dispatch_count: 1512, module_bytes: 2000000, time_ms: {value: 40.23, factor: 1.1, skus: [mi325x], measured_with: *newer}}
    markers: [punet, newer]

  - id: newer/vae
    skus: [gfx942]
    source: https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/vae_decode/model.mlir
    function: main
    flags: *vae-flags
    weights:
      model: https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/vae_decode/real_weights.irpa
    inputs:
      - "1x4x128x128xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/vae_decode/inference_input.0.bin"
    expect:
      - "1x3x1024x1024xf16=@https://sharkpublic.blob.core.windows.net/sharkpublic/iree-test-suites/torch-models/sdxl/vae_decode/inference_output.0.bin"
    tolerance: {atol: 0.4}
    benchmark: *timed-by-least
    goldens: {time_ms: {value: 61.73, factor: 1.1, skus: [mi325x], measured_with: *newer}}
    markers: [vae, newer]
