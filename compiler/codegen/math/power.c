// Powers and cube roots. In x^y = exp(y log(x)), the exponential magnifies the logarithm's error by up to
// 709, so that needs more digits than the result has: f32 takes them from f64, and f64 from double-word
// arithmetic.
#include "compiler/codegen/math/math_functions.h"

#include "compiler/codegen/math/math_parts.h"
#include "compiler/codegen/math/math_polynomials.h"

#include <math.h>
#include <stdlib.h>

// Up to this many factors, multiplying takes fewer instructions than the general formula.
enum { MOST_FACTORS = 16 };

// `low` is NULL where `high` is exact.
static tv_split_real split_product(tv_kernel_builder *builder, tv_split_real a, tv_split_real b) {
  tv_inst *high = times(builder, a.high, b.high);
  tv_inst *low = tv_k_fma(builder, a.high, b.high, tv_k_unary(builder, TV_K_NEG, high));
  low = a.low ? tv_k_fma(builder, a.low, b.high, low) : low;
  return (tv_split_real){high, b.low ? tv_k_fma(builder, a.high, b.low, low) : low};
}

static tv_split_real exact_product(tv_kernel_builder *builder, tv_inst *a, tv_inst *b) {
  return split_product(builder, (tv_split_real){a, NULL}, (tv_split_real){b, NULL});
}

// a b + c with its rounding error, by Fast2Sum: c is zero, or the larger.
static tv_split_real split_fma(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *c) {
  tv_inst *high = tv_k_fma(builder, a, b, c);
  return (tv_split_real){high, tv_k_fma(builder, a, b, minus(builder, c, high))};
}

static tv_split_real split_reciprocal(tv_kernel_builder *builder, tv_split_real x) {
  tv_inst *high = reciprocal(builder, x.high);
  tv_inst *residual = less_product(builder, real_like(builder, high, 1), high, x.high);
  residual = x.low ? less_product(builder, residual, high, x.low) : residual;
  return (tv_split_real){high, times(builder, high, residual)};
}

// Unlike a root, a power of -0 is positive, and one of -infinity is no NaN.
static tv_split_real split_half_power(tv_kernel_builder *builder, tv_inst *x) {
  x = tv_k_select(builder, with_real(builder, TV_K_EQ, x, -INFINITY), real_like(builder, x, INFINITY), x);
  tv_inst *high = magnitude(builder, tv_k_unary(builder, TV_K_SQRT, x));
  tv_inst *residual = less_product(builder, x, high, high);
  return (tv_split_real){high, tv_k_binary(builder, TV_K_DIV, residual, plus(builder, high, high))};
}

// Binary exponentiation in double-word arithmetic. A small base is scaled up first, so that no low part is
// flushed to zero.
static tv_inst *whole_power(tv_kernel_builder *builder, tv_split_real base, int exponent) {
  int factors = abs(exponent);
  base = exponent < 0 ? split_reciprocal(builder, base) : base;
  int headroom = (int)tv_ceil_divide(format_of(base.high)->mantissa_bits + 8, factors);
  tv_inst *one = real_like(builder, base.high, 1);
  tv_inst *is_small = tv_k_binary(builder, TV_K_LT, magnitude(builder, base.high), one);
  tv_inst *scale = tv_k_select(builder, is_small, real_like(builder, one, ldexp(1, headroom)), one);
  base = (tv_split_real){times(builder, base.high, scale), base.low ? times(builder, base.low, scale) : NULL};

  tv_split_real power = base;
  for (int64_t bit = tv_round_down_to_power_of_two(factors) / 2; bit; bit /= 2) {
    power = split_product(builder, power, power);
    power = factors & bit ? split_product(builder, power, base) : power;
  }
  tv_inst *result = power.high;
  if (power.low) { // which means nothing beside a zero or an infinity
    tv_inst *counts =
        tv_k_binary(builder, TV_K_LT, magnitude(builder, power.low), magnitude(builder, result));
    result = tv_k_select(builder, counts, plus(builder, result, power.low), result);
  }
  return times(builder, result,
               tv_k_select(builder, is_small, real_like(builder, one, ldexp(1, -headroom * factors)), one));
}

