// Expands a dot_general's algorithm into plain dots. The operands are rounded to their precision types, or
// split into high and low components of those types:
//
//   dot(a, b) {bf16, 1 operation}    =>   dot(bf16(a), bf16(b))
//   dot(a, b) {bf16, 3 operations}   =>   dot(a_low, b_high) + dot(a_high, b_high + b_low)
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/rewrite/graph_formula.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TF32_EXPONENT_BITS = 8, TF32_MANTISSA_BITS = 10, MOST_COMPONENTS = 3 };

typedef struct {
  tv_element element; // f32 for tf32
  bool is_tf32;
} precision;

typedef struct {
  precision precisions[2];
  tv_element accumulation;
  int component_count;  // of each operand
  bool skips_low_terms; // the products of components i and j, where i + j >= component_count
} algorithm;

static precision precision_named(tv_arena *arena, const tv_node *node, tv_type_key key) {
  const tv_attribute *given = tv_node_attribute(node, key);
  if (given && given->kind == TV_ATTRIBUTE_STRING && strcmp(given->string.data, "tf32") == 0)
    return (precision){TV_F32, true};
  if (!given || given->kind != TV_ATTRIBUTE_TYPE || given->type->rank || !tv_is_float(given->type->element))
    tv_refuse_node(arena, node, "the algorithm's `%s` must be a type of float", tv_attribute_names[key]);
  return (precision){given->type->element, false};
}

static bool can_split(precision type) {
  return type.is_tf32 || type.element == TV_BF16;
}

// JAX gives component counts of 1 throughout, so the number of primitive operations decides.
static algorithm algorithm_of(tv_arena *arena, const tv_node *node) {
  algorithm found = {
      .precisions = {precision_named(arena, node, TV_ATTR_LHS_PRECISION_TYPE),
                     precision_named(arena, node, TV_ATTR_RHS_PRECISION_TYPE)},
      .accumulation = precision_named(arena, node, TV_ATTR_ACCUMULATION_TYPE).element,
  };
  int64_t operations = tv_node_integer(node, TV_ATTR_NUM_PRIMITIVE_OPERATIONS);
  int64_t lhs_count = tv_node_integer(node, TV_ATTR_LHS_COMPONENT_COUNT);
  int64_t rhs_count = tv_node_integer(node, TV_ATTR_RHS_COMPONENT_COUNT);
  for (int count = 1; count <= MOST_COMPONENTS; count++)
    if (operations == count * count || operations == count * (count + 1) / 2)
      found.component_count = count;
  found.skips_low_terms = operations < found.component_count * found.component_count;
  bool is_known = found.component_count && lhs_count == rhs_count &&
                  (lhs_count == 1 || lhs_count == found.component_count);
  if (!is_known ||
      (found.component_count > 1 &&
       !(can_split(found.precisions[0]) && can_split(found.precisions[1]) && found.accumulation == TV_F32)))
    tv_refuse_node(
        arena, node,
        "an algorithm of %" PRId64 " primitive operations on %s is not supported; use one operation, "
        "or 3, 4, 6 or 9 on bf16 or tf32 with f32 accumulation",
        operations, found.precisions[0].is_tf32 ? "tf32" : tv_elements[found.precisions[0].element].name);
  return found;
}

static tv_value *rounded(tv_graph_builder *graph, tv_value *x, precision to) {
  if (to.is_tf32) {
    // An f64 is reduced as it is, so that it rounds once.
    x = tv_g_unary(graph, TV_OP_REDUCE_PRECISION,
                   x->type->element == TV_F64 ? x : tv_g_convert(graph, x, TV_F32));
    tv_g_set_integer(graph, x->node, TV_ATTR_EXPONENT_BITS, TF32_EXPONENT_BITS);
    tv_g_set_integer(graph, x->node, TV_ATTR_MANTISSA_BITS, TF32_MANTISSA_BITS);
  }
  return tv_g_convert(graph, x, to.element);
}

