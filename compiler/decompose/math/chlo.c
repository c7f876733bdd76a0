// Expands CHLO's ops: those on bits or on order here, and the math functions by the formulas of chlo_math.h.
//
//   top_k(x, k)         =>   slice(sort(x, iota), k)
//   mulhi(a: i32, b)    =>   i32(i64(a) * i64(b) >> 32)
#include "compiler/decompose/math/chlo_math.h"
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/rewrite/graph_formula.h"

static const struct {
  tv_unary_formula *unary;
  tv_binary_formula *binary;
} formulas[TV_OP_COUNT] = {
    [TV_OP_ACOS] = {.unary = tv_g_acos},
    [TV_OP_ACOSH] = {.unary = tv_g_acosh},
    [TV_OP_ASIN] = {.unary = tv_g_asin},
    [TV_OP_ASINH] = {.unary = tv_g_asinh},
    [TV_OP_ATAN] = {.unary = tv_g_atan},
    [TV_OP_ATANH] = {.unary = tv_g_atanh},
    [TV_OP_BESSEL_I1E] = {.unary = tv_g_bessel_i1e},
    [TV_OP_CONJ] = {.unary = tv_g_conjugate},
    [TV_OP_COSH] = {.unary = tv_g_cosh},
    [TV_OP_DIGAMMA] = {.unary = tv_g_digamma},
    [TV_OP_ERF_INV] = {.unary = tv_g_erf_inv},
    [TV_OP_ERFC] = {.unary = tv_g_erfc},
    [TV_OP_LGAMMA] = {.unary = tv_g_lgamma},
    [TV_OP_POLYGAMMA] = {.binary = tv_g_polygamma},
    [TV_OP_SINH] = {.unary = tv_g_sinh},
    [TV_OP_ZETA] = {.binary = tv_g_zeta},
};

// A narrow float goes through the whole formula in f32, and is rounded once.
static tv_value *apply_formula(tv_graph_builder *graph, tv_op op, tv_value *const *operands) {
  tv_element element = operands[0]->type->element;
  tv_element wide = tv_is_narrow_float(element) ? TV_F32 : element;
  tv_value *first = tv_g_convert(graph, operands[0], wide);
  tv_value *result = formulas[op].unary
                         ? formulas[op].unary(graph, first)
                         : formulas[op].binary(graph, first, tv_g_convert(graph, operands[1], wide));
  return tv_g_convert(graph, result, element);
}

static tv_value *high_half(tv_graph_builder *graph, tv_value *x) {
  return with_bits(graph, TV_OP_SHIFT_RIGHT_LOGICAL, x, 32);
}

static tv_value *low_half(tv_graph_builder *graph, tv_value *x) {
  return with_bits(graph, TV_OP_AND, x, UINT32_MAX);
}

// Long multiplication of the bits as unsigned halves. A negative factor then counts 2^64 too much.
static tv_value *high_product_of_64_bits(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  tv_value *a_low = low_half(graph, a), *a_high = high_half(graph, a);
  tv_value *b_low = low_half(graph, b), *b_high = high_half(graph, b);
  tv_value *first = plus(graph, times(graph, a_high, b_low), high_half(graph, times(graph, a_low, b_low)));
  tv_value *second = plus(graph, times(graph, a_low, b_high), low_half(graph, first));
  tv_value *high = plus(graph, times(graph, a_high, b_high),
                        plus(graph, high_half(graph, first), high_half(graph, second)));
  if (!tv_is_signed(a->type->element))
    return high;
  high = minus(graph, high, override(graph, is(graph, a, "GE", 0), 0, b));
  return minus(graph, high, override(graph, is(graph, b, "GE", 0), 0, a));
}

static tv_value *high_product(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  tv_element element = a->type->element;
  int bits = tv_elements[element].bits;
  if (bits == 64)
    return high_product_of_64_bits(graph, a, b);
  tv_element wide = tv_integer_element(2 * bits, tv_is_signed(element));
  tv_value *product = times(graph, tv_g_convert(graph, a, wide), tv_g_convert(graph, b, wide));
  return tv_g_convert(graph, with_bits(graph, TV_OP_SHIFT_RIGHT_LOGICAL, product, (uint64_t)bits), element);
}

// The rank of a float among all those of its type, with both zeros at 0. Integer arithmetic keeps subnormals.
static tv_value *rank_of(tv_graph_builder *graph, tv_value *bits, uint64_t sign) {
  return times_sign_of(graph, with_bits(graph, TV_OP_AND, bits, sign - 1), bits);
}

static tv_value *next_after(tv_graph_builder *graph, const tv_node *node, tv_value *x, tv_value *goal) {
  tv_element element = x->type->element;
  const tv_element_info *format = &tv_elements[element];
  tv_element integer = tv_integer_element(format->bits, true);
  if (integer == TV_ELEMENT_COUNT || !tv_has_sign_bit(format))
    tv_refuse_node(graph->arena, node, "is not supported on %s; convert to another type of float",
                   format->name);
  uint64_t sign = UINT64_C(1) << (format->bits - 1);
  tv_value *bits = tv_g_bitcast(graph, x, integer), *goal_bits = tv_g_bitcast(graph, goal, integer);
  tv_value *from = rank_of(graph, bits, sign), *to = rank_of(graph, goal_bits, sign);
  tv_value *next =
      plus(graph, from, override(graph, tv_g_compare(graph, "LT", from, to), 1, like(graph, from, -1)));

  tv_value *is_negative = format->specials == TV_SPECIALS_NAN_NEGATIVE_ZERO
                              ? is(graph, next, "LT", 0)
                              : is(graph, tv_g_binary(graph, TV_OP_MINIMUM, from, next), "LT", 0);
  next = tv_g_select(graph, is_negative, with_bits(graph, TV_OP_OR, absolute(graph, next), sign), next);
  next = tv_g_select(graph, tv_g_compare(graph, "EQ", from, to), goal_bits, next);
  next = tv_g_select(graph, tv_g_compare(graph, "NE", goal, goal), goal_bits, next);
  return tv_g_bitcast(graph, tv_g_select(graph, tv_g_compare(graph, "NE", x, x), bits, next), element);
}

// A stable sort, largest first. Floats are in their total order, in which a NaN is the largest.
static void top_k(tv_graph_builder *graph, const tv_node *node, tv_value *x, tv_value **results) {
  int axis = x->type->rank - 1;
  tv_value *indices = tv_g_iota(graph, tv_type_with_element(graph->types, x->type, TV_I32), axis);
  const tv_node *sort = tv_g_sort_by_first(graph, x, indices, "GT");
  for (int i = 0; i < sort->results.count; i++)
    results[i] = tv_g_slice(graph, tv_result(sort, i), axis, 0, tv_node_integer(node, TV_ATTR_K), 1);
}

bool tv_expand_chlo(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (formulas[node->op].unary || formulas[node->op].binary)
    results[0] = apply_formula(graph, node->op, operands);
  else if (node->op == TV_OP_SQUARE)
    results[0] = times(graph, operands[0], operands[0]);
  else if (node->op == TV_OP_MULHI)
    results[0] = high_product(graph, operands[0], operands[1]);
  else if (node->op == TV_OP_NEXT_AFTER)
    results[0] = next_after(graph, node, operands[0], operands[1]);
  else if (node->op == TV_OP_TOP_K)
    top_k(graph, node, operands[0], results);
  else
    return false;
  return true;
}
