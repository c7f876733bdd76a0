// Elementwise ops on one element. Floats are computed in f64 and rounded to their type, which rounds basic
// arithmetic correctly. Integers are computed in 64 bits and wrapped. Where StableHLO leaves a result to the
// implementation, it is XLA's.
#include "compiler/ir/interpreter/evaluate.h"

#include <float.h>
#include <math.h>

// An integer of over 53 bits keeps a sticky bit, so that only the second rounding counts.
static uint64_t integer_to_float(tv_element from, tv_element to, uint64_t bits) {
  bool is_negative = tv_is_signed(from) && tv_decode_integer(from, bits) < 0;
  uint64_t magnitude = is_negative ? -(uint64_t)tv_decode_integer(from, bits) : bits;
  if (to != TV_F64 && magnitude >> DBL_MANT_DIG && magnitude & 0x7ff)
    magnitude = (magnitude & ~UINT64_C(0x7ff)) | 0x800;
  return tv_encode_real(to, is_negative ? -(double)magnitude : (double)magnitude);
}

// Truncates and saturates; NaN gives 0.
static uint64_t float_to_integer(tv_element to, double x) {
  int value_bits = tv_elements[to].bits - tv_is_signed(to);
  double limit = ldexp(1, value_bits);
  if (isnan(x))
    return 0;
  if (x >= limit)
    return tv_low_bits(value_bits);
  return tv_is_signed(to) ? tv_encode_integer(to, (int64_t)fmax(x, -limit)) : (uint64_t)fmax(x, 0);
}

uint64_t tv_convert_bits(tv_element from, tv_element to, uint64_t bits) {
  if (from == to)
    return bits;
  if (!tv_is_float(from))
    return tv_is_float(to) ? integer_to_float(from, to, bits)
                           : tv_encode_integer(to, tv_decode_integer(from, bits));
  double x = tv_decode_real(from, bits);
  if (to == TV_BOOL)
    return x != 0;
  return tv_is_float(to) ? tv_encode_real(to, x) : float_to_integer(to, x);
}

// NaN wins, and -0 is below +0.
static double maximum(double a, double b) {
  return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
}

static double minimum(double a, double b) {
  return -maximum(-a, -b);
}

// Below f64 the product is exact, and the sum is rounded to odd, so that only the last rounding counts.
static double fused_multiply_add(tv_element element, double a, double b, double c) {
  double sum = fma(a, b, c);
  if (element == TV_F64 || !isfinite(sum))
    return sum;
  double kept_of_c = sum - a * b;
  double error = (a * b - (sum - kept_of_c)) + (c - kept_of_c);
  return error == 0 || tv_encode_real(TV_F64, sum) & 1 ? sum : nextafter(sum, copysign(INFINITY, error));
}

static double reduce_precision(const tv_node *node, const tv_element_info *format, double x) {
  int64_t mantissa_bits = tv_node_integer(node, TV_ATTR_MANTISSA_BITS);
  int64_t exponent_bits = tv_node_integer(node, TV_ATTR_EXPONENT_BITS);
  if (!isfinite(x) || x == 0)
    return x;
  if (mantissa_bits < format->mantissa_bits) {
    int unit = (int)(tv_max(ilogb(x), 1 - format->exponent_bias) - mantissa_bits);
    x = ldexp(nearbyint(ldexp(x, -unit)), unit);
  }
  if (exponent_bits >= format->exponent_bits)
    return x;
  int bias = (1 << (exponent_bits - 1)) - 1;
  if (fabs(x) >= ldexp(2, bias))
    return copysign(INFINITY, x);
  return fabs(x) < ldexp(1, 1 - bias) ? copysign(0, x) : x;
}

