// Turns passes over a whole array that change a few of its elements into updates, which work in place:
//
//   select(p, scatter(x, i, v), x)         =>   scatter(x, select(p, i, out of range), v)
//   add(x, scatter(zeros, i, v))           =>   scatter_add(x, i, v)
//   select(compare(iota, i), y, x)         =>   scatter(x, i, gather(y, i))
//
// vmap makes the first of cond, switch and while, and the second is the gradient of a read. shares.c and
// residuals.c have the further rules that gradients need.
#include "compiler/cost/updates.h"
#include "compiler/optimize/batch_axis.h"
#include "compiler/optimize/passes.h"
#include "compiler/optimize/updates/rules.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  tv_function entry; // of the new graph
  bool *is_mask;     // by value id: whether it ends the body of a vmapped while, and must stay
  bool has_changed;
} hoister;

bool tv_is_stored(const tv_function *entry, const tv_value *value) {
  value = tv_beneath_reshapes(value);
  const tv_node *node = value->node;
  if (!node)
    return !tv_is_read_only_argument(entry, value);
  return node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE || node->op == TV_OP_WHILE ||
         node->op == TV_OP_CASE;
}

bool tv_reads_few(const tv_node *node) {
  return (node->op == TV_OP_GATHER || node->op == TV_OP_DYNAMIC_SLICE || node->op == TV_OP_VIEW) &&
         tv_result(node, 0)->type->count <= tv_operand(node, 0)->type->count / TV_UPDATE_COST_RATIO;
}

tv_value *tv_g_read_like(tv_graph_builder *graph, tv_site read, tv_value *array) {
  tv_value **operands = TV_COPY_ARRAY(graph->arena, tv_value *, read.operands, read.node->operands.count);
  operands[0] = tv_g_shaped_as(graph, array, operands[0]->type);
  return tv_g_result(graph, tv_g_node_like(graph, read.node, operands, NULL), tv_result(read.node, 0)->type);
}

static bool selects_version(tv_site site) {
  return site.node->op == TV_OP_SELECT && tv_are_versions(site.operands[1], site.operands[2]);
}

static tv_value *select_version(tv_graph_builder *graph, tv_site site) {
  return tv_g_select_version(graph, site.operands[0], site.operands[1], site.operands[2]);
}

static bool is_updatable(tv_site site, const tv_value *value) {
  return tv_is_stored(site.entry, value) || tv_shared_array(site.entry, value);
}

static bool has_sparse_operand(tv_site site) {
  int count = tv_ops[site.node->op].op_class == TV_CLASS_ELEMENTWISE ? site.node->operands.count : 0;
  for (int i = 0; i < count; i++)
    for (int j = 0; j < count; j++)
      if (i != j && is_updatable(site, site.operands[i]) && tv_may_be_sparse(site.operands[j]))
        return true;
  return false;
}

static tv_value *apply_sparse_operand(tv_graph_builder *graph, tv_site site) {
  tv_chain chain;
  for (int i = site.node->operands.count - 1; i >= 0; i--)
    if (tv_find_sparse_result(graph, site.node, site.operands, i, &chain) && is_updatable(site, chain.base))
      return tv_g_update_all(graph, chain.base, &chain.updates);
  return NULL;
}

static const tv_update_rule select_rule = {selects_version, select_version};
static const tv_update_rule sparse_rule = {has_sparse_operand, apply_sparse_operand};
static const tv_update_rule *const rules[] = {&select_rule,
                                              &tv_join_shares,
                                              &sparse_rule,
                                              &tv_narrow_share,
                                              &tv_read_share,
                                              &tv_gather_before_stacking,
                                              &tv_broadcast_after_stacking};

// Whether the branches only pick this result from versions that are made outside, as a select does.
static bool picks_version(const tv_node *node, int result) {
  if (node->op != TV_OP_CASE)
    return false;
  const tv_value *first = node->regions.items[0]->results.items[result];
  bool has_other = false;
  for (int r = 0; r < node->regions.count; r++) {
    const tv_value *own = node->regions.items[r]->results.items[result];
    if (own->block == node->regions.items[r] || (own != first && !tv_are_versions(own, first)))
      return false;
    has_other |= own != first;
  }
  return has_other && tv_type_bytes(first->type) >= TV_MIN_TIED_BYTES;
}

static tv_value *pick_version(tv_graph_builder *graph, const tv_node *node, int result) {
  tv_value *index = tv_operand(node, 0);
  tv_value *picked = node->regions.items[node->regions.count - 1]->results.items[result];
  tv_dims dims = tv_dims_of(picked->type);
  for (int r = node->regions.count - 2; r >= 0; r--) {
    tv_value *is_taken = tv_g_compare(graph, "EQ", index, tv_g_splat(graph, index->type, r));
    picked = tv_g_select_version(graph, tv_g_broadcast(graph, is_taken, &dims, NULL),
                                 node->regions.items[r]->results.items[result], picked);
  }
  return picked;
}

static bool hoist(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  hoister *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  tv_site site = {&state->entry, node, operands};
  if (state->is_mask && node->op == TV_OP_SELECT && state->is_mask[tv_result(node, 0)->id])
    return false;
  if (state->is_mask && node->op == TV_OP_WHILE && tv_batched_condition(node))
    for (int i = 0; i < node->results.count; i++)
      state->is_mask[node->regions.items[1]->results.items[i]->id] = true;
  for (int i = 0; i < TV_COUNT_OF(rules); i++) {
    tv_value *result = rules[i]->applies(site) ? rules[i]->rewrite(graph, site) : NULL;
    if (result) {
      results[0] = tv_g_shaped_as(graph, result, tv_result(node, 0)->type);
      state->has_changed = true;
      return true;
    }
  }
  const tv_node *copy = tv_rewrite_copy(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++) {
    if (picks_version(copy, i)) {
      results[i] = pick_version(graph, copy, i);
      state->has_changed = true;
    }
  }
  return true;
}

static bool any_rule_applies(const tv_function *entry, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < TV_COUNT_OF(rules); i++)
      if (rules[i]->applies((tv_site){entry, node, node->operands.items}))
        return true;
    for (int i = 0; i < node->results.count; i++)
      if (picks_version(node, i))
        return true;
    for (int r = 0; r < node->regions.count; r++)
      if (any_rule_applies(entry, node->regions.items[r]))
        return true;
  }
  return false;
}

tv_module *tv_apply_update_rules(const tv_module *module, bool keeps_masks) {
  hoister state = {.entry = *tv_module_entry(module)};
  const tv_block *body = state.entry.body;
  if (!any_rule_applies(&state.entry, body))
    return NULL;
  state.is_mask = keeps_masks ? TV_NEW_ARRAY(module->types->arena, bool, module->value_count) : NULL;
  tv_rewriter rewriter = tv_rewrite_begin(module, hoist, &state);
  tv_graph_builder *graph = &rewriter.graph;
  *graph = tv_g_region(graph);
  state.entry.body = graph->block;
  for (int i = 0; i < body->parameters.count; i++)
    tv_g_parameter(graph, body->parameters.items[i]->type);
  tv_value **results = TV_NEW_ARRAY(graph->arena, tv_value *, body->results.count);
  tv_rewrite_inline(&rewriter, body, graph->block->parameters.items, results);
  return state.has_changed ? tv_rewrite_end(&rewriter, tv_g_return(graph, results, body->results.count))
                           : NULL;
}

tv_module *tv_hoist_updates(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_apply_update_rules(module, true);
}