// Its operands are rounded already, so it allows tf32 only where that changes neither.
static tv_value *plain_dot(tv_graph_builder *graph, const tv_node *node, tv_value *lhs, tv_value *rhs,
                           tv_element accumulation, bool is_tf32) {
  static const int kept[] = {TV_ATTR_ACCUMULATION_TYPE, TV_ATTR_LHS_BATCHING_DIMENSIONS,
                             TV_ATTR_LHS_CONTRACTING_DIMENSIONS, TV_ATTR_RHS_BATCHING_DIMENSIONS,
                             TV_ATTR_RHS_CONTRACTING_DIMENSIONS};
  tv_node *dot = tv_g_node(graph, TV_OP_DOT_GENERAL, (tv_value *[]){lhs, rhs}, 2);
  for (int i = 0; i < TV_COUNT_OF(kept); i++) {
    const tv_attribute *value = tv_node_attribute(node, kept[i]);
    if (value)
      tv_node_set(graph->arena, dot, kept[i], value);
  }
  const char *wanted = is_tf32 ? "DEFAULT" : "HIGHEST";
  tv_node_set(graph->arena, dot, TV_ATTR_PRECISION_CONFIG,
              tv_string_attribute(graph->arena, wanted, strlen(wanted)));
  return tv_g_result(graph, dot, tv_type_with_element(graph->types, tv_result(node, 0)->type, accumulation));
}

static tv_value *finite_or_zero(tv_graph_builder *graph, tv_value *x) {
  return tv_g_select(graph, is(graph, absolute(graph, x), "LT", INFINITY), x, like(graph, x, 0));
}

// All in f32. `sums[i]` is the sum of components 0 to i, which is exact.
typedef struct {
  tv_value *components[MOST_COMPONENTS], *sums[MOST_COMPONENTS];
} split_operand;

// Each component is the rounding of what the earlier ones leave. An infinity is all in the first.
static split_operand split(tv_graph_builder *graph, tv_value *x, precision to, int count) {
  split_operand parts = {0};
  x = tv_g_convert(graph, x, TV_F32);
  parts.sums[0] = parts.components[0] = tv_g_convert(graph, rounded(graph, x, to), TV_F32);
  for (int i = 1; i < count; i++) {
    tv_value *rest = finite_or_zero(graph, minus(graph, x, parts.sums[i - 1]));
    parts.components[i] = tv_g_convert(graph, rounded(graph, rest, to), TV_F32);
    parts.sums[i] = plus(graph, parts.sums[i - 1], parts.components[i]);
  }
  return parts;
}

// By the distributive law, one f32 dot does all the primitive operations that share a component of the lhs.
static tv_value *dot_of_components(tv_graph_builder *graph, const tv_node *node, const algorithm *how,
                                   tv_value **operands) {
  int last = how->component_count - 1;
  split_operand lhs = split(graph, operands[0], how->precisions[0], how->component_count);
  split_operand rhs = split(graph, operands[1], how->precisions[1], how->component_count);
  if (!how->skips_low_terms)
    return plain_dot(graph, node, lhs.sums[last], rhs.sums[last], TV_F32, false);
  tv_value *total = NULL;
  for (int i = last; i >= 0; i--) {
    // A low component may be zero, and must not meet an infinity.
    tv_value *other = i ? finite_or_zero(graph, rhs.sums[last - i]) : rhs.sums[last];
    tv_value *term = plain_dot(graph, node, lhs.components[i], other, TV_F32, false);
    total = total ? plus(graph, total, term) : term;
  }
  return total;
}

bool tv_expand_dot_algorithm(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (!tv_node_attribute(node, TV_ATTR_LHS_PRECISION_TYPE))
    return false;
  algorithm how = algorithm_of(graph->arena, node);
  tv_element element = tv_result(node, 0)->type->element;
  if (tv_is_complex(operands[0]->type->element) || tv_is_complex(operands[1]->type->element))
    tv_refuse_node(graph->arena, node, "an algorithm is not supported on complex operands; leave it out");
  tv_value *sum = how.component_count > 1
                      ? dot_of_components(graph, node, &how, operands)
                      : plain_dot(graph, node, rounded(graph, operands[0], how.precisions[0]),
                                  rounded(graph, operands[1], how.precisions[1]), how.accumulation,
                                  how.precisions[0].is_tf32 && how.precisions[1].is_tf32);
  results[0] = tv_g_convert(graph, sum, element);
  return true;
}
