// A projection that writes its result with tokens last, as attention wants its values.
func.func @main(%tokens: tensor<2x64x2048xf16>, %weight: tensor<640x2048xf16>) -> tensor<2x640x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x640x64xf32>
  %sums = linalg.generic {
      indexing_maps = [affine_map<(b, n, m, k) -> (b, m, k)>, affine_map<(b, n, m, k) -> (n, k)>,
                       affine_map<(b, n, m, k) -> (b, n, m)>],
      iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%tokens, %weight : tensor<2x64x2048xf16>, tensor<640x2048xf16>)
      outs(%zeros : tensor<2x640x64xf32>) {
  ^bb0(%a: f16, %b: f16, %sum: f32):
    %x = arith.extf %a : f16 to f32
    %y = arith.extf %b : f16 to f32
    %product = arith.mulf %x, %y : f32
    %total = arith.addf %sum, %product : f32
    linalg.yield %total : f32
  } -> tensor<2x640x64xf32>
  return %sums : tensor<2x640x64xf32>
}
