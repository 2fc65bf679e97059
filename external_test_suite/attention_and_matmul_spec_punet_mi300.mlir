// Tuning spec for SDXL's int8 UNet (punet) on MI300X (gfx942), in the syntax of IREE 3.14.
// The tile figures are those that IREE published for this model. They compile, and every matcher
// is tested to fire, but this file has not been timed or run on an AMD GPU.

module @punet_mi300 attributes {
  transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint} {

// Actions

transform.named_sequence @configure_matmul(
    %op: !transform.any_op {transform.readonly},
    %tiles: !transform.any_param {transform.readonly}) {
  transform.annotate %op "compilation_info" = %tiles : !transform.any_op, !transform.any_param
  transform.yield
}

transform.named_sequence @configure_attention(
    %op: !transform.any_op {transform.readonly},
    %tiles: !transform.any_param {transform.readonly},
    %products: !transform.any_param {transform.readonly}) {
  transform.annotate %op "compilation_info" = %tiles : !transform.any_op, !transform.any_param
  transform.annotate %op "decomposition_config" = %products : !transform.any_op, !transform.any_param
  transform.yield
}

// Attention with head size 64. The compiler may fold the batch and the heads into one axis
// (`folded`), and the values come transposed unless the name says `plain_v`.

transform.named_sequence @attention_f16_config(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_param, !transform.any_param) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %query = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
  %key = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
  %result = transform.get_result %op[0] : (!transform.any_op) -> !transform.any_value
  transform.iree.match.cast_compatible_type %query = tensor<?x?x?x64xf16> : !transform.any_value
  transform.iree.match.dim_is_multiple_of %query[2], 128 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[2], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[3], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 1, 128, 0, 0, 0], reduction = [0, 0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_32x32x16_F16, col_major = true>,
      subgroup_basis = [[1, 1, 4, 1, 1, 1], [0, 1, 2, 4, 5]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16, col_major = true>,
      subgroup_basis = [[1, 1, 4, 1, 1, 1], [0, 1, 2, 3, 5]], promote_operands = [1]}>}
  } -> !transform.any_param
  transform.yield %tiles, %products : !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f16,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, n, t)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_plain_v(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f16,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, n)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @attention_f16_folded_config(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_param, !transform.any_param) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %query = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
  %key = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
  %result = transform.get_result %op[0] : (!transform.any_op) -> !transform.any_value
  transform.iree.match.cast_compatible_type %query = tensor<?x?x64xf16> : !transform.any_value
  transform.iree.match.dim_is_multiple_of %query[1], 128 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[1], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[2], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 128, 0, 0, 0], reduction = [0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_32x32x16_F16, col_major = true>,
      subgroup_basis = [[1, 4, 1, 1, 1], [0, 1, 3, 4]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16, col_major = true>,
      subgroup_basis = [[1, 4, 1, 1, 1], [0, 1, 2, 4]], promote_operands = [1]}>}
  } -> !transform.any_param
  transform.yield %tiles, %products : !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_folded(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f16,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, n, t)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_folded_plain_v(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f16,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, n)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

// Attention that comes from PyTorch has its scale in f32.

