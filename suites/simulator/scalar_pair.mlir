// All lanes share a row, so v_pk_mul_f32 takes two of its elements from a pair of scalar registers.
func.func @rows(%x: tensor<?x8xf32>, %w: tensor<8x1xf32>) -> tensor<?x1xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %empty = tensor.empty(%rows) : tensor<?x1xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x1xf32>) -> tensor<?x1xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x1xf32>) outs(%zeros : tensor<?x1xf32>) -> tensor<?x1xf32>
  return %y : tensor<?x1xf32>
}
