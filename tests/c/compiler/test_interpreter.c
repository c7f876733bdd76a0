// Pins the interpreter to the examples and rules of the StableHLO specification, and to XLA's results where
// the specification leaves them to the implementation.
#include "compiler/ir/interpreter/interpreter.h"
#include "tests/c/support/program_loading.h"

// Constants are written "[1, 2] : 2xi32". `attributes` has the regions too, in the generic form.
typedef struct {
  const char *op, *attributes, *operands[4], *expected;
} example;

static const char *type_of(const char *constant) {
  return strrchr(constant, ':') + 2;
}

static void print_constant(tv_text *text, int number, const char *constant) {
  tv_text_printf(text, "%%c%d = stablehlo.constant dense<%.*s> : tensor<%s>\n", number,
                 (int)(type_of(constant) - constant) - 3, constant, type_of(constant));
}

// The function's nodes are the expected result, the operands, and the op.
static const tv_module *module_of(const example *given) {
  tv_text text = {.arena = &scratch}, names = {.arena = &scratch}, types = {.arena = &scratch};
  tv_text_printf(&text, "func.func @main() -> tensor<%s> {\n", type_of(given->expected));
  print_constant(&text, TV_COUNT_OF(given->operands), given->expected);
  for (int i = 0; i < TV_COUNT_OF(given->operands) && given->operands[i]; i++) {
    print_constant(&text, i, given->operands[i]);
    tv_text_printf(&names, "%s%%c%d", i ? ", " : "", i);
    tv_text_printf(&types, "%stensor<%s>", i ? ", " : "", type_of(given->operands[i]));
  }
  tv_text_printf(&text, "%%r = \"stablehlo.%s\"(%s) %s : (%s) -> tensor<%s>\nreturn %%r : tensor<%s>\n}",
                 given->op, tv_text_string(&names), given->attributes, tv_text_string(&types),
                 type_of(given->expected), type_of(given->expected));
  return load_text(tv_text_string(&text))->module;
}

static void expect_example(const example *given) {
  const tv_module *module = module_of(given);
  const tv_block *body = tv_module_entry(module)->body;
  const tv_node *node = body->results.items[0]->node;
  tv_tensor operands[TV_COUNT_OF(given->operands)], results[2];
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = *tv_node_tensor(tv_operand(node, i)->node, TV_ATTR_VALUE);
  assert_null(tv_interpret_module(&scratch, module, NULL, &results[0]));
  assert_null(tv_interpret_node(&scratch, node, operands, &results[1]));
  const tv_tensor *expected = tv_node_tensor(body->nodes.items[0], TV_ATTR_VALUE);
  for (int way = 0; way < 2; way++)
    for (int64_t i = 0; i < expected->type->count; i++)
      if (tv_tensor_bits(&results[way], i) != tv_tensor_bits(expected, i))
        fail_msg("%s: element %d of %s is 0x%llx", given->op, (int)i, given->expected,
                 (unsigned long long)tv_tensor_bits(&results[way], i));
}

#define NAN32 "0x7FC00000"
#define COMPARE(direction, order)                                                                            \
  "{comparison_direction = #stablehlo<comparison_direction " direction                                       \
  ">, compare_type = #stablehlo<comparison_type " order ">}"
#define REGION(type, op, result)                                                                             \
  "({^bb0(%a: tensor<" type ">, %b: tensor<" type ">): %s = " op " : (tensor<" type ">, tensor<" type        \
  ">) -> tensor<" result ">\n stablehlo.return %s : tensor<" result ">}) "
#define SUM REGION("i32", "stablehlo.add %a, %b", "i32")