static double (*const math_functions[TV_OP_COUNT])(double) = {
    [TV_OP_ABS] = fabs,
    [TV_OP_CBRT] = cbrt,
    [TV_OP_CEIL] = ceil,
    [TV_OP_COSINE] = cos,
    [TV_OP_ERF] = erf,
    [TV_OP_EXP2] = exp2,
    [TV_OP_EXPONENTIAL] = exp,
    [TV_OP_EXPONENTIAL_MINUS_ONE] = expm1,
    [TV_OP_FLOOR] = floor,
    [TV_OP_LOG] = log,
    [TV_OP_LOG2] = log2,
    [TV_OP_LOG_PLUS_ONE] = log1p,
    [TV_OP_ROUND_NEAREST_AFZ] = round,
    [TV_OP_ROUND_NEAREST_EVEN] = nearbyint,
    [TV_OP_SINE] = sin,
    [TV_OP_SQRT] = sqrt,
    [TV_OP_TAN] = tan,
    [TV_OP_TANH] = tanh,
};

static double compute_float(const tv_evaluation *op, tv_element element, double a, double b, double c) {
  if (math_functions[op->node->op])
    return math_functions[op->node->op](a);
  switch (op->node->op) {
  case TV_OP_ADD:
    return a + b;
  case TV_OP_ATAN2:
    return atan2(a, b);
  case TV_OP_CANONICALIZE: // narrow floats are flushed as the f32 that they compute in
    return isnan(a) ? NAN : fabs(a) < (element == TV_F64 ? DBL_MIN : FLT_MIN) ? copysign(0, a) : a;
  case TV_OP_CLAMP:
    return minimum(maximum(b, a), c);
  case TV_OP_DIVIDE:
    return a / b;
  case TV_OP_FMA:
    return fused_multiply_add(element, a, b, c);
  case TV_OP_IMAG:
    return 0;
  case TV_OP_LOGISTIC:
    return 1 / (1 + exp(-a));
  case TV_OP_MAXIMUM:
    return maximum(a, b);
  case TV_OP_MINIMUM:
    return minimum(a, b);
  case TV_OP_MULTIPLY:
    return a * b;
  case TV_OP_NEGATE:
    return -a;
  case TV_OP_POWER:
    return pow(a, b);
  case TV_OP_REAL:
    return a;
  case TV_OP_REDUCE_PRECISION:
    return reduce_precision(op->node, &tv_elements[element], a);
  case TV_OP_REMAINDER:
    return fmod(a, b);
  case TV_OP_RSQRT:
    return 1 / sqrt(a);
  case TV_OP_SIGN:
    return isnan(a) || a == 0 ? a : copysign(1, a);
  case TV_OP_SUBTRACT:
    return a - b;
  default:
    tv_cannot_evaluate(op, "this op on floats");
  }
}

static bool is_less(tv_element element, uint64_t a, uint64_t b) {
  return tv_is_signed(element) ? tv_decode_integer(element, a) < tv_decode_integer(element, b) : a < b;
}

// A negative power is 0, unless the base is 1 or -1.
static uint64_t integer_power(tv_element element, uint64_t base, uint64_t exponent) {
  if (is_less(element, exponent, 0) && base != 1 && tv_decode_integer(element, base) != -1)
    return 0;
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    result *= exponent & 1 ? base : 1;
  return result;
}

// x / 0 has all bits set, and the quotient that overflows wraps.
static uint64_t integer_quotient(tv_element element, uint64_t a, uint64_t b) {
  if (b == 0)
    return UINT64_MAX;
  if (!tv_is_signed(element))
    return a / b;
  int64_t divisor = tv_decode_integer(element, b);
  return divisor == -1 ? -a : (uint64_t)(tv_decode_integer(element, a) / divisor);
}

