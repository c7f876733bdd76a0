// Most of this rests on three range reductions: x = n log(2) + r for the exponentials, x = 2^n (1 + f) for
// the logarithms, and x = n pi / 2 + r for angles. A polynomial covers the small remainder.
#include "compiler/codegen/math/math_functions.h"

#include "compiler/codegen/math/math_parts.h"
#include "compiler/codegen/math/math_polynomials.h"

#include <math.h>

typedef struct {
  tv_polynomial exp, log, atanh, erf, atan, sin, cos;
  double log2_high, log2_low;    // their sum is log(2)
  double log2e_high, log2e_low;  // their sum is 1 / log(2)
  double exp_zero, exp_infinite; // where n is the exponent of zero, and that of infinity
  double tanh_one, erf_one;      // from where the function rounds to 1
  double half_pi[3];             // their sum is pi / 2
  double largest_angle;          // that those digits suffice for
} precision;

static const precision single_precision = {
    .exp = TV_POLYNOMIAL(exp_f32),
    .log = TV_POLYNOMIAL(log_f32),
    .atanh = TV_POLYNOMIAL(atanh_f32),
    .erf = TV_POLYNOMIAL(erf_f32),
    .atan = TV_POLYNOMIAL(atan_f32),
    .sin = TV_POLYNOMIAL(sin_f32),
    .cos = TV_POLYNOMIAL(cos_f32),
    .log2_high = (float)M_LN2,
    .log2_low = M_LN2 - (float)M_LN2,
    .log2e_high = (float)M_LOG2E,
    .log2e_low = M_LOG2E - (float)M_LOG2E,
    .exp_zero = -88,
    .exp_infinite = 89,
    .tanh_one = 10,
    .erf_one = 4,
    .half_pi = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    .largest_angle = 0x1p17,
};

static const precision double_precision = {
    .exp = TV_POLYNOMIAL(exp_f64),
    .log = TV_POLYNOMIAL(log_f64),
    .atanh = TV_POLYNOMIAL(log_f64),
    .erf = TV_POLYNOMIAL(erf_f64),
    .atan = TV_POLYNOMIAL(atan_f64),
    .sin = TV_POLYNOMIAL(sin_f64),
    .cos = TV_POLYNOMIAL(cos_f64),
    .log2_high = M_LN2,
    .log2_low = 2.3190468138462996e-17,
    .log2e_high = M_LOG2E,
    .log2e_low = 2.0355273740931033e-17,
    .exp_zero = -709,
    .exp_infinite = 710,
    .tanh_one = 20,
    .erf_one = 6,
    .half_pi = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110},
    .largest_angle = 0x1p40,
};

static const precision *precision_of(const tv_inst *x) {
  return x->type.element == TV_F32 ? &single_precision : &double_precision;
}

// x + x^2 P(x)
static tv_inst *evaluate_near_identity(tv_kernel_builder *builder, tv_polynomial terms, tv_inst *x) {
  tv_inst *tail = tv_evaluate(builder, terms, x);
  return tv_k_mad(builder, tail, tv_k_binary(builder, TV_K_MUL, x, x), x);
}

// exp(x) = scale * exp(remainder)
typedef struct {
  tv_inst *scale, *remainder;
} exp_parts;

// `x` lies between exp_zero and exp_infinite, or is NaN.
static exp_parts reduce_exp(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *shifter = tv_exponent_shifter(builder, x);
  tv_inst *shifted = tv_k_mad(builder, x, real_like(builder, x, M_LOG2E), shifter);
  tv_inst *n = tv_k_binary(builder, TV_K_SUB, shifted, shifter);
  tv_inst *remainder = tv_k_fma(builder, n, real_like(builder, x, -precision_of(x)->log2_high), x);
  remainder = tv_k_mad(builder, n, real_like(builder, x, -precision_of(x)->log2_low), remainder);
  return (exp_parts){tv_power_of_shifted(builder, shifted), remainder};
}