static void arithmetic_has_the_specified_edge_cases(void **state) {
  (void)state;
  static const example examples[] = {
      {"divide", "", {"[17, -17, 5, -128] : 4xi8", "[-3, -3, 0, -1] : 4xi8"}, "[-5, 5, -1, -128] : 4xi8"},
      {"divide", "", {"[5, 255] : 2xui8", "[0, 255] : 2xui8"}, "[255, 1] : 2xui8"},
      {"remainder", "", {"[17, -17, 5, -128] : 4xi8", "[-3, 3, 0, -1] : 4xi8"}, "[2, -2, 5, 0] : 4xi8"},
      {"shift_left", "", {"[-1, 0, 1, 1] : 4xi64", "[1, 2, 3, 64] : 4xi64"}, "[-2, 0, 8, 0] : 4xi64"},
      {"shift_right_arithmetic",
       "",
       {"[-1, 8, -8, 8] : 4xi8", "[1, 3, 8, -1] : 4xi8"},
       "[-1, 1, -1, 0] : 4xi8"},
      {"shift_right_logical", "", {"[-1, 8, -8] : 3xi8", "[1, 3, 8] : 3xi8"}, "[127, 1, 0] : 3xi8"},
      {"power", "", {"[2, -1, 1, 3] : 4xi32", "[-1, -3, -2, 4] : 4xi32"}, "[0, -1, 1, 81] : 4xi32"},
      {"count_leading_zeros", "", {"[0, 1, 128, -1] : 4xi64"}, "[64, 63, 56, 0] : 4xi64"},
      {"add", "", {"[7, -8] : 2xi4", "[1, -1] : 2xi4"}, "[-8, 7] : 2xi4"},
      {"add", "", {"[true, false] : 2xi1", "[true, false] : 2xi1"}, "[true, false] : 2xi1"},
      {"add", "", {"[256.0, 258.0] : 2xbf16", "1.0 : 2xbf16"}, "[256.0, 260.0] : 2xbf16"},
      {"maximum", "", {"[-0.0, 1.0] : 2xf32", "[0.0, " NAN32 "] : 2xf32"}, "[0.0, " NAN32 "] : 2xf32"},
      {"minimum", "", {"[0.0, " NAN32 "] : 2xf32", "[-0.0, 1.0] : 2xf32"}, "[-0.0, " NAN32 "] : 2xf32"},
      {"sign", "", {"[" NAN32 ", -2.0, -0.0, 3.0] : 4xf32"}, "[" NAN32 ", -1.0, -0.0, 1.0] : 4xf32"},
      {"round_nearest_afz", "", {"[-2.5, 0.4, 0.5, 2.5] : 4xf64"}, "[-3.0, 0.0, 1.0, 3.0] : 4xf64"},
      {"round_nearest_even", "", {"[-2.5, 0.4, 0.5, 2.5] : 4xf64"}, "[-2.0, 0.0, 0.0, 2.0] : 4xf64"},
      {"clamp", "", {"[5, 10, 15] : 3xi32", "[3, 13, 23] : 3xi32", "20 : i32"}, "[5, 13, 20] : 3xi32"},
      {"convert", "", {"[" NAN32 ", -1.9, 300.0, -300.0] : 4xf32"}, "[0, -1, 127, -128] : 4xi8"},
      // 2^60 + 2^36 + 1 lies just above a tie.
      {"convert", "", {"1152921573326323713 : i64"}, "0x5D800001 : f32"},
      {"reduce_precision",
       "{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}",
       {"[0x0000000000000001, 65519.0, 65520.0] : 3xf64"},
       "[0.0, 65504.0, 0x7FF0000000000000] : 3xf64"},
      {"compare",
       COMPARE("GE", "FLOAT"),
       {"[" NAN32 ", -0.0] : 2xf32", "0.0 : 2xf32"},
       "[false, true] : 2xi1"},
      {"compare", COMPARE("NE", "FLOAT"), {NAN32 " : f32", NAN32 " : f32"}, "true : i1"},
      {"compare",
       COMPARE("GE", "TOTALORDER"),
       {"[" NAN32 ", -0.0] : 2xf32", "0.0 : 2xf32"},
       "[true, false] : 2xi1"},
  };
  for (int i = 0; i < TV_COUNT_OF(examples); i++)
    expect_example(&examples[i]);
}

