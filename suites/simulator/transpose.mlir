// Its workgroup has two dimensions, so each thread needs its y id as well as its x id.
func.func @main(%x: tensor<64x64xi32>) -> tensor<64x64xi32> {
  %empty = tensor.empty() : tensor<64x64xi32>
  %y = linalg.transpose ins(%x : tensor<64x64xi32>) outs(%empty : tensor<64x64xi32>) permutation = [1, 0]
  return %y : tensor<64x64xi32>
}
