// Each turn inserts into %x afresh, so only the last turn's insertion should remain.
func.func @main(%x: tensor<4xf32>, %part: tensor<1xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %last = scf.for %turn = %c0 to %c4 step %c1 iter_args(%unused = %start) -> tensor<4xf32> {
    %changed = tensor.insert_slice %part into %x[%turn] [1] [1] : tensor<1xf32> into tensor<4xf32>
    scf.yield %changed : tensor<4xf32>
  }
  return %last : tensor<4xf32>
}