static void array_ops_have_the_specified_edge_cases(void **state) {
  (void)state;
  static const example examples[] = {
      {"dynamic_slice",
       "{slice_sizes = array<i64: 2, 2>}",
       {"[[0, 0, 1, 2], [0, 0, 3, 4], [0, 0, 0, 0]] : 3x4xi32", "-1 : i64", "3 : i64"},
       "[[1, 2], [3, 4]] : 2x2xi32"},
      {"dynamic_update_slice",
       "",
       {"0 : 3xi32", "[1, 2] : 2xi32", "18446744073709551615 : ui64"},
       "[0, 1, 2] : 3xi32"},
      {"pad",
       "{edge_padding_low = array<i64: -1>, edge_padding_high = array<i64: 1>, interior_padding = array<i64: "
       "1>}",
       {"[1, 2, 3] : 3xi32", "9 : i32"},
       "[9, 2, 9, 3, 9] : 5xi32"},
      {"gather",
       "{slice_sizes = array<i64: 2>, dimension_numbers = #stablehlo.gather<offset_dims = [1], "
       "start_index_map = [0], index_vector_dim = 1>}",
       {"[1, 2, 3, 4] : 4xi32", "[-5, 1, 9] : 3xi32"},
       "[[1, 2], [2, 3], [3, 4]] : 3x2xi32"},
      {"gather",
       "{slice_sizes = array<i64: 1, 1>, dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], "
       "operand_batching_dims = [0], start_indices_batching_dims = [1], start_index_map = [1], "
       "index_vector_dim = 0>}",
       {"[[1, 2], [3, 4]] : 2x2xi32", "[[1, 0]] : 1x2xi32"},
       "[2, 3] : 2xi32"},
      {"scatter",
       SUM "{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
           "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}",
       {"0 : 4xi32", "[0, 1, 3, -1] : 4xi32", "[[1, 2], [10, 20], [7, 7], [7, 7]] : 4x2xi32"},
       "[1, 12, 20, 0] : 4xi32"},
      {"reduce_window",
       SUM "{window_dimensions = array<i64: 2, 1>, window_strides = array<i64: 4, 1>, "
           "base_dilations = array<i64: 2, 1>, window_dilations = array<i64: 3, 1>, "
           "padding = dense<[[2, 1], [0, 0]]> : tensor<2x2xi64>}",
       {"[[1, 2], [3, 4], [5, 6]] : 3x2xi32", "0 : i32"},
       "[[0, 0], [3, 4]] : 2x2xi32"},
      {"sort",
       REGION("f32", "stablehlo.compare LT, %a, %b, TOTALORDER", "i1") "{dimension = 0 : i64}",
       {"[" NAN32 ", 0.0, 0xFFC00000, -0.0, 0x7F800000] : 5xf32"},
       "[0xFFC00000, -0.0, 0.0, 0x7F800000, " NAN32 "] : 5xf32"},
      {"sort",
       REGION("f32", "stablehlo.compare LT, %a, %b, FLOAT", "i1") "{dimension = 0 : i64, is_stable = true}",
       {"[0.0, 1.0, -0.0] : 3xf32"},
       "[0.0, -0.0, 1.0] : 3xf32"},
      {"case",
       "({%a = stablehlo.constant dense<1> : tensor<i32>\n stablehlo.return %a : tensor<i32>}, "
       "{%b = stablehlo.constant dense<2> : tensor<i32>\n stablehlo.return %b : tensor<i32>})",
       {"-1 : i32"},
       "2 : i32"},
  };
  for (int i = 0; i < TV_COUNT_OF(examples); i++)
    expect_example(&examples[i]);
}

static void what_it_lacks_is_named(void **state) {
  (void)state;
  tv_tensor result;
  const example op = {"cholesky", "", {"1.0 : 1x1xf32"}, "1.0 : 1x1xf32"};
  expect_error(tv_interpret_module(&scratch, module_of(&op), NULL, &result),
               "stablehlo.cholesky: the interpreter lacks this op");
  const example type = {"real", "", {"(1.0, 2.0) : complex<f32>"}, "1.0 : f32"};
  expect_error(tv_interpret_module(&scratch, module_of(&type), NULL, &result),
               "lacks the type tensor<complex<f32>>");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROGRAM_TEST(arithmetic_has_the_specified_edge_cases),
      PROGRAM_TEST(array_ops_have_the_specified_edge_cases),
      PROGRAM_TEST(what_it_lacks_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