transform.named_sequence @match_attention_f16_f32_scale(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, n, t)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_plain_v_f32_scale(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, n)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_folded_f32_scale(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, n, t)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_f16_folded_plain_v_f32_scale(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f16, key_type = f16, value_type = f16, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, n)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_f16_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @attention_fp8_config(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_param, !transform.any_param) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %query = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
  %key = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
  %result = transform.get_result %op[0] : (!transform.any_op) -> !transform.any_value
  transform.iree.match.cast_compatible_type %query = tensor<?x?x?x64xf8E4M3FNUZ> : !transform.any_value
  transform.iree.match.dim_is_multiple_of %query[2], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[2], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[3], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 1, 64, 0, 0, 0], reduction = [0, 0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x32_F8E4M3FNUZ, col_major = true>,
      subgroup_basis = [[1, 1, 4, 1, 1, 1], [0, 1, 2, 4, 5]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_16x16x32_F8E4M3FNUZ, col_major = true>,
      subgroup_basis = [[1, 1, 4, 1, 1, 1], [0, 1, 2, 3, 5]], promote_operands = [1]}>}
  } -> !transform.any_param
  transform.yield %tiles, %products : !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_fp8(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f8E4M3FNUZ, key_type = f8E4M3FNUZ, value_type = f8E4M3FNUZ, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, n, t)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_fp8_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_fp8_plain_v(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f8E4M3FNUZ, key_type = f8E4M3FNUZ, value_type = f8E4M3FNUZ, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, h, m, n, d, t) -> (b, h, m, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, d)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, t, n)>,
      affine_map<(b, h, m, n, d, t) -> ()>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m, n)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>,
      affine_map<(b, h, m, n, d, t) -> (b, h, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_fp8_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @attention_fp8_folded_config(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_param, !transform.any_param) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %query = transform.get_operand %op[0] : (!transform.any_op) -> !transform.any_value
  %key = transform.get_operand %op[1] : (!transform.any_op) -> !transform.any_value
  %result = transform.get_result %op[0] : (!transform.any_op) -> !transform.any_value
  transform.iree.match.cast_compatible_type %query = tensor<?x?x64xf8E4M3FNUZ> : !transform.any_value
  transform.iree.match.dim_is_multiple_of %query[1], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[1], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[2], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 64, 0, 0, 0], reduction = [0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x32_F8E4M3FNUZ, col_major = true>,
      subgroup_basis = [[1, 4, 1, 1, 1], [0, 1, 3, 4]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_16x16x32_F8E4M3FNUZ, col_major = true>,
      subgroup_basis = [[1, 4, 1, 1, 1], [0, 1, 2, 4]], promote_operands = [1]}>}
  } -> !transform.any_param
  transform.yield %tiles, %products : !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_fp8_folded(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f8E4M3FNUZ, key_type = f8E4M3FNUZ, value_type = f8E4M3FNUZ, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, n, t)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_fp8_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

transform.named_sequence @match_attention_fp8_folded_plain_v(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param, !transform.any_param) {
  %sizes:5 = transform.iree.match.online_attention %op,
    query_type = f8E4M3FNUZ, key_type = f8E4M3FNUZ, value_type = f8E4M3FNUZ, scale_type = f32,
    output_type = f32, max_type = f32, sum_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, d, t) -> (b, m, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, d)>,
      affine_map<(b, m, n, d, t) -> (b, t, n)>,
      affine_map<(b, m, n, d, t) -> ()>,
      affine_map<(b, m, n, d, t) -> (b, m, n)>,
      affine_map<(b, m, n, d, t) -> (b, m)>,
      affine_map<(b, m, n, d, t) -> (b, m)>]
    : !transform.any_op -> !transform.param<i64>
  %tiles, %products = transform.include @attention_fp8_folded_config failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.any_param, !transform.any_param)
  transform.yield %op, %tiles, %products : !transform.any_op, !transform.any_param, !transform.any_param
}

// Matmuls whose right operand is transposed, named MxNxK. Each also has a form in which the left
// operand keeps its batch axis, named BxMxNxK.

transform.named_sequence @mmt_sizes(%op: !transform.any_op {transform.readonly})
    -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %batch, %m, %n, %k = transform.iree.match.contraction %op,
    lhs_type = i8, rhs_type = i8, output_type = i32,
    indexing_maps = [
      affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (n, k)>,
      affine_map<(m, n, k) -> (m, n)>]
    : !transform.any_op -> !transform.param<i64>
  transform.yield %m, %n, %k : !transform.param<i64>, !transform.param<i64>, !transform.param<i64>
}

