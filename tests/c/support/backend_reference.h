// What the kernel IR's arithmetic means, in plain C, on one lane's bits.
#ifndef TRIVET_TESTS_C_BACKEND_REFERENCE_H
#define TRIVET_TESTS_C_BACKEND_REFERENCE_H

#include "program/kernel/kernel.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct {
  uint64_t bits;
  bool is_unspecified; // any value will do
} answer;

static inline uint64_t wrap(tv_element element, uint64_t bits) {
  return bits & (UINT64_MAX >> (64 - tv_elements[element].bits));
}

static inline int64_t sign_extend(tv_element element, uint64_t bits) {
  int spare = 64 - tv_elements[element].bits;
  return (int64_t)(bits << spare) >> spare;
}

static inline double real_of(tv_element element, uint64_t bits) {
  float narrow;
  double wide;
  memcpy(&narrow, &bits, sizeof narrow);
  memcpy(&wide, &bits, sizeof wide);
  return element == TV_F32 ? narrow : wide;
}

static inline answer real_answer(tv_element element, double value) {
  float narrow = (float)value;
  answer result = {.is_unspecified = value != 0 && fabs(value) < (element == TV_F32 ? FLT_MIN : DBL_MIN)};
  memcpy(&result.bits, element == TV_F32 ? (void *)&narrow : (void *)&value,
         (size_t)tv_elements[element].bytes);
  return result;
}

// Rounding a double to float repeats no error in these operations, fma aside.
static inline double real_result(tv_kernel_op op, tv_element element, double a, double b, double c) {
  static double (*const unary[TV_K_COUNT])(double) = {
      [TV_K_ABS] = fabs,  [TV_K_SQRT] = sqrt, [TV_K_FLOOR] = floor, [TV_K_CEIL] = ceil, [TV_K_TRUNC] = trunc,
      [TV_K_RINT] = rint, [TV_K_SIN] = sin,   [TV_K_COS] = cos,     [TV_K_TAN] = tan};
  switch (op) {
  case TV_K_ADD:
    return a + b;
  case TV_K_SUB:
    return a - b;
  case TV_K_MUL:
    return a * b;
  case TV_K_DIV:
    return a / b;
  case TV_K_MIN:
    return a < b ? a : b;
  case TV_K_MAX:
    return a > b ? a : b;
  case TV_K_NEG:
    return -a;
  case TV_K_FMA:
    return element == TV_F32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
  case TV_K_POW:
    return pow(a, b);
  default:
    return unary[op] ? unary[op](a) : NAN;
  }
}

static inline bool is_less(tv_element element, uint64_t a, uint64_t b) {
  if (tv_is_float(element))
    return real_of(element, a) < real_of(element, b);
  return tv_is_signed(element) ? sign_extend(element, a) < sign_extend(element, b) : a < b;
}

static inline uint64_t integer_result(tv_kernel_op op, tv_element element, uint64_t a, uint64_t b) {
  bool is_signed = tv_is_signed(element);
  switch (op) {
  case TV_K_ADD:
    return a + b;
  case TV_K_SUB:
    return a - b;
  case TV_K_MUL:
    return a * b;
  case TV_K_DIV:
    return is_signed ? (uint64_t)(sign_extend(element, a) / sign_extend(element, b)) : a / b;
  case TV_K_REM:
    return is_signed ? (uint64_t)(sign_extend(element, a) % sign_extend(element, b)) : a % b;
  case TV_K_MIN:
    return is_less(element, a, b) ? a : b;
  case TV_K_MAX:
    return is_less(element, b, a) ? a : b;
  case TV_K_AND:
    return a & b;
  case TV_K_OR:
    return a | b;
  case TV_K_XOR:
    return a ^ b;
  case TV_K_SHL:
    return a << b;
  case TV_K_SHR:
    return is_signed ? (uint64_t)(sign_extend(element, a) >> b) : a >> b;
  case TV_K_POPCOUNT:
    return (uint64_t)__builtin_popcountll(a);
  default:
    return (uint64_t)(tv_elements[element].bits - (a ? 64 - __builtin_clzll(a) : 0));
  }
}

static inline answer convert_answer(tv_element from, tv_element to, uint64_t a) {
  if (!tv_is_float(from) && !tv_is_float(to))
    return (answer){.bits = wrap(to, tv_is_signed(from) ? (uint64_t)sign_extend(from, a) : a)};
  if (!tv_is_float(from) && to == TV_F32)
    return real_answer(to, tv_is_signed(from) ? (float)sign_extend(from, a) : (float)a);
  if (!tv_is_float(from))
    return real_answer(to, tv_is_signed(from) ? (double)sign_extend(from, a) : (double)a);
  if (tv_is_float(to))
    return real_answer(to, real_of(from, a));
  double whole = trunc(real_of(from, a));
  double limit = ldexp(1, tv_elements[to].bits - tv_is_signed(to));
  if (!(whole >= (tv_is_signed(to) ? -limit : 0) && whole < limit))
    return (answer){.is_unspecified = true};
  return (answer){.bits = wrap(to, whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole)};
}

// A select's condition is taken to be c < a.
static inline answer reference(tv_kernel_op op, tv_element from, tv_element to, uint64_t a, uint64_t b,
                               uint64_t c) {
  bool is_equal = tv_is_float(from) ? real_of(from, a) == real_of(from, b) : a == b;
  switch (op) {
  case TV_K_EQ:
    return (answer){.bits = is_equal};
  case TV_K_NE:
    return (answer){.bits = !is_equal};
  case TV_K_LT:
    return (answer){.bits = is_less(from, a, b)};
  case TV_K_LE:
    return (answer){.bits = is_less(from, a, b) || is_equal};
  case TV_K_SELECT:
    return (answer){.bits = is_less(from, c, a) ? a : b};
  case TV_K_BITCAST:
    return (answer){.bits = a};
  case TV_K_CONVERT:
    return convert_answer(from, to, a);
  default:
    if (tv_is_float(from))
      return real_answer(from, real_result(op, from, real_of(from, a), real_of(from, b), real_of(from, c)));
    if ((op == TV_K_SHL || op == TV_K_SHR) && b >= (uint64_t)tv_elements[from].bits)
      return (answer){.is_unspecified = true};
    return (answer){.bits = wrap(from, integer_result(op, from, a, b))};
  }
}

#endif
