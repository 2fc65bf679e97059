module attributes {stream.affinity.default = #hal.device.affinity<@__device_0>} {
  util.global private @__device_0 = #hal.device.target<"local", [#hal.executable.target<"vmvx", "vmvx-bytecode-fb", {iree.encoding.resolver = #iree_cpu.vmvx_encoding_resolver<>, ukernels = "none"}>]> : !hal.device loc("layers.mlir":0:0)
  util.global private mutable @calls = dense<0.000000e+00> : tensor<4xf32> loc("layers.mlir":1:1)
  flow.executable private @main_dispatch_0 {
    flow.executable.export public @main_dispatch_0_matmul_Dx4x4_f32 workgroups(%arg0: index loc("layers.mlir":2:1)) -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice(%arg0) loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
      flow.return %x, %y, %z : index, index, index loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
    } loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
    builtin.module {
      func.func @main_dispatch_0_matmul_Dx4x4_f32(%arg0: !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>> loc(callsite("layers.mlir":9:57 at "layers.mlir":2:1)), %arg1: index loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1)), %arg2: !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?x4xf32>> loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))) {
        %cst = arith.constant dense<[[0.000000e+00, 1.000000e+00, 0.000000e+00, 0.000000e+00], [0.000000e+00, 0.000000e+00, 2.000000e+00, 0.000000e+00], [0.000000e+00, 0.000000e+00, 0.000000e+00, 3.000000e+00], [-1.000000e+00, 0.000000e+00, 0.000000e+00, 0.000000e+00]]> : tensor<4x4xf32> loc(callsite("layers.mlir":6:8 at "layers.mlir":2:1))
        %cst_0 = arith.constant 1.000000e+00 : f32 loc(callsite("layers.mlir":5:10 at "layers.mlir":2:1))
        %0 = iree_tensor_ext.dispatch.workload.ordinal %arg1, 0 : index loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
        %1 = flow.dispatch.tie_shape %arg0 : !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>>{%0} loc(callsite("layers.mlir":9:57 at "layers.mlir":2:1))
        %2 = flow.dispatch.tie_shape %arg2 : !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?x4xf32>>{%0} loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
        %3 = iree_tensor_ext.dispatch.tensor.load %1, offsets = [0, 0], sizes = [%0, 4], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>>{%0} -> tensor<?x4xf32> loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
        %4 = tensor.empty(%0) : tensor<?x4xf32> loc(callsite("layers.mlir":8:12 at "layers.mlir":2:1))
        %5 = linalg.fill ins(%cst_0 : f32) outs(%4 : tensor<?x4xf32>) -> tensor<?x4xf32> loc(callsite("layers.mlir":10:13 at "layers.mlir":2:1))
        %6 = linalg.matmul ins(%3, %cst : tensor<?x4xf32>, tensor<4x4xf32>) outs(%5 : tensor<?x4xf32>) -> tensor<?x4xf32> loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
        iree_tensor_ext.dispatch.tensor.store %6, %2, offsets = [0, 0], sizes = [%0, 4], strides = [1, 1] : tensor<?x4xf32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<?x4xf32>>{%0} loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
        return loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
      } loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
    } loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
  } loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
  flow.executable private @main_dispatch_1 {
    flow.executable.export public @main_dispatch_1_reduction_4xD_f32 workgroups(%arg0: index loc(callsite("layers.mlir":9:8 at "layers.mlir":2:1))) -> (index, index, index) {
      %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice(%arg0) loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
      flow.return %x, %y, %z : index, index, index loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
    } loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
    builtin.module {
      func.func @main_dispatch_1_reduction_4xD_f32(%arg0: !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>> loc(callsite("layers.mlir":9:8 at "layers.mlir":2:1)), %arg1: !iree_tensor_ext.dispatch.tensor<readwrite:tensor<4xf32>> loc(callsite("layers.mlir":14:13 at "layers.mlir":2:1)), %arg2: index loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))) {
        %0 = iree_tensor_ext.dispatch.workload.ordinal %arg2, 0 : index loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
        %1 = flow.dispatch.tie_shape %arg0 : !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>>{%0} loc(callsite("layers.mlir":9:8 at "layers.mlir":2:1))
        %2 = iree_tensor_ext.dispatch.tensor.load %1, offsets = [0, 0], sizes = [%0, 4], strides = [1, 1] : !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x4xf32>>{%0} -> tensor<?x4xf32> loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
        %3 = iree_tensor_ext.dispatch.tensor.load %arg1, offsets = [0], sizes = [4], strides = [1] : !iree_tensor_ext.dispatch.tensor<readwrite:tensor<4xf32>> -> tensor<4xf32> loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
        %4 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"]} ins(%2 : tensor<?x4xf32>) outs(%3 : tensor<4xf32>) {
        ^bb0(%in: f32 loc(callsite("layers.mlir":16:6 at "layers.mlir":2:1)), %out: f32 loc(callsite("layers.mlir":16:18 at "layers.mlir":2:1))):
          %5 = math.absf %in : f32 loc(callsite("layers.mlir":17:15 at "layers.mlir":2:1))
          %6 = arith.addf %5, %out : f32 loc(callsite("layers.mlir":18:15 at "layers.mlir":2:1))
          linalg.yield %6 : f32 loc(callsite("layers.mlir":19:7 at "layers.mlir":2:1))
        } -> tensor<4xf32> loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
        iree_tensor_ext.dispatch.tensor.store %4, %arg1, offsets = [0], sizes = [4], strides = [1] : tensor<4xf32> -> !iree_tensor_ext.dispatch.tensor<readwrite:tensor<4xf32>> loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
        return loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
      } loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
    } loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
  } loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
  util.func public @main(%arg0: !hal.buffer_view, %arg1: index) -> (!hal.buffer_view, !hal.buffer_view) attributes {iree.abi.stub, iree.reflection = {iree.abi.declaration = "sync func @main(%input0: tensor<?x4xf32>, %input1: index) -> (%output0: tensor<?x4xf32>, %output1: tensor<4xf32>)"}} {
    %c0 = arith.constant 0 : index loc(unknown)
    %c1 = arith.constant 1 : index loc(callsite("layers.mlir":4:9 at "layers.mlir":2:1))
    %calls = util.global.load @calls : tensor<4xf32> loc(callsite("layers.mlir":14:13 at "layers.mlir":2:1))
    %0 = hal.buffer_view.dim<%arg0 : !hal.buffer_view>[0] : index loc("layers.mlir":2:1)
    %1 = hal.tensor.import %arg0 "input0" : !hal.buffer_view -> tensor<?x4xf32>{%0} loc("layers.mlir":2:1)
    %2 = scf.for %arg2 = %c0 to %arg1 step %c1 iter_args(%arg3 = %1) -> (tensor<?x4xf32>) {
      %6 = flow.dispatch @main_dispatch_0::@main_dispatch_0_matmul_Dx4x4_f32[%0](%arg3, %0) : (tensor<?x4xf32>{%0}, index) -> tensor<?x4xf32>{%0} loc(callsite("layers.mlir":11:13 at "layers.mlir":2:1))
      scf.yield %6 : tensor<?x4xf32> loc(callsite("layers.mlir":12:5 at "layers.mlir":2:1))
    } loc(callsite("layers.mlir":9:8 at "layers.mlir":2:1))
    %3 = flow.dispatch @main_dispatch_1::@main_dispatch_1_reduction_4xD_f32[%0](%2, %calls, %0) : (tensor<?x4xf32>{%0}, tensor<4xf32>, index) -> %calls loc(callsite("layers.mlir":15:12 at "layers.mlir":2:1))
    %4 = hal.tensor.export %2 "output0" : tensor<?x4xf32>{%0} -> !hal.buffer_view loc("layers.mlir":2:1)
    %5 = hal.tensor.export %3 "output1" : tensor<4xf32> -> !hal.buffer_view loc("layers.mlir":2:1)
    util.global.store %3, @calls : tensor<4xf32> loc(callsite("layers.mlir":21:3 at "layers.mlir":2:1))
    util.return %4, %5 : !hal.buffer_view, !hal.buffer_view loc("layers.mlir":2:1)
  } loc("layers.mlir":2:1)
} loc("layers.mlir":0:0)