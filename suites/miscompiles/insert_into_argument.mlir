// %x is returned as it is, and also with one element replaced. Both results get the replacement.
func.func @main(%x: tensor<4xf32>, %part: tensor<1xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %changed = tensor.insert_slice %part into %x[2] [1] [1] : tensor<1xf32> into tensor<4xf32>
  return %x, %changed : tensor<4xf32>, tensor<4xf32>
}
