// The host's reductions against the scalar conversions of base/element.h, around every edge of their blocks.
#include "device/reduction.h"
#include "program/plan/collective.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { INPUTS = 3, MOST_BYTES = 2 << 16 };

static uint64_t next_random(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return state ^ state >> 32;
}

static uint64_t bits_at(const char *array, tv_element element, int64_t index) {
  uint64_t bits = 0;
  memcpy(&bits, array + index * tv_elements[element].bytes, (size_t)tv_elements[element].bytes);
  return bits;
}

static double flushed(tv_element element, double value) {
  if (element == TV_F64)
    return fpclassify(value) == FP_SUBNORMAL ? copysign(0, value) : value;
  return fabs(value) < 0x1p-126 ? copysign(0, value) : (float)value;
}

static double combine_floats(tv_reducer op, double a, double b) {
  if (op == TV_REDUCER_ADD || isnan(a) || isnan(b))
    return a + b;
  if (op == TV_REDUCER_MULTIPLY)
    return a * b;
  bool is_less = a < b || (a == b && signbit(a));
  return is_less == (op == TV_REDUCER_MINIMUM) ? a : b;
}

static uint64_t combine_integers(tv_reducer op, tv_element element, uint64_t a, uint64_t b) {
  bool is_less =
      tv_is_signed(element) ? tv_decode_integer(element, a) < tv_decode_integer(element, b) : a < b;
  switch (op) {
  case TV_REDUCER_ADD:
    return element == TV_BOOL ? a | b : tv_encode_integer(element, (int64_t)(a + b));
  case TV_REDUCER_MULTIPLY:
    return tv_encode_integer(element, (int64_t)(a * b));
  case TV_REDUCER_AND:
    return a & b;
  case TV_REDUCER_OR:
    return a | b;
  case TV_REDUCER_XOR:
    return a ^ b;
  default:
    return is_less == (op == TV_REDUCER_MINIMUM) ? a : b;
  }
}

static char inputs[INPUTS][MOST_BYTES], output[MOST_BYTES + 1];

static void check_element(tv_reducer op, tv_element element, int64_t index) {
  uint64_t expected = bits_at(inputs[0], element, index), found = bits_at(output, element, index);
  if (!tv_is_float(element)) {
    for (int i = 1; i < INPUTS; i++)
      expected = combine_integers(op, element, expected, bits_at(inputs[i], element, index));
    assert_int_equal(found, expected);
    return;
  }
  double total = flushed(element, tv_decode_real(element, expected));
  for (int i = 1; i < INPUTS; i++) {
    double next = flushed(element, tv_decode_real(element, bits_at(inputs[i], element, index)));
    total = flushed(element, combine_floats(op, total, next));
  }
  double rounded = tv_decode_real(element, tv_encode_real(element, total));
  double result = flushed(element, tv_decode_real(element, found));
  if (isnan(rounded) ? !isnan(result) : result != rounded)
    fail_msg("reducer %d of %s gives %a at %d, not %a", (int)op, tv_elements[element].name, result,
             (int)index, rounded);
}

static void check(tv_reducer op, tv_element element, int64_t count) {
  int64_t bytes = count * tv_elements[element].bytes;
  output[bytes] = 77;
  tv_reduction reduction = {
      op, element, (const void *[]){inputs[0], inputs[1], inputs[2]}, INPUTS, (void *[]){output}, 1};
  tv_reduce_arrays(&reduction, 0, 0, bytes);
  assert_int_equal(output[bytes], 77);
  for (int64_t i = 0; i < count; i++)
    check_element(op, element, i);
}

static void every_fast_path_agrees_with_scalars(void **state) {
  (void)state;
  static const int64_t counts[] = {1, 3, 7, 8, 15, 16, 17, 255, 256, 513, 2047, 2049, 4100};
  for (tv_element element = 0; element < TV_ELEMENT_COUNT; element++) {
    for (int i = 0; i < INPUTS * MOST_BYTES; i++)
      inputs[i % INPUTS][i / INPUTS] = (char)(next_random() & (element == TV_BOOL ? 1 : 255));
    for (tv_reducer op = 0; op < TV_REDUCER_COUNT; op++)
      for (int i = 0; tv_can_reduce(op, element) && i < TV_COUNT_OF(counts); i++)
        check(op, element, counts[i]);
  }
}

static void every_short_float_survives_and_rounds(void **state) {
  (void)state;
  for (tv_element element = TV_BF16; element <= TV_F16; element++) {
    for (size_t i = 0; i < MOST_BYTES / 2; i++) {
      uint16_t values[INPUTS] = {(uint16_t)i, (uint16_t)tv_encode_real(element, 0.75),
                                 (uint16_t)tv_encode_real(element, 1.5)};
      for (int input = 0; input < INPUTS; input++)
        memcpy(inputs[input] + 2 * i, &values[input], 2);
    }
    check(TV_REDUCER_MULTIPLY, element, MOST_BYTES / 2);
    check(TV_REDUCER_MINIMUM, element, MOST_BYTES / 2);
  }
}

static void negative_zero_is_the_lesser_and_work_may_be_in_place(void **state) {
  (void)state;
  for (int is_maximum = 0; is_maximum <= 1; is_maximum++) {
    float a[] = {0.0f, -0.0f, -0.0f}, b[] = {-0.0f, 0.0f, -0.0f};
    tv_reduction reduction = {is_maximum ? TV_REDUCER_MAXIMUM : TV_REDUCER_MINIMUM,
                              TV_F32,
                              (const void *[]){a, b},
                              2,
                              (void *[]){a, b},
                              2};
    tv_reduce_arrays(&reduction, 0, 0, sizeof a);
    const float expected[] = {is_maximum ? 0.0f : -0.0f, is_maximum ? 0.0f : -0.0f, -0.0f};
    assert_memory_equal(a, expected, sizeof a);
    assert_memory_equal(b, expected, sizeof b);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_fast_path_agrees_with_scalars),
      cmocka_unit_test(every_short_float_survives_and_rounds),
      cmocka_unit_test(negative_zero_is_the_lesser_and_work_may_be_in_place),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