// NULL unless the exponent is a small integer, or half of one.
static tv_inst *power_by_multiplying(tv_kernel_builder *builder, tv_inst *x, double exponent) {
  bool takes_root = exponent != rint(exponent);
  exponent *= takes_root ? 2 : 1;
  if (exponent != rint(exponent) || exponent == 0 || fabs(exponent) > MOST_FACTORS)
    return NULL;
  return whole_power(builder, takes_root ? split_half_power(builder, x) : (tv_split_real){x, NULL},
                     (int)exponent);
}

// Here and below, the parts' n is infinite or NaN wherever the logarithm is.
static tv_inst *power_of_f32(tv_kernel_builder *builder, tv_log_parts x, tv_inst *y) {
  enum { REACH = 200 }; // beyond the exponents of f32
  tv_inst *f = tv_k_convert(builder, x.fraction, TV_F64);
  y = tv_k_convert(builder, y, TV_F64);
  tv_inst *t =
      tv_k_fma(builder, tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(short_log2_f64), f),
               times(builder, y, f), times(builder, y, tv_k_convert(builder, x.n, TV_F64)));
  t = at_most(builder, at_least(builder, t, -REACH), REACH);
  tv_inst *shifter = tv_exponent_shifter(builder, t), *shifted = plus(builder, t, shifter);
  tv_inst *r = minus(builder, t, minus(builder, shifted, shifter));
  tv_inst *scale = tv_power_of_shifted(builder, shifted);
  tv_inst *tail = tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(short_exp2_f64), r);
  return tv_k_convert(builder, tv_k_fma(builder, tail, times(builder, r, scale), scale), TV_F32);
}

// A logarithm is head.high + head.low + factor * series. `rough` has a few bits, and is ready early.
typedef struct {
  tv_split_real head;
  tv_inst *factor, *series, *rough;
} long_logarithm;

// n log(2) + 2 s + 2 s^3 / 3 + s^5 P(s^2), where s = f / (2 + f). The rounding errors of the first three
// terms are summed beside the chain of dependent instructions, and not in it. A small exponent needs only
// those of the first two.
static long_logarithm long_logarithm_of(tv_kernel_builder *builder, tv_log_parts x, bool has_small_exponent) {
  // The first has 42 bits, so that its product with n is exact.
  const double log2_high = 0x1.62e42fefa38p-1, log2_low = 0x1.ef35793c7673p-45;
  const double two_thirds_low = 0x1.5555555555555p-55, mean_of_series = 0.407;
  tv_inst *f = x.fraction, *two = real_like(builder, f, 2), *two_thirds = real_like(builder, f, 2.0 / 3);
  tv_inst *s = tv_k_binary(builder, TV_K_DIV, f, with_real(builder, TV_K_ADD, x.mantissa, 1));
  tv_split_real z = exact_product(builder, s, s);
  tv_split_real cube = split_product(builder, z, (tv_split_real){s, NULL});
  tv_split_real linear = split_fma(builder, s, two, with_real(builder, TV_K_MUL, x.n, log2_high));
  tv_inst *low = tv_k_fma(builder, x.n, real_like(builder, f, log2_low), linear.low);
  // The division's residual adds itself times 1 / (1 + s), which is (1 - s) (1 + z + z^2 + ...).
  tv_inst *residual = less_product(builder, less_product(builder, f, s, two), s, f);
  residual = less_product(builder, residual, residual, s);
  if (has_small_exponent)
    return (long_logarithm){{linear.high, plus(builder, low, residual)},
                            cube.high,
                            tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(log_f64), z.high),
                            linear.high};

  tv_split_real cubic = split_fma(builder, cube.high, two_thirds, linear.high);
  tv_inst *cube_weight = tv_k_fma(builder, z.high, real_like(builder, f, mean_of_series), two_thirds);
  residual = tv_k_fma(builder, residual, tv_k_fma(builder, z.high, z.high, z.high), residual);
  low = tv_k_fma(builder, cube.high, real_like(builder, f, two_thirds_low), low);
  low = plus(builder, plus(builder, low, residual), tv_k_fma(builder, cube.low, cube_weight, cubic.low));
  return (long_logarithm){
      {cubic.high, low},
      times(builder, cube.high, z.high),
      tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(power_log_f64), z.high),
      tv_k_fma(builder, cube.high, cube_weight, linear.high)};
}