transform.named_sequence @batched_mmt_sizes(%op: !transform.any_op {transform.readonly})
    -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %batch, %m, %n, %k = transform.iree.match.contraction %op,
    lhs_type = i8, rhs_type = i8, output_type = i32,
    indexing_maps = [
      affine_map<(b, m, n, k) -> (b, m, k)>,
      affine_map<(b, m, n, k) -> (n, k)>,
      affine_map<(b, m, n, k) -> (b, m, n)>]
    : !transform.any_op -> !transform.param<i64>
  transform.yield %m, %n, %k : !transform.param<i64>, !transform.param<i64>, !transform.param<i64>
}

transform.named_sequence @match_mmt_i8_2048x10240x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2048] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [10240] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [128, 320, 0], reduction = [0, 0, 128],
      subgroup_basis = [[4, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2x1024x10240x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 1024] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [10240] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 128, 320, 0], reduction = [0, 0, 0, 128],
      subgroup_basis = [[1, 4, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2048x1280x5120(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2048] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [5120] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [128, 80, 0], reduction = [0, 0, 256],
      subgroup_basis = [[4, 1, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2x1024x1280x5120(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 1024] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [5120] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 128, 80, 0], reduction = [0, 0, 0, 256],
      subgroup_basis = [[1, 4, 1, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2048x1280x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2048] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [64, 160, 0], reduction = [0, 0, 128],
      subgroup_basis = [[2, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2, reorder_workgroups_strategy = <Transpose>>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2x1024x1280x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 1024] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 64, 160, 0], reduction = [0, 0, 0, 128],
      subgroup_basis = [[1, 2, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2, reorder_workgroups_strategy = <Transpose>>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_8192x640x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [8192] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [256, 64, 0], reduction = [0, 0, 64],
      subgroup_basis = [[8, 1, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2x4096x640x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 4096] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 256, 64, 0], reduction = [0, 0, 0, 64],
      subgroup_basis = [[1, 8, 1, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_8192x5120x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [8192] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [5120] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_32x32x16_I8>, promote_operands = [0, 1],
      workgroup = [256, 128, 0], reduction = [0, 0, 64],
      subgroup_basis = [[2, 4, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_i8_2x4096x5120x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 4096] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [5120] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_32x32x16_I8>, promote_operands = [0, 1],
      workgroup = [1, 256, 128, 0], reduction = [0, 0, 0, 64],
      subgroup_basis = [[1, 2, 4, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

// Projections of queries, keys and values, whose result has the heads apart: batch, head, token,
// channel, or with the last two transposed.

transform.named_sequence @heads_sizes(%op: !transform.any_op {transform.readonly})
    -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %batch, %m, %n, %k = transform.iree.match.contraction %op,
    lhs_type = i8, rhs_type = i8, output_type = i32,
    indexing_maps = [
      affine_map<(b, h, t, c, k) -> (b, t, k)>,
      affine_map<(b, h, t, c, k) -> (h, c, k)>,
      affine_map<(b, h, t, c, k) -> (b, h, t, c)>]
    : !transform.any_op -> !transform.param<i64>
  transform.yield %m, %n, %k : !transform.param<i64>, !transform.param<i64>, !transform.param<i64>
}

transform.named_sequence @transposed_heads_sizes(%op: !transform.any_op {transform.readonly})
    -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %batch, %m, %n, %k = transform.iree.match.contraction %op,
    lhs_type = i8, rhs_type = i8, output_type = i32,
    indexing_maps = [
      affine_map<(b, h, c, t, k) -> (b, t, k)>,
      affine_map<(b, h, c, t, k) -> (h, c, k)>,
      affine_map<(b, h, c, t, k) -> (b, h, c, t)>]
    : !transform.any_op -> !transform.param<i64>
  transform.yield %m, %n, %k : !transform.param<i64>, !transform.param<i64>, !transform.param<i64>
}

transform.named_sequence @match_matmul_like_i8_20x1024x64x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @heads_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [-1, 1024] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [20, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 1, 64, 160, 0], reduction = [0, 0, 0, 0, 128],
      subgroup_basis = [[1, 1, 2, 2, 1], [0, 1, 2, 3, 4]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2, reorder_workgroups_strategy = <Transpose>>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_matmul_like_i8_20x64x1024x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @transposed_heads_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [-1, 1024] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [20, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 1, 160, 64, 0], reduction = [0, 0, 0, 0, 128],
      subgroup_basis = [[1, 1, 2, 2, 1], [0, 1, 2, 3, 4]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2, reorder_workgroups_strategy = <Transpose>>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_matmul_like_i8_20x64x64x2048(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @heads_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [-1, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [20, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2048] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 1, 32, 320, 0], reduction = [0, 0, 0, 0, 128],
      subgroup_basis = [[1, 1, 2, 1, 1], [0, 1, 2, 3, 4]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_matmul_like_i8_20x64x64x2048_transposed(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @transposed_heads_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [-1, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [20, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2048] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 1, 320, 32, 0], reduction = [0, 0, 0, 0, 128],
      subgroup_basis = [[1, 1, 2, 1, 1], [0, 1, 2, 3, 4]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_matmul_like_i8_10x4096x64x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @heads_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [-1, 4096] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [10, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_I32_16x16x32_I8>, promote_operands = [0, 1],
      workgroup = [1, 1, 256, 64, 0], reduction = [0, 0, 0, 0, 64],
      subgroup_basis = [[1, 1, 8, 1, 1], [0, 1, 2, 3, 4]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @__kernel_config(%variant: !transform.any_op {transform.consumed})
    -> !transform.any_op attributes {iree_codegen.tuning_spec_entrypoint} {
  %configured = transform.foreach_match in %variant
    @match_attention_f16 -> @configure_attention,
    @match_attention_f16_plain_v -> @configure_attention,
    @match_attention_f16_folded -> @configure_attention,
    @match_attention_f16_folded_plain_v -> @configure_attention,
    @match_attention_f16_f32_scale -> @configure_attention,
    @match_attention_f16_plain_v_f32_scale -> @configure_attention,
    @match_attention_f16_folded_f32_scale -> @configure_attention,
    @match_attention_f16_folded_plain_v_f32_scale -> @configure_attention,
    @match_attention_fp8 -> @configure_attention,
    @match_attention_fp8_plain_v -> @configure_attention,
    @match_attention_fp8_folded -> @configure_attention,
    @match_attention_fp8_folded_plain_v -> @configure_attention,
    @match_mmt_i8_2048x10240x1280 -> @configure_matmul,
    @match_mmt_i8_2x1024x10240x1280 -> @configure_matmul,
    @match_mmt_i8_2048x1280x5120 -> @configure_matmul,
    @match_mmt_i8_2x1024x1280x5120 -> @configure_matmul,
    @match_mmt_i8_2048x1280x1280 -> @configure_matmul,
    @match_mmt_i8_2x1024x1280x1280 -> @configure_matmul,
    @match_mmt_i8_8192x640x640 -> @configure_matmul,
    @match_mmt_i8_2x4096x640x640 -> @configure_matmul,
    @match_mmt_i8_8192x5120x640 -> @configure_matmul,
    @match_mmt_i8_2x4096x5120x640 -> @configure_matmul,
    @match_matmul_like_i8_20x1024x64x1280 -> @configure_matmul,
    @match_matmul_like_i8_20x64x1024x1280 -> @configure_matmul,
    @match_matmul_like_i8_20x64x64x2048 -> @configure_matmul,
    @match_matmul_like_i8_20x64x64x2048_transposed -> @configure_matmul,
    @match_matmul_like_i8_10x4096x64x640 -> @configure_matmul
    : (!transform.any_op) -> !transform.any_op
  transform.yield %configured : !transform.any_op
}

}
