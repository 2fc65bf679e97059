// Written by `iree-ci profile`, which keeps the matchers of other operations.
module @iree_ci_profile attributes {transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint} {
  transform.named_sequence @apply_config(%op: !transform.any_op {transform.readonly},
      %compilation_info: !transform.any_param {transform.readonly}) {
    transform.annotate %op "compilation_info" = %compilation_info : !transform.any_op, !transform.any_param
    transform.yield
  }

  // tile_config_32x32_8x1_simd_vector: verified, and 0.04883 ms on cpu
  transform.named_sequence @match_matmul_64x64x64_f32t_f32t_f32t(%op: !transform.any_op {transform.readonly})
      -> (!transform.any_op, !transform.any_param) {
    transform.iree.match.has_no_lowering_config %op : !transform.any_op
    %loops:4 = transform.iree.match.contraction %op,
      lhs_type = f32, rhs_type = f32, output_type = f32, indexing_maps = [
        affine_map<(d0, d1, d2) -> (d0, d2)>,
        affine_map<(d0, d1, d2) -> (d2, d1)>,
        affine_map<(d0, d1, d2) -> (d0, d1)>
      ] : !transform.any_op -> !transform.param<i64>
    %operand0 = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
    transform.iree.match.cast_compatible_type %operand0 = tensor<64x64xf32> : !transform.any_value
    %operand1 = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
    transform.iree.match.cast_compatible_type %operand1 = tensor<64x64xf32> : !transform.any_value
    %operand2 = transform.get_operand %op[2] : (!transform.any_op) -> !transform.any_value
    transform.iree.match.cast_compatible_type %operand2 = tensor<64x64xf32> : !transform.any_value
    %config = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = #iree_cpu.lowering_config<distribution = [32, 32, 0], vector_common_parallel = [8, 16, 0], vector_reduction = [0, 0, 8]>,
      translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>
    > -> !transform.any_param
    transform.yield %op, %config : !transform.any_op, !transform.any_param
  }

  transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.consumed}) -> !transform.any_op
      attributes {iree_codegen.tuning_spec_entrypoint} {
    %tuned = transform.foreach_match in %root
      @match_matmul_64x64x64_f32t_f32t_f32t -> @apply_config
      : (!transform.any_op) -> !transform.any_op
    transform.yield %tuned : !transform.any_op
  }
}
