// Tuning spec for SDXL's f16 UNet at 960x1024 on MI308X (gfx942), in the syntax of IREE 3.14.
// The tile figures are those that IREE published for this model. They compile, and every matcher
// is tested to fire, but this file has not been timed or run on an AMD GPU.

module @unet_fp16_mi308 attributes {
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
  transform.iree.match.dim_is_multiple_of %query[2], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[2], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[3], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 1, 64, 0, 0, 0], reduction = [0, 0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_32x32x16_F16, col_major = true>,
      subgroup_basis = [[1, 1, 2, 1, 1, 1], [0, 1, 2, 4, 5]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16, col_major = true>,
      subgroup_basis = [[1, 1, 2, 1, 1, 1], [0, 1, 2, 3, 5]], promote_operands = [1]}>}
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
  transform.iree.match.dim_is_multiple_of %query[1], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %key[1], 64 : !transform.any_value
  transform.iree.match.dim_is_multiple_of %result[2], 64 : !transform.any_value
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      workgroup = [1, 64, 0, 0, 0], reduction = [0, 0, 0, 0, 64], promote_operands = [1, 2]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128] subgroup_size = 64,
      {llvm_func_attrs = {"amdgpu-waves-per-eu" = "2", "denormal-fp-math-f32" = "preserve-sign"}}>
  > -> !transform.any_param
  %products = transform.param.constant {
    qk_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.virtual_mma_layout<VMFMA_F32_32x32x16_F16, col_major = true>,
      subgroup_basis = [[1, 2, 1, 1, 1], [0, 1, 3, 4]], promote_operands = [1]}>},
    pv_attrs = {lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16, col_major = true>,
      subgroup_basis = [[1, 2, 1, 1, 1], [0, 1, 2, 4]], promote_operands = [1]}>}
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

// Matmuls whose right operand is transposed, named MxNxK. Each also has a form in which the left
// operand keeps its batch axis, named BxMxNxK.

transform.named_sequence @mmt_sizes(%op: !transform.any_op {transform.readonly})
    -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>) {
  transform.iree.match.has_no_lowering_config %op : !transform.any_op
  %batch, %m, %n, %k = transform.iree.match.contraction %op,
    lhs_type = f16, rhs_type = f16, output_type = f32,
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
    lhs_type = f16, rhs_type = f16, output_type = f32,
    indexing_maps = [
      affine_map<(b, m, n, k) -> (b, m, k)>,
      affine_map<(b, m, n, k) -> (n, k)>,
      affine_map<(b, m, n, k) -> (b, m, n)>]
    : !transform.any_op -> !transform.param<i64>
  transform.yield %m, %n, %k : !transform.param<i64>, !transform.param<i64>, !transform.param<i64>
}

transform.named_sequence @match_mmt_f16_1920x10240x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [1920] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [10240] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [128, 128, 0], reduction = [0, 0, 32],
      subgroup_basis = [[4, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x960x10240x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 960] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [10240] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [1, 128, 128, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 4, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_1920x1280x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [1920] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [128, 128, 0], reduction = [0, 0, 32],
      subgroup_basis = [[4, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x960x1280x1280(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 960] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [1280] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [1, 128, 128, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 4, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_1920x1280x5120(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [1920] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [5120] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [128, 128, 0], reduction = [0, 0, 32],
      subgroup_basis = [[4, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x960x1280x5120(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 960] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [5120] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [1, 128, 128, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 4, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_7680x5120x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [7680] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [5120] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [128, 256, 0], reduction = [0, 0, 32],
      subgroup_basis = [[2, 4, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x3840x5120x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 3840] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [5120] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [1, 128, 256, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 2, 4, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_128x1280x2048(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [128] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2048] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [64, 16, 0], reduction = [0, 0, 128],
      subgroup_basis = [[2, 1, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x64x1280x2048(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 64] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [1280] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2048] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_16x16x16_F16>, promote_operands = [0, 1],
      workgroup = [1, 64, 16, 0], reduction = [0, 0, 0, 128],
      subgroup_basis = [[1, 2, 1, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [128, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "2"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_7680x640x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [7680] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16>, promote_operands = [0, 1],
      workgroup = [256, 128, 0], reduction = [0, 0, 32],
      subgroup_basis = [[1, 4, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "1"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x3840x640x640(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 3840] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [640] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16>, promote_operands = [0, 1],
      workgroup = [1, 256, 128, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 1, 4, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [256, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "1"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_7680x640x2560(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [7680] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2560] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16>, promote_operands = [0, 1],
      workgroup = [256, 128, 0], reduction = [0, 0, 32],
      subgroup_basis = [[4, 2, 1], [0, 1, 2]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "4"}}>
  > -> !transform.any_param
  transform.yield %op, %tiles : !transform.any_op, !transform.any_param
}

transform.named_sequence @match_mmt_f16_2x3840x640x2560(%op: !transform.any_op {transform.readonly})
    -> (!transform.any_op, !transform.any_param) {
  %m, %n, %k = transform.include @batched_mmt_sizes failures(propagate) (%op)
    : (!transform.any_op) -> (!transform.param<i64>, !transform.param<i64>, !transform.param<i64>)
  transform.iree.match.dims_equal %m, [2, 3840] : !transform.param<i64>
  transform.iree.match.dims_equal %n, [640] : !transform.param<i64>
  transform.iree.match.dims_equal %k, [2560] : !transform.param<i64>
  %tiles = transform.param.constant #iree_codegen.compilation_info<
    lowering_config = #iree_gpu.lowering_config<{
      mma_kind = #iree_gpu.mma_layout<MFMA_F32_32x32x8_F16>, promote_operands = [0, 1],
      workgroup = [1, 256, 128, 0], reduction = [0, 0, 0, 32],
      subgroup_basis = [[1, 4, 2, 1], [0, 1, 2, 3]]}>,
    translation_info = #iree_codegen.translation_info<
      pipeline = #iree_gpu.pipeline<VectorDistribute> workgroup_size = [512, 1, 1] subgroup_size = 64,
      {gpu_pipeline_options = #iree_gpu.pipeline_options<prefetch_num_stages = 2>,
       llvm_func_attrs = {"amdgpu-waves-per-eu" = "4"}}>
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
    @match_mmt_f16_1920x10240x1280 -> @configure_matmul,
    @match_mmt_f16_2x960x10240x1280 -> @configure_matmul,
    @match_mmt_f16_1920x1280x1280 -> @configure_matmul,
    @match_mmt_f16_2x960x1280x1280 -> @configure_matmul,
    @match_mmt_f16_1920x1280x5120 -> @configure_matmul,
    @match_mmt_f16_2x960x1280x5120 -> @configure_matmul,
    @match_mmt_f16_7680x5120x640 -> @configure_matmul,
    @match_mmt_f16_2x3840x5120x640 -> @configure_matmul,
    @match_mmt_f16_128x1280x2048 -> @configure_matmul,
    @match_mmt_f16_2x64x1280x2048 -> @configure_matmul,
    @match_mmt_f16_7680x640x640 -> @configure_matmul,
    @match_mmt_f16_2x3840x640x640 -> @configure_matmul,
    @match_mmt_f16_7680x640x2560 -> @configure_matmul,
    @match_mmt_f16_2x3840x640x2560 -> @configure_matmul
    : (!transform.any_op) -> !transform.any_op
  transform.yield %configured : !transform.any_op
}

}
