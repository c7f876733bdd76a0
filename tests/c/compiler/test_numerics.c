// Elementwise kernel IR, run on the CPU back end, against libm in long double and base/element.h.
// NUMERICS_SAMPLES sets how many random arguments each math function gets.
#include "compiler/codegen/math/elementwise.h"
#include "cpu/backend.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { LANES = 8, BATCH = 1 << 16 };

static tv_topology *topology;
static tv_thread_pool *pool;
static tv_cpu_context *context;
static tv_device *device;

static void assert_success(tv_status *status) {
  if (status)
    fail_msg("%s", tv_status_message(status));
}

static int start_device(void **state) {
  (void)state;
  assert_success(tv_topology_create(&topology));
  assert_success(tv_thread_pool_create(topology, 1, &pool));
  assert_success(tv_cpu_context_create(topology, pool, TV_CPU_NATIVE, TV_CPU_COMPILER_LLVM, &context));
  assert_success(tv_cpu_device_create(context, &device));
  return 0;
}

static int stop_device(void **state) {
  (void)state;
  device->functions->destroy(device);
  tv_cpu_context_destroy(context);
  tv_thread_pool_destroy(pool);
  tv_topology_destroy(topology);
  return 0;
}

static uint64_t random_bits(void) {
  static uint64_t state = 1;
  state += UINT64_C(0x9E3779B97F4A7C15);
  uint64_t mixed = (state ^ state >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94D049BB133111EB);
  return mixed ^ mixed >> 31;
}

// One op, between arrays that hold an element's bits in each u64.
typedef struct {
  tv_op op;
  tv_element from, to;
  tv_arena arena;
  tv_program *program;
} unary_kernel;

static tv_kernel *build_kernel(tv_arena *arena, const tv_node *node, int lanes) {
  tv_element carrier = tv_carrier_element(tv_operand(node, 0)->type->element);
  tv_kernel_builder builder;
  tv_kernel_begin(&builder, arena, "numerics");
  tv_kernel_buffer *input = tv_k_argument(&builder, TV_U64, false);
  tv_kernel_buffer *output = tv_k_argument(&builder, TV_U64, true);
  tv_inst *step = tv_k_for(&builder, tv_k_index(&builder, 0), tv_k_index(&builder, BATCH / lanes));
  tv_inst *index = tv_k_binary(&builder, TV_K_MUL, step, tv_k_index(&builder, lanes));
  tv_inst *value = tv_k_load(&builder, input, index, lanes);
  value = tv_k_convert(&builder, value, tv_integer_element(tv_elements[carrier].bits, false));
  value = tv_k_bitcast(&builder, value, carrier);
  value = tv_emit_elementwise(&builder, node, &value);
  value = tv_k_bitcast(&builder, value, tv_integer_element(tv_elements[value->type.element].bits, false));
  tv_k_store(&builder, output, index, tv_k_convert(&builder, value, TV_U64));
  return tv_kernel_finish(&builder);
}

static tv_status *load_kernels(void *work) {
  unary_kernel *kernel = work;
  tv_types types = {.arena = &kernel->arena};
  tv_module *module = tv_module_create(&types, "numerics");
  tv_block *block = tv_block_create(module);
  tv_node *node = tv_block_add_node(module, block, kernel->op, (tv_position){0});
  TV_PUSH(&kernel->arena, &node->operands,
          tv_block_add_parameter(module, block, tv_scalar_type(&types, kernel->from)));
  tv_node_add_result(module, block, node, tv_scalar_type(&types, kernel->to));
  const tv_kernel *widths[] = {build_kernel(&kernel->arena, node, 1),
                               build_kernel(&kernel->arena, node, LANES)};
  return device->functions->load(device, widths, 2, &kernel->program);
}

static uint64_t inputs[BATCH], outputs[BATCH];

// From `inputs` to `outputs`. Scalar and vector code must agree on every bit.
static void apply(tv_op op, tv_element from, tv_element to) {
  static uint64_t scalar_outputs[BATCH];
  unary_kernel kernel = {.op = op, .from = from, .to = to};
  assert_success(tv_arena_run(&kernel.arena, load_kernels, &kernel));
  tv_address scalar[] = {{inputs, 0}, {scalar_outputs, 0}}, vector[] = {{inputs, 0}, {outputs, 0}};
  assert_success(device->functions->launch(device, kernel.program, 0, scalar));
  assert_success(device->functions->launch(device, kernel.program, 1, vector));
  device->functions->unload(device, kernel.program);
  tv_arena_clear(&kernel.arena);
  for (int i = 0; i < BATCH; i++)
    if (outputs[i] != scalar_outputs[i] &&
        !(isnan(tv_decode_real(to, outputs[i])) && isnan(tv_decode_real(to, scalar_outputs[i]))))
      fail_msg("%s of %s %#llx depends on the vector width", tv_ops[op].name, tv_elements[from].name,
               (unsigned long long)inputs[i]);
}