static exp_parts reduce_any_exp(tv_kernel_builder *builder, tv_inst *x) {
  const precision *limits = precision_of(x);
  return reduce_exp(builder, at_most(builder, at_least(builder, x, limits->exp_zero), limits->exp_infinite));
}

// The top scale is infinite, though half of its results are not. The largest number is within an ulp of
// the power of two that it stands for.
static exp_parts with_finite_scale(tv_kernel_builder *builder, exp_parts parts) {
  parts.scale = with_real(builder, TV_K_MIN, parts.scale, largest_finite(parts.scale));
  return parts;
}

static tv_inst *expm1_of_remainder(tv_kernel_builder *builder, exp_parts parts) {
  return evaluate_near_identity(builder, precision_of(parts.scale)->exp, parts.remainder);
}

static tv_inst *expm1_of_parts(tv_kernel_builder *builder, exp_parts parts) {
  return tv_k_fma(builder, parts.scale, expm1_of_remainder(builder, parts),
                  with_real(builder, TV_K_SUB, parts.scale, 1));
}

tv_inst *tv_emit_exp(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = with_finite_scale(builder, reduce_any_exp(builder, x));
  return tv_k_fma(builder, parts.scale, expm1_of_remainder(builder, parts), parts.scale);
}

// Whether every finite value of it is surely an integer, as an exponent is in `ldexp`.
static bool is_whole(const tv_inst *x, int depth) {
  switch (x->op) {
  case TV_K_CONSTANT:
    return fmod(tv_decode_real(x->type.element, x->immediate), 1) == 0;
  case TV_K_CONVERT:
    return !tv_is_float(x->operands[0]->type.element);
  case TV_K_FLOOR:
  case TV_K_CEIL:
  case TV_K_TRUNC:
  case TV_K_RINT:
    return true;
  case TV_K_ADD:
  case TV_K_SUB:
  case TV_K_MUL:
  case TV_K_NEG:
  case TV_K_MIN:
  case TV_K_MAX:
  case TV_K_SELECT:
  case TV_K_SHUFFLE:
    for (int i = x->op == TV_K_SELECT; i < x->operand_count; i++)
      if (depth == 0 || !is_whole(x->operands[i], depth - 1))
        return false;
    return true;
  default:
    return false;
  }
}

// x = n + r exactly, so a whole x gives its power of two, with or without the polynomial.
tv_inst *tv_emit_exp2(tv_kernel_builder *builder, tv_inst *x) {
  enum { SEARCH_DEPTH = 6 };
  const precision *constants = precision_of(x);
  double reach = 2 * (format_of(x)->exponent_bias - 1);
  x = at_most(builder, at_least(builder, x, -reach), reach);
  tv_inst *shifter = tv_exponent_shifter(builder, x);
  tv_inst *shifted = plus(builder, x, shifter);
  tv_inst *r = minus(builder, x, minus(builder, shifted, shifter));
  tv_inst *excess = r;
  if (!is_whole(x, SEARCH_DEPTH)) {
    tv_inst *s = with_real(builder, TV_K_MUL, r, constants->log2_high);
    tv_inst *tail = tv_k_fma(builder, tv_evaluate(builder, constants->exp, s), times(builder, s, s),
                             with_real(builder, TV_K_MUL, r, constants->log2_low));
    excess = tv_k_fma(builder, r, real_like(builder, x, constants->log2_high), tail);
  }
  tv_inst *scales[2];
  tv_split_power_of_shifted(builder, shifted, scales);
  return times(builder, tv_k_fma(builder, excess, scales[0], scales[0]), scales[1]);
}

tv_inst *tv_emit_expm1(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = with_finite_scale(builder, reduce_any_exp(builder, x));
  return add_sign_of(builder, expm1_of_parts(builder, parts), x);
}