// y log(x) = k log(2) + r + d, with d so small that exp(d) is 1 + d. `bound` is at least |y|.
static tv_inst *power_of_f64(tv_kernel_builder *builder, tv_log_parts x, tv_inst *y, double bound) {
  enum { REACH = 750 }; // beyond the logarithms of f64
  enum { SMALL_EXPONENT = 4 };
  const double log2_low = 2.3190468138462996e-17;
  long_logarithm logarithm = long_logarithm_of(builder, x, bound <= SMALL_EXPONENT);
  tv_inst *shifter = tv_exponent_shifter(builder, y), *one = real_like(builder, y, 1);
  tv_inst *shifted = tv_k_fma(builder, logarithm.rough, with_real(builder, TV_K_MUL, y, M_LOG2E), shifter);
  tv_inst *k = minus(builder, shifted, shifter);
  tv_split_real head = exact_product(builder, y, logarithm.head.high);
  tv_split_real r = split_fma(builder, times(builder, y, logarithm.factor), logarithm.series,
                              tv_k_fma(builder, k, real_like(builder, y, -M_LN2), head.high));
  tv_inst *d = tv_k_fma(builder, k, real_like(builder, y, -log2_low), head.low);
  d = plus(builder, tv_k_fma(builder, y, logarithm.head.low, d), r.low);

  tv_inst *high = plus(builder, one, r.high), *square = times(builder, r.high, r.high);
  tv_inst *low = tv_k_fma(builder, d, high, plus(builder, minus(builder, one, high), r.high));
  low = tv_k_fma(builder, tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(exp_f64), r.high),
                 tv_k_fma(builder, square, d, square), low);
  tv_inst *scales[2] = {tv_power_of_shifted(builder, shifted), NULL};
  if (bound > 0.99) // or else 2^k is a normal number
    tv_split_power_of_shifted(builder, shifted, scales);
  tv_inst *result = tv_k_fma(builder, low, scales[0], times(builder, high, scales[0]));
  result = scales[1] ? times(builder, result, scales[1]) : result;

  tv_inst *exponent = times(builder, y, logarithm.rough);
  tv_inst *beyond = at_least(builder, with_real(builder, TV_K_MUL, exponent, INFINITY), 0);
  return tv_k_select(builder, with_real(builder, TV_K_LT, magnitude(builder, exponent), REACH), result,
                     beyond);
}

static tv_inst *has_fraction(tv_kernel_builder *builder, tv_inst *y) {
  return tv_k_binary(builder, TV_K_NE, y, tv_k_unary(builder, TV_K_RINT, y));
}

