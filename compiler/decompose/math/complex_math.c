// Writes complex functions in terms of real ones. The formulas avoid the overflow and cancellation of the
// textbook ones, and take the side of a branch cut from the sign of a zero:
//
//   exp(x + i y)   =>   exp(x) cos(y) + i exp(x) sin(y)
#include "compiler/decompose/math/complex_math.h"

#include "compiler/rewrite/graph_formula.h"

#include <math.h>

// From here on, exp(x) + exp(-x) rounds to exp(x), in f64 too.
enum { LARGE_EXPONENT = 20 };

// `product`, except that a zero factor wins over an infinite one.
static tv_value *unless_zero(tv_graph_builder *graph, tv_value *factor, tv_value *product) {
  return tv_g_select(graph, is(graph, factor, "EQ", 0), factor, product);
}

static tv_parts select_parts(tv_graph_builder *graph, tv_value *condition, tv_parts if_true,
                             tv_parts if_false) {
  return (tv_parts){tv_g_select(graph, condition, if_true.real, if_false.real),
                    tv_g_select(graph, condition, if_true.imaginary, if_false.imaginary)};
}

static tv_parts real_number(tv_graph_builder *graph, tv_parts model, double value) {
  return (tv_parts){like(graph, model.real, value), like(graph, model.real, 0)};
}

static tv_value *equals_number(tv_graph_builder *graph, tv_parts z, double value) {
  return both(graph, is(graph, z.real, "EQ", value), is(graph, z.imaginary, "EQ", 0));
}

static tv_parts times_i(tv_graph_builder *graph, tv_parts z) {
  return (tv_parts){negated(graph, z.imaginary), z.real};
}

static tv_parts over_i(tv_graph_builder *graph, tv_parts z) {
  return (tv_parts){z.imaginary, negated(graph, z.real)};
}

static tv_parts add(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  return (tv_parts){plus(graph, z.real, w.real), plus(graph, z.imaginary, w.imaginary)};
}

static tv_parts multiply(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  return (tv_parts){minus(graph, times(graph, z.real, w.real), times(graph, z.imaginary, w.imaginary)),
                    plus(graph, times(graph, z.real, w.imaginary), times(graph, z.imaginary, w.real))};
}

// Smith's method. Both sides are first rotated so that the divisor's larger part is its real one.
static tv_parts divide(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  tv_value *real_size = absolute(graph, w.real), *imaginary_size = absolute(graph, w.imaginary);
  tv_value *is_steep = tv_g_compare(graph, "LT", real_size, imaginary_size);
  z = select_parts(graph, is_steep, over_i(graph, z), z);
  w = select_parts(graph, is_steep, over_i(graph, w), w);
  // Two zeros or two infinities have a slope too.
  tv_value *diagonal =
      times(graph, tv_g_unary(graph, TV_OP_SIGN, w.real), tv_g_unary(graph, TV_OP_SIGN, w.imaginary));
  tv_value *slope = tv_g_select(graph, tv_g_compare(graph, "EQ", real_size, imaginary_size), diagonal,
                                over(graph, w.imaginary, w.real));
  tv_value *divisor = plus(graph, w.real, times(graph, w.imaginary, slope));
  return (tv_parts){over(graph, plus(graph, z.real, times(graph, z.imaginary, slope)), divisor),
                    over(graph, minus(graph, z.imaginary, times(graph, z.real, slope)), divisor)};
}

// |z| = larger * sqrt(1 + ratio^2)
typedef struct {
  tv_value *larger, *smaller, *ratio;
  tv_value *is_infinite; // even if the other part is NaN
} sizes;

static sizes sizes_of(tv_graph_builder *graph, tv_parts z) {
  tv_value *a = absolute(graph, z.real), *b = absolute(graph, z.imaginary);
  tv_value *larger = tv_g_binary(graph, TV_OP_MAXIMUM, a, b);
  tv_value *smaller = tv_g_binary(graph, TV_OP_MINIMUM, a, b);
  tv_value *ratio = override(graph, tv_g_compare(graph, "EQ", a, b), 1, over(graph, smaller, larger));
  return (sizes){larger, smaller, ratio,
                 either(graph, is(graph, a, "EQ", INFINITY), is(graph, b, "EQ", INFINITY))};
}

