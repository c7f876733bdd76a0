// The text reader against bytecode that MLIR wrote for the same programs, and both against bad input.
#include "tests/c/support/program_loading.h"

static const program *load_fixture(const char *name) {
  tv_text text = read_fixture(name);
  return load_bytes(text.data, text.length);
}

static const tv_node *node_at(const program *loaded, const char *function, int index) {
  return tv_module_find(loaded->module, function)->body->nodes.items[index];
}

static void every_version_of_bytecode_gives_the_graph_of_its_text(void **state) {
  (void)state;
  static const char *const versions[] = {"0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.17.0"};
  const char *classic = load_fixture("classic.mlir")->printed.data;
  for (int i = 0; i < TV_COUNT_OF(versions); i++) {
    const char *name = tv_arena_printf(&scratch, "classic-%s.mlirbc", versions[i]);
    assert_string_equal(load_fixture(name)->printed.data, classic);
  }
  assert_string_equal(load_fixture("recent-1.17.0.mlirbc")->printed.data,
                      load_fixture("recent.mlir")->printed.data);
  assert_string_equal(load_fixture("latest-1.27.0.mlirbc")->printed.data,
                      load_fixture("latest.mlir")->printed.data);
}

static void the_fixtures_hold_every_op_that_a_program_may_use(void **state) {
  (void)state;
  const char *all =
      tv_arena_printf(&scratch, "%s%s%s%s", load_fixture("latest.mlir")->printed.data,
                      load_fixture("classic.mlir")->printed.data, load_fixture("recent.mlir")->printed.data,
                      load_fixture("chlo.mlir")->printed.data);
  for (tv_op op = 0; op < TV_OP_COUNT; op++) {
    const char *name = tv_ops[op].name;
    if (!strstr(name, "trivet.") && !strstr(all, tv_arena_printf(&scratch, " %s ", name)) &&
        !strstr(all, tv_arena_printf(&scratch, " %s\n", name)))
      fail_msg("no program in tests/c/programs uses %s", name);
  }
}

static void expect_constant(const program *loaded, int index, bool is_splat, const void *data, size_t size) {
  const tv_tensor *tensor =
      &tv_attributes_find(&node_at(loaded, "constants", index)->attributes, "value")->tensor;
  assert_int_equal(tensor->is_splat, is_splat);
  assert_memory_equal(tensor->data, data, size);
}

static void constants_lie_as_they_do_in_buffers(void **state) {
  (void)state;
  static const char *const names[] = {"classic.mlir", "classic-1.17.0.mlirbc"};
  for (int i = 0; i < TV_COUNT_OF(names); i++) {
    const program *loaded = load_fixture(names[i]);
    expect_constant(loaded, 0, false, (uint8_t[]){1, 0, 0, 1, 1, 0, 1, 0, 1}, 9);
    expect_constant(loaded, 1, true, (uint8_t[]){1}, 1);
    expect_constant(loaded, 2, false, (uint8_t[]){8, 7, 15}, 3);
    expect_constant(loaded, 3, false, (float[]){1.5F, __builtin_inff(), -0.0F, 1e-40F}, 16);
    expect_constant(loaded, 4, false, (uint16_t[]){0x3c00, 0xc000}, 4);
    expect_constant(loaded, 5, true, (double[]){1, -0.1}, 16);
    expect_constant(loaded, 6, false, (uint64_t[]){0, UINT64_MAX}, 16);
  }
}

static void defaults_are_filled_in(void **state) {
  (void)state;
  const char *printed = load_fixture("classic.mlir")->printed.data;
  expect_contains(printed, "{base_dilations = [1, 1], padding = [0, 0, 0, 0], window_dilations = [1, 1], "
                           "window_dimensions = [2, 2], window_strides = [2, 3]}");
  expect_contains(
      printed,
      "output_spatial_dimensions = [2], padding = [1, 2], "
      "precision_config = \"DEFAULT\", rhs_dilation = [1], window_reversal = [1], window_strides = [2]}");
  expect_contains(printed, "{dimension = 1, is_stable = 0}");
  expect_contains(printed, "{compare_type = \"NOTYPE\", comparison_direction = \"GE\"}");
  expect_contains(printed, "tensor<3xf32> {tf.aliasing_output = 0 : i32}");
}

static void shardings_become_dictionaries(void **state) {
  (void)state;
  const char *printed = load_fixture("recent-1.17.0.mlirbc")->printed.data;
  expect_contains(printed, "lone = {axes = list[], device_ids = [3]}");
  expect_contains(printed,
                  "{mesh = \"mesh\", dimensions = [{axes = [{name = \"x\", pre_size = 1, size = 2}], "
                  "is_closed = 0, priority = 1}, {axes = list[], is_closed = 1}], "
                  "replicated = [{name = \"y\"}], unreduced = list[]}");
}

