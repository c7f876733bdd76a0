// Matmuls of small integers over their whole range, which take the target's dot instructions, against sums of
// products in i32.

// Bits that look random.
func.func @scramble(%seed: tensor<i32>) -> tensor<19x72xi32> {
  %flat = stablehlo.iota dim = 0 : tensor<1368xi32>
  %index = stablehlo.reshape %flat : (tensor<1368xi32>) -> tensor<19x72xi32>
  %factor = stablehlo.broadcast_in_dim %seed, dims = [] : (tensor<i32>) -> tensor<19x72xi32>
  %scaled = stablehlo.multiply %index, %factor : tensor<19x72xi32>
  %square = stablehlo.multiply %scaled, %scaled : tensor<19x72xi32>
  %count = stablehlo.constant dense<13> : tensor<19x72xi32>
  %bits = stablehlo.shift_right_logical %square, %count : tensor<19x72xi32>
  return %bits : tensor<19x72xi32>
}

func.func @sum_products(%a: tensor<19x72xi32>, %b: tensor<19x72xi32>) -> tensor<19x19xi32> {
  %rows = stablehlo.broadcast_in_dim %a, dims = [0, 2] : (tensor<19x72xi32>) -> tensor<19x19x72xi32>
  %columns = stablehlo.broadcast_in_dim %b, dims = [1, 2] : (tensor<19x72xi32>) -> tensor<19x19x72xi32>
  %terms = stablehlo.multiply %rows, %columns : tensor<19x19x72xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %wanted = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<19x19x72xi32>, tensor<i32>) -> tensor<19x19xi32>
  return %wanted : tensor<19x19xi32>
}

func.func @main() {
  %a_seed = stablehlo.constant dense<747796405> : tensor<i32>
  %a = func.call @scramble(%a_seed) : (tensor<i32>) -> tensor<19x72xi32>
  %a_i8_bytes = stablehlo.convert %a : (tensor<19x72xi32>) -> tensor<19x72xi8>
  %a_i8 = stablehlo.convert %a_i8_bytes : (tensor<19x72xi8>) -> tensor<19x72xi32>
  %a_ui8_bytes = stablehlo.convert %a : (tensor<19x72xi32>) -> tensor<19x72xui8>
  %a_ui8 = stablehlo.convert %a_ui8_bytes : (tensor<19x72xui8>) -> tensor<19x72xi32>
  %b_seed = stablehlo.constant dense<277803737> : tensor<i32>
  %b = func.call @scramble(%b_seed) : (tensor<i32>) -> tensor<19x72xi32>
  %b_i8_bytes = stablehlo.convert %b : (tensor<19x72xi32>) -> tensor<19x72xi8>
  %b_i8 = stablehlo.convert %b_i8_bytes : (tensor<19x72xi8>) -> tensor<19x72xi32>
  %b_ui8_bytes = stablehlo.convert %b : (tensor<19x72xi32>) -> tensor<19x72xui8>
  %b_ui8 = stablehlo.convert %b_ui8_bytes : (tensor<19x72xui8>) -> tensor<19x72xi32>

  %dot_i8_i8 = stablehlo.dot_general %a_i8, %b_i8, contracting_dims = [1] x [1] : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  %dot_i8_i8_wanted = func.call @sum_products(%a_i8, %b_i8) : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  stablehlo.custom_call @check.expect_eq(%dot_i8_i8, %dot_i8_i8_wanted) : (tensor<19x19xi32>, tensor<19x19xi32>) -> ()

  %dot_i8_ui8 = stablehlo.dot_general %a_i8, %b_ui8, contracting_dims = [1] x [1] : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  %dot_i8_ui8_wanted = func.call @sum_products(%a_i8, %b_ui8) : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  stablehlo.custom_call @check.expect_eq(%dot_i8_ui8, %dot_i8_ui8_wanted) : (tensor<19x19xi32>, tensor<19x19xi32>) -> ()

  %dot_ui8_i8 = stablehlo.dot_general %a_ui8, %b_i8, contracting_dims = [1] x [1] : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  %dot_ui8_i8_wanted = func.call @sum_products(%a_ui8, %b_i8) : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  stablehlo.custom_call @check.expect_eq(%dot_ui8_i8, %dot_ui8_i8_wanted) : (tensor<19x19xi32>, tensor<19x19xi32>) -> ()

  %dot_ui8_ui8 = stablehlo.dot_general %a_ui8, %b_ui8, contracting_dims = [1] x [1] : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  %dot_ui8_ui8_wanted = func.call @sum_products(%a_ui8, %b_ui8) : (tensor<19x72xi32>, tensor<19x72xi32>) -> tensor<19x19xi32>
  stablehlo.custom_call @check.expect_eq(%dot_ui8_ui8, %dot_ui8_ui8_wanted) : (tensor<19x19xi32>, tensor<19x19xi32>) -> ()
  return
}
