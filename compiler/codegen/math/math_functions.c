// Most of this rests on three range reductions: x = n log(2) + r for the exponentials, x = 2^n (1 + f) for
// the logarithms, and x = n pi / 2 + r for angles. A polynomial covers the small remainder.
#include "compiler/codegen/math/math_functions.h"

#include "compiler/codegen/math/formula.h"
#include "compiler/codegen/math/math_polynomials.h"

#include <float.h>
#include <math.h>

typedef struct {
  const double *coefficients;
  int count;
} polynomial;

#define POLYNOMIAL(array)                                                                                    \
  { array, TV_COUNT_OF(array) }

typedef struct {
  polynomial exp, log, atanh, erf, atan, sin, cos;
  double smallest, largest;      // of the normal numbers
  double log2_high, log2_low;    // their sum is log(2)
  double log2e_high, log2e_low;  // their sum is 1 / log(2)
  double exp_zero, exp_infinite; // where n is the exponent of zero, and that of infinity
  double tanh_one, erf_one;      // from where the function rounds to 1
  double half_pi[3];             // their sum is pi / 2
  double largest_angle;          // that those digits suffice for
} precision;

static const precision single_precision = {
    .exp = POLYNOMIAL(exp_f32),
    .log = POLYNOMIAL(log_f32),
    .atanh = POLYNOMIAL(atanh_f32),
    .erf = POLYNOMIAL(erf_f32),
    .atan = POLYNOMIAL(atan_f32),
    .sin = POLYNOMIAL(sin_f32),
    .cos = POLYNOMIAL(cos_f32),
    .smallest = FLT_MIN,
    .largest = FLT_MAX,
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
    .exp = POLYNOMIAL(exp_f64),
    .log = POLYNOMIAL(log_f64),
    .atanh = POLYNOMIAL(log_f64),
    .erf = POLYNOMIAL(erf_f64),
    .atan = POLYNOMIAL(atan_f64),
    .sin = POLYNOMIAL(sin_f64),
    .cos = POLYNOMIAL(cos_f64),
    .smallest = DBL_MIN,
    .largest = DBL_MAX,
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

static tv_inst *evaluate(tv_kernel_builder *builder, polynomial terms, tv_inst *x) {
  tv_inst *sum = real_like(builder, x, terms.coefficients[terms.count - 1]);
  for (int power = terms.count - 2; power >= 0; power--)
    sum = tv_k_fma(builder, sum, x, real_like(builder, x, terms.coefficients[power]));
  return sum;
}

// x + x^2 P(x)
static tv_inst *evaluate_near_identity(tv_kernel_builder *builder, polynomial terms, tv_inst *x) {
  tv_inst *tail = evaluate(builder, terms, x);
  return tv_k_fma(builder, tail, tv_k_binary(builder, TV_K_MUL, x, x), x);
}

static tv_inst *reciprocal(tv_kernel_builder *builder, tv_inst *x) {
  return tv_k_binary(builder, TV_K_DIV, real_like(builder, x, 1), x);
}

// exp(x) = scale * exp(remainder)
typedef struct {
  tv_inst *scale, *remainder;
} exp_parts;

// Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
static tv_inst *exponent_shifter(tv_kernel_builder *builder, const tv_inst *x) {
  return real_like(builder, x, ldexp(1.5, format_of(x)->mantissa_bits) + format_of(x)->exponent_bias);
}

static tv_inst *power_of_shifted(tv_kernel_builder *builder, tv_inst *shifted) {
  tv_inst *bits =
      with_integer(builder, TV_K_SHL, as_unsigned(builder, shifted), format_of(shifted)->mantissa_bits);
  return tv_k_bitcast(builder, bits, shifted->type.element);
}

// `x` lies between exp_zero and exp_infinite, or is NaN.
static exp_parts reduce_exp(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *shifter = exponent_shifter(builder, x);
  tv_inst *shifted = tv_k_fma(builder, x, real_like(builder, x, M_LOG2E), shifter);
  tv_inst *n = tv_k_binary(builder, TV_K_SUB, shifted, shifter);
  tv_inst *remainder = tv_k_fma(builder, n, real_like(builder, x, -precision_of(x)->log2_high), x);
  remainder = tv_k_fma(builder, n, real_like(builder, x, -precision_of(x)->log2_low), remainder);
  return (exp_parts){power_of_shifted(builder, shifted), remainder};
}

static exp_parts reduce_any_exp(tv_kernel_builder *builder, tv_inst *x) {
  const precision *limits = precision_of(x);
  return reduce_exp(builder, at_most(builder, at_least(builder, x, limits->exp_zero), limits->exp_infinite));
}

// The top scale is infinite, though half of its results are not. The largest number is within an ulp of
// the power of two that it stands for.
static exp_parts with_finite_scale(tv_kernel_builder *builder, exp_parts parts) {
  parts.scale = with_real(builder, TV_K_MIN, parts.scale, precision_of(parts.scale)->largest);
  return parts;
}

static tv_inst *exp_of_remainder(tv_kernel_builder *builder, tv_inst *remainder) {
  tv_inst *one = real_like(builder, remainder, 1);
  tv_inst *tail = evaluate(builder, precision_of(remainder)->exp, remainder);
  return tv_k_fma(builder, tv_k_fma(builder, tail, remainder, one), remainder, one);
}

static tv_inst *expm1_of_parts(tv_kernel_builder *builder, exp_parts parts) {
  tv_inst *small = evaluate_near_identity(builder, precision_of(parts.scale)->exp, parts.remainder);
  return tv_k_fma(builder, parts.scale, small, with_real(builder, TV_K_SUB, parts.scale, 1));
}

tv_inst *tv_emit_exp(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = with_finite_scale(builder, reduce_any_exp(builder, x));
  return tv_k_binary(builder, TV_K_MUL, exp_of_remainder(builder, parts.remainder), parts.scale);
}

// x = n + r exactly, so a whole x gives its power of two. 2^n is applied as two factors, since it overflows
// before the result does.
tv_inst *tv_emit_exp2(tv_kernel_builder *builder, tv_inst *x) {
  const precision *constants = precision_of(x);
  double reach = 2 * (format_of(x)->exponent_bias - 1);
  x = at_most(builder, at_least(builder, x, -reach), reach);
  tv_inst *shifter = exponent_shifter(builder, x);
  tv_inst *shifted = tv_k_binary(builder, TV_K_ADD, x, shifter);
  tv_inst *n = tv_k_binary(builder, TV_K_SUB, shifted, shifter);
  tv_inst *r = tv_k_binary(builder, TV_K_SUB, x, n);

  tv_inst *s = with_real(builder, TV_K_MUL, r, constants->log2_high);
  tv_inst *tail =
      tv_k_fma(builder, evaluate(builder, constants->exp, s), tv_k_binary(builder, TV_K_MUL, s, s),
               with_real(builder, TV_K_MUL, r, constants->log2_low));
  tv_inst *excess = tv_k_fma(builder, r, real_like(builder, x, constants->log2_high), tail);

  tv_inst *half = tv_k_fma(builder, n, real_like(builder, x, 0.5), shifter);
  tv_inst *rest = tv_k_binary(builder, TV_K_SUB, shifted, tv_k_binary(builder, TV_K_SUB, half, shifter));
  tv_inst *first = power_of_shifted(builder, half);
  return tv_k_binary(builder, TV_K_MUL, tv_k_fma(builder, excess, first, first),
                     power_of_shifted(builder, rest));
}

tv_inst *tv_emit_expm1(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = with_finite_scale(builder, reduce_any_exp(builder, x));
  return add_sign_of(builder, expm1_of_parts(builder, parts), x);
}

tv_inst *tv_emit_logistic(tv_kernel_builder *builder, tv_inst *x) {
  exp_parts parts = reduce_any_exp(builder, tv_k_unary(builder, TV_K_NEG, x));
  tv_inst *unscaled = exp_of_remainder(builder, parts.remainder);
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
  tv_inst *log_erfc = tv_k_fma(builder, evaluate(builder, precision_of(x)->erf, size), negated, negated);
  tv_inst *minus_erf = expm1_of_parts(builder, reduce_exp(builder, log_erfc));
  return add_sign_of(builder, tv_k_unary(builder, TV_K_ABS, minus_erf), x);
}

// x = 2^n (1 + fraction), with 1 + fraction between sqrt(1/2) and sqrt(2).
typedef struct {
  tv_inst *biased_n; // an unsigned integer
  tv_inst *fraction;
} log_parts;

static log_parts reduce_log(tv_kernel_builder *builder, tv_inst *x) {
  int mantissa_bits = format_of(x)->mantissa_bits;
  uint64_t lowest = tv_encode_real(x->type.element, M_SQRT1_2);
  uint64_t one = tv_encode_real(x->type.element, 1);
  tv_inst *raised = with_integer(builder, TV_K_ADD, as_unsigned(builder, x), one - lowest);
  tv_inst *mantissa = with_integer(builder, TV_K_AND, raised, tv_low_bits(mantissa_bits));
  tv_inst *near_one =
      tv_k_bitcast(builder, with_integer(builder, TV_K_ADD, mantissa, lowest), x->type.element);
  return (log_parts){with_integer(builder, TV_K_SHR, raised, mantissa_bits),
                     with_real(builder, TV_K_SUB, near_one, 1)};
}

static tv_inst *log1p_of_fraction(tv_kernel_builder *builder, tv_inst *f) {
  polynomial terms = precision_of(f)->log;
  if (f->type.element == TV_F32)
    return evaluate_near_identity(builder, terms, f);
  // A division saves f64 a dozen terms: log(1 + f) = 2 atanh(s), where s = f / (2 + f) and 2 s = f - s f.
  tv_inst *s = tv_k_binary(builder, TV_K_DIV, f, with_real(builder, TV_K_ADD, f, 2));
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, s, s);
  tv_inst *tail = evaluate(builder, terms, z);
  return tv_k_fma(builder, s, tv_k_fma(builder, tail, z, tv_k_unary(builder, TV_K_NEG, f)), f);
}