static tv_value *modulus(tv_graph_builder *graph, tv_parts z) {
  sizes size = sizes_of(graph, z);
  tv_value *stretch =
      tv_g_unary(graph, TV_OP_SQRT, fused(graph, size.ratio, size.ratio, like(graph, z.real, 1)));
  return override(graph, size.is_infinite, INFINITY, times(graph, size.larger, stretch));
}

static tv_value *argument(tv_graph_builder *graph, tv_parts z) {
  return tv_g_binary(graph, TV_OP_ATAN2, z.imaginary, z.real);
}

static tv_parts from_polar(tv_graph_builder *graph, tv_value *radius, tv_value *angle) {
  return (tv_parts){times(graph, radius, tv_g_unary(graph, TV_OP_COSINE, angle)),
                    unless_zero(graph, angle, times(graph, radius, tv_g_unary(graph, TV_OP_SINE, angle)))};
}

static tv_parts complex_abs(tv_graph_builder *graph, tv_parts z) {
  return (tv_parts){modulus(graph, z), NULL};
}

static tv_parts complex_sign(tv_graph_builder *graph, tv_parts z) {
  tv_value *size = modulus(graph, z);
  size = override(graph, is(graph, size, "EQ", 0), 1, size);
  return (tv_parts){over(graph, z.real, size), over(graph, z.imaginary, size)};
}

// The root's larger part is sqrt((|x| + |z|) / 2). The sum is taken at a scale where it cannot overflow.
static tv_parts complex_sqrt(tv_graph_builder *graph, tv_parts z) {
  tv_value *is_large = is(graph, sizes_of(graph, z).larger, "GT", 1);
  tv_value *scale = override(graph, is_large, 0.125, like(graph, z.real, 2));
  tv_value *unscale = override(graph, is_large, 2, like(graph, z.real, 0.5));
  tv_parts scaled = {times(graph, z.real, scale), times(graph, z.imaginary, scale)};
  tv_value *sum = plus(graph, absolute(graph, scaled.real), modulus(graph, scaled));
  tv_value *larger = times(graph, tv_g_unary(graph, TV_OP_SQRT, sum), unscale);
  tv_value *height = absolute(graph, z.imaginary);
  tv_value *smaller = unless_zero(graph, larger, over(graph, height, plus(graph, larger, larger)));

  tv_value *has_infinite_height = is(graph, height, "EQ", INFINITY);
  larger = override(graph, has_infinite_height, INFINITY, larger);
  smaller = override(graph, has_infinite_height, INFINITY, smaller);
  tv_parts root = select_parts(graph, is(graph, z.real, "LT", 0), (tv_parts){smaller, larger},
                               (tv_parts){larger, smaller});
  return (tv_parts){root.real, times_sign_of(graph, root.imaginary, z.imaginary)};
}

static tv_parts complex_rsqrt(tv_graph_builder *graph, tv_parts z) {
  return divide(graph, real_number(graph, z, 1), complex_sqrt(graph, z));
}

static tv_parts complex_cbrt(tv_graph_builder *graph, tv_parts z) {
  return from_polar(graph, tv_g_unary(graph, TV_OP_CBRT, modulus(graph, z)),
                    with_number(graph, TV_OP_DIVIDE, argument(graph, z), 3));
}

// A large exponential is applied as two factors, since a sine or cosine may bring it back into range.
static tv_parts rotated_exponential(tv_graph_builder *graph, tv_op op, tv_parts z) {
  tv_value *is_large = is(graph, z.real, "GT", LARGE_EXPONENT);
  tv_value *exponent = tv_g_select(graph, is_large, halved(graph, z.real), z.real);
  tv_value *first = tv_g_unary(graph, op, exponent);
  tv_value *second = tv_g_select(graph, is_large, first, like(graph, first, 1));
  tv_parts rotated = from_polar(graph, first, z.imaginary);
  return (tv_parts){times(graph, rotated.real, second),
                    unless_zero(graph, z.imaginary, times(graph, rotated.imaginary, second))};
}

