// What StableHLO added or changed after 1.14, but for mesh-based replica groups.
sdy.mesh @mesh = <["x"=2]>

func.func @main(%x: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}], unreduced=max{"x"}>},
                %y: tensor<4xf8E5M3FNU> {sdy.sharding = #sdy.sharding<@mesh, [{}], unreduced=min{"x"}>},
                %roots: tensor<2xi32>) -> tensor<4x4xf32> {
  %0 = stablehlo.exp2 %x : tensor<4x4xf32>
  %1 = stablehlo.log2 %0 : tensor<4x4xf32>
  %2 = stablehlo.fma %x, %0, %1 : tensor<4x4xf32>
  %3 = stablehlo.dot_general %1, %2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT],
      algorithm = <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32,
                   lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3,
                   allow_imprecise_accumulation = false> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %4:2 = "stablehlo.collective_broadcast"(%3, %y, %roots) {has_dynamic_root, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
      : (tensor<4x4xf32>, tensor<4xf8E5M3FNU>, tensor<2xi32>) -> (tensor<4x4xf32>, tensor<4xf8E5M3FNU>)
  %5 = "stablehlo.async_start"(%4#0) ({
    ^bb0(%a: tensor<4x4xf32>):
      %b = "stablehlo.collective_permute"(%a) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
      stablehlo.return %b : tensor<4x4xf32>
  }) : (tensor<4x4xf32>) -> !stablehlo.future<tensor<4x4xf32>>
  %6 = "stablehlo.async_done"(%5) : (!stablehlo.future<tensor<4x4xf32>>) -> tensor<4x4xf32>
  %7 = stablehlo.custom_call @target(%6) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %7 : tensor<4x4xf32>
}