static tv_inst *exponent_of_parts(tv_kernel_builder *builder, log_parts parts) {
  const tv_element_info *format = format_of(parts.fraction);
  // Few processors convert vectors of 64-bit integers, so n goes into the low bits of a float instead.
  double shifter = ldexp(1, format->mantissa_bits);
  tv_inst *shifted = bitwise(builder, TV_K_OR, real_like(builder, parts.fraction, shifter), parts.biased_n);
  return with_real(builder, TV_K_SUB, shifted, shifter + format->exponent_bias);
}

// A logarithm of x from its parts means nothing unless x is positive and normal; a subnormal counts as zero.
static tv_inst *with_log_edges(tv_kernel_builder *builder, tv_inst *x, tv_inst *result) {
  result = tv_k_select(builder, with_real(builder, TV_K_LT, x, INFINITY), result, x);
  tv_inst *below = tv_k_select(builder, with_real(builder, TV_K_LT, x, 0), real_like(builder, x, NAN),
                               real_like(builder, x, -INFINITY));
  return tv_k_select(builder, with_real(builder, TV_K_LT, x, precision_of(x)->smallest), below, result);
}

static tv_inst *log_of_parts(tv_kernel_builder *builder, tv_inst *x, log_parts parts) {
  tv_inst *n = exponent_of_parts(builder, parts);
  tv_inst *small = log1p_of_fraction(builder, parts.fraction);
  return with_log_edges(builder, x, tv_k_fma(builder, n, real_like(builder, x, M_LN2), small));
}