static tv_parts complex_exp(tv_graph_builder *graph, tv_parts z) {
  return rotated_exponential(graph, TV_OP_EXPONENTIAL, z);
}

// Halving an odd exponent would spoil a power of two, so a real argument takes the real function.
static tv_parts complex_exp2(tv_graph_builder *graph, tv_parts z) {
  tv_value *angle = with_number(graph, TV_OP_MULTIPLY, z.imaginary, M_LN2);
  tv_parts power = rotated_exponential(graph, TV_OP_EXP2, (tv_parts){z.real, angle});
  power.real =
      tv_g_select(graph, is(graph, z.imaginary, "EQ", 0), tv_g_unary(graph, TV_OP_EXP2, z.real), power.real);
  return power;
}

// exp(x) cos(y) - 1 = expm1(x) cos(y) - 2 sin(y / 2)^2
static tv_parts complex_expm1(tv_graph_builder *graph, tv_parts z) {
  tv_parts whole = complex_exp(graph, z);
  tv_value *sine = tv_g_unary(graph, TV_OP_SINE, halved(graph, z.imaginary));
  tv_value *growth = times(graph, tv_g_unary(graph, TV_OP_EXPONENTIAL_MINUS_ONE, z.real),
                           tv_g_unary(graph, TV_OP_COSINE, z.imaginary));
  tv_value *near = minus(graph, growth, times(graph, plus(graph, sine, sine), sine));
  tv_value *far = with_number(graph, TV_OP_SUBTRACT, whole.real, 1);
  return (tv_parts){tv_g_select(graph, is(graph, absolute(graph, z.real), "LT", 1), near, far),
                    whole.imaginary};
}

static tv_value *half_log1p(tv_graph_builder *graph, tv_value *x) {
  return halved(graph, tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, x));
}

// Near the unit circle this takes log1p(|z|^2 - 1) / 2, and elsewhere log(larger) + log1p(ratio^2) / 2.
static tv_value *log_modulus(tv_graph_builder *graph, tv_parts z) {
  sizes size = sizes_of(graph, z);
  tv_value *is_near = both(graph, is(graph, size.larger, "GT", 0.5), is(graph, size.larger, "LT", 2));
  tv_value *excess = fused(graph, size.larger, size.larger, like(graph, z.real, -1));
  excess = fused(graph, size.smaller, size.smaller, excess);
  tv_value *fine =
      half_log1p(graph, tv_g_select(graph, is_near, excess, times(graph, size.ratio, size.ratio)));
  tv_value *coarse = override(graph, is_near, 0, tv_g_unary(graph, TV_OP_LOG, size.larger));
  return override(graph, size.is_infinite, INFINITY, plus(graph, coarse, fine));
}

static tv_parts complex_log(tv_graph_builder *graph, tv_parts z) {
  return (tv_parts){log_modulus(graph, z), argument(graph, z)};
}

// On an axis the modulus is one of the parts, whose log2 is exact at powers of two.
static tv_parts complex_log2(tv_graph_builder *graph, tv_parts z) {
  tv_parts natural = complex_log(graph, z);
  sizes size = sizes_of(graph, z);
  tv_value *real =
      tv_g_select(graph, is(graph, size.smaller, "EQ", 0), tv_g_unary(graph, TV_OP_LOG2, size.larger),
                  with_number(graph, TV_OP_MULTIPLY, natural.real, M_LOG2E));
  return (tv_parts){real, with_number(graph, TV_OP_MULTIPLY, natural.imaginary, M_LOG2E)};
}

// |1 + z|^2 - 1 = 2 x + x^2 + y^2
static tv_parts complex_log1p(tv_graph_builder *graph, tv_parts z) {
  tv_parts far = complex_log(graph, (tv_parts){with_number(graph, TV_OP_ADD, z.real, 1), z.imaginary});
  tv_value *excess = fused(graph, z.imaginary, z.imaginary, plus(graph, z.real, z.real));
  tv_value *near = half_log1p(graph, fused(graph, z.real, z.real, excess));
  return (tv_parts){tv_g_select(graph, is(graph, absolute(graph, z.real), "LT", 0.5), near, far.real),
                    far.imaginary};
}

