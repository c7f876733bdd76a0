// The verifier refuses valid programs after one edit each, and graphs that a faulty pass might build.
#include "tests/c/support/program_loading.h"

static void each_broken_constraint_is_named(void **state) {
  (void)state;
  static const char *const cases[][3] = {
      {"abs %x : tensor<3xf32>", "abs %x : tensor<4xf32>",
       "<program>:5:5: stablehlo.abs: result 0 must be tensor<3xf32>, but is tensor<4xf32> (operands: "
       "tensor<3xf32>)"},
      {"add %x, %abs", "add %x", "the number of operands must be 2, but is 1"},
      {"add %x, %abs", "add %x, %n", "must have the same element type"},
      {"popcnt %n", "popcnt %x", "operand 0 cannot be of type f32"},
      {"compare LT", "compare LESS", "must be one of EQ NE GE GT LE LT"},
      {"tensor<3x4xui8>", "tensor<3x2xui8>", "must be tensor<3x4xui8>"},
      {"e5m10", "e0m10", "`exponent_bits` must be 1 or more"},
      {"select %2", "select %x", "operand 0 must be of type i1"},
      {"dims = [2, 0]", "dims = [2, 2]", "names axis 2, which is already taken"},
      {"dims = [2, 0]", "dims = [2, 1]", "axis 1 of the operand must have size 1"},
      {"dims = [2, 0]", "dims = [2]", "must have 2 items, but has 1"},
      {"dims = [2, 0]", "dims = \"a\"", "must be a list of integers, but is a string"},
      {", dims = [2, 0]", "", "`broadcast_dimensions` is missing"},
      {"%x, %x, dim = 1", "%x, %x, dim = 2", "names axis 2, but there are 2 axes"},
      {"sizes = [2, 3]", "sizes = [2, 7]", "the slice is larger than axis 1"},
      {"interior = [2, 0]", "interior = [-1, 0]", "the least allowed is 0"},
      {"interior = [2, 0]", "interior = [4611686018427387904, 0]", "does not fit 63 bits"},
      {"low = [1, -2]", "low = [1, -10]", "removes more than all of axis 1"},
      {"tensor<24xf32>", "tensor<25xf32>", "must be equal, but are 24 and 25"},
      {"0:5:2", "0:7:2", "the range 0:7 does not lie within axis 1"},
      {"0:5:2", "0:5:0", "the least allowed is 1"},
      {"array<i64: 1, 5>", "array<i64: 2, 5>", "larger than 1 along axis 0"},
      {"offset_dims = [1]", "offset_dims = [2]", "`offset_dims` names axis 2"},
      {"offset_dims = [0, 2]", "offset_dims = [2, 0]", "increasing order"},
      {"start_index_map = [0]", "start_index_map = [0, 1]", "an item for each part of an index"},
      {"inserted_window_dims = [0]", "inserted_window_dims = [1]", "an update is larger than axis 0"},
      {"%old: tensor<f32>", "%old: tensor<i32>", "region parameter 0 must be tensor<f32>"},
      {"return %b, %c : tensor<f32>, tensor<i32>", "return %b, %a : tensor<f32>, tensor<f32>",
       "must be a scalar that can hold i32"},
      {"array<i64: 2, 3>", "array<i64: 2, 2>", "must be tensor<2x3xf32>"},
      {"[[0, 1], [0, 0]]", "[[0, 0], [0, 0]]", "the source must be tensor<1x2xf32>"},
      {"return %c : tensor<i1>", "return %a : tensor<f32>", "region result 0 must be tensor<i1>"},
      {"contracting_dims = [2] x [1]", "contracting_dims = [0] x [1]", "already taken"},
      {"feature_group_count = 2", "feature_group_count = 3", "(3) must divide the dimension of 4"},
      {"feature_group_count = 2", "feature_group_count = 0", "must be positive"},
      {"stride = [2]", "stride = [1]", "must be tensor<2x6x11xf32>"},
      {"length = [4, 4]", "length = [4, 6]", "`fft_length` implies"},
      {"feature_index = 2", "feature_index = 0", "operand 1 must be tensor<2xf32>"},
      {"return %next, %p : tensor<3xf32>", "return %n, %p : tensor<3xi32>", "body result 0 must be"},
      {"return %x : tensor<3xf32>", "return %n : tensor<3xi32>", "branch result 0 must be"},
      {"%3[1]", "%3[2]", "has no member 2"},
      {"call @elementwise", "call @absent", "no function @absent"},
      {"[@constants]", "[@main]", "@main calls itself"},
      {"func.func @effects", "func.func @shapes", "two functions are named @shapes"},
      {"operand_index = 0", "operand_index = 1", "there is no operand 1 to alias"},
      {"dense<0> : tensor<1xindex>", "dense<1> : tensor<1xindex>", "must list each axis"},
      {"[[0], [1]]", "[[1], [1]]", "ids must be distinct"},
      {"split_count = 2", "split_count = 4", "the size of a group and `split_count`"},
  };
  tv_text valid = read_fixture("classic.mlir");
  for (int i = 0; i < TV_COUNT_OF(cases); i++)
    expect_refused(replace_once(valid, cases[i][0], cases[i][1]), cases[i][2]);
}

