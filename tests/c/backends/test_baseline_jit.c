// The baseline JIT beside LLVM, on random kernels with more values alive than there are registers; and
// tiering up from the one to the other. Where the baseline JIT cannot run, LLVM's optimised level stands in
// for it, beside its quickest.
#include "tests/c/support/backend_fixture.h"

#include "cpu/jit/optimiser.h"

enum {
  KERNEL_COUNT = 120,
  MOST_VALUES = 400,
  MOST_DEPTH = 3,
  CELL_BYTES = 8 * TV_MAX_LANES,
  CELL_COUNT = 64
};

typedef struct {
  tv_kernel_builder k;
  uint64_t random;
  tv_vector_type type; // of every value
  tv_kernel_buffer *memory;
  tv_inst *values[MOST_VALUES], *variables[MOST_VALUES], *counters[MOST_DEPTH + 1];
  int value_count, variable_count, counter_count;
} author;

static int below(author *a, int limit) {
  a->random = a->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int)((a->random >> 33) % (uint64_t)limit);
}

static tv_inst *any_value(author *a) {
  bool is_recent = below(a, 2) && a->value_count > 3;
  return a->values[is_recent ? a->value_count - 1 - below(a, 3) : below(a, a->value_count)];
}

static void add_value(author *a, tv_inst *value) {
  a->values[a->value_count++] = value;
}

static tv_inst *any_index(author *a) {
  tv_inst *index = tv_k_index(&a->k, (int64_t)below(a, CELL_COUNT - 1) * TV_MAX_LANES);
  for (int i = 0; i < a->counter_count; i++)
    if (below(a, 2))
      index = tv_k_binary(&a->k, TV_K_ADD, index, a->counters[i]);
  return index;
}

static tv_inst *any_condition(author *a) {
  tv_inst *less = tv_k_binary(&a->k, TV_K_LT, any_value(a), any_value(a));
  return tv_k_lanes(&a->k, less, below(a, a->type.lanes), 1);
}

// Those that have other instructions for a constant operand, or for a mask.
static tv_inst *any_integer_op(author *a, tv_inst *x) {
  static const int64_t divisors[] = {2, 3, 7, 16, 100, -3, -128, 127, 65535, 1000003, INT64_MAX / 3};
  tv_kernel_builder *k = &a->k;
  tv_element element = a->type.element;
  tv_inst *divisor = tv_k_integer(k, element, divisors[below(a, TV_COUNT_OF(divisors))]);
  int kind = below(a, 4);
  if (kind == 0 && tv_decode_integer(element, divisor->immediate) != -1)
    return tv_k_binary(k, (tv_kernel_op[]){TV_K_DIV, TV_K_REM, TV_K_MUL}[below(a, 3)], x, divisor);
  if (kind == 1)
    return tv_k_binary(k, TV_K_SHL + below(a, 2), x,
                       tv_k_integer(k, element, below(a, tv_elements[element].bits)));
  tv_inst *mask = tv_k_binary(k, TV_K_EQ + below(a, 4), x, any_value(a));
  mask = tv_k_binary(k, TV_K_AND + below(a, 3), mask,
                     below(a, 3) ? tv_k_binary(k, TV_K_LT, divisor, x) : any_condition(a));
  if (kind == 2)
    return tv_k_select(k, mask, x, any_value(a));
  return tv_k_binary(k, TV_K_XOR, x,
                     tv_k_convert(k, tv_k_convert(k, mask, below(a, 2) ? TV_U8 : element), element));
}

// Floats are kept small, since which NaN comes out is the one thing that the generators may disagree on.
static tv_inst *any_arithmetic(author *a) {
  static const tv_kernel_op ops[] = {TV_K_ADD, TV_K_SUB, TV_K_MUL, TV_K_MIN, TV_K_MAX};
  tv_kernel_builder *k = &a->k;
  tv_inst *x = any_value(a);
  tv_inst *y = below(a, 4) ? any_value(a) : tv_k_real(k, a->type.element, 3);
  if (!tv_is_float(a->type.element) && below(a, 2))
    return any_integer_op(a, x);
  if (!tv_is_float(a->type.element))
    return tv_k_binary(k, ops[below(a, TV_COUNT_OF(ops))], x, y);
  tv_inst *result = below(a, 2) ? tv_k_fma(k, y, x, any_value(a)) : tv_k_binary(k, ops[below(a, 2)], y, x);
  if (below(a, 30) == 0)
    return tv_k_unary(k, TV_K_COS, result);
  return tv_k_binary(k, TV_K_MAX, tv_k_real(k, a->type.element, -9),
                     tv_k_binary(k, TV_K_MIN, result, tv_k_real(k, a->type.element, 9)));
}