// log(1 + f) = 2 atanh(s), where s = f / (2 + f). The division's residual and the product with 2 / log(2) are
// carried in two parts, and n joins by Fast2Sum, so that only the last addition rounds much.
tv_inst *tv_emit_log2(tv_kernel_builder *builder, tv_inst *x) {
  const precision *constants = precision_of(x);
  log_parts parts = reduce_log(builder, x);
  tv_inst *f = parts.fraction, *n = exponent_of_parts(builder, parts);
  tv_inst *inverse = reciprocal(builder, with_real(builder, TV_K_ADD, f, 2));
  tv_inst *s = tv_k_binary(builder, TV_K_MUL, f, inverse);
  tv_inst *residual = tv_k_fma(builder, s, real_like(builder, x, -2), f);
  residual = tv_k_fma(builder, tv_k_unary(builder, TV_K_NEG, s), f, residual);
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, s, s);
  tv_inst *tail =
      tv_k_fma(builder, tv_k_binary(builder, TV_K_MUL, s, z), evaluate(builder, constants->atanh, z),
               tv_k_binary(builder, TV_K_MUL, residual, tv_k_binary(builder, TV_K_ADD, inverse, inverse)));

  tv_inst *slope = real_like(builder, x, 2 * constants->log2e_high);
  tv_inst *high = tv_k_fma(builder, s, slope, n);
  tv_inst *low = tv_k_fma(builder, s, slope, tv_k_binary(builder, TV_K_SUB, n, high));
  low = tv_k_fma(builder, s, real_like(builder, x, 2 * constants->log2e_low), low);
  low = tv_k_fma(builder, tail, real_like(builder, x, M_LOG2E), low);
  return with_log_edges(builder, x, tv_k_binary(builder, TV_K_ADD, high, low));
}