// Math functions.

static long double logistic(long double x) {
  return 1 / (1 + expl(-x));
}

static long double inverse_root(long double x) {
  return 1 / sqrtl(x);
}

// The bounds are those of docs/reference/numerics.md.
static const struct {
  tv_op op;
  long double (*exact)(long double x);
  double f32_ulps, f64_ulps;
} math_functions[] = {
    {TV_OP_EXPONENTIAL, expl, 2, 2}, {TV_OP_EXPONENTIAL_MINUS_ONE, expm1l, 2, 2},
    {TV_OP_LOG, logl, 1.5, 1.5},     {TV_OP_LOG_PLUS_ONE, log1pl, 2, 2},
    {TV_OP_TANH, tanhl, 3, 3},       {TV_OP_LOGISTIC, logistic, 3, 3},
    {TV_OP_ERF, erfl, 3, 4},         {TV_OP_RSQRT, inverse_root, 1.5, 1.5},
    {TV_OP_SINE, sinl, 1, 1},        {TV_OP_COSINE, cosl, 1, 1},
    {TV_OP_TAN, tanl, 1, 1},         {TV_OP_EXP2, exp2l, 1, 1},
    {TV_OP_LOG2, log2l, 0.7, 0.7},   {TV_OP_CBRT, cbrtl, 0.6, 0.6},
};

static double smallest_normal(tv_element element) {
  return element == TV_F32 ? FLT_MIN : DBL_MIN;
}

// Normal numbers of every size, many of moderate size, and the neighbours of each function's edges.
static void choose_arguments(tv_element element) {
  double largest = element == TV_F32 ? FLT_MAX : DBL_MAX, smallest = smallest_normal(element);
  const double edges[] = {0,       1,        INFINITY, NAN, largest, smallest, log(largest), log(smallest),
                          M_SQRT2, M_LN2 / 2};
  for (int i = 0; i < BATCH; i++) {
    double unit = ldexp((double)(random_bits() >> 11), -53);
    if (i % 4 == 0)
      inputs[i] = random_bits() >> (65 - tv_elements[element].bits);
    else if (i % 64 == 1)
      inputs[i] = tv_encode_real(element, fabs(edges[i / 64 % TV_COUNT_OF(edges)])) + random_bits() % 5 - 2;
    else if (i % 8 == 2) // where reducing an angle cancels
      inputs[i] = tv_encode_real(
          element, (double)(M_PI_2l * (long double)(random_bits() >> (22 + random_bits() % 42))));
    else
      inputs[i] = tv_encode_real(element, ldexp(unit, (int)(random_bits() % 15) - 4));
    double size = fabs(tv_decode_real(element, inputs[i]));
    inputs[i] = tv_encode_real(element, (size < smallest ? 0 : size) * (random_bits() % 2 ? 1 : -1));
  }
}

// Infinite for a wrong NaN, infinity or sign.
static double error_in_ulps(tv_element element, double actual, long double exact) {
  double rounded = tv_decode_real(element, tv_encode_real(element, (double)exact));
  if (isnan(rounded))
    return isnan(actual) ? 0 : INFINITY;
  if (isinf(rounded) || !isfinite(actual) || !signbit(actual) != !signbit(rounded))
    return actual == rounded && rounded != 0 ? 0 : INFINITY;
  if (fabsl(exact) < smallest_normal(element))
    return fabs(actual) <= (exact == 0 ? 0 : smallest_normal(element)) ? 0 : INFINITY;
  return (double)ldexpl(fabsl(actual - exact), tv_elements[element].mantissa_bits - ilogbl(exact));
}

static void check_math(tv_element element) {
  const char *wanted = getenv("NUMERICS_SAMPLES");
  long long samples = wanted ? strtoll(wanted, NULL, 10) : 2 * BATCH;
  for (int row = 0; row < TV_COUNT_OF(math_functions); row++) {
    const char *name = tv_ops[math_functions[row].op].name;
    double worst = 0, bound = element == TV_F32 ? math_functions[row].f32_ulps : math_functions[row].f64_ulps;
    for (long long done = 0; done < samples; done += BATCH) {
      choose_arguments(element);
      apply(math_functions[row].op, element, element);
      for (int i = 0; i < BATCH; i++) {
        double x = tv_decode_real(element, inputs[i]), actual = tv_decode_real(element, outputs[i]);
        double error = error_in_ulps(element, actual, math_functions[row].exact(x));
        if (error > bound)
          fail_msg("%s(%a) is %a, off by %g ulps", name, x, actual, error);
        worst = fmax(worst, error);
      }
    }
    print_message("%s, %s: %.2f ulps\n", name, tv_elements[element].name, worst);
  }
}

static void test_f32_math_is_within_its_bounds(void **state) {
  (void)state;
  check_math(TV_F32);
}

