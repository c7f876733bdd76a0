// An accumulator of 16 bits or fewer soon stops growing. So the body of a reduction, a window or a scatter
// computes in f32, and only the result is rounded:
//
//   reduce(x: bf16, f)   =>   convert(reduce(convert(x): f32, f in f32)): bf16
#include "compiler/decompose/passes.h"
#include "compiler/decompose/scatter_rows.h"
#include "compiler/normalize/bounded_array.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

// A scatter widens its whole array if that is at most so many times the size of the updates.
enum { MOST_WIDENED_ELEMENTS_PER_UPDATE = 4 };

static tv_element wide_element(tv_element element) {
  return tv_is_narrow_float(element) ? TV_F32 : element;
}

static const tv_type *wide_type(tv_graph_builder *graph, const tv_type *type) {
  return tv_type_with_element(graph->types, type, wide_element(type->element));
}

// A constant stays one, so that an identity is still recognised.
static tv_value *widen(tv_graph_builder *graph, tv_value *value) {
  uint64_t bits;
  if (tv_is_narrow_float(value->type->element) && tv_is_splat(value, &bits))
    return tv_g_splat(graph, wide_type(graph, value->type), tv_decode_real(value->type->element, bits));
  return tv_g_convert(graph, value, wide_element(value->type->element));
}

static tv_block *widen_body(tv_rewriter *rewriter, const tv_block *body);

// The node with f32 for every narrow float of its operands, regions and results.
static void copy_in_f32(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = widen(graph, operands[i]);
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = widen_body(rewriter, node->regions.items[i]);
  tv_node *copy = tv_g_node_like(graph, node, operands, regions);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_result(graph, copy, wide_type(graph, tv_result(node, i)->type));
}

// The rule within a body. A constant and a bitcast depend on the format, and so keep it.
static bool widen_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  if (node->op == TV_OP_BITCAST_CONVERT)
    operands[0] = tv_g_convert(&rewriter->graph, operands[0], tv_operand(node, 0)->type->element);
  if (node->op == TV_OP_BITCAST_CONVERT || node->op == TV_OP_CONSTANT)
    return false;
  copy_in_f32(rewriter, node, operands, results);
  return true;
}

static tv_block *widen_body(tv_rewriter *rewriter, const tv_block *body) {
  tv_graph_builder outer = rewriter->graph;
  tv_rewrite_rule *outer_rule = rewriter->rule;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  rewriter->rule = widen_node;
  for (int i = 0; i < body->parameters.count; i++)
    tv_g_parameter(region, wide_type(region, body->parameters.items[i]->type));
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, body->results.count);
  tv_rewrite_inline(rewriter, body, region->block->parameters.items, results);
  for (int i = 0; i < body->results.count; i++)
    results[i] = widen(region, results[i]);
  tv_block *widened = tv_g_return(region, results, body->results.count);
  rewriter->graph = outer;
  rewriter->rule = outer_rule;
  return widened;
}

// A region that gives the update.
static tv_block *build_replacement(const tv_graph_builder *graph, tv_element element) {
  tv_graph_builder region = tv_g_region(graph);
  tv_g_parameter(&region, tv_scalar_type(graph->types, element));
  tv_value *update = tv_g_parameter(&region, tv_scalar_type(graph->types, element));
  return tv_g_return(&region, &update, 1);
}

