// The first step of a group norm: the sum over pixels and over each group's 20 channels.
func.func @main(%image: tensor<2x64x8x20xf16>) -> tensor<2x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x8xf32>
  %sums = linalg.generic {
      indexing_maps = [affine_map<(b, g, p, c) -> (b, p, g, c)>, affine_map<(b, g, p, c) -> (b, g)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%image : tensor<2x64x8x20xf16>) outs(%zeros : tensor<2x8xf32>) {
  ^bb0(%value: f16, %sum: f32):
    %wide = arith.extf %value : f16 to f32
    %total = arith.addf %sum, %wide : f32
    linalg.yield %total : f32
  } -> tensor<2x8xf32>
  return %sums : tensor<2x8xf32>
}
