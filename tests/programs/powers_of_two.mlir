// exp2 and log2 are exact at powers of two, and fma rounds once.
func.func @main() {
  %exponents = stablehlo.constant dense<[-126.0, -3.0, 0.0, 13.0, 127.0]> : tensor<5xbf16>
  %powers_wanted = stablehlo.constant dense<[0x0080, 0.125, 1.0, 8192.0, 0x7F00]> : tensor<5xbf16>
  %powers = stablehlo.exp2 %exponents : tensor<5xbf16>
  stablehlo.custom_call @check.expect_eq(%powers, %powers_wanted) {has_side_effect = true} : (tensor<5xbf16>, tensor<5xbf16>) -> ()
  %logarithms = stablehlo.log2 %powers_wanted : tensor<5xbf16>
  stablehlo.custom_call @check.expect_eq(%logarithms, %exponents) {has_side_effect = true} : (tensor<5xbf16>, tensor<5xbf16>) -> ()

  // The product, 259, is a tie of bf16, and the addend is too small for f32 to hold beside it.
  %a = stablehlo.constant dense<7.0> : tensor<2xbf16>
  %b = stablehlo.constant dense<37.0> : tensor<2xbf16>
  %c = stablehlo.constant dense<[-1.0e-10, 1.0e-10]> : tensor<2xbf16>
  %sum = stablehlo.fma %a, %b, %c : tensor<2xbf16>
  %sum_wanted = stablehlo.constant dense<[258.0, 260.0]> : tensor<2xbf16>
  stablehlo.custom_call @check.expect_eq(%sum, %sum_wanted) {has_side_effect = true} : (tensor<2xbf16>, tensor<2xbf16>) -> ()
  return
}
