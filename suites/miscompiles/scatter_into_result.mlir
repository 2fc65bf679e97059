// %squares is returned, and is also the start of a scatter, which overwrites it: beside a
// constant result, IREE copies it only after the scatter.
func.func @main(%x: tensor<2x2xf32>, %updates: tensor<1x2xf32>, %at: tensor<1x1xi32>)
    -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>) {
  %squares = arith.mulf %x, %x : tensor<2x2xf32>
  %scattered = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
      ins(%updates, %at : tensor<1x2xf32>, tensor<1x1xi32>) outs(%squares : tensor<2x2xf32>) {
  ^bb0(%new: f32, %old: f32):
    %sum = arith.addf %new, %old : f32
    iree_linalg_ext.yield %sum : f32
  } -> tensor<2x2xf32>
  %constant = arith.constant dense<[5.0, 6.0]> : tensor<2xf32>
  return %squares, %constant, %scattered : tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>
}
