// FMA contraction. It is done in the graph, and never by a back end, so that a value has the same bits in
// every kernel that computes it:
//
//   add(multiply(a, b), c)   =>   fma(a, b, c)
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

enum { PRODUCT_SEARCH_DEPTH = 4 };

// The new multiply behind an operand, if nothing else needs its rounded value.
static const tv_node *sole_product(const tv_rewriter *rewriter, const tv_node *node, int operand) {
  const tv_value *old = tv_operand(node, operand);
  if (rewriter->use_counts[old->id] != 1 || old->block != tv_result(node, 0)->block)
    return NULL;
  return tv_defined_by(tv_rewritten(rewriter, old), TV_OP_MULTIPLY);
}

// Whether each element of the result is one of an operand's, give or take its sign.
static bool picks_elements(const tv_node *node) {
  tv_op op = node->op;
  if (op == TV_OP_REDUCE && !tv_match_reducer(node->regions.items[0], &op))
    return false;
  return tv_moves_elements(op) || op == TV_OP_SCATTER || op == TV_OP_MINIMUM || op == TV_OP_MAXIMUM;
}

// Whether the value's elements may be rounded products, give or take their signs. Only ops with several
// operands count against the search's depth.
static bool may_be_product(const tv_value *value, int depth) {
  const tv_node *node = value->node;
  while (node && node->operands.count == 1 && picks_elements(node))
    node = tv_operand(node, 0)->node;
  if (!node || !tv_is_float(value->type->element))
    return false;
  if (node->op == TV_OP_MULTIPLY || node->op == TV_OP_CASE)
    return true;
  for (int i = 0; depth > 0 && picks_elements(node) && i < node->operands.count; i++)
    if (may_be_product(tv_operand(node, i), depth - 1))
      return true;
  return false;
}

// Between two products, an FMA would round only one, and equal ones would not cancel.
static bool contract(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (node->op != TV_OP_ADD && node->op != TV_OP_SUBTRACT)
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = operands[0]->type;
  if (type->element != TV_F32 && type->element != TV_F64)
    return false;
  int side = sole_product(rewriter, node, 0) ? 0 : 1;
  const tv_node *product = sole_product(rewriter, node, side);
  if (!product || may_be_product(operands[1 - side], PRODUCT_SEARCH_DEPTH))
    return false;

  tv_value *terms[3] = {tv_operand(product, 0), tv_operand(product, 1), operands[1 - side]};
  if (node->op == TV_OP_SUBTRACT) {
    int negated = side == 0 ? 2 : 0;
    terms[negated] = tv_g_unary(graph, TV_OP_NEGATE, terms[negated]);
  }
  results[0] = tv_g_result(graph, tv_g_node(graph, TV_OP_FMA, terms, 3), type);
  return true;
}

tv_module *tv_contract_fma(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_rewrite(module, contract, NULL);
}