tv_inst *tv_emit_logistic(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = reduce_any_exp(builder, tv_k_unary(builder, TV_K_NEG, x));
  tv_inst *unscaled = with_real(builder, TV_K_ADD, expm1_of_remainder(builder, parts), 1);
  return reciprocal(builder, tv_k_fma(builder, unscaled, parts.scale, real_like(builder, x, 1)));
}

// tanh(x) = m / (m + 2), where m = expm1(2 x).
tv_inst *tv_emit_tanh(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *size = at_most(builder, tv_k_unary(builder, TV_K_ABS, x), precision_of(x)->tanh_one);
  tv_inst *m = expm1_of_parts(builder, reduce_exp(builder, tv_k_binary(builder, TV_K_ADD, size, size)));
  return add_sign_of(builder, tv_k_binary(builder, TV_K_DIV, m, with_real(builder, TV_K_ADD, m, 2)), x);
}

// log(erfc(x)) is smooth enough for one polynomial over the whole range.
tv_inst *tv_emit_erf(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *size = at_most(builder, tv_k_unary(builder, TV_K_ABS, x), precision_of(x)->erf_one);
  tv_inst *negated = tv_k_unary(builder, TV_K_NEG, size);
  tv_inst *log_erfc = tv_k_fma(builder, tv_evaluate(builder, precision_of(x)->erf, size), negated, negated);
  tv_inst *minus_erf = expm1_of_parts(builder, reduce_exp(builder, log_erfc));
  return add_sign_of(builder, tv_k_unary(builder, TV_K_ABS, minus_erf), x);
}

static tv_inst *log1p_of_fraction(tv_kernel_builder *builder, tv_inst *f) {
  tv_polynomial terms = precision_of(f)->log;
  if (f->type.element == TV_F32)
    return evaluate_near_identity(builder, terms, f);
  // A division saves f64 a dozen terms: log(1 + f) = 2 atanh(s), where s = f / (2 + f) and 2 s = f - s f.
  tv_inst *s = tv_k_binary(builder, TV_K_DIV, f, with_real(builder, TV_K_ADD, f, 2));
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, s, s);
  tv_inst *tail = tv_evaluate(builder, terms, z);
  return tv_k_fma(builder, s, tv_k_fma(builder, tail, z, tv_k_unary(builder, TV_K_NEG, f)), f);
}

static tv_inst *log_of_parts(tv_kernel_builder *builder, tv_inst *x, tv_log_parts parts) {
  tv_inst *small = log1p_of_fraction(builder, parts.fraction);
  return tv_with_log_edges(builder, x, tv_k_fma(builder, parts.n, real_like(builder, x, M_LN2), small));
}

// log(1 + f) = 2 atanh(s), where s = f / (2 + f). The division's residual and the product with 2 / log(2) are
// carried in two parts, and n joins by Fast2Sum, so that only the last addition rounds much.
tv_inst *tv_emit_log2(tv_kernel_builder *builder, tv_inst *x) {
  const precision *constants = precision_of(x);
  tv_log_parts parts = tv_reduce_log(builder, x);
  tv_inst *f = parts.fraction, *n = parts.n;
  tv_inst *inverse = reciprocal(builder, with_real(builder, TV_K_ADD, f, 2));
  tv_inst *s = tv_k_binary(builder, TV_K_MUL, f, inverse);
  tv_inst *residual = tv_k_fma(builder, s, real_like(builder, x, -2), f);
  residual = tv_k_fma(builder, tv_k_unary(builder, TV_K_NEG, s), f, residual);
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, s, s);
  tv_inst *tail =
      tv_k_fma(builder, tv_k_binary(builder, TV_K_MUL, s, z), tv_evaluate(builder, constants->atanh, z),
               tv_k_binary(builder, TV_K_MUL, residual, tv_k_binary(builder, TV_K_ADD, inverse, inverse)));

  tv_inst *slope = real_like(builder, x, 2 * constants->log2e_high);
  tv_inst *high = tv_k_fma(builder, s, slope, n);
  tv_inst *low = tv_k_fma(builder, s, slope, tv_k_binary(builder, TV_K_SUB, n, high));
  low = tv_k_fma(builder, s, real_like(builder, x, 2 * constants->log2e_low), low);
  low = tv_k_fma(builder, tail, real_like(builder, x, M_LOG2E), low);
  return tv_with_log_edges(builder, x, tv_k_binary(builder, TV_K_ADD, high, low));
}