static void positions_are_the_innermost_frame(void **state) {
  (void)state;
  static const char *const names[] = {"recent.mlir", "recent-1.17.0.mlirbc"};
  for (int i = 0; i < TV_COUNT_OF(names); i++) {
    tv_position at = node_at(load_fixture(names[i]), "main", 0)->position;
    assert_string_equal(tv_arena_printf(&scratch, "%s:%d:%d %s", at.file, at.line, at.column, at.name),
                        "model.py:12:7 jit(step)/tan");
  }
}

static const char small[] = "func.func @main(%x: tensor<2xi8>) -> tensor<2xi8> {\n"
                            "  %c = stablehlo.constant dense<[1, 2]> : tensor<2xi8>\n"
                            "  %0 = stablehlo.add %x, %c : tensor<2xi8>\n"
                            "  return %0 : tensor<2xi8>\n"
                            "}\n";

static void the_generic_form_prints_as_the_pretty_one(void **state) {
  (void)state;
  const char *generic =
      "!t = tensor<2xi8>\n#c = dense<[1, 2]> : !t\n"
      "\"builtin.module\"() ({ \"func.func\"() <{function_type = (!t) -> !t, sym_name = \"main\"}> ({\n"
      "^bb0(%a: !t loc(unknown)): %b = \"stablehlo.constant\"() <{value = #c}> : () -> !t\n"
      "%c = \"stablehlo.add\"(%a, %b) : (!t, !t) -> !t loc(fused[\"a\", \"b\"])\n"
      "\"func.return\"(%c) : (!t) -> () }) : () -> () }) : () -> ()";
  const char *expected = "module @main\n\n"
                         "function @main(%1: tensor<2xi8>) {\n"
                         "  %2: tensor<2xi8> = stablehlo.constant {value = dense<1, 2>}\n"
                         "  %3: tensor<2xi8> = stablehlo.add %1, %2\n"
                         "  return %3\n"
                         "}\n";
  assert_string_equal(load_text(small)->printed.data, expected);
  assert_string_equal(load_text(generic)->printed.data, expected);
}

static void byte_order_marks_line_ends_and_tabs_change_nothing(void **state) {
  (void)state;
  tv_text plain = read_fixture("classic.mlir");
  tv_text saved = text_of("\xef\xbb\xbf");
  for (const char *at = plain.data; *at; at++) {
    bool is_indent = at[0] == ' ' && at[1] == ' ';
    tv_text_printf(&saved, *at == '\n' ? "\r%c" : "%c", is_indent ? '\t' : *at);
  }
  assert_string_equal(load_bytes(saved.data, saved.length + 1)->printed.data,
                      load_text(plain.data)->printed.data);
}

static void errors_in_text_give_the_line_the_column_and_the_cause(void **state) {
  (void)state;
  static const char *const cases[][3] = {
      {"%x, %c", "%x, %d", ":3:26: %d is not defined"},
      {"%x, %c", "%x, %c#1", ":3:26: %c has no result 1"},
      {"%x, %c", "%x %c", ":3:25: expected `:`, but found `%c`"},
      {"%0 =", "%c =", ":3:3: %c is already defined"},
      {"%0 =", "%0:2 =", ":3:3: the names do not match"},
      {"stablehlo.add", "stablehlo.sum", ":3:8: Trivet does not know the op `stablehlo.sum`"},
      {"stablehlo.add", "trivet.fma", "does not know the op `trivet.fma`"},
      {"[1, 2]", "[1, 256]", ":2:37: this number does not fit i8"},
      {"[1, 2]", "[1, 2.5]", ":2:37: this number does not fit i8"},
      {"[1, 2]", "[1, 2, 3]", ":2:33: this list has 3 items"},
      {"[1, 2]", "\"0x010203\"", "needs 2 bytes, but has 3"},
      {"dense<[1, 2]>", "dense_resource<__elided__>", "every constant in full"},
      {"-> tensor<2xi8>", "-> tensor<2xf32>", ":1:1: @main declares result 0 as tensor<2xf32>"},
      {"  return %0 : tensor<2xi8>\n", "", ":4:1: expected an op, or a return"},
      {"2xi8", "2xi7", ":1:30: expected a type"},
      {"2xi8", "2x!quant.uniform<i8:f32, 0.5>", "quantized types are not supported"},
      {"2xi8", "*xi8", "unranked tensors are not supported"},
      {"2xi8", "4611686018427387904x4xi8", "has more than 281474976710656 elements"},
      {"}\n", "", "is it cut short?"},
      {"}\n", "} }", "expected the end of the program"},
      {"func.func", "\177ELF", ":1:1: expected a StableHLO program"},
  };
  for (int i = 0; i < TV_COUNT_OF(cases); i++)
    expect_refused(replace_once(text_of(small), cases[i][0], cases[i][1]), cases[i][2]);
}

