// %doubled is returned, and also read with a stride. Only the elements that the stride reaches are written.
#each = affine_map<(i) -> (i)>
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  %four = tensor.empty() : tensor<4xf32>
  %doubled = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%four : tensor<4xf32>) {
  ^bb0(%a: f32, %out: f32):
    %sum = arith.addf %a, %a : f32
    linalg.yield %sum : f32
  } -> tensor<4xf32>
  %two = tensor.empty() : tensor<2xf32>
  %ends = linalg.generic {indexing_maps = [affine_map<(i) -> (i * 3)>, #each], iterator_types = ["parallel"]}
      ins(%doubled : tensor<4xf32>) outs(%two : tensor<2xf32>) {
  ^bb0(%a: f32, %out: f32):
    %sum = arith.addf %a, %a : f32
    linalg.yield %sum : f32
  } -> tensor<2xf32>
  return %doubled, %ends : tensor<4xf32>, tensor<2xf32>
}