static void test_f64_math_is_within_its_bounds(void **state) {
  (void)state;
  if (LDBL_MANT_DIG == DBL_MANT_DIG)
    skip();
  check_math(TV_F64);
}

// Conversions.

static void check_conversion(tv_element from, tv_element to, double (*value_of)(tv_element, uint64_t)) {
  apply(TV_OP_CONVERT, from, to);
  for (int i = 0; i < BATCH; i++) {
    uint64_t expected = tv_encode_real(to, value_of(from, inputs[i]));
    if (outputs[i] != expected &&
        !(isnan(tv_decode_real(to, outputs[i])) && isnan(tv_decode_real(to, expected))))
      fail_msg("%s %#llx became %s %#llx, not %#llx", tv_elements[from].name, (unsigned long long)inputs[i],
               tv_elements[to].name, (unsigned long long)outputs[i], (unsigned long long)expected);
  }
}

static uint64_t wrapped(tv_element element, uint64_t bits) {
  return bits & UINT64_MAX >> (64 - tv_elements[element].bits);
}

static void test_every_narrow_float_widens_exactly(void **state) {
  (void)state;
  for (tv_element narrow = 0; narrow < TV_ELEMENT_COUNT; narrow++) {
    if (!tv_is_narrow_float(narrow))
      continue;
    for (int i = 0; i < BATCH; i++)
      inputs[i] = wrapped(narrow, i);
    check_conversion(narrow, TV_F32, tv_decode_real);
    check_conversion(narrow, TV_F64, tv_decode_real);
  }
}

// The point between an encoding's value and the next; for the largest, as if there were a next.
static double tie_above(tv_element narrow, uint64_t code) {
  double value = tv_decode_real(narrow, code), next = tv_decode_real(narrow, wrapped(narrow, code + 1));
  if (isfinite(next) && fabs(next) > fabs(value))
    return (value + next) / 2;
  return value + ldexp(copysign(0.5, value),
                       (isnormal(value) ? ilogb(value) : 0) - tv_elements[narrow].mantissa_bits);
}

static void check_narrowing(tv_element wide, tv_element narrow) {
  int codes = 1 << tv_elements[narrow].bits;
  // For each encoding: just below its tie, the tie, just above, and the value itself. Then random bits.
  for (int first = 0; first < 4 * codes; first += BATCH) {
    for (int i = 0; i < BATCH; i++) {
      int code = (first + i) / 4, place = i % 4;
      if (code >= codes)
        inputs[i] = wrapped(wide, random_bits());
      else if (place == 3)
        inputs[i] = tv_encode_real(wide, tv_decode_real(narrow, code));
      else
        inputs[i] = wrapped(wide, tv_encode_real(wide, tie_above(narrow, code)) + place - 1);
    }
    inputs[BATCH - 1] = tv_encode_real(wide, INFINITY);
    check_conversion(wide, narrow, tv_decode_real);
  }
}

static void test_narrowing_rounds_once_at_every_tie(void **state) {
  (void)state;
  for (tv_element narrow = 0; narrow < TV_ELEMENT_COUNT; narrow++)
    if (tv_is_narrow_float(narrow)) {
      check_narrowing(TV_F32, narrow);
      check_narrowing(TV_F64, narrow);
    }
}

// A double that is on the same side of every short tie as the integer is.
static double sticky_value(tv_element element, uint64_t bits) {
  int64_t value = tv_decode_integer(element, bits);
  bool is_negative = tv_is_signed(element) && value < 0;
  uint64_t size = is_negative ? -(uint64_t)value : bits;
  if (size >> DBL_MANT_DIG && size % 4096)
    size = size / 4096 * 4096 + 2048;
  return is_negative ? -(double)size : (double)size;
}

static void test_long_integers_round_once(void **state) {
  (void)state;
  const tv_element integers[] = {TV_I32, TV_U32, TV_I64, TV_U64};
  const tv_element floats[] = {TV_BF16, TV_F16, TV_F8E8M0FNU, TV_F32};
  for (int from = 0; from < TV_COUNT_OF(integers); from++) {
    for (int i = 0; i < BATCH; i++) {
      int digits = i % 2 ? 9 : 25;
      uint64_t tie = random_bits() >> (64 - digits) << random_bits() % (65 - digits);
      inputs[i] = wrapped(integers[from], (random_bits() % 2 ? tie : -tie) + random_bits() % 3 - 1);
    }
    for (int to = 0; to < TV_COUNT_OF(floats); to++)
      check_conversion(integers[from], floats[to], sticky_value);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_f32_math_is_within_its_bounds),
      cmocka_unit_test(test_f64_math_is_within_its_bounds),
      cmocka_unit_test(test_every_narrow_float_widens_exactly),
      cmocka_unit_test(test_narrowing_rounds_once_at_every_tie),
      cmocka_unit_test(test_long_integers_round_once),
  };
  return cmocka_run_group_tests(tests, start_device, stop_device);
}