tv_inst *tv_emit_power(tv_kernel_builder *builder, tv_inst *x, tv_inst *y, bool is_splat) {
  double known =
      is_splat && y->op == TV_K_CONSTANT ? tv_decode_real(y->type.element, y->immediate) : INFINITY;
  double bound = fabs(known);
  tv_inst *result = power_by_multiplying(builder, x, known);
  if (result)
    return result;
  if (x->type.element == TV_F32 && !builder->has_fast_f64)
    return tv_k_binary(builder, TV_K_POW, x, y);

  // A larger y, or an infinite one, gives the same results as this even integer.
  const double huge = 0x1p70;
  y = at_most(builder, at_least(builder, y, -huge), huge);
  tv_inst *is_fraction = has_fraction(builder, y), *size = magnitude(builder, x);
  tv_inst *least_base =
      tv_k_select(builder, is_fraction, real_like(builder, y, 0), real_like(builder, y, -INFINITY));
  tv_log_parts parts = tv_reduce_log(builder, size);
  if (x->op != TV_K_CONSTANT || tv_decode_real(x->type.element, x->immediate) < 0)
    parts.n = tv_k_select(builder, tv_k_binary(builder, TV_K_LT, x, least_base), real_like(builder, x, NAN),
                          parts.n);
  parts.n = tv_with_log_edges(builder, size, parts.n);
  result =
      x->type.element == TV_F32 ? power_of_f32(builder, parts, y) : power_of_f64(builder, parts, y, bound);

  tv_inst *is_odd = tv_k_binary(builder, TV_K_AND, tv_k_not(builder, is_fraction),
                                has_fraction(builder, with_real(builder, TV_K_MUL, y, 0.5)));
  tv_inst *sign = tv_k_select(builder, is_odd, real_like(builder, y, -0.0), real_like(builder, y, 0));
  result = bitwise(builder, TV_K_OR, result, bitwise(builder, TV_K_AND, x, sign));
  // 1^y and x^0 are 1, even for a NaN.
  tv_inst *one = real_like(builder, x, 1);
  if (isnormal(bound))
    return result;
  tv_inst *is_one =
      tv_k_binary(builder, TV_K_OR, tv_k_binary(builder, TV_K_EQ, x, one), with_real(builder, TV_K_EQ, y, 0));
  return tv_k_select(builder, is_one, one, result);
}

// |x| = 2^(3 q) a, where a = 2^j (1 + f) and j is -1, 0 or 1. A guess g leaves the exact residual
// e = 1 - g^3 / a, and the root of a is g (1 - e)^(-1/3), of whose series three terms are enough.
tv_inst *tv_emit_cbrt(tv_kernel_builder *builder, tv_inst *x) {
  const double root_of_2 = 1.2599210498948732, of_half = 1 / root_of_2;
  const double through_roots[] = {1, (root_of_2 - of_half) / 2, (root_of_2 + of_half) / 2 - 1};
  static const tv_polynomial guesses[] = {TV_POLYNOMIAL(cbrt_f32), TV_POLYNOMIAL(cbrt_f64)};
  tv_inst *size = magnitude(builder, x), *shifter = tv_exponent_shifter(builder, x);
  tv_log_parts parts = tv_reduce_log(builder, size);
  tv_inst *shifted = tv_k_fma(builder, parts.n, real_like(builder, x, 1.0 / 3), shifter);
  tv_inst *j = tv_k_fma(builder, minus(builder, shifted, shifter), real_like(builder, x, -3), parts.n);
  tv_inst *a = times(builder, parts.mantissa, tv_power_of_shifted(builder, plus(builder, j, shifter)));
  tv_inst *g =
      times(builder, tv_evaluate_in_parallel(builder, guesses[x->type.element == TV_F64], parts.fraction),
            tv_evaluate_in_parallel(builder, (tv_polynomial)TV_POLYNOMIAL(through_roots), j));

  tv_split_real square = exact_product(builder, g, g);
  tv_inst *e = less_product(builder, less_product(builder, a, square.high, g), square.low, g);
  e = times(builder, e, reciprocal(builder, a));
  tv_inst *series = tv_k_fma(builder, e, real_like(builder, x, 2.0 / 9), real_like(builder, x, 1.0 / 3));
  g = times(builder, g, add_sign_of(builder, tv_power_of_shifted(builder, shifted), x));
  tv_inst *root = tv_k_fma(builder, times(builder, g, e), series, g);
  root = tv_k_select(builder, with_real(builder, TV_K_LT, size, INFINITY), root, x);
  return tv_k_select(builder, with_real(builder, TV_K_LT, size, smallest_normal(x)),
                     with_real(builder, TV_K_MUL, x, 0), root);
}