static tv_parts complex_power(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  tv_parts logarithm = complex_log(graph, z);
  tv_value *decay = times(graph, negated(graph, w.imaginary), logarithm.imaginary);
  tv_value *radius = times(graph, tv_g_binary(graph, TV_OP_POWER, modulus(graph, z), w.real),
                           tv_g_unary(graph, TV_OP_EXPONENTIAL, decay));
  tv_value *twist = unless_zero(graph, w.imaginary, times(graph, w.imaginary, logarithm.real));
  tv_parts result = from_polar(graph, radius, plus(graph, times(graph, w.real, logarithm.imaginary), twist));
  tv_value *is_zero = both(graph, equals_number(graph, z, 0), is(graph, w.real, "GT", 0));
  tv_value *is_one = either(graph, equals_number(graph, w, 0), equals_number(graph, z, 1));
  result = select_parts(graph, is_zero, real_number(graph, z, 0), result);
  return select_parts(graph, is_one, real_number(graph, z, 1), result);
}

static tv_parts complex_logistic(tv_graph_builder *graph, tv_parts z) {
  tv_parts one = real_number(graph, z, 1);
  tv_parts opposite = {negated(graph, z.real), negated(graph, z.imaginary)};
  // Of 1 / (1 + exp(-z)) and exp(z) / (1 + exp(z)), take the one whose exponential is small.
  tv_value *is_left = is(graph, z.real, "LT", 0);
  tv_parts small = complex_exp(graph, select_parts(graph, is_left, z, opposite));
  return divide(graph, select_parts(graph, is_left, small, one), add(graph, one, small));
}

// sinh(x) and cosh(x) are these times `scale`, which is 1 unless x is large.
typedef struct {
  tv_value *sinh, *cosh, *scale, *is_large;
} hyperbolic;

static hyperbolic hyperbolic_of(tv_graph_builder *graph, tv_value *x) {
  tv_value *size = absolute(graph, x);
  tv_value *is_large = is(graph, size, "GT", 2 * LARGE_EXPONENT);
  tv_value *exponent = tv_g_select(graph, is_large, halved(graph, size), size);
  tv_value *excess = tv_g_unary(graph, TV_OP_EXPONENTIAL_MINUS_ONE, exponent);
  tv_value *rising = with_number(graph, TV_OP_ADD, excess, 1);
  tv_value *sinh =
      halved(graph, plus(graph, excess, override(graph, is_large, 1, over(graph, excess, rising))));
  tv_value *cosh = halved(graph, plus(graph, rising, over(graph, like(graph, x, 1), rising)));
  return (hyperbolic){times_sign_of(graph, sinh, x), cosh,
                      tv_g_select(graph, is_large, rising, like(graph, x, 1)), is_large};
}

// even cosh(y) + i odd sinh(y)
static tv_parts mix_hyperbolic(tv_graph_builder *graph, tv_value *even, tv_value *odd, tv_value *y) {
  hyperbolic of_y = hyperbolic_of(graph, y);
  tv_value *real = times(graph, times(graph, even, of_y.cosh), of_y.scale);
  tv_value *imaginary = times(graph, times(graph, odd, of_y.sinh), of_y.scale);
  tv_value *is_flat = either(graph, is(graph, odd, "EQ", 0), is(graph, y, "EQ", 0));
  tv_value *signed_zero = times_sign_of(graph, times_sign_of(graph, like(graph, y, 0), odd), y);
  return (tv_parts){unless_zero(graph, even, real), tv_g_select(graph, is_flat, signed_zero, imaginary)};
}

static tv_parts complex_sine(tv_graph_builder *graph, tv_parts z) {
  return mix_hyperbolic(graph, tv_g_unary(graph, TV_OP_SINE, z.real), tv_g_unary(graph, TV_OP_COSINE, z.real),
                        z.imaginary);
}