tv_inst *tv_emit_log(tv_kernel_builder *builder, tv_inst *x) {
  return log_of_parts(builder, x, reduce_log(builder, x));
}

// The rounding error of 1 + x is scaled by 2^-n and added to the fraction.
tv_inst *tv_emit_log1p(tv_kernel_builder *builder, tv_inst *x) {
  const tv_element_info *format = format_of(x);
  tv_inst *sum = with_real(builder, TV_K_ADD, x, 1);
  tv_inst *lost = tv_k_binary(builder, TV_K_SUB, x, with_real(builder, TV_K_SUB, sum, 1));
  log_parts parts = reduce_log(builder, sum);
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
  tv_inst *tail = tv_k_binary(builder, TV_K_MUL, evaluate(builder, precision_of(x)->atan, z), z);
  tv_inst *angle = tv_k_fma(builder, tail, slope, slope);

  // Two zeros and two infinities have no slope.
  tv_inst *diagonal = tv_k_select(builder, with_real(builder, TV_K_EQ, width, 0), real_like(builder, x, 0),
                                  real_like(builder, x, M_PI_4));
  angle = tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, width, height), diagonal, angle);
  angle = mirror_if(builder, tv_k_binary(builder, TV_K_LT, width, height), M_PI_2, angle);
  angle = mirror_if(builder, with_integer(builder, TV_K_LT, as_signed(builder, x), 0), M_PI, angle);
  return add_sign_of(builder, angle, y);
}

// A double-word number: the second part holds the rounding error of the first.
typedef struct {
  tv_inst *high, *low;
} split_real;

static tv_inst *joined(tv_kernel_builder *builder, split_real value) {
  return tv_k_binary(builder, TV_K_ADD, value.high, value.low);
}

// |x| = n pi / 2 + r
typedef struct {
  tv_inst *n;              // an unsigned integer, of which only the low bits count
  split_real sine, cosine; // of r
} angle_parts;

// Cody-Waite reduction. Near a multiple of pi / 2 nearly all digits cancel, so the first two products are
// subtracted exactly.
static split_real reduce_angle(tv_kernel_builder *builder, tv_inst *size, tv_inst *n) {
  const double *half_pi = precision_of(size)->half_pi;
  tv_inst *rough = tv_k_fma(builder, n, real_like(builder, size, -half_pi[0]), size);
  tv_inst *second_digits = real_like(builder, size, -half_pi[1]);
  tv_inst *step = tv_k_binary(builder, TV_K_MUL, n, second_digits);
  tv_inst *rest = tv_k_fma(builder, n, second_digits, tv_k_unary(builder, TV_K_NEG, step));
  rest = tv_k_fma(builder, n, real_like(builder, size, -half_pi[2]), rest);
  tv_inst *high = tv_k_binary(builder, TV_K_ADD, rough, step);
  tv_inst *lost = tv_k_binary(builder, TV_K_ADD, tv_k_binary(builder, TV_K_SUB, rough, high), step);
  return (split_real){high, tv_k_binary(builder, TV_K_ADD, lost, rest)};
}

static split_real sine_of_remainder(tv_kernel_builder *builder, split_real r, tv_inst *z, tv_inst *slope) {
  tv_inst *cube = tv_k_binary(builder, TV_K_MUL, r.high, z);
  tv_inst *correction = tv_k_binary(builder, TV_K_MUL, r.low, slope);
  return (split_real){r.high,
                      tv_k_fma(builder, cube, evaluate(builder, precision_of(z)->sin, z), correction)};
}

