// The inverse trigonometric functions, and the hyperbolic ones with their inverses. Each is arranged so that
// nothing cancels, and the sign of a zero picks the side of a branch cut.
#include "compiler/decompose/math/chlo_math.h"
#include "compiler/rewrite/graph_formula.h"

#include <math.h>

// Above the first, 1 + x^2 rounds to x^2. Above the second, exp(x) + exp(-x) rounds to exp(x). Both hold in
// f64.
static const double large_argument = 1e9, large_exponent = 40;

static bool is_complex(const tv_value *z) {
  return tv_is_complex(z->type->element);
}

// For the ops that take a complex number to a real one.
static tv_value *to_real(tv_graph_builder *graph, tv_op op, tv_value *z) {
  const tv_type *type = tv_type_with_element(graph->types, z->type, tv_real_element(z->type->element));
  return tv_g_result(graph, tv_g_node(graph, op, &z, 1), type);
}

static tv_value *real(tv_graph_builder *graph, tv_value *z) {
  return to_real(graph, TV_OP_REAL, z);
}

static tv_value *imaginary(tv_graph_builder *graph, tv_value *z) {
  return to_real(graph, TV_OP_IMAG, z);
}

static tv_value *join(tv_graph_builder *graph, tv_value *x, tv_value *y) {
  const tv_type *type =
      tv_type_with_element(graph->types, x->type, x->type->element == TV_F32 ? TV_C64 : TV_C128);
  return tv_g_result(graph, tv_g_node(graph, TV_OP_COMPLEX, (tv_value *[]){x, y}, 2), type);
}

static tv_value *times_i(tv_graph_builder *graph, tv_value *z) {
  return join(graph, negated(graph, imaginary(graph, z)), real(graph, z));
}

static tv_value *over_i(tv_graph_builder *graph, tv_value *z) {
  return join(graph, imaginary(graph, z), negated(graph, real(graph, z)));
}

static tv_value *angle(tv_graph_builder *graph, tv_value *y, tv_value *x) {
  return tv_g_binary(graph, TV_OP_ATAN2, y, x);
}

// log(2 |z|)
static tv_value *log_of_double(tv_graph_builder *graph, tv_value *z) {
  tv_value *logarithm = tv_g_unary(graph, TV_OP_LOG, z);
  return with_number(graph, TV_OP_ADD, is_complex(z) ? real(graph, logarithm) : logarithm, M_LN2);
}

// 1 - x^2
static tv_value *one_less_square(tv_graph_builder *graph, tv_value *x) {
  return fused(graph, negated(graph, x), x, like(graph, x, 1));
}

tv_value *tv_g_conjugate(tv_graph_builder *graph, tv_value *x) {
  return is_complex(x) ? join(graph, real(graph, x), negated(graph, imaginary(graph, x))) : x;
}

// log1p(x + x^2 / (1 + sqrt(1 + x^2)))
static tv_value *real_asinh(tv_graph_builder *graph, tv_value *x) {
  tv_value *size = absolute(graph, x);
  tv_value *root = tv_g_unary(graph, TV_OP_SQRT, fused(graph, size, size, like(graph, x, 1)));
  tv_value *excess = fused(graph, size, over(graph, size, with_number(graph, TV_OP_ADD, root, 1)), size);
  tv_value *result = tv_g_select(graph, is(graph, size, "GT", large_argument), log_of_double(graph, size),
                                 tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, excess));
  return times_sign_of(graph, result, x);
}

// For z = x + i |y|, asin(z) is sine_angle + i height, and acos(z) is cosine_angle - i height.
typedef struct {
  tv_value *sine_angle, *cosine_angle, *height;
} arcs;

// By Kahan's products of sqrt(1 - z) and sqrt(1 + z).
static arcs arcs_of(tv_graph_builder *graph, tv_value *z) {
  tv_value *x = real(graph, z), *y = absolute(graph, imaginary(graph, z)), *one = like(graph, x, 1);
  tv_value *below = tv_g_unary(graph, TV_OP_SQRT, join(graph, minus(graph, one, x), y));
  tv_value *above = tv_g_unary(graph, TV_OP_SQRT, join(graph, plus(graph, one, x), y));
  tv_value *width = real(graph, times(graph, tv_g_conjugate(graph, below), above));
  tv_value *half_angle = angle(graph, real(graph, below), real(graph, above));
  tv_value *height = real_asinh(graph, imaginary(graph, times(graph, below, above)));

  tv_value *is_large =
      either(graph, is(graph, absolute(graph, x), "GT", large_argument), is(graph, y, "GT", large_argument));
  return (arcs){angle(graph, x, tv_g_select(graph, is_large, y, width)),
                tv_g_select(graph, is_large, angle(graph, y, x), plus(graph, half_angle, half_angle)),
                tv_g_select(graph, is_large, log_of_double(graph, z), height)};
}

tv_value *tv_g_asin(tv_graph_builder *graph, tv_value *x) {
  if (!is_complex(x))
    return angle(graph, x, tv_g_unary(graph, TV_OP_SQRT, one_less_square(graph, x)));
  arcs arc = arcs_of(graph, x);
  return join(graph, arc.sine_angle, times_sign_of(graph, arc.height, imaginary(graph, x)));
}

