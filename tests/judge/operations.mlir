func.func @sort(%keys: tensor<3x37xf32>, %payload: tensor<3x37xf32>) -> tensor<3x37xf32> {
  %e = tensor.empty() : tensor<3x37xf32>
  %f = tensor.empty() : tensor<3x37xf32>
  %r:2 = iree_linalg_ext.sort dimension(1) ins(%keys, %payload : tensor<3x37xf32>, tensor<3x37xf32>) outs(%e, %f : tensor<3x37xf32>, tensor<3x37xf32>) {
  ^bb0(%a: f32, %b: f32, %x: f32, %y: f32):
    %c = arith.cmpf olt, %a, %b : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<3x37xf32>, tensor<3x37xf32>
  return %r#1 : tensor<3x37xf32>
}
func.func @top_k(%x: tensor<3x37xf32>) -> tensor<3x4xi32> {
  %v = arith.constant dense<0xFF800000> : tensor<3x4xf32>
  %i = arith.constant dense<0> : tensor<3x4xi32>
  %r:2 = iree_linalg_ext.topk dimension(1) ins(%x : tensor<3x37xf32>) outs(%v, %i : tensor<3x4xf32>, tensor<3x4xi32>) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<3x4xf32>, tensor<3x4xi32>
  return %r#1 : tensor<3x4xi32>
}
func.func @scan(%x: tensor<3x37xi32>) -> tensor<3x37xi32> {
  %e = tensor.empty() : tensor<3x37xi32>
  %start = arith.constant dense<5> : tensor<3xi32>
  %r:2 = iree_linalg_ext.scan dimension(1) inclusive(false) ins(%x : tensor<3x37xi32>) outs(%e, %start : tensor<3x37xi32>, tensor<3xi32>) {
  ^bb0(%a: i32, %b: i32):
    %c = arith.addi %a, %b : i32
    iree_linalg_ext.yield %c : i32
  } -> tensor<3x37xi32>, tensor<3xi32>
  return %r#0 : tensor<3x37xi32>
}
func.func @scatter(%rows: tensor<9xi32>, %x: tensor<9x3xf32>) -> tensor<4x3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x3xf32>
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%x, %rows : tensor<9x3xf32>, tensor<9xi32>) outs(%zeros : tensor<4x3xf32>) {
  ^bb0(%new: f32, %old: f32):
    %c = arith.addf %new, %old : f32
    iree_linalg_ext.yield %c : f32
  } -> tensor<4x3xf32>
  return %r : tensor<4x3xf32>
}
func.func @gather(%places: tensor<9x2xi32>, %x: tensor<4x4x3xf32>) -> tensor<9x3xf32> {
  %e = tensor.empty() : tensor<9x3xf32>
  %r = iree_linalg_ext.gather dimension_map = [1, 0] ins(%x, %places : tensor<4x4x3xf32>, tensor<9x2xi32>) outs(%e : tensor<9x3xf32>) -> tensor<9x3xf32>
  return %r : tensor<9x3xf32>
}
func.func @fft(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zeros = arith.constant dense<0.0> : tensor<3x4xf32>
  %a:2 = iree_linalg_ext.fft ins(%c1 : index) outs(%x, %zeros : tensor<3x4xf32>, tensor<3x4xf32>) : tensor<3x4xf32>, tensor<3x4xf32>
  %b:2 = iree_linalg_ext.fft ins(%c2 : index) outs(%a#0, %a#1 : tensor<3x4xf32>, tensor<3x4xf32>) : tensor<3x4xf32>, tensor<3x4xf32>
  return %b#1 : tensor<3x4xf32>
}
func.func @causal_attention(%q: tensor<5x8xf32>, %k: tensor<5x8xf32>, %v: tensor<5x3xf32>) -> tensor<5x3xf32> {
  %scale = arith.constant 0.5 : f32
  %mask = tensor.generate {
  ^bb0(%i: index, %j: index):
    %seen = arith.cmpi ule, %j, %i : index
    tensor.yield %seen : i1
  } : tensor<5x5xi1>
  %e = tensor.empty() : tensor<5x3xf32>
  %r = iree_linalg_ext.attention <indexing_maps = [affine_map<(m, n, d, t) -> (m, d)>, affine_map<(m, n, d, t) -> (t, d)>, affine_map<(m, n, d, t) -> (t, n)>, affine_map<(m, n, d, t) -> ()>, affine_map<(m, n, d, t) -> (m, t)>, affine_map<(m, n, d, t) -> (m, n)>]>
      ins(%q, %k, %v, %scale, %mask : tensor<5x8xf32>, tensor<5x8xf32>, tensor<5x3xf32>, f32, tensor<5x5xi1>) outs(%e : tensor<5x3xf32>) {
  ^bb0(%s: f32):
    iree_linalg_ext.yield %s : f32
  } -> tensor<5x3xf32>
  return %r : tensor<5x3xf32>
}
func.func @last_argmax(%x: tensor<3x37xi32>) -> tensor<3xi32> {
  %start = arith.constant dense<-1> : tensor<3xi32>
  %r:2 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<3x37xi32>) outs(%start, %start : tensor<3xi32>, tensor<3xi32>) {
  ^bb0(%a: i32, %best: i32, %at: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %wins = arith.cmpi sge, %a, %best : i32
    %most = arith.maxsi %a, %best : i32
    %place = arith.select %wins, %here, %at : i32
    linalg.yield %most, %place : i32, i32
  } -> (tensor<3xi32>, tensor<3xi32>)
  return %r#1 : tensor<3xi32>
}
func.func @guarded_read(%places: tensor<9xi32>, %x: tensor<2xf32>) -> tensor<9xf32> {
  %e = tensor.empty() : tensor<9xf32>
  %r = linalg.map ins(%places : tensor<9xi32>) outs(%e : tensor<9xf32>) (%place: i32, %unused: f32) {
    %i = arith.index_cast %place : i32 to index
    %c2 = arith.constant 2 : index
    %inside = arith.cmpi ult, %i, %c2 : index
    %value = scf.if %inside -> f32 {
      %read = tensor.extract %x[%i] : tensor<2xf32>
      scf.yield %read : f32
    } else {
      %other = arith.constant 7.0 : f32
      scf.yield %other : f32
    }
    linalg.yield %value : f32
  }
  return %r : tensor<9xf32>
}
func.func @int4(%x: tensor<4xi32>) -> tensor<4xi32> {
  %small = arith.trunci %x : tensor<4xi32> to tensor<4xi4>
  %added = arith.constant dense<[7, -8, 6, -1]> : tensor<4xi4>
  %sum = arith.addi %small, %added : tensor<4xi4>
  %r = arith.extui %sum : tensor<4xi4> to tensor<4xi32>
  return %r : tensor<4xi32>
}
func.func @fp8(%x: tensor<9xf32>) -> tensor<9xf32> {
  %small = arith.truncf %x : tensor<9xf32> to tensor<9xf8E4M3FN>
  %r = arith.extf %small : tensor<9xf8E4M3FN> to tensor<9xf32>
  return %r : tensor<9xf32>
}
func.func @erf(%x: tensor<99xf32>) -> tensor<99xf32> {
  %r = math.erf %x : tensor<99xf32>
  return %r : tensor<99xf32>
}
func.func @pack(%x: tensor<5x6xf32>) -> tensor<2x3x3x2xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<2x3x3x2xf32>
  %r = linalg.pack %x padding_value(%zero : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2] into %e : tensor<5x6xf32> -> tensor<2x3x3x2xf32>
  return %r : tensor<2x3x3x2xf32>
}
func.func @forall(%x: tensor<4x3xf32>) -> tensor<3x4xf32> {
  %e = tensor.empty() : tensor<3x4xf32>
  %r = scf.forall (%i) in (4) shared_outs(%shared = %e) -> tensor<3x4xf32> {
    %row = tensor.extract_slice %x[%i, 0] [1, 3] [1, 1] : tensor<4x3xf32> to tensor<3xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %shared[0, %i] [3, 1] [1, 1] : tensor<3xf32> into tensor<3x4xf32>
    }
  }
  return %r : tensor<3x4xf32>
}
func.func @branches(%x: tensor<4xi32>) -> tensor<4xi32> {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  cf.br ^head(%c0, %x : i32, tensor<4xi32>)
^head(%turn: i32, %y: tensor<4xi32>):
  cf.switch %turn : i32, [default: ^body, 3: ^exit(%y : tensor<4xi32>)]
^body:
  %next = arith.addi %turn, %c1 : i32
  %twice = arith.addi %y, %y : tensor<4xi32>
  cf.br ^head(%next, %twice : i32, tensor<4xi32>)
^exit(%r: tensor<4xi32>):
  return %r : tensor<4xi32>
}