// Widens only the rows that are updated, so that a few updates of a large array stay cheap and in place. With
// the keys sorted, each run of equal keys accumulates in its first row, which is then stored.
static tv_value *scatter_into_updated_rows(tv_rewriter *rewriter, const tv_node *node, tv_value **operands) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_element element = tv_result(node, 0)->type->element;
  tv_scatter_rows form = tv_find_scatter_rows(graph, node, false);
  tv_value *array = tv_g_to_rows(&form, tv_g_convert(graph, operands[0], element), &form.array_order);
  const tv_node *sort = tv_g_sort_keys(graph, tv_g_row_keys(&form, operands[1]));
  tv_value *keys = tv_result(sort, 0);
  tv_value *updates =
      tv_g_take(graph, tv_g_to_rows(&form, operands[2], &form.update_order), 0, tv_result(sort, 1));

  const tv_type *index_type = tv_result(sort, 1)->type;
  tv_value *is_first = tv_g_differs_from_neighbour(graph, keys, -1);
  tv_value *scanned[] = {
      tv_g_select(graph, is_first, tv_g_iota(graph, index_type, 0), tv_g_splat(graph, index_type, 0)),
      tv_g_splat(graph, tv_scalar_type(graph->types, index_type->element), 0)};
  tv_value *firsts = tv_result(
      tv_g_scan(graph, scanned, 2, 0, false, tv_g_reducer(graph, TV_OP_MAXIMUM, index_type->element)), 0);

  tv_value *accumulators = widen(graph, tv_g_take(graph, array, 0, keys));
  updates = tv_g_convert(graph, updates, TV_F32);
  accumulators =
      tv_g_scatter_rows(graph, widen_body(rewriter, node->regions.items[0]), accumulators, firsts, updates);

  keys = tv_g_select(graph, is_first, keys, tv_g_splat_bits(graph, keys->type, (uint64_t)form.array_rows));
  accumulators = tv_g_convert(graph, accumulators, element);
  array = tv_g_scatter_rows(graph, build_replacement(graph, element), array, keys, accumulators);
  tv_g_set_integer(graph, array->node, TV_ATTR_UNIQUE_INDICES, true);
  return tv_g_from_rows(&form, array);
}

// A body that only picks one of its operands is exact in any type.
static bool only_picks(const tv_block *body) {
  tv_op op;
  return tv_match_reducer(body, &op) ? op == TV_OP_MINIMUM || op == TV_OP_MAXIMUM : !body->nodes.count;
}

static bool has_narrow_accumulator(const tv_node *node) {
  if (node->op != TV_OP_REDUCE && node->op != TV_OP_REDUCE_WINDOW && node->op != TV_OP_SCAN &&
      node->op != TV_OP_SCATTER && node->op != TV_OP_SELECT_AND_SCATTER)
    return false;
  const tv_block *body = node->regions.items[node->regions.count - 1];
  bool is_narrow = false;
  for (int i = 0; i < body->results.count; i++)
    is_narrow |= tv_is_narrow_float(body->results.items[i]->type->element);
  return is_narrow &&
         (node->op != TV_OP_SCATTER || (!only_picks(body) && tv_max_scatter_conflicts(node) > 1));
}

static bool is_sparse_scatter(const tv_node *node) {
  return node->op == TV_OP_SCATTER && node->results.count == 1 &&
         tv_operand(node, 0)->type->count / MOST_WIDENED_ELEMENTS_PER_UPDATE >
             tv_operand(node, 2)->type->count;
}

static bool widen_whole(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (!has_narrow_accumulator(node) || is_sparse_scatter(node))
    return false;
  copy_in_f32(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_convert(graph, results[i], tv_result(node, i)->type->element);
  return true;
}

static bool widen_accumulator(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  if (!has_narrow_accumulator(node) || !is_sparse_scatter(node))
    return widen_whole(rewriter, node, operands, results);
  results[0] = scatter_into_updated_rows(rewriter, node, operands);
  return true;
}

tv_module *tv_widen_partial_results(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_needs_partitioning(module->grid) &&
                 tv_any_node(tv_module_entry(module)->body, has_narrow_accumulator)
             ? tv_rewrite(module, widen_whole, NULL)
             : NULL;
}

tv_module *tv_widen_accumulators(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_any_node(tv_module_entry(module)->body, has_narrow_accumulator)
             ? tv_rewrite(module, widen_accumulator, NULL)
             : NULL;
}