static tv_parts complex_cosine(tv_graph_builder *graph, tv_parts z) {
  return mix_hyperbolic(graph, tv_g_unary(graph, TV_OP_COSINE, z.real),
                        negated(graph, tv_g_unary(graph, TV_OP_SINE, z.real)), z.imaginary);
}

// (sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x)^2 + cos(y)^2), in which nothing cancels.
static tv_parts complex_tanh(tv_graph_builder *graph, tv_parts z) {
  hyperbolic of_x = hyperbolic_of(graph, z.real);
  tv_value *cosine = tv_g_unary(graph, TV_OP_COSINE, z.imaginary);
  tv_value *divisor = plus(graph, times(graph, of_x.sinh, of_x.sinh), times(graph, cosine, cosine));
  tv_value *real = over(graph, times(graph, of_x.sinh, of_x.cosh), divisor);
  real = tv_g_select(graph, of_x.is_large, tv_g_unary(graph, TV_OP_SIGN, z.real), real);
  tv_value *wave = times(graph, tv_g_unary(graph, TV_OP_SINE, z.imaginary), cosine);
  tv_value *imaginary = over(graph, wave, times(graph, divisor, times(graph, of_x.scale, of_x.scale)));
  imaginary = override(graph, is(graph, absolute(graph, z.real), "EQ", INFINITY), 0, imaginary);
  return (tv_parts){unless_zero(graph, z.real, real), unless_zero(graph, z.imaginary, imaginary)};
}

static tv_parts complex_tan(tv_graph_builder *graph, tv_parts z) {
  return over_i(graph, complex_tanh(graph, times_i(graph, z)));
}

// -i log((x + i y) / sqrt(x^2 + y^2))
static tv_parts complex_atan2(tv_graph_builder *graph, tv_parts y, tv_parts x) {
  tv_parts radius = complex_sqrt(graph, add(graph, multiply(graph, x, x), multiply(graph, y, y)));
  return over_i(graph, complex_log(graph, divide(graph, add(graph, x, times_i(graph, y)), radius)));
}

// Complex numbers are ordered by their real parts, and then by their imaginary ones.
static tv_value *compare(tv_graph_builder *graph, const char *direction, tv_parts z, tv_parts w) {
  return tv_g_select(graph, tv_g_compare(graph, "EQ", z.real, w.real),
                     tv_g_compare(graph, direction, z.imaginary, w.imaginary),
                     tv_g_compare(graph, direction, z.real, w.real));
}

static tv_parts extreme(tv_graph_builder *graph, const char *direction, tv_parts z, tv_parts w) {
  tv_value *is_nan = compare(graph, "NE", z, z);
  return select_parts(graph, either(graph, is_nan, compare(graph, direction, z, w)), z, w);
}

static tv_parts complex_maximum(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  return extreme(graph, "GE", z, w);
}

static tv_parts complex_minimum(tv_graph_builder *graph, tv_parts z, tv_parts w) {
  return extreme(graph, "LE", z, w);
}

static const struct {
  tv_parts (*unary)(tv_graph_builder *graph, tv_parts z);
  tv_parts (*binary)(tv_graph_builder *graph, tv_parts z, tv_parts w);
} functions[TV_OP_COUNT] = {
    [TV_OP_ABS] = {.unary = complex_abs},
    [TV_OP_ATAN2] = {.binary = complex_atan2},
    [TV_OP_CBRT] = {.unary = complex_cbrt},
    [TV_OP_COSINE] = {.unary = complex_cosine},
    [TV_OP_DIVIDE] = {.binary = divide},
    [TV_OP_EXP2] = {.unary = complex_exp2},
    [TV_OP_EXPONENTIAL] = {.unary = complex_exp},
    [TV_OP_EXPONENTIAL_MINUS_ONE] = {.unary = complex_expm1},
    [TV_OP_LOG] = {.unary = complex_log},
    [TV_OP_LOG2] = {.unary = complex_log2},
    [TV_OP_LOG_PLUS_ONE] = {.unary = complex_log1p},
    [TV_OP_LOGISTIC] = {.unary = complex_logistic},
    [TV_OP_MAXIMUM] = {.binary = complex_maximum},
    [TV_OP_MINIMUM] = {.binary = complex_minimum},
    [TV_OP_MULTIPLY] = {.binary = multiply},
    [TV_OP_POWER] = {.binary = complex_power},
    [TV_OP_RSQRT] = {.unary = complex_rsqrt},
    [TV_OP_SIGN] = {.unary = complex_sign},
    [TV_OP_SINE] = {.unary = complex_sine},
    [TV_OP_SQRT] = {.unary = complex_sqrt},
    [TV_OP_TAN] = {.unary = complex_tan},
    [TV_OP_TANH] = {.unary = complex_tanh},
};

