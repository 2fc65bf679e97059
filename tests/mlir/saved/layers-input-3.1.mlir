module {
  util.global private mutable @calls = dense<0.000000e+00> : tensor<4xf32> loc("layers.mlir":1:1)
  util.func public @main(%arg0: tensor<?x4xf32>, %arg1: index) -> (tensor<?x4xf32>, tensor<4xf32>) {
    %c0 = arith.constant 0 : index loc("layers.mlir":3:9)
    %c1 = arith.constant 1 : index loc("layers.mlir":4:9)
    %cst = arith.constant 1.000000e+00 : f32 loc("layers.mlir":5:10)
    %cst_0 = arith.constant dense<[[0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00], [0.000000e+00, 0.000000e+00, 2.000000e+00, 0.000000e+00], [0.000000e+00, 0.000000e+00, 0.000000e+00, 3.000000e+00], [-1.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00]]> : tensor<4x4xf32> loc("layers.mlir":6:8)
    %dim = tensor.dim %arg0, %c0 : tensor<?x4xf32> loc("layers.mlir":7:11)
    %0 = tensor.empty(%dim) : tensor<?x4xf32> loc("layers.mlir":8:12)
    %1 = scf.for %arg2 = %c0 to %arg1 step %c1 iter_args(%arg3 = %arg0) -> (tensor<?x4xf32>) {
      %2 = linalg.fill ins(%cst : f32) outs(%0 : tensor<?x4xf32>) -> tensor<?x4xf32> loc("layers.mlir":10:13)
      %3 = linalg.matmul ins(%arg3, %cst_0 : tensor<?x4xf32>, tensor<4x4xf32>) outs(%2 : tensor<?x4xf32>) -> tensor<?x4xf32> loc("layers.mlir":11:13)
      scf.yield %3 : tensor<?x4xf32> loc("layers.mlir":12:5)
    } loc("layers.mlir":9:8)
    %calls = util.global.load @calls : tensor<4xf32> loc("layers.mlir":14:13)
    %reduced = linalg.reduce ins(%1 : tensor<?x4xf32>) outs(%calls : tensor<4xf32>) dimensions = [0] 
      (%in: f32 loc("layers.mlir":16:6), %init: f32 loc("layers.mlir":16:18)) {
        %2 = math.absf %in : f32 loc("layers.mlir":17:15)
        %3 = arith.addf %2, %init : f32 loc("layers.mlir":18:15)
        linalg.yield %3 : f32 loc("layers.mlir":19:7)
      } loc("layers.mlir":15:12)
    util.global.store %reduced, @calls : tensor<4xf32> loc("layers.mlir":21:3)
    util.return %1, %reduced : tensor<?x4xf32>, tensor<4xf32> loc("layers.mlir":22:3)
  } loc("layers.mlir":2:1)
} loc("layers.mlir":0:0)