tv_inst *tv_emit_log(tv_kernel_builder *builder, tv_inst *x) {
  return log_of_parts(builder, x, tv_reduce_log(builder, x));
}

// The rounding error of 1 + x is scaled by 2^-n and added to the fraction.
tv_inst *tv_emit_log1p(tv_kernel_builder *builder, tv_inst *x) {
  const tv_element_info *format = format_of(x);
  tv_inst *sum = with_real(builder, TV_K_ADD, x, 1);
  tv_inst *lost = tv_k_binary(builder, TV_K_SUB, x, with_real(builder, TV_K_SUB, sum, 1));
  tv_log_parts parts = tv_reduce_log(builder, sum);
  tv_inst *twice_bias = integer_like(builder, parts.biased_n, 2 * (uint64_t)format->exponent_bias);
  tv_inst *exponent = tv_k_binary(builder, TV_K_SUB, twice_bias, parts.biased_n);
  tv_inst *scale = with_integer(builder, TV_K_SHL, exponent, format->mantissa_bits);
  // The largest n wraps into the sign.
  scale = at_least(builder, tv_k_bitcast(builder, scale, x->type.element), 0);
  parts.fraction = tv_k_fma(builder, lost, scale, parts.fraction);
  return add_sign_of(builder, log_of_parts(builder, sum, parts), x);
}

tv_inst *tv_emit_rsqrt(tv_kernel_builder *builder, tv_inst *x) {
  return reciprocal(builder, tv_k_unary(builder, TV_K_SQRT, x));
}

// `angle`, or its mirror image about half of `whole`.
static tv_inst *mirror_if(tv_kernel_builder *builder, tv_inst *condition, double whole, tv_inst *angle) {
  tv_inst *mirrored = tv_k_binary(builder, TV_K_SUB, real_like(builder, angle, whole), angle);
  return tv_k_select(builder, condition, mirrored, angle);
}

// The angle in the first octant is mirrored into the right one.
tv_inst *tv_emit_atan2(tv_kernel_builder *builder, tv_inst *y, tv_inst *x) {
  tv_inst *width = tv_k_unary(builder, TV_K_ABS, x), *height = tv_k_unary(builder, TV_K_ABS, y);
  // In this order, a NaN on either side reaches the slope.
  tv_inst *slope = tv_k_binary(builder, TV_K_DIV, tv_k_binary(builder, TV_K_MIN, width, height),
                               tv_k_binary(builder, TV_K_MAX, height, width));
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, slope, slope);
  tv_inst *tail =
      tv_k_binary(builder, TV_K_MUL, tv_evaluate_in_parallel(builder, precision_of(x)->atan, z), z);
  tv_inst *angle = tv_k_fma(builder, tail, slope, slope);

  // Two zeros and two infinities have no slope.
  tv_inst *diagonal = tv_k_select(builder, with_real(builder, TV_K_EQ, width, 0), real_like(builder, x, 0),
                                  real_like(builder, x, M_PI_4));
  angle = tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, width, height), diagonal, angle);
  angle = mirror_if(builder, tv_k_binary(builder, TV_K_LT, width, height), M_PI_2, angle);
  angle = mirror_if(builder, with_integer(builder, TV_K_LT, as_signed(builder, x), 0), M_PI, angle);
  return add_sign_of(builder, angle, y);
}

static tv_inst *joined(tv_kernel_builder *builder, tv_split_real value) {
  return tv_k_binary(builder, TV_K_ADD, value.high, value.low);
}

