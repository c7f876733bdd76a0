// With one replica, each collective gives its operands back, and sharding changes nothing.
sdy.mesh @mesh = <["only"=1]>

func.func @main() {
  %start = stablehlo.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %x = "stablehlo.negate"(%start) : (tensor<3xf32>) -> tensor<3xf32>
  %y = "stablehlo.concatenate"(%x, %x) {dimension = 0 : i64} : (tensor<3xf32>, tensor<3xf32>) -> tensor<6xf32>
  %constant = stablehlo.constant dense<1.0> : tensor<f32>

  // Sums of one operand, of several, and of a constant.
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %r = stablehlo.add %p, %q : tensor<f32>
      stablehlo.return %r : tensor<f32>
  }) {replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  %sum_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%sum, %sum_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %first, %second = "stablehlo.all_reduce"(%x, %y) ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %r = stablehlo.add %p, %q : tensor<f32>
      stablehlo.return %r : tensor<f32>
  }) {replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<3xf32>, tensor<6xf32>) -> (tensor<3xf32>, tensor<6xf32>)
  %first_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%first, %first_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %second_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0, -1.0, -2.0, -3.0]> : tensor<6xf32>
  stablehlo.custom_call @check.expect_eq(%second, %second_wanted) {has_side_effect = true} : (tensor<6xf32>, tensor<6xf32>) -> ()
  %count = "stablehlo.all_reduce"(%constant) ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %r = stablehlo.add %p, %q : tensor<f32>
      stablehlo.return %r : tensor<f32>
  }) {replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<f32>) -> tensor<f32>
  %count_wanted = stablehlo.constant dense<1.0> : tensor<f32>
  stablehlo.custom_call @check.expect_eq(%count, %count_wanted) {has_side_effect = true} : (tensor<f32>, tensor<f32>) -> ()

  // The other collectives. A replica that nobody sends to gets zeros.
  %gathered = "stablehlo.all_gather"(%x) {replica_groups = dense<0> : tensor<1x1xi64>, all_gather_dim = 0 : i64} : (tensor<3xf32>) -> tensor<3xf32>
  %gathered_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%gathered, %gathered_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %scattered = "stablehlo.reduce_scatter"(%x) ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %r = stablehlo.add %p, %q : tensor<f32>
      stablehlo.return %r : tensor<f32>
  }) {replica_groups = dense<0> : tensor<1x1xi64>, scatter_dimension = 0 : i64} : (tensor<3xf32>) -> tensor<3xf32>
  %scattered_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%scattered, %scattered_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %exchanged = "stablehlo.all_to_all"(%x) {replica_groups = dense<0> : tensor<1x1xi64>, split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 1 : i64} : (tensor<3xf32>) -> tensor<3xf32>
  %exchanged_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%exchanged, %exchanged_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %broadcast = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  %broadcast_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%broadcast, %broadcast_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %permuted = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<0> : tensor<1x2xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  %permuted_wanted = stablehlo.constant dense<[-1.0, -2.0, -3.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%permuted, %permuted_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %unsent = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<> : tensor<0x2xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  %unsent_wanted = stablehlo.constant dense<[0.0, 0.0, 0.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%unsent, %unsent_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  %replica = "stablehlo.replica_id"() : () -> tensor<ui32>
  %replica_wanted = stablehlo.constant dense<0> : tensor<ui32>
  stablehlo.custom_call @check.expect_eq(%replica, %replica_wanted) {has_side_effect = true} : (tensor<ui32>, tensor<ui32>) -> ()
  %partition = "stablehlo.partition_id"() : () -> tensor<ui32>
  %partition_wanted = stablehlo.constant dense<0> : tensor<ui32>
  stablehlo.custom_call @check.expect_eq(%partition, %partition_wanted) {has_side_effect = true} : (tensor<ui32>, tensor<ui32>) -> ()

  // Asynchronous collectives, and a root that is an operand.
  %future = "stablehlo.async_start"(%x) ({
    ^bb0(%own: tensor<3xf32>):
      %all = "stablehlo.all_gather"(%own) {all_gather_dim = 0 : i64, replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<3xf32>) -> tensor<3xf32>
      stablehlo.return %all : tensor<3xf32>
  }) : (tensor<3xf32>) -> !stablehlo.future<tensor<3xf32>>
  %awaited = "stablehlo.async_done"(%future) : (!stablehlo.future<tensor<3xf32>>) -> tensor<3xf32>
  %roots = stablehlo.constant dense<0> : tensor<1xi32>
  %from_root = "stablehlo.collective_broadcast"(%awaited, %roots) {has_dynamic_root, replica_groups = dense<0> : tensor<1x1xi64>} : (tensor<3xf32>, tensor<1xi32>) -> tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%from_root, %sum_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()

  // Sharding.
  %constrained = sdy.sharding_constraint %x <@mesh, [{"only"}]> : tensor<3xf32>
  sdy.sharding_group %constrained group_id=0 : tensor<3xf32>
  %manual = sdy.manual_computation(%constrained) in_shardings=[<@mesh, [{"only"}]>] out_shardings=[<@mesh, [{"only"}]>] manual_axes={"only"} (%shard: tensor<3xf32>) {
    %twice = stablehlo.add %shard, %shard : tensor<3xf32>
    sdy.return %twice : tensor<3xf32>
  } : (tensor<3xf32>) -> tensor<3xf32>
  %manual_wanted = stablehlo.constant dense<[-2.0, -4.0, -6.0]> : tensor<3xf32>
  stablehlo.custom_call @check.expect_eq(%manual, %manual_wanted) {has_side_effect = true} : (tensor<3xf32>, tensor<3xf32>) -> ()
  return
}
