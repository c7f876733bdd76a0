// Every arithmetic instruction, on every element and on awkward lane counts, against plain C. One kernel
// holds all the instructions for one element and lane count, since OpenCL drivers are slow to build.
#include "tests/c/support/backend_fixture.h"
#include "tests/c/support/backend_reference.h"

#include <inttypes.h>

// Each row holds one operand or one result. Rows have room to spare, where nothing may be written.
enum { VALUE_COUNT = 320, ROW_BYTES = 8 * (VALUE_COUNT + TV_MAX_LANES), MAX_TRIALS = 64, UNTOUCHED = 0xa5 };
enum { ROW_A, ROW_B, ROW_C, ROW_DIVISOR, FIRST_RESULT_ROW };

static const tv_element elements[] = {TV_BOOL, TV_I8,  TV_I16, TV_I32, TV_I64, TV_U8,
                                      TV_U16,  TV_U32, TV_U64, TV_F32, TV_F64};

typedef struct {
  tv_kernel_op op;
  tv_element result;
} trial;

typedef struct {
  tv_element element;
  trial trials[MAX_TRIALS];
  int trial_count;
  _Alignas(8) uint8_t rows[FIRST_RESULT_ROW + MAX_TRIALS][ROW_BYTES];
} suite;

static uint64_t next_random(uint64_t *state) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return *state ^ *state >> 29;
}

static uint64_t random_value(tv_element element, uint64_t *state) {
  static const double reals[] = {0,        -0.0,      1,   -1,  0.5, -1.5, 2.5,  3,
                                 INFINITY, -INFINITY, NAN, 255, 3e9, 1e19, -1e-9};
  uint64_t choice = next_random(state) >> 32;
  uint64_t bits = next_random(state);
  if (tv_is_float(element)) {
    double spread = ldexp((double)(int64_t)bits, (int)(choice / 4 % 16) - 70);
    return real_answer(element, choice % 4 ? spread : reals[choice / 4 % TV_COUNT_OF(reals)]).bits;
  }
  uint64_t top = UINT64_C(1) << (tv_elements[element].bits - 1);
  const uint64_t integers[] = {0, UINT64_MAX, top, top - 1, bits % 8, bits % 64, bits >> bits % 64, bits};
  return wrap(element, integers[choice % TV_COUNT_OF(integers)]);
}

static uint64_t get(const suite *s, int row, tv_element element, int index) {
  uint64_t bits = 0;
  size_t bytes = (size_t)tv_elements[element].bytes;
  memcpy(&bits, &s->rows[row][index * bytes], bytes);
  return bits;
}

static void fill_rows(suite *s) {
  memset(s->rows, UNTOUCHED, sizeof s->rows);
  size_t bytes = (size_t)tv_elements[s->element].bytes;
  uint64_t state = s->element;
  for (int row = 0; row < FIRST_RESULT_ROW; row++) {
    for (int i = 0; i < VALUE_COUNT; i++) {
      uint64_t bits = random_value(s->element, &state);
      if (row == ROW_DIVISOR && (bits == 0 || sign_extend(s->element, bits) == -1))
        bits = 7;
      memcpy(&s->rows[row][i * bytes], &bits, bytes);
    }
  }
}

static void add_ops(suite *s, tv_kernel_op first, tv_kernel_op last, tv_element result) {
  for (tv_kernel_op op = first; op <= last; op++)
    s->trials[s->trial_count++] = (trial){op, result};
}

static void list_trials(suite *s, const tv_target *target) {
  tv_element element = s->element;
  add_ops(s, TV_K_EQ, TV_K_LE, TV_BOOL);
  add_ops(s, TV_K_SELECT, TV_K_SELECT, element);
  if (element == TV_BOOL) {
    add_ops(s, TV_K_MIN, TV_K_XOR, element);
  } else if (tv_is_integer(element)) {
    add_ops(s, TV_K_ADD, TV_K_CLZ, element);
  } else {
    add_ops(s, TV_K_ADD, TV_K_DIV, element);
    add_ops(s, TV_K_MIN, TV_K_MAX, element);
    add_ops(s, TV_K_NEG, TV_K_FMA, element);
    add_ops(s, TV_K_SIN, TV_K_POW, element);
  }
  for (int i = 0; i < TV_COUNT_OF(elements); i++) {
    tv_element other = elements[i];
    if (other == element || other == TV_BOOL || (other == TV_F64 && !target->hardware.has_f64))
      continue;
    add_ops(s, TV_K_CONVERT, TV_K_CONVERT, other);
    if (tv_elements[other].bits == tv_elements[element].bits)
      add_ops(s, TV_K_BITCAST, TV_K_BITCAST, other);
  }
}

static int second_row(const suite *s, trial t) {
  return (t.op == TV_K_DIV || t.op == TV_K_REM) && tv_is_integer(s->element) ? ROW_DIVISOR : ROW_B;
}

static tv_inst *emit_trial(tv_kernel_builder *k, trial t, tv_inst *a, tv_inst *b, tv_inst *c) {
  bool is_unary = (t.op >= TV_K_POPCOUNT && t.op <= TV_K_RINT) || (t.op >= TV_K_SIN && t.op <= TV_K_TAN);
  switch (t.op) {
  case TV_K_FMA:
    return tv_k_fma(k, a, b, c);
  case TV_K_SELECT:
    return tv_k_select(k, tv_k_binary(k, TV_K_LT, c, a), a, b);
  case TV_K_CONVERT:
    return tv_k_convert(k, a, t.result);
  case TV_K_BITCAST:
    return tv_k_bitcast(k, a, t.result);
  default:
    return is_unary ? tv_k_unary(k, t.op, a) : tv_k_binary(k, t.op, a, b);
  }
}