static tv_inst *any_shuffle(author *a) {
  uint8_t picks[TV_MAX_LANES];
  int first = below(a, 2 * a->type.lanes);
  int step = below(a, 6), lanes = a->type.lanes;
  int run = 1 << below(a, 3), group = run << (1 + below(a, 2)), is_high = below(a, 2);
  for (int lane = 0; lane < lanes; lane++) {
    int interleaved = lane / run % 2 * lanes + lane / group * group + is_high * group / 2 +
                      lane % group / (2 * run) * run + lane % run;
    picks[lane] = (uint8_t)((step < 3    ? first + lane * step
                             : step == 3 ? below(a, 2 * lanes)
                                         : interleaved) %
                            (2 * lanes));
  }
  return tv_k_shuffle(&a->k, any_value(a), any_value(a), picks, a->type.lanes);
}

static void write_block(author *a, int length);

static void write_control(author *a) {
  tv_kernel_builder *k = &a->k;
  int counter_count = a->counter_count;
  int kind = below(a, 3);
  if (kind == 0) {
    tv_k_if(k, any_condition(a));
  } else if (kind == 1) {
    a->counters[a->counter_count++] = tv_k_for(k, tv_k_index(k, below(a, 2)), tv_k_index(k, 1 + below(a, 4)));
  } else {
    tv_inst *iterations = tv_k_variable(k, tv_k_index(k, 0));
    tv_k_loop(k);
    tv_inst *iteration = tv_k_get(k, iterations);
    tv_k_set(k, iterations, tv_k_binary(k, TV_K_ADD, iteration, tv_k_index(k, 1)));
    write_block(a, 4);
    tv_k_break_unless(k, tv_k_binary(k, TV_K_LT, iteration, tv_k_index(k, 3)));
  }
  write_block(a, 5 + below(a, 20));
  tv_k_end(k);
  a->counter_count = counter_count;
}

static void write_statement(author *a) {
  tv_kernel_builder *k = &a->k;
  int kind = below(a, 20);
  tv_inst *variable = a->variables[below(a, a->variable_count)];
  if (kind == 0 && k->block->depth < MOST_DEPTH)
    write_control(a);
  else if (kind <= 1)
    tv_k_store(k, a->memory, any_index(a), any_value(a));
  else if (kind <= 5)
    tv_k_set(k, variable, any_value(a));
  else if (kind == 6)
    a->variables[a->variable_count++] = tv_k_variable(k, any_value(a));
  else if (kind <= 10)
    add_value(a, tv_k_get(k, variable));
  else if (kind == 11)
    add_value(a, tv_k_load(k, a->memory, any_index(a), a->type.lanes));
  else if (kind == 12)
    add_value(a, any_shuffle(a));
  else if (kind == 13)
    add_value(a, tv_k_select(k, any_condition(a), any_value(a), any_value(a)));
  else
    add_value(a, any_arithmetic(a));
}

// Its values and variables are forgotten at its end.
static void write_block(author *a, int length) {
  int value_count = a->value_count;
  int variable_count = a->variable_count;
  for (int i = 0; i < length; i++)
    write_statement(a);
  tv_k_store(&a->k, a->memory, any_index(a), any_value(a));
  a->value_count = value_count;
  a->variable_count = variable_count;
}

static const tv_kernel *random_kernel(author *a, tv_arena *arena) {
  static const tv_element elements[] = {TV_F32, TV_F32, TV_F64, TV_I64, TV_U64, TV_I32,
                                        TV_U32, TV_I16, TV_U16, TV_I8,  TV_U8};
  static const int lane_counts[] = {1, 1, 3, 8, 8, 13, 16, 32};
  a->type = (tv_vector_type){elements[below(a, TV_COUNT_OF(elements))],
                             lane_counts[below(a, TV_COUNT_OF(lane_counts))]};
  tv_kernel_begin(&a->k, arena, "random");
  a->memory = tv_k_argument(&a->k, a->type.element, true);
  for (int count = 2 + below(a, 14); a->value_count < count;) {
    add_value(a, tv_k_load(&a->k, a->memory, any_index(a), a->type.lanes));
    a->variables[a->variable_count++] = tv_k_variable(&a->k, any_value(a));
  }
  write_block(a, 40);
  for (int i = 0; i < a->variable_count; i++)
    tv_k_store(&a->k, a->memory, tv_k_index(&a->k, (int64_t)i * TV_MAX_LANES),
               tv_k_get(&a->k, a->variables[i]));
  return finish_kernel(&a->k, 1, 1);
}

static uint64_t any_bits(author *a) {
  int small = below(a, 1000);
  return tv_is_float(a->type.element) || small % 2 ? tv_encode_real(a->type.element, small / 9.0)
                                                   : a->random ^ a->random >> 32;
}

