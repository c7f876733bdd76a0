// Two rewrites that CSE would undo, and that therefore follow it.
//
// An optimization_barrier has kept equal computations apart. It becomes a fence, which emits no code and
// stops fusion from undoing rematerialization:
//
//   %a, %b = optimization_barrier(%x, %y)   =>   %a = fence(%x); %b = fence(%y)
//
// A splat that an op overwrites gets a constant of its own, since filling an array is cheaper than copying
// it:
//
//   while(%zeros, %zeros)   =>   while(%zeros1, %zeros2)
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

static bool is_barrier(const tv_node *node) {
  return node->op == TV_OP_OPTIMIZATION_BARRIER;
}

static bool lower_barrier(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  for (int i = 0; is_barrier(node) && i < node->operands.count; i++) {
    tv_node *fence = tv_g_node(graph, TV_OP_FENCE, &operands[i], 1);
    if (tv_node_integer(node, TV_ATTR_IS_OFFLOAD))
      tv_g_set_integer(graph, fence, TV_ATTR_IS_OFFLOAD, true);
    results[i] = tv_g_result(graph, fence, operands[i]->type);
  }
  return is_barrier(node);
}

tv_module *tv_lower_barriers(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, is_barrier) ? tv_rewrite(module, lower_barrier, NULL)
                                                                : NULL;
}

static bool overwrites_splat(const tv_node *node) {
  bool overwrites =
      node->op == TV_OP_WHILE || node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
  uint64_t bits;
  for (int i = 0; overwrites && i < node->results.count; i++)
    if (tv_is_splat(tv_operand(node, i), &bits))
      return true;
  return false;
}

static bool unshare(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)results;
  uint64_t bits;
  if (!overwrites_splat(node))
    return false;
  for (int i = 0; i < node->results.count; i++)
    if (tv_is_splat(operands[i], &bits))
      operands[i] = tv_g_splat_bits(&rewriter->graph, operands[i]->type, bits);
  return false;
}

tv_module *tv_unshare_splats(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, overwrites_splat) ? tv_rewrite(module, unshare, NULL)
                                                                      : NULL;
}