// The result is still to be wrapped; for bools, compared with zero.
static uint64_t compute_integer(const tv_evaluation *op, tv_element element, uint64_t a, uint64_t b,
                                uint64_t c) {
  int width = tv_elements[element].bits;
  switch (op->node->op) {
  case TV_OP_ABS:
    return is_less(element, a, 0) ? -a : a;
  case TV_OP_ADD:
    return a + b;
  case TV_OP_AND:
    return a & b;
  case TV_OP_CLAMP:
    b = is_less(element, b, a) ? a : b;
    return is_less(element, c, b) ? c : b;
  case TV_OP_COUNT_LEADING_ZEROS:
    return (uint64_t)(a ? __builtin_clzll(a) - (64 - width) : width);
  case TV_OP_DIVIDE:
    return integer_quotient(element, a, b);
  case TV_OP_MAXIMUM:
    return is_less(element, a, b) ? b : a;
  case TV_OP_MINIMUM:
    return is_less(element, a, b) ? a : b;
  case TV_OP_MULTIPLY:
    return a * b;
  case TV_OP_NEGATE:
    return -a;
  case TV_OP_NOT:
    return a ^ tv_low_bits(width);
  case TV_OP_OR:
    return a | b;
  case TV_OP_POPCNT:
    return (uint64_t)__builtin_popcountll(a);
  case TV_OP_POWER:
    return integer_power(element, a, b);
  case TV_OP_REMAINDER:
    return a - b * integer_quotient(element, a, b);
  case TV_OP_SHIFT_LEFT:
    return b < (uint64_t)width ? a << b : 0;
  case TV_OP_SHIFT_RIGHT_ARITHMETIC:
    return (uint64_t)(tv_decode_integer(tv_integer_element(width, true), a) >> (b < 63 ? b : 63));
  case TV_OP_SHIFT_RIGHT_LOGICAL:
    return b < (uint64_t)width ? a >> b : 0;
  case TV_OP_SIGN:
    return is_less(element, a, 0) ? UINT64_MAX : a != 0;
  case TV_OP_SUBTRACT:
    return a - b;
  case TV_OP_XOR:
    return a ^ b;
  default:
    tv_cannot_evaluate(op, "this op on integers");
  }
}

// IEEE's totalOrder: -NaN < -infinity < -0 < +0 < +infinity < +NaN.
static int64_t total_order_key(tv_element element, uint64_t bits) {
  if (tv_elements[element].specials != TV_SPECIALS_IEEE)
    return total_order_key(TV_F64, tv_convert_bits(element, TV_F64, bits));
  int magnitude_bits = tv_elements[element].bits - 1;
  int64_t magnitude = (int64_t)(bits & tv_low_bits(magnitude_bits));
  return bits >> magnitude_bits ? -magnitude - 1 : magnitude;
}

static bool compare(const tv_node *node, tv_element element, uint64_t a, uint64_t b) {
  const char *direction = tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION);
  if (!tv_is_float(element))
    return tv_comparison_holds(direction, is_less(element, a, b), a == b);
  if (strcmp(tv_node_string(node, TV_ATTR_COMPARE_TYPE), "TOTALORDER") == 0)
    return tv_comparison_holds(direction, total_order_key(element, a) < total_order_key(element, b), a == b);
  double x = tv_decode_real(element, a), y = tv_decode_real(element, b);
  return isunordered(x, y) ? strcmp(direction, "NE") == 0 : tv_comparison_holds(direction, x < y, x == y);
}

static uint64_t compute(const tv_evaluation *op, uint64_t a, uint64_t b, uint64_t c) {
  tv_element from = op->operands[0].type->element, to = op->results[0].type->element;
  switch (op->node->op) {
  case TV_OP_BITCAST_CONVERT:
    return a;
  case TV_OP_COMPARE:
    return compare(op->node, from, a, b);
  case TV_OP_CONVERT:
    return tv_convert_bits(from, to, a);
  case TV_OP_IS_FINITE:
    return isfinite(tv_decode_real(from, a)) != 0;
  case TV_OP_SELECT:
    return a ? b : c;
  default:
    if (!tv_is_float(to))
      return tv_encode_integer(to, (int64_t)compute_integer(op, to, a, b, c));
    return tv_encode_real(
        to, compute_float(op, to, tv_decode_real(to, a), tv_decode_real(to, b), tv_decode_real(to, c)));
  }
}

// select and clamp may have scalar operands.
void tv_evaluate_elementwise(const tv_evaluation *op) {
  const tv_array *result = &op->results[0];
  if (op->node->op == TV_OP_BITCAST_CONVERT && op->operands[0].type->rank != result->type->rank)
    tv_cannot_evaluate(op, "bitcasts between widths");
  for (int64_t element = 0; element < result->type->count; element++) {
    uint64_t bits[3] = {0};
    for (int i = 0; i < op->node->operands.count; i++)
      bits[i] = op->operands[i].bits[op->operands[i].type->rank ? element : 0];
    result->bits[element] = compute(op, bits[0], bits[1], bits[2]);
  }
}