tv_value *tv_g_acos(tv_graph_builder *graph, tv_value *x) {
  if (!is_complex(x))
    return angle(graph, tv_g_unary(graph, TV_OP_SQRT, one_less_square(graph, x)), x);
  arcs arc = arcs_of(graph, x);
  return join(graph, arc.cosine_angle, times_sign_of(graph, negated(graph, arc.height), imaginary(graph, x)));
}

tv_value *tv_g_asinh(tv_graph_builder *graph, tv_value *x) {
  return is_complex(x) ? over_i(graph, tv_g_asin(graph, times_i(graph, x))) : real_asinh(graph, x);
}

// log1p((x - 1) + sqrt(x^2 - 1))
tv_value *tv_g_acosh(tv_graph_builder *graph, tv_value *x) {
  if (is_complex(x)) {
    arcs arc = arcs_of(graph, x);
    return join(graph, arc.height, times_sign_of(graph, arc.cosine_angle, imaginary(graph, x)));
  }
  tv_value *root = tv_g_unary(graph, TV_OP_SQRT, fused(graph, x, x, like(graph, x, -1)));
  tv_value *near =
      tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, plus(graph, with_number(graph, TV_OP_SUBTRACT, x, 1), root));
  tv_value *result = tv_g_select(graph, is(graph, x, "GT", large_argument), log_of_double(graph, x), near);
  return override(graph, is(graph, x, "LT", 1), NAN, result);
}

// The real part is log(|1 + z| / |1 - z|) / 2, or log1p(4 x / |1 - z|^2) / 4 away from the pole.
static tv_value *complex_atanh(tv_graph_builder *graph, tv_value *z) {
  tv_value *x = absolute(graph, real(graph, z)), *y = imaginary(graph, z), *one = like(graph, x, 1);
  tv_value *to_pole = to_real(graph, TV_OP_ABS, join(graph, minus(graph, one, x), y));
  tv_value *to_other_pole = to_real(graph, TV_OP_ABS, join(graph, plus(graph, one, x), y));
  tv_value *near =
      minus(graph, tv_g_unary(graph, TV_OP_LOG, to_other_pole), tv_g_unary(graph, TV_OP_LOG, to_pole));
  tv_value *excess = over(graph, with_number(graph, TV_OP_MULTIPLY, over(graph, x, to_pole), 4), to_pole);
  tv_value *far = halved(graph, tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, excess));
  tv_value *width = halved(graph, tv_g_select(graph, is(graph, to_pole, "LT", 0.25), near, far));

  tv_value *inside = fused(graph, negated(graph, y), y, one_less_square(graph, x));
  tv_value *phase = halved(graph, angle(graph, absolute(graph, y), halved(graph, inside)));
  tv_value *is_infinite = is(graph, to_pole, "EQ", INFINITY);
  phase = override(graph, both(graph, is_infinite, tv_g_compare(graph, "EQ", y, y)), M_PI_2, phase);
  return join(graph, times_sign_of(graph, override(graph, is_infinite, 0, width), real(graph, z)),
              times_sign_of(graph, phase, y));
}

// log1p(2 x / (1 - x)) / 2
tv_value *tv_g_atanh(tv_graph_builder *graph, tv_value *x) {
  if (is_complex(x))
    return complex_atanh(graph, x);
  tv_value *size = absolute(graph, x);
  tv_value *excess = over(graph, plus(graph, size, size), minus(graph, like(graph, x, 1), size));
  return times_sign_of(graph, halved(graph, tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, excess)), x);
}

tv_value *tv_g_atan(tv_graph_builder *graph, tv_value *x) {
  return is_complex(x) ? over_i(graph, complex_atanh(graph, times_i(graph, x)))
                       : angle(graph, x, like(graph, x, 1));
}

// `near`, or else exp(size) / 2 as two factors, since that fits where exp(size) no longer does.
static tv_value *unless_large(tv_graph_builder *graph, tv_value *size, tv_value *near) {
  tv_value *root = tv_g_unary(graph, TV_OP_EXPONENTIAL, halved(graph, size));
  return tv_g_select(graph, is(graph, size, "GT", large_exponent), times(graph, halved(graph, root), root),
                     near);
}

tv_value *tv_g_sinh(tv_graph_builder *graph, tv_value *x) {
  if (is_complex(x))
    return over_i(graph, tv_g_unary(graph, TV_OP_SINE, times_i(graph, x)));
  tv_value *size = absolute(graph, x);
  tv_value *excess = tv_g_unary(graph, TV_OP_EXPONENTIAL_MINUS_ONE, size);
  tv_value *twice = plus(graph, excess, over(graph, excess, with_number(graph, TV_OP_ADD, excess, 1)));
  return times_sign_of(graph, unless_large(graph, size, halved(graph, twice)), x);
}

tv_value *tv_g_cosh(tv_graph_builder *graph, tv_value *x) {
  if (is_complex(x))
    return tv_g_unary(graph, TV_OP_COSINE, times_i(graph, x));
  tv_value *size = absolute(graph, x);
  tv_value *rising = tv_g_unary(graph, TV_OP_EXPONENTIAL, size);
  return unless_large(graph, size,
                      halved(graph, plus(graph, rising, over(graph, like(graph, x, 1), rising))));
}