// |x| = n pi / 2 + r
typedef struct {
  tv_inst *n;                 // an unsigned integer, of which only the low bits count
  tv_split_real sine, cosine; // of r
} angle_parts;

// Cody-Waite reduction. Near a multiple of pi / 2 nearly all digits cancel, so the first two products are
// subtracted exactly.
static tv_split_real reduce_angle(tv_kernel_builder *builder, tv_inst *size, tv_inst *n) {
  const double *half_pi = precision_of(size)->half_pi;
  tv_inst *rough = tv_k_fma(builder, n, real_like(builder, size, -half_pi[0]), size);
  tv_inst *second_digits = real_like(builder, size, -half_pi[1]);
  tv_inst *step = tv_k_binary(builder, TV_K_MUL, n, second_digits);
  tv_inst *rest = tv_k_fma(builder, n, second_digits, tv_k_unary(builder, TV_K_NEG, step));
  rest = tv_k_fma(builder, n, real_like(builder, size, -half_pi[2]), rest);
  tv_inst *high = tv_k_binary(builder, TV_K_ADD, rough, step);
  tv_inst *lost = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_SUB, rough, high), step);
  return (tv_split_real){high, tv_k_binary(builder, TV_K_ADD, lost, rest)};
}

static tv_split_real sine_of_remainder(tv_kernel_builder *builder, tv_split_real r, tv_inst *z,
                                       tv_inst *slope) {
  tv_inst *cube = tv_k_binary(builder, TV_K_MUL, r.high, z);
  tv_inst *correction = tv_k_binary(builder, TV_K_MUL, r.low, slope);
  return (tv_split_real){r.high,
                         tv_k_fma(builder, cube, tv_evaluate(builder, precision_of(z)->sin, z), correction)};
}

static tv_split_real cosine_of_remainder(tv_kernel_builder *builder, tv_split_real r, tv_inst *z) {
  tv_inst *one = real_like(builder, z, 1);
  tv_inst *minus_half = with_real(builder, TV_K_MUL, r.high, -0.5);
  tv_inst *high = tv_k_fma(builder, minus_half, r.high, one);
  tv_inst *low = tv_k_fma(builder, minus_half, r.high, tv_k_binary(builder, TV_K_SUB, one, high));
  low = tv_k_fma(builder, tv_k_unary(builder, TV_K_NEG, r.high), r.low, low);
  tv_inst *tail = tv_evaluate(builder, precision_of(z)->cos, z);
  return (tv_split_real){high, tv_k_fma(builder, tv_k_binary(builder, TV_K_MUL, z, z), tail, low)};
}

static angle_parts split_angle(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *size = tv_k_unary(builder, TV_K_ABS, x);
  // Adding this rounds to an integer, and leaves it in the low bits.
  tv_inst *shifter = real_like(builder, x, ldexp(1, format_of(x)->mantissa_bits));
  tv_inst *shifted = tv_k_fma(builder, size, real_like(builder, x, M_2_PI), shifter);
  tv_split_real r = reduce_angle(builder, size, tv_k_binary(builder, TV_K_SUB, shifted, shifter));
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, r.high, r.high);
  tv_split_real cosine = cosine_of_remainder(builder, r, z);
  return (angle_parts){as_unsigned(builder, shifted), sine_of_remainder(builder, r, z, cosine.high), cosine};
}

static tv_inst *is_odd(tv_kernel_builder *builder, tv_inst *n) {
  return with_integer(builder, TV_K_LT,
                      as_signed(builder, with_integer(builder, TV_K_SHL, n, format_of(n)->bits - 1)), 0);
}

// `value`, negated if the top bit of `sign` is set.
static tv_inst *flip_by(tv_kernel_builder *builder, tv_inst *value, tv_inst *sign) {
  return bitwise(builder, TV_K_XOR, value,
                 with_integer(builder, TV_K_AND, as_unsigned(builder, sign), top_bit(sign)));
}