static tv_element stored(tv_element element) {
  return element == TV_BOOL ? TV_U8 : element;
}

static void run_trials(fixture *f, suite *s, int lanes, int64_t work) {
  tv_kernel_builder k;
  tv_kernel_begin(&k, &f->arena, "trials");
  tv_inst *index = tv_k_binary(&k, TV_K_MUL, tv_k_task(&k), tv_k_index(&k, lanes));
  tv_inst *operands[FIRST_RESULT_ROW];
  for (int row = 0; row < FIRST_RESULT_ROW; row++) {
    tv_inst *loaded = tv_k_load(&k, tv_k_argument(&k, stored(s->element), false), index, lanes);
    operands[row] = tv_k_convert(&k, loaded, s->element);
  }
  for (int i = 0; i < s->trial_count; i++) {
    trial t = s->trials[i];
    tv_inst *result = emit_trial(&k, t, operands[ROW_A], operands[second_row(s, t)], operands[ROW_C]);
    tv_k_store(&k, tv_k_argument(&k, stored(t.result), true), index,
               tv_k_convert(&k, result, stored(t.result)));
  }
  int64_t offsets[FIRST_RESULT_ROW + MAX_TRIALS];
  for (int row = 0; row < TV_COUNT_OF(offsets); row++)
    offsets[row] = (int64_t)row * ROW_BYTES;
  fill_rows(s);
  run_kernel(f, finish_kernel(&k, VALUE_COUNT / lanes, work), s->rows, sizeof s->rows, offsets);
}

// SLEEF's bound, plus one for the reference's own error; or the OpenCL specification's.
static uint64_t allowed_ulps(const fixture *f, trial t) {
  static const uint64_t opencl_ulps[TV_K_COUNT] = {
      [TV_K_SIN] = 4, [TV_K_COS] = 4, [TV_K_TAN] = 5, [TV_K_POW] = 16};
  if (tv_kernel_ops[t.op].op_class != TV_K_CLASS_MATH)
    return 0;
  uint64_t reference_ulps = t.result == TV_F32 ? 0 : 1;
  return (f->cpu ? 1 : opencl_ulps[t.op]) + reference_ulps;
}

static bool is_close(tv_element element, uint64_t a, uint64_t b, uint64_t ulps) {
  if (tv_is_float(element) && (isnan(real_of(element, a)) || isnan(real_of(element, b))))
    return isnan(real_of(element, a)) && isnan(real_of(element, b));
  return (a > b ? a - b : b - a) <= ulps;
}

// `scalar` holds the results for one lane, which every other lane count must repeat bit for bit.
static void check_trial(const fixture *f, const suite *s, const suite *scalar, int number, int lanes) {
  trial t = s->trials[number];
  int row = FIRST_RESULT_ROW + number;
  int count = VALUE_COUNT / lanes * lanes;
  for (int i = 0; i < count; i++) {
    uint64_t a = get(s, ROW_A, s->element, i);
    uint64_t b = get(s, second_row(s, t), s->element, i);
    answer expected = reference(t.op, s->element, t.result, a, b, get(s, ROW_C, s->element, i));
    uint64_t found = get(s, row, t.result, i);
    uint64_t as_scalar = get(scalar, row, t.result, i);
    if (!expected.is_unspecified && !(is_close(t.result, found, expected.bits, allowed_ulps(f, t)) &&
                                      is_close(t.result, found, as_scalar, 0)))
      fail_msg("%s of %" PRIx64 ", %" PRIx64 " in %d x %s to %s: %" PRIx64 ", not %" PRIx64
               " (scalar: %" PRIx64 ")",
               tv_kernel_ops[t.op].name, a, b, lanes, tv_elements[s->element].name,
               tv_elements[t.result].name, found, expected.bits, as_scalar);
  }
  for (int byte = count * tv_elements[t.result].bytes; byte < ROW_BYTES; byte++)
    assert_int_equal(s->rows[row][byte], UNTOUCHED);
}

static void check_element(fixture *f, tv_element element) {
  static const int cpu_lanes[] = {1, 2, 3, 8, 10, 37, 64};
  int max_lanes = f->device->target.hardware.max_lanes;
  const int opencl_lanes[] = {1, max_lanes < 11 ? 3 : 11};
  suite *s = TV_NEW(&f->arena, suite);
  suite *scalar = TV_NEW(&f->arena, suite);
  s->element = element;
  list_trials(s, &f->device->target);
  for (int i = 0; i < (f->cpu ? TV_COUNT_OF(cpu_lanes) : TV_COUNT_OF(opencl_lanes)); i++) {
    int lanes = f->cpu ? cpu_lanes[i] : opencl_lanes[i];
    for (int is_long = !f->cpu; is_long < 2; is_long++) {
      run_trials(f, s, lanes, is_long ? MUCH_WORK : 1);
      if (lanes == 1)
        *scalar = *s;
      for (int number = 0; number < s->trial_count; number++)
        check_trial(f, s, scalar, number, lanes);
    }
  }
}

static void bools_and_integers_match_c(void **state) {
  for (int i = 0; i < TV_COUNT_OF(elements); i++)
    if (!tv_is_float(elements[i]))
      check_element(*state, elements[i]);
}

static void f32_matches_c(void **state) {
  check_element(*state, TV_F32);
}

static void f64_matches_c(void **state) {
  fixture *f = *state;
  if (!f->device->target.hardware.has_f64)
    skip();
  check_element(f, TV_F64);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bools_and_integers_match_c),
      cmocka_unit_test(f32_matches_c),
      cmocka_unit_test(f64_matches_c),
  };
  return RUN_ON_EVERY_BACKEND(tests);
}