static split_real cosine_of_remainder(tv_kernel_builder *builder, split_real r, tv_inst *z) {
  tv_inst *one = real_like(builder, z, 1);
  tv_inst *minus_half = with_real(builder, TV_K_MUL, r.high, -0.5);
  tv_inst *high = tv_k_fma(builder, minus_half, r.high, one);
  tv_inst *low = tv_k_fma(builder, minus_half, r.high, tv_k_binary(builder, TV_K_SUB, one, high));
  low = tv_k_fma(builder, tv_k_unary(builder, TV_K_NEG, r.high), r.low, low);
  tv_inst *tail = evaluate(builder, precision_of(z)->cos, z);
  return (split_real){high, tv_k_fma(builder, tv_k_binary(builder, TV_K_MUL, z, z), tail, low)};
}

static angle_parts split_angle(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *size = tv_k_unary(builder, TV_K_ABS, x);
  // Adding this rounds to an integer, and leaves it in the low bits.
  tv_inst *shifter = real_like(builder, x, ldexp(1, format_of(x)->mantissa_bits));
  tv_inst *shifted = tv_k_fma(builder, size, real_like(builder, x, M_2_PI), shifter);
  split_real r = reduce_angle(builder, size, tv_k_binary(builder, TV_K_SUB, shifted, shifter));
  tv_inst *z = tv_k_binary(builder, TV_K_MUL, r.high, r.high);
  split_real cosine = cosine_of_remainder(builder, r, z);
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

// sin(n pi / 2 + r)
static tv_inst *sine_of_parts(tv_kernel_builder *builder, angle_parts parts) {
  tv_inst *value = tv_k_select(builder, is_odd(builder, parts.n), joined(builder, parts.cosine),
                               joined(builder, parts.sine));
  return flip_by(builder, value, with_integer(builder, TV_K_SHL, parts.n, format_of(value)->bits - 2));
}

static tv_inst *largest_lane(tv_kernel_builder *builder, tv_inst *vector) {
  while (vector->type.lanes > 1) {
    int half = (vector->type.lanes + 1) / 2;
    vector = tv_k_binary(builder, TV_K_MAX, tv_k_lanes(builder, vector, 0, half),
                         tv_k_lanes(builder, vector, vector->type.lanes - half, half));
  }
  return vector;
}

// `usual`, except that the rare lanes with a very large angle get the library's `op` of it.
static tv_inst *unless_large_angle(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *x, tv_inst *usual) {
  // The branch goes in the block of x, to which a pure instruction would be hoisted.
  tv_inst_block *current = builder->block;
  builder->block = x->block;
  // Magnitudes are compared as integers, so that a NaN does not hide a large angle in another lane.
  tv_inst *size = as_signed(builder, tv_k_unary(builder, TV_K_ABS, x));
  tv_inst *limit =
      integer_like(builder, size, tv_encode_real(x->type.element, precision_of(x)->largest_angle));
  tv_inst *result = tv_k_variable(builder, usual);
  tv_inst *kept = tv_k_variable(builder, x); // reading it keeps the call inside the branch
  tv_k_if(builder, tv_k_binary(builder, TV_K_LT, limit, largest_lane(builder, size)));
  tv_inst *angle = tv_k_get(builder, kept);
  tv_inst *is_large =
      tv_k_binary(builder, TV_K_LT, limit, as_signed(builder, tv_k_unary(builder, TV_K_ABS, angle)));
  tv_k_set(builder, result, tv_k_select(builder, is_large, tv_k_unary(builder, op, angle), usual));
  tv_k_end(builder);
  result = tv_k_get(builder, result);
  builder->block = current;
  return result;
}

tv_inst *tv_emit_sin(tv_kernel_builder *builder, tv_inst *x) {
  tv_inst *of_size = sine_of_parts(builder, split_angle(builder, x));
  return unless_large_angle(builder, TV_K_SIN, x, flip_by(builder, of_size, x));
}

tv_inst *tv_emit_cos(tv_kernel_builder *builder, tv_inst *x) {
  angle_parts parts = split_angle(builder, x);
  parts.n = with_integer(builder, TV_K_ADD, parts.n, 1);
  return unless_large_angle(builder, TV_K_COS, x, sine_of_parts(builder, parts));
}

static split_real select_split(tv_kernel_builder *builder, tv_inst *condition, split_real a, split_real b) {
  return (split_real){tv_k_select(builder, condition, a.high, b.high),
                      tv_k_select(builder, condition, a.low, b.low)};
}

// One step of Newton's method gives the quotient the digits of the low parts.
static tv_inst *divide_split(tv_kernel_builder *builder, split_real above, split_real below) {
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
