// %transposed is returned, and a changed copy of it is padded. The change reaches both.
func.func @main(%x: tensor<2x2x2x2xf32>, %part: tensor<1x2x2x2xf32>)
    -> (tensor<2x2x2x2xf32>, tensor<2x2x2x3xf32>) {
  %empty = tensor.empty() : tensor<2x2x2x2xf32>
  %transposed = linalg.transpose ins(%x : tensor<2x2x2x2xf32>) outs(%empty : tensor<2x2x2x2xf32>)
      permutation = [1, 0, 2, 3]
  %changed = tensor.insert_slice %part into %transposed[0, 0, 0, 0] [1, 2, 2, 2] [1, 1, 1, 1]
      : tensor<1x2x2x2xf32> into tensor<2x2x2x2xf32>
  %border = arith.constant -2.0 : f32
  %padded = tensor.pad %changed low[0, 0, 0, 0] high[0, 0, 0, 1] {
  ^bb0(%i: index, %j: index, %k: index, %l: index):
    tensor.yield %border : f32
  } : tensor<2x2x2x2xf32> to tensor<2x2x2x3xf32>
  return %transposed, %padded : tensor<2x2x2x2xf32>, tensor<2x2x2x3xf32>
}