// A bound of a clamp may be a scalar.
static tv_parts bound_for(tv_graph_builder *graph, tv_parts bound, tv_parts z) {
  if (bound.real->type == z.real->type)
    return bound;
  return (tv_parts){spread(graph, bound.real, z.real->type), spread(graph, bound.imaginary, z.real->type)};
}

bool tv_g_complex_math(tv_graph_builder *graph, const tv_node *node, const tv_parts *operands,
                       tv_parts *out_result) {
  if (functions[node->op].unary) {
    *out_result = functions[node->op].unary(graph, operands[0]);
  } else if (functions[node->op].binary) {
    *out_result = functions[node->op].binary(graph, operands[0], operands[1]);
  } else if (node->op == TV_OP_COMPARE) {
    const char *direction = tv_node_string(node, TV_ATTR_COMPARISON_DIRECTION);
    *out_result = (tv_parts){compare(graph, direction, operands[0], operands[1]), NULL};
  } else if (node->op == TV_OP_CLAMP) {
    tv_parts raised = complex_maximum(graph, operands[1], bound_for(graph, operands[0], operands[1]));
    *out_result = complex_minimum(graph, raised, bound_for(graph, operands[2], operands[1]));
  } else {
    return false;
  }
  return true;
}

tv_parts tv_g_unpack(tv_graph_builder *graph, tv_value *packed) {
  tv_dims dims = tv_dims_of(packed->type), strides = {.count = --dims.count};
  tv_type_strides(packed->type, strides.items);
  tv_value *real = tv_g_view(graph, packed, &dims, &strides, 0);
  return (tv_parts){real, tv_g_view(graph, packed, &dims, &strides, 1)};
}

// The array of which `value` is every other element from `part` on, or NULL.
static tv_value *packed_source(const tv_value *value, int part) {
  while (tv_defined_by(value, TV_OP_RESHAPE))
    value = tv_operand(value->node, 0);
  const tv_node *view = tv_defined_by(value, TV_OP_VIEW);
  if (!view || tv_node_integer(view, TV_ATTR_OFFSET) != part)
    return NULL;
  int64_t stride = 2;
  for (int axis = value->type->rank - 1; axis >= 0; axis--) {
    if (value->type->dims[axis] > 1 && tv_node_integers(view, TV_ATTR_STRIDES).items[axis] != stride)
      return NULL;
    stride *= value->type->dims[axis];
  }
  return tv_operand(view, 0)->type->count == stride ? tv_operand(view, 0) : NULL;
}

tv_value *tv_packed_source(tv_parts value) {
  tv_value *source = packed_source(value.real, 0);
  return source == packed_source(value.imaginary, 1) ? source : NULL;
}

tv_value *tv_g_pack(tv_graph_builder *graph, tv_parts value) {
  if (!value.imaginary)
    return value.real;
  tv_dims dims = tv_dims_of(value.real->type);
  tv_value *source = tv_packed_source(value);
  if (source) {
    tv_dims_add(&dims, 2);
    return tv_g_reshape(graph, source, &dims);
  }
  tv_dims_add(&dims, 1);
  tv_value *parts[] = {tv_g_reshape(graph, value.real, &dims), tv_g_reshape(graph, value.imaginary, &dims)};
  return tv_g_concatenate(graph, parts, 2, dims.count - 1);
}
