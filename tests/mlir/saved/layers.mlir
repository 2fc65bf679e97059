util.global private mutable @calls = dense<0.0> : tensor<4xf32>
func.func @main(%x: tensor<?x4xf32>, %turns: index) -> (tensor<?x4xf32>, tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %w = arith.constant dense<[[0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 2.0, 0.0], [0.0, 0.0, 0.0, 3.0], [-1.0, 0.0, 0.0, 0.0]]> : tensor<4x4xf32>
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %empty = tensor.empty(%rows) : tensor<?x4xf32>
  %y = scf.for %turn = %c0 to %turns step %c1 iter_args(%h = %x) -> tensor<?x4xf32> {
    %bias = linalg.fill ins(%one : f32) outs(%empty : tensor<?x4xf32>) -> tensor<?x4xf32>
    %next = linalg.matmul ins(%h, %w : tensor<?x4xf32>, tensor<4x4xf32>) outs(%bias : tensor<?x4xf32>) -> tensor<?x4xf32>
    scf.yield %next : tensor<?x4xf32>
  }
  %before = util.global.load @calls : tensor<4xf32>
  %after = linalg.reduce ins(%y : tensor<?x4xf32>) outs(%before : tensor<4xf32>) dimensions = [0]
    (%term: f32, %sum: f32) {
      %size = math.absf %term : f32
      %more = arith.addf %size, %sum : f32
      linalg.yield %more : f32
    }
  util.global.store %after, @calls : tensor<4xf32>
  return %y, %after : tensor<?x4xf32>, tensor<4xf32>
}