static void random_kernels_agree_with_llvm(void **state) {
  fixture *llvm;
  set_up_cpu((void **)&llvm);
  static char ours[CELL_COUNT * CELL_BYTES], theirs[sizeof ours];
  for (int seed = 0; seed < KERNEL_COUNT; seed++) {
    author a = {.random = (uint64_t)seed};
    const tv_kernel *kernel = random_kernel(&a, &llvm->arena);
    tv_kernel *long_running = tv_kernel_clone(&llvm->arena, kernel);
    long_running->work = MUCH_WORK;
    size_t bytes = (size_t)tv_elements[a.type.element].bytes;
    for (size_t at = 0; at < sizeof ours; at += bytes)
      memcpy(&ours[at], &(uint64_t){any_bits(&a)}, bytes);
    memcpy(theirs, ours, sizeof ours);
    run_kernel(*state, long_running, ours, sizeof ours, (int64_t[]){0});
    run_kernel(llvm, kernel, theirs, sizeof theirs, (int64_t[]){0});
    if (memcmp(ours, theirs, sizeof ours) != 0)
      fail_msg("the results differ for seed %d", seed);
  }
  tear_down((void **)&llvm);
}

static void a_kernel_that_needs_a_deep_stack_still_runs(void **state) {
  enum { COUNT = 400 };
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "reverse");
  tv_kernel_buffer *buffer = tv_k_argument(&k, TV_I32, true);
  tv_inst *rows[COUNT];
  for (int64_t i = 0; i < COUNT; i++)
    rows[i] = tv_k_load(&k, buffer, tv_k_index(&k, i * TV_MAX_LANES), TV_MAX_LANES);
  for (int64_t i = 0; i < COUNT; i++)
    tv_k_store(&k, buffer, tv_k_index(&k, i * TV_MAX_LANES), rows[COUNT - 1 - i]);
  static int32_t values[COUNT][TV_MAX_LANES];
  for (int i = 0; i < COUNT; i++)
    values[i][i % TV_MAX_LANES] = i;
  run_kernel(f, finish_kernel(&k, 1, 1), values, sizeof values, (int64_t[]){0});
  for (int i = 0; i < COUNT; i++)
    assert_int_equal(values[COUNT - 1 - i][i % TV_MAX_LANES], i);
}

static void constant_offsets_may_exceed_32_bits(void **state) {
  const int64_t far = INT64_C(1) << 33;
  fixture *f = *state;
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "far");
  tv_k_store(&k, tv_k_argument(&k, TV_I64, true), tv_k_index(&k, far), tv_k_index(&k, -far));
  int64_t value = 0;
  run_kernel(f, finish_kernel(&k, 1, 1), &value, sizeof value, (int64_t[]){-8 * far});
  assert_int_equal(value, -far);
}

static void the_optimiser_replaces_code_once(void **state) {
  fixture *f = *state;
  tv_instruction_set set = tv_instruction_set_for(TV_CPU_NATIVE);
  tv_codegen *codegen;
  tv_optimiser *optimiser;
  expect_success(tv_codegen_create(&set, &codegen));
  expect_success(tv_optimiser_create(codegen, &optimiser));
  tv_shared_image *image = tv_shared_image_create();
  tv_cpu_code *code = tv_cpu_code_create(image, (tv_image_function){0});
  code->source = adding_kernel(f, 5, 1);
  code->awaits_optimiser = true;
  tv_optimise_later(optimiser, code, 1);
  tv_optimise_later(optimiser, code, 1);
  tv_optimiser_wake(optimiser);
  tv_optimiser_destroy(optimiser);

  int32_t value = 1;
  code->function((tv_address[]){{&value, 0}, {&value, 0}}, NULL, 0);
  assert_int_equal(value, 6);
  assert_int_equal(code->replacement->references, 1);
  tv_cpu_code_release(code);
  tv_shared_image_release(image);
  tv_codegen_destroy(codegen);
}

// A kernel tiers up after a millisecond or two, so the launches go on well past that.
static void launches_go_on_while_their_code_is_replaced(void **state) {
  enum { COUNT = 4096, LAUNCHES = 3000 };
  (void)state;
  fixture *f;
  set_up_cpu_with((void **)&f, TV_CPU_NATIVE, TV_CPU_COMPILER_AUTO);
  tv_kernel *kernel = (tv_kernel *)adding_kernel(f, 1, COUNT);
  kernel->work = 20 * (int64_t)COUNT;
  tv_program *program;
  expect_success(f->device->functions->load(f->device, &(const tv_kernel *){kernel}, 1, &program));
  tv_arena_clear(&f->arena);
  static int32_t values[COUNT];
  for (int i = 0; i < LAUNCHES; i++)
    expect_success(
        f->device->functions->launch(f->device, program, 0, (tv_address[]){{values, 0}, {values, 0}}));
  for (int i = 0; i < COUNT; i++)
    assert_int_equal(values[i], LAUNCHES);
  f->device->functions->unload(f->device, program);
  tear_down((void **)&f);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_kernels_agree_with_llvm),
      cmocka_unit_test(a_kernel_that_needs_a_deep_stack_still_runs),
      cmocka_unit_test(constant_offsets_may_exceed_32_bits),
      cmocka_unit_test(the_optimiser_replaces_code_once),
      cmocka_unit_test(launches_go_on_while_their_code_is_replaced),
  };
  bool has_baseline_jit = tv_instruction_set_for(TV_CPU_AVX2).runs_here;
  return cmocka_run_group_tests(tests, has_baseline_jit ? set_up_baseline_cpu : set_up_cpu, tear_down);
}
