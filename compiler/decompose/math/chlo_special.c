// The error, gamma, zeta and Bessel functions. A formula computes all of its cases, and then selects.
#include "compiler/decompose/math/chlo_math.h"
#include "compiler/decompose/math/special_polynomials.h"
#include "compiler/rewrite/graph_formula.h"

#include <math.h>

// From here on, the asymptotic series in the Bernoulli numbers reach the precision of f64.
enum { ASYMPTOTIC_START = 10 };

// B(2), B(4) and so on.
static const double bernoulli[] = {1.0 / 6,       -1.0 / 30,       1.0 / 42,       -1.0 / 30,
                                   5.0 / 66,      -691.0 / 2730,   7.0 / 6,        -3617.0 / 510,
                                   43867.0 / 798, -174611.0 / 330, 854513.0 / 138, -236364091.0 / 2730};

static bool is_single(const tv_value *x) {
  return x->type->element == TV_F32;
}

static int bernoulli_count(const tv_value *x) {
  return is_single(x) ? TV_COUNT_OF(bernoulli) / 2 : TV_COUNT_OF(bernoulli);
}

static tv_value *polynomial(tv_graph_builder *graph, tv_value *x, const double *coefficients, int count) {
  tv_value *sum = like(graph, x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    sum = fused(graph, sum, x, like(graph, x, coefficients[i]));
  return sum;
}

#define FITTED(graph, name, x)                                                                               \
  (is_single(x) ? polynomial(graph, x, name##_f32, TV_COUNT_OF(name##_f32))                                  \
                : polynomial(graph, x, name##_f64, TV_COUNT_OF(name##_f64)))

static tv_value *shifted(tv_graph_builder *graph, tv_value *x, double amount) {
  return with_number(graph, TV_OP_ADD, x, amount);
}

static tv_value *reciprocal(tv_graph_builder *graph, tv_value *x) {
  return over(graph, like(graph, x, 1), x);
}

static tv_value *logarithm(tv_graph_builder *graph, tv_value *x) {
  return tv_g_unary(graph, TV_OP_LOG, x);
}

static tv_value *decay(tv_graph_builder *graph, tv_value *x) {
  return tv_g_unary(graph, TV_OP_EXPONENTIAL, negated(graph, x));
}

// Takes [0, infinity) to [-1, 1), and `middle` to 0.
static tv_value *compressed(tv_graph_builder *graph, tv_value *x, double middle) {
  return over(graph, shifted(graph, x, -middle), shifted(graph, x, middle));
}

static tv_value *is_integer(tv_graph_builder *graph, tv_value *x) {
  return tv_g_compare(graph, "EQ", x, tv_g_unary(graph, TV_OP_FLOOR, x));
}

static tv_value *is_odd(tv_graph_builder *graph, tv_value *whole) {
  return tv_g_unary(graph, TV_OP_NOT, is_integer(graph, halved(graph, whole)));
}

// The signed distance from the nearest integer, which is exact.
static tv_value *distance_to_integer(tv_graph_builder *graph, tv_value *x) {
  return minus(graph, x, tv_g_unary(graph, TV_OP_ROUND_NEAREST_EVEN, x));
}

static tv_value *sine_of_pi_times(tv_graph_builder *graph, tv_value *x) {
  return tv_g_unary(graph, TV_OP_SINE, with_number(graph, TV_OP_MULTIPLY, x, M_PI));
}

// For x of 0.5 or more. The exponential would magnify the rounding of x^2, so an FMA compensates for it.
static tv_value *erfc_tail(tv_graph_builder *graph, tv_value *x) {
  x = with_number(graph, TV_OP_MINIMUM, x, is_single(x) ? 10.25 : 28); // where it is zero
  tv_value *square = times(graph, x, x), *t = compressed(graph, x, 4);
  tv_value *scaled = over(graph, FITTED(graph, erfc, t), shifted(graph, plus(graph, x, x), 1));
  scaled = fused(graph, scaled, fused(graph, negated(graph, x), x, square), scaled);
  return times(graph, scaled, decay(graph, square));
}

tv_value *tv_g_erfc(tv_graph_builder *graph, tv_value *x) {
  tv_value *near = minus(graph, like(graph, x, 1), tv_g_unary(graph, TV_OP_ERF, x));
  return tv_g_select(graph, is(graph, x, "LT", 0.5), near, erfc_tail(graph, x));
}

// A step of Halley's method towards erf(y) = x, for x of 0 or more. It triples the number of right digits.
static tv_value *improve_erf_inv(tv_graph_builder *graph, tv_value *x, tv_value *y) {
  tv_value *residual =
      tv_g_select(graph, is(graph, y, "LT", 0.5), minus(graph, x, tv_g_unary(graph, TV_OP_ERF, y)),
                  plus(graph, erfc_tail(graph, y), shifted(graph, x, -1)));
  tv_value *slope = with_number(graph, TV_OP_MULTIPLY, decay(graph, times(graph, y, y)), M_2_SQRTPI);
  return plus(graph, y, over(graph, residual, fused(graph, negated(graph, y), residual, slope)));
}

tv_value *tv_g_erf_inv(tv_graph_builder *graph, tv_value *x) {
  tv_value *size = absolute(graph, x);
  tv_value *gap = fused(graph, negated(graph, x), x, like(graph, x, 1));
  tv_value *u = tv_g_unary(graph, TV_OP_SQRT, absolute(graph, logarithm(graph, gap)));
  tv_value *y =
      times(graph, u, polynomial(graph, compressed(graph, u, 2), erf_inv_f32, TV_COUNT_OF(erf_inv_f32)));
  for (int step = 0; step < (is_single(x) ? 1 : 2); step++)
    y = improve_erf_inv(graph, size, y);
  return times_sign_of(graph, override(graph, is(graph, size, "EQ", 1), INFINITY, y), x);
}

// Stirling's series.
static tv_value *lgamma_far(tv_graph_builder *graph, tv_value *x) {
  double terms[TV_COUNT_OF(bernoulli)];
  for (int i = 0; i < TV_COUNT_OF(terms); i++)
    terms[i] = bernoulli[i] / ((2 * i + 2) * (2 * i + 1));
  tv_value *inverse = reciprocal(graph, x);
  tv_value *series = polynomial(graph, times(graph, inverse, inverse), terms, bernoulli_count(x));
  tv_value *rest = fused(graph, series, inverse, like(graph, x, (log(2 * M_PI) - 1) / 2));
  return fused(graph, shifted(graph, x, -0.5), shifted(graph, logarithm(graph, x), -1), rest);
}

// Steps from lgamma(2 + r) by gamma(x + 1) = x gamma(x), so that both zeros are exact.
static tv_value *lgamma_near(tv_graph_builder *graph, tv_value *x) {
  tv_value *r = distance_to_integer(graph, x), *whole = minus(graph, x, r);
  tv_value *product = like(graph, x, 1);
  for (int k = 2; k < ASYMPTOTIC_START; k++)
    product = times(graph, product, override(graph, is(graph, whole, "LE", k), 1, shifted(graph, r, k)));
  tv_value *down = plus(graph, tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, r),
                        override(graph, is(graph, whole, "GT", 0), 0, logarithm(graph, x)));
  tv_value *steps =
      tv_g_select(graph, is(graph, whole, "LT", 2), negated(graph, down), logarithm(graph, product));
  return fused(graph, r, FITTED(graph, lgamma, r), steps);
}

// gamma(-x) gamma(x) = -pi / (x sin(pi x))
tv_value *tv_g_lgamma(tv_graph_builder *graph, tv_value *x) {
  tv_value *size = absolute(graph, x);
  tv_value *positive = tv_g_select(graph, is(graph, size, "LT", ASYMPTOTIC_START), lgamma_near(graph, size),
                                   lgamma_far(graph, size));
  tv_value *wave =
      with_number(graph, TV_OP_MULTIPLY, sine_of_pi_times(graph, distance_to_integer(graph, x)), M_1_PI);
  tv_value *reflected =
      plus(graph, plus(graph, positive, logarithm(graph, size)), logarithm(graph, absolute(graph, wave)));
  reflected = override(graph, is_integer(graph, x), INFINITY, negated(graph, reflected));
  return tv_g_select(graph, is(graph, x, "LT", 0), reflected, positive);
}

static tv_value *digamma_far(tv_graph_builder *graph, tv_value *x) {
  double terms[TV_COUNT_OF(bernoulli)];
  for (int i = 0; i < TV_COUNT_OF(terms); i++)
    terms[i] = bernoulli[i] / (2 * i + 2);
  tv_value *inverse = reciprocal(graph, x);
  tv_value *series = polynomial(graph, times(graph, inverse, inverse), terms, bernoulli_count(x));
  return minus(graph, logarithm(graph, x),
               times(graph, inverse, fused(graph, series, inverse, like(graph, x, 0.5))));
}

// Steps from [1, 2) by digamma(x + 1) = digamma(x) + 1 / x. The root is in two parts, the first exact in f32.
static tv_value *digamma_near(tv_graph_builder *graph, tv_value *x) {
  const double root_high = 7744891.0 / (1 << 24), root_low = 6.680892424682158e-07;
  tv_value *whole = tv_g_unary(graph, TV_OP_FLOOR, x), *fraction = minus(graph, x, whole);
  tv_value *t = shifted(graph, fraction, -0.5);
  tv_value *from_root = shifted(graph, shifted(graph, fraction, -root_high), -root_low);
  tv_value *sum =
      over(graph, times(graph, from_root, FITTED(graph, digamma, t)), shifted(graph, fraction, 1));
  for (int k = 1; k < ASYMPTOTIC_START - 1; k++)
    sum = plus(graph, sum,
               override(graph, is(graph, whole, "LE", k), 0, reciprocal(graph, shifted(graph, fraction, k))));
  return minus(graph, sum, override(graph, is(graph, whole, "GT", 0), 0, reciprocal(graph, x)));
}

// digamma(x) = digamma(1 - x) - pi cot(pi x)
tv_value *tv_g_digamma(tv_graph_builder *graph, tv_value *x) {
  tv_value *is_left = is(graph, x, "LE", 0);
  tv_value *right = tv_g_select(graph, is_left, minus(graph, like(graph, x, 1), x), x);
  tv_value *positive = tv_g_select(graph, is(graph, right, "LT", ASYMPTOTIC_START),
                                   digamma_near(graph, right), digamma_far(graph, right));
  tv_value *r = distance_to_integer(graph, x);
  tv_value *cosine = sine_of_pi_times(graph, minus(graph, like(graph, x, 0.5), absolute(graph, r)));
  tv_value *reflected =
      fused(graph, over(graph, cosine, sine_of_pi_times(graph, r)), like(graph, x, -M_PI), positive);
  return tv_g_select(graph, is_left, override(graph, is_integer(graph, x), NAN, reflected), positive);
}

// Repeats `x` along a new first axis, over which a long sum or product then runs as a loop.
static tv_value *repeated(tv_graph_builder *graph, tv_value *x, int count) {
  tv_dims dims = *TV_DIMS(count), axes = {0};
  for (int axis = 0; axis < x->type->rank; axis++) {
    tv_dims_add(&dims, x->type->dims[axis]);
    tv_dims_add(&axes, axis + 1);
  }
  return tv_g_broadcast(graph, x, &dims, &axes);
}

// For q above 0: the first terms one by one, and the rest by the Euler-Maclaurin formula.
static tv_value *zeta_of_positive(tv_graph_builder *graph, tv_value *s, tv_value *q) {
  tv_value *bases = repeated(graph, q, ASYMPTOTIC_START);
  bases = plus(graph, bases, tv_g_iota(graph, bases->type, 0));
  tv_value *terms =
      tv_g_binary(graph, TV_OP_POWER, bases, repeated(graph, negated(graph, s), ASYMPTOTIC_START));
  tv_value *head = tv_g_reduce(graph, TV_OP_ADD, terms, NULL, TV_DIMS(0));

  tv_value *start = shifted(graph, q, ASYMPTOTIC_START), *inverse = reciprocal(graph, start);
  tv_value *series = like(graph, q, 0);
  for (int k = bernoulli_count(q); k > 0; k--) {
    tv_value *growth = times(graph, times(graph, shifted(graph, s, 2 * k - 1), inverse),
                             times(graph, shifted(graph, s, 2 * k), inverse));
    series = fused(graph, series, growth, like(graph, q, bernoulli[k - 1] / tgamma(2 * k + 1)));
  }
  series = fused(graph, series, times(graph, s, inverse), like(graph, q, 0.5));
  series = fused(graph, series, inverse, reciprocal(graph, shifted(graph, s, -1)));
  tv_value *scale = tv_g_binary(graph, TV_OP_POWER, start, minus(graph, like(graph, s, 1), s));
  return plus(graph, head, override(graph, is(graph, scale, "EQ", 0), 0, times(graph, scale, series)));
}

// Below 0 the order must be an integer, and the terms with negative bases are the difference of two other
// sums.
tv_value *tv_g_zeta(tv_graph_builder *graph, tv_value *s, tv_value *q) {
  tv_value *is_left = is(graph, q, "LE", 0), *one = like(graph, q, 1);
  tv_value *whole = tv_g_unary(graph, TV_OP_FLOOR, q);
  tv_value *right = zeta_of_positive(graph, s, tv_g_select(graph, is_left, minus(graph, q, whole), q));
  tv_value *left = minus(graph, zeta_of_positive(graph, s, minus(graph, plus(graph, whole, one), q)),
                         zeta_of_positive(graph, s, minus(graph, one, q)));
  tv_value *reflected = plus(graph, right, tv_g_select(graph, is_odd(graph, s), negated(graph, left), left));
  tv_value *pole = override(graph, is_odd(graph, s), NAN, like(graph, q, INFINITY));
  reflected = tv_g_select(graph, is_integer(graph, q), pole, reflected);
  reflected = tv_g_select(graph, is_integer(graph, s), reflected, like(graph, q, NAN));
  tv_value *result = tv_g_select(graph, is_left, reflected, right);
  return override(graph, is(graph, s, "EQ", 1), INFINITY,
                  override(graph, is(graph, s, "LT", 1), NAN, result));
}

static tv_value *factorial(tv_graph_builder *graph, tv_value *n) {
  int first_to_overflow = is_single(n) ? 35 : 171;
  tv_value *limits = repeated(graph, n, first_to_overflow);
  tv_value *factors = shifted(graph, tv_g_iota(graph, limits->type, 0), 1);
  factors = override(graph, tv_g_compare(graph, "GT", factors, limits), 1, factors);
  return tv_g_reduce(graph, TV_OP_MULTIPLY, factors, NULL, TV_DIMS(0));
}

// (-1)^(n + 1) n! zeta(n + 1, x)
tv_value *tv_g_polygamma(tv_graph_builder *graph, tv_value *n, tv_value *x) {
  tv_value *size = times(graph, factorial(graph, n), tv_g_zeta(graph, shifted(graph, n, 1), x));
  tv_value *result = tv_g_select(graph, is_odd(graph, n), size, negated(graph, size));
  result = tv_g_select(graph, is(graph, n, "EQ", 0), tv_g_digamma(graph, x), result);
  return tv_g_select(graph, both(graph, is_integer(graph, n), is(graph, n, "GE", 0)), result,
                     like(graph, x, NAN));
}

tv_value *tv_g_bessel_i1e(tv_graph_builder *graph, tv_value *x) {
  tv_value *size = absolute(graph, x), *square = times(graph, x, x);
  tv_value *near = times(graph, times(graph, size, FITTED(graph, bessel_near, square)), decay(graph, size));
  tv_value *t = shifted(graph, over(graph, like(graph, x, 16), size), -1);
  tv_value *far = over(graph, FITTED(graph, bessel_far, t), tv_g_unary(graph, TV_OP_SQRT, size));
  return times_sign_of(graph, tv_g_select(graph, is(graph, size, "LT", 8), near, far), x);
}
