// FMA contraction. It is done in the graph, and never by a back end, so that a value has the same bits in
// every kernel that computes it:
//
//   add(multiply(a, b), c)            =>   fma(a, b, c)
//   add(divide(a, broadcast(b)), c)   =>   fma(a, broadcast(1 / b), c)
//
// The second rounds the reciprocal in place of the quotient, so an exact quotient may become inexact. XLA:CPU
// does the same, but only with a broadcast in the same block, so no other is taken here.
#include "compiler/cost/numerics.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

enum { PRODUCT_SEARCH_DEPTH = 4 };

// Whether it divides computed elements, many of them by each divisor. Elements that are only loaded wait for
// memory, and gain nothing from a reciprocal.
static bool is_scaling(const tv_node *node) {
  const tv_node *dividend = node->op == TV_OP_DIVIDE ? tv_operand(node, 0)->node : NULL;
  const tv_node *view = dividend ? tv_defined_by(tv_operand(node, 1), TV_OP_VIEW) : NULL;
  return view && tv_result(view, 0)->block == tv_result(node, 0)->block &&
         (dividend->op == TV_OP_MULTIPLY || dividend->op == TV_OP_ADD || dividend->op == TV_OP_SUBTRACT ||
          dividend->op == TV_OP_FMA) &&
         tv_operand(view, 0)->type->count <= tv_result(view, 0)->type->count / TV_MIN_RECIPROCAL_USES;
}

// The new multiply or scaling behind an operand, if nothing else needs its rounded value.
static const tv_node *sole_product(const tv_rewriter *rewriter, const tv_node *node, int operand) {
  const tv_value *old = tv_operand(node, operand);
  const tv_node *product = tv_rewritten(rewriter, old)->node;
  if (rewriter->use_counts[old->id] != 1 || old->block != tv_result(node, 0)->block || !product)
    return NULL;
  return product->op == TV_OP_MULTIPLY || is_scaling(product) ? product : NULL;
}

// The reciprocal of a divisor in the two largest binades would be subnormal. Such a divisor and its dividends
// are first scaled by a quarter, which is exact.
static void turn_into_factors(tv_graph_builder *graph, tv_value **terms) {
  const tv_node *view = terms[1]->node;
  tv_value *divisor = tv_operand(view, 0), *one = tv_g_splat(graph, divisor->type, 1);
  tv_value *limit = tv_g_splat(graph, divisor->type, divisor->type->element == TV_F32 ? 0x1p126 : 0x1p1022);
  tv_value *is_huge = tv_g_compare(graph, "GT", tv_g_unary(graph, TV_OP_ABS, divisor), limit);
  tv_value *scale = tv_g_select(graph, is_huge, tv_g_splat(graph, divisor->type, 0.25), one);
  tv_value *reciprocal =
      tv_g_binary(graph, TV_OP_DIVIDE, one, tv_g_binary(graph, TV_OP_MULTIPLY, divisor, scale));
  tv_g_copy(graph, view, &scale, NULL, &scale);
  tv_g_copy(graph, view, &reciprocal, NULL, &terms[1]);
  terms[0] = tv_g_binary(graph, TV_OP_MULTIPLY, terms[0], scale);
}

// Whether each element of the result is one of an operand's, give or take its sign.
static bool picks_elements(const tv_node *node) {
  tv_op op = node->op;
  if (op == TV_OP_REDUCE && !tv_match_reducer(node->regions.items[0], &op))
    return false;
  return tv_moves_elements(op) || op == TV_OP_SCATTER || op == TV_OP_MINIMUM || op == TV_OP_MAXIMUM;
}

// Whether the value's elements may be rounded results of `op`, give or take their signs. Only ops with
// several operands count against the search's depth.
static bool may_be_product(const tv_value *value, tv_op op, int depth) {
  const tv_node *node = value->node;
  while (node && node->operands.count == 1 && picks_elements(node))
    node = tv_operand(node, 0)->node;
  if (!node || !tv_is_float(value->type->element))
    return false;
  if (node->op == op || node->op == TV_OP_CASE)
    return true;
  for (int i = 0; depth > 0 && picks_elements(node) && i < node->operands.count; i++)
    if (may_be_product(tv_operand(node, i), op, depth - 1))
      return true;
  return false;
}

static bool keep(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)rewriter, (void)node, (void)operands, (void)results;
  return false;
}

// A gradient recomputes an attention's scores, and must get the bits that their maximum was taken of.
static void copy_uncontracted(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  tv_rewrite_rule *rule = rewriter->rule;
  rewriter->rule = keep;
  tv_rewrite_copy(rewriter, node, operands, results);
  rewriter->rule = rule;
}

// Between two products or two quotients, an FMA would round only one, and equal ones would not cancel.
static bool contract(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (node->op == TV_OP_ATTENTION) {
    copy_uncontracted(rewriter, node, operands, results);
    return true;
  }
  if (node->op != TV_OP_ADD && node->op != TV_OP_SUBTRACT)
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = operands[0]->type;
  if (type->element != TV_F32 && type->element != TV_F64)
    return false;
  int side = sole_product(rewriter, node, 0) ? 0 : 1;
  const tv_node *product = sole_product(rewriter, node, side);
  if (!product || may_be_product(operands[1 - side], product->op, PRODUCT_SEARCH_DEPTH))
    return false;

  tv_value *terms[3] = {tv_operand(product, 0), tv_operand(product, 1), operands[1 - side]};
  if (product->op == TV_OP_DIVIDE)
    turn_into_factors(graph, terms);
  if (node->op == TV_OP_SUBTRACT) {
    int negated = side == 0 ? 2 : 0;
    terms[negated] = tv_g_unary(graph, TV_OP_NEGATE, terms[negated]);
  }
  results[0] = tv_g_result(graph, tv_g_node(graph, TV_OP_FMA, terms, 3), type);
  return true;
}

tv_module *tv_contract_fma(const tv_module *module, const tv_target *target) {
  return target->hardware.emulates_fma ? NULL : tv_rewrite(module, contract, NULL);
}