static void dynamic_dimensions_agree_with_any_size_within_their_bound(void **state) {
  (void)state;
  tv_text text = text_of("func.func @main(%x: tensor<?xf32, #stablehlo.bounds<4>>) {\n"
                         "  %0 = stablehlo.negate %x : tensor<3xf32>\n"
                         "  return\n}");
  expect_contains(load_text(text.data)->printed.data, "tensor<3xf32> = stablehlo.negate");
  expect_refused(replace_once(text, "3xf32", "5xf32"),
                 "result 0 must be tensor<?xf32, #stablehlo.bounds<4>>");
}

static void long_chains_of_calls_are_refused_in_either_order(void **state) {
  (void)state;
  enum { COUNT = 2 * TV_MAX_CALL_DEPTH };
  for (int is_reversed = 0; is_reversed < 2; is_reversed++) {
    tv_text text = text_of("func.func @f0() { return }\n");
    for (int i = 1; i <= COUNT; i++) {
      int caller = is_reversed ? COUNT + 1 - i : i;
      tv_text_printf(&text, "func.func @f%d() { call @f%d() : () -> () return }\n", caller, caller - 1);
    }
    expect_refused(text, "calls and regions nest more than");
  }
}

static tv_node *node_at(const tv_module *module, int index) {
  return module->functions.items[0]->body->nodes.items[index];
}

static void set_integer(tv_node *node, const char *name, int64_t value) {
  tv_attributes_set(&scratch, &node->attributes, name, tv_integer_attribute(&scratch, value));
}

// Only passes make Trivet's own ops, so these start as StableHLO's of the same types.
static tv_module *graph_with_own_ops(void) {
  tv_module *module =
      load_text("!t = tensor<1x2x2xf32>\n!s = tensor<f32>\n"
                "func.func @main(%x: !t, %zero: !s) {\n"
                "  %0 = stablehlo.reshape %x : (!t) -> tensor<4xf32>\n"
                "  %1 = stablehlo.add %x, %x : !t\n"
                "  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = []\n"
                "      : (!t, !s) -> !t\n"
                "  %3 = stablehlo.clamp %x, %1, %2 : !t\n"
                "  return\n}")
          ->module;
  static const tv_op ops[] = {TV_OP_VIEW, TV_OP_MATMUL, TV_OP_SCAN, TV_OP_FMA};
  for (int i = 0; i < TV_COUNT_OF(ops); i++)
    node_at(module, i)->op = ops[i];
  set_integer(node_at(module, 0), "offset", 3);
  tv_attributes_set(&scratch, &node_at(module, 0)->attributes, "strides",
                    tv_integers_attribute(&scratch, (int64_t[]){-1}, 1));
  set_integer(node_at(module, 2), "dimension", 2);
  assert_null(tv_verify_module(module));
  return module;
}

static void own_ops_stay_within_their_operands(void **state) {
  (void)state;
  tv_module *module = graph_with_own_ops();
  set_integer(node_at(module, 0), "offset", 2);
  expect_error(tv_verify_module(module), "reaches elements -1 to 2 of 4");
  set_integer(node_at(module, 0), "offset", 4);
  expect_error(tv_verify_module(module), "reaches elements 1 to 4 of 4");

  module = graph_with_own_ops();
  set_integer(node_at(module, 2), "dimension", 3);
  expect_error(tv_verify_module(module), "trivet.scan: `dimension` names axis 3");
  node_at(module, 1)->operands.items[1] = tv_result(node_at(module, 0), 0);
  expect_error(tv_verify_module(module), "trivet.matmul: the operands must have rank 3");
}

static void values_must_be_in_scope(void **state) {
  (void)state;
  tv_module *module = graph_with_own_ops();
  tv_value *later = tv_result(node_at(module, 3), 0);
  tv_value *inner = node_at(module, 2)->regions.items[0]->results.items[0];
  tv_value *foreign = tv_result(node_at(graph_with_own_ops(), 1), 0);
  tv_value *const strangers[] = {later, inner, foreign};
  for (int i = 0; i < TV_COUNT_OF(strangers); i++) {
    node_at(module, 3)->operands.items[1] = strangers[i];
    expect_error(tv_verify_module(module), "operand 1 is not defined before its use");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROGRAM_TEST(each_broken_constraint_is_named),
      PROGRAM_TEST(dynamic_dimensions_agree_with_any_size_within_their_bound),
      PROGRAM_TEST(long_chains_of_calls_are_refused_in_either_order),
      PROGRAM_TEST(own_ops_stay_within_their_operands),
      PROGRAM_TEST(values_must_be_in_scope),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