static void errors_in_bytecode_give_the_cause_and_the_source_line(void **state) {
  (void)state;
  tv_text bytecode = read_fixture("recent-1.17.0.mlirbc");
  expect_refused(replace_once(bytecode, "tan_v2", "tan_v7"),
                 "model.py:12:7: Trivet does not know the op `vhlo.tan_v7`");
  expect_refused(replace_once(bytecode, "R\x0d", "R\x0f"), "bytecode of version 7");
  // A sharding's entry starts with its code, 17, which is written as 0x23.
  tv_text latest = read_fixture("latest-1.27.0.mlirbc");
  expect_refused(replace_once(latest, "\x23\x05\x05\x2b\x2b", "\x25\x05\x05\x2b\x2b"),
                 "attribute number 18 of the dialect `sdy`");
  bytecode.length /= 2;
  expect_refused(bytecode, "cut short or damaged");
}

static void deep_nesting_and_runaway_aliases_are_refused(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"#a = ", "["}, {"!a = ", "tuple<"}, {"func.func @main() {", "\"stablehlo.case\"() ({"}};
  for (int i = 0; i < TV_COUNT_OF(cases); i++) {
    tv_text text = text_of(cases[i][0]);
    for (int depth = 0; depth < 100000; depth++)
      tv_text_printf(&text, "%s", cases[i][1]);
    expect_refused(text, "nest more than");
  }
  tv_text doubling = text_of("#a0 = 1\n");
  for (int i = 0; i < 60; i++)
    tv_text_printf(&doubling, "#a%d = [#a%d, #a%d]\n", i + 1, i, i);
  expect_refused(doubling, "expand without measure");
}

// Returns whether the bytes were accepted. They get an allocation of their own, for ASan to guard.
static bool survives(const char *bytes, size_t size) {
  char *copy = malloc(size ? size : 1);
  assert_non_null(copy);
  memcpy(copy, bytes, size);
  tv_arena arena = {0};
  program loaded;
  tv_status *status = try_load(&loaded, &arena, copy, size);
  if (status && tv_status_code(status) != TV_INVALID_ARGUMENT && tv_status_code(status) != TV_UNIMPLEMENTED &&
      !strstr(tv_status_message(status), "out of memory's reach"))
    fail_msg("%s", tv_status_message(status));
  assert_in_range(arena.total_size, 0, 8 << 20);
  bool is_accepted = !status;
  tv_status_free(status);
  tv_arena_clear(&arena);
  free(copy);
  return is_accepted;
}

static void every_truncation_is_refused(void **state) {
  (void)state;
  static const char *const names[] = {"classic-0.9.0.mlirbc", "classic-1.17.0.mlirbc",
                                      "recent-1.17.0.mlirbc"};
  for (int i = 0; i < TV_COUNT_OF(names); i++) {
    tv_text whole = read_fixture(names[i]);
    for (size_t size = 0; size < whole.length; size++)
      assert_false(survives(whole.data, size));
  }
  tv_text text = read_fixture("recent.mlir");
  for (size_t size = 0; text.data + size < strstr(text.data, "  // Shardy's ops"); size++)
    assert_false(survives(text.data, size));
}

static size_t random_below(uint64_t *seed, size_t limit) {
  *seed = *seed * UINT64_C(6364136223846793005) + 1;
  return (*seed >> 32) * limit >> 32;
}

static void mutated_programs_give_a_graph_or_an_error(void **state) {
  (void)state;
  enum { TRIALS = 1500 };
  static const char *const names[] = {"classic.mlir",         "recent.mlir",
                                      "classic-0.9.0.mlirbc", "classic-1.17.0.mlirbc",
                                      "recent-1.17.0.mlirbc", "latest-1.27.0.mlirbc"};
  uint64_t seed = 1;
  for (int i = 0; i < TV_COUNT_OF(names); i++) {
    tv_text text = read_fixture(names[i]);
    char *bytes = tv_arena_copy(&scratch, text.data, text.length, 1);
    int accepted = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
      char *place = &bytes[random_below(&seed, text.length)];
      char original = *place;
      *place = (char)(trial % 2 ? original ^ (1 << random_below(&seed, 8))
                                : bytes[random_below(&seed, text.length)]);
      accepted += survives(bytes, text.length);
      *place = original;
    }
    assert_in_range(accepted, 1, TRIALS - 1);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      PROGRAM_TEST(every_version_of_bytecode_gives_the_graph_of_its_text),
      PROGRAM_TEST(the_fixtures_hold_every_op_that_a_program_may_use),
      PROGRAM_TEST(constants_lie_as_they_do_in_buffers),
      PROGRAM_TEST(defaults_are_filled_in),
      PROGRAM_TEST(shardings_become_dictionaries),
      PROGRAM_TEST(positions_are_the_innermost_frame),
      PROGRAM_TEST(the_generic_form_prints_as_the_pretty_one),
      PROGRAM_TEST(byte_order_marks_line_ends_and_tabs_change_nothing),
      PROGRAM_TEST(errors_in_text_give_the_line_the_column_and_the_cause),
      PROGRAM_TEST(errors_in_bytecode_give_the_cause_and_the_source_line),
      PROGRAM_TEST(deep_nesting_and_runaway_aliases_are_refused),
      PROGRAM_TEST(every_truncation_is_refused),
      PROGRAM_TEST(mutated_programs_give_a_graph_or_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