// sin(n pi / 2 + r), negated if the top bit of `sign` is set.
static tv_inst *sine_of_parts(tv_kernel_builder *builder, angle_parts parts, tv_inst *sign) {
  tv_inst *value = tv_k_select(builder, is_odd(builder, parts.n), joined(builder, parts.cosine),
                               joined(builder, parts.sine));
  tv_inst *half_turns = with_integer(builder, TV_K_SHL, parts.n, format_of(value)->bits - 2);
  return flip_by(builder, value, bitwise(builder, TV_K_XOR, half_turns, sign));
}

// `usual`, except that the rare lanes with a very large angle get the library's `op` of it.
static tv_inst *unless_large_angle(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *x, tv_inst *usual) {
  tv_inst_block *current = tv_hoist_effects(builder, x, x);
  tv_inst *limit = real_like(builder, x, precision_of(x)->largest_angle);
  tv_inst *is_large = tv_k_binary(builder, TV_K_LT, limit, magnitude(builder, x));
  tv_inst *result = tv_k_variable(builder, usual);
  tv_inst *kept = tv_k_variable(builder, x); // reading it keeps the call inside the branch
  tv_k_if(builder, tv_any_lane(builder, is_large, x));
  tv_k_set(builder, result,
           tv_k_select(builder, is_large, tv_k_unary(builder, op, tv_k_get(builder, kept)), usual));
  tv_k_end(builder);
  result = tv_k_get(builder, result);
  builder->block = current;
  return result;
}

tv_inst *tv_emit_sin(tv_kernel_builder *builder, tv_inst *x) {
  return unless_large_angle(builder, TV_K_SIN, x, sine_of_parts(builder, split_angle(builder, x), x));
}

tv_inst *tv_emit_cos(tv_kernel_builder *builder, tv_inst *x) {
  angle_parts parts = split_angle(builder, x);
  parts.n = with_integer(builder, TV_K_ADD, parts.n, 1);
  return unless_large_angle(builder, TV_K_COS, x, sine_of_parts(builder, parts, real_like(builder, x, 0)));
}

static tv_split_real select_split(tv_kernel_builder *builder, tv_inst *condition, tv_split_real a,
                                  tv_split_real b) {
  return (tv_split_real){tv_k_select(builder, condition, a.high, b.high),
                         tv_k_select(builder, condition, a.low, b.low)};
}

// One step of Newton's method gives the quotient the digits of the low parts.
static tv_inst *divide_split(tv_kernel_builder *builder, tv_split_real above, tv_split_real below) {
  tv_inst *inverse = reciprocal(builder, joined(builder, below));
  tv_inst *quotient = tv_k_binary(builder, TV_K_MUL, joined(builder, above), inverse);
  tv_inst *negated = tv_k_unary(builder, TV_K_NEG, quotient);
  tv_inst *rest =
      tv_k_binary(builder, TV_K_ADD, tv_k_fma(builder, negated, below.high, above.high), above.low);
  return tv_k_fma(builder, tv_k_fma(builder, negated, below.low, rest), inverse, quotient);
}

// For odd n, the tangent is -cos(r) / sin(r).
tv_inst *tv_emit_tan(tv_kernel_builder *builder, tv_inst *x) {
  angle_parts parts = split_angle(builder, x);
  tv_inst *is_odd_quadrant = is_odd(builder, parts.n);
  tv_inst *ratio = divide_split(builder, select_split(builder, is_odd_quadrant, parts.cosine, parts.sine),
                                select_split(builder, is_odd_quadrant, parts.sine, parts.cosine));
  tv_inst *sign =
      bitwise(builder, TV_K_XOR, with_integer(builder, TV_K_SHL, parts.n, format_of(x)->bits - 1), x);
  return unless_large_angle(builder, TV_K_TAN, x, flip_by(builder, ratio, sign));
}
