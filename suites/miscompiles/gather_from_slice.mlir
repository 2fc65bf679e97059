// Gathers columns from a slice, whose rows lie further apart than they are long.
func.func @main(%x: tensor<?x4xf32>, %columns: tensor<2xi32>) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %slice = tensor.extract_slice %x[0, 1] [%rows, 2] [1, 1] : tensor<?x4xf32> to tensor<?x2xf32>
  %empty = tensor.empty(%rows) : tensor<?x2xf32>
  %gathered = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%columns : tensor<2xi32>) outs(%empty : tensor<?x2xf32>) {
  ^bb0(%wanted: i32, %out: f32):
    %row = linalg.index 0 : index
    %column = arith.index_cast %wanted : i32 to index
    %element = tensor.extract %slice[%row, %column] : tensor<?x2xf32>
    linalg.yield %element : f32
  } -> tensor<?x2xf32>
  return %gathered : tensor<?x2xf32>
}