func.func @half_written(%x: tensor<2xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %r = tensor.insert_slice %x into %e[0] [2] [2] : tensor<2xf32> into tensor<4xf32>
  return %r : tensor<4xf32>
}
func.func @divide(%x: tensor<2xi32>) -> tensor<2xi32> {
  %one = arith.constant dense<1> : tensor<2xi32>
  %r = arith.divsi %one, %x : tensor<2xi32>
  return %r : tensor<2xi32>
}
func.func @half_sum(%x: tensor<?xf16>) -> tensor<f16> {
  %zero = arith.constant dense<0.0> : tensor<f16>
  %r = linalg.reduce { arith.addf } ins(%x : tensor<?xf16>) outs(%zero : tensor<f16>) dimensions = [0]
  return %r : tensor<f16>
}
util.global private @weight = #flow.parameter.named<"model"::"layer.0"> : tensor<2xf32>
util.global private @shifted : tensor<2xf32>
util.initializer {
  %weight = util.global.load @weight : tensor<2xf32>
  %shift = arith.constant dense_resource<shift> : tensor<2xf32>
  %sum = arith.addf %weight, %shift : tensor<2xf32>
  util.global.store %sum, @shifted : tensor<2xf32>
  util.return
}
func.func @initialised() -> tensor<2xf32> {
  %r = util.global.load @shifted : tensor<2xf32>
  return %r : tensor<2xf32>
}
util.global private mutable @cell = dense<1.0> : tensor<2xf32>
func.func @indirect(%x: tensor<2xf32>) -> tensor<?xf32> {
  %address = util.global.address @cell : !util.ptr<tensor<2xf32>>
  util.global.store.indirect %x, %address : tensor<2xf32> -> !util.ptr<tensor<2xf32>>
  %stored = util.global.load.indirect %address : !util.ptr<tensor<2xf32>> -> tensor<2xf32>
  %more = flow.tensor.dynamic_constant dense<7.0> : tensor<1xf32> -> tensor<?xf32>
  %r = tensor.concat dim(0) %stored, %more : (tensor<2xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}
{-# dialect_resources: { builtin: { shift: "0x040000000000803F00000040" } } #-}
