// Parallelizes scatters whose updates may conflict. They would otherwise run in order, since atomics would
// change a sum's bits from run to run. On a CPU they are only marked, for a lowering of their own
// (compiler/codegen/cpu/blocked_scatter.c), once their shapes are final. On a GPU they are brought to row
// form (compiler/decompose/scatter_rows.h), and then take one of two forms:
//
//   scatter_add(x, keys, u)
//     =>   x + reduce(select(keys == iota, u, 0))                 small x: one-hot reduction
//     or   scatter_add(x, unique keys, segmented scan of u)       large x: after a sort by key
//
// Updates that replace have no identity for private copies to start from. So on a CPU, where most of them are
// overwritten, the last position of each key is found first:
//
//   scatter(x, keys, u)   =>   %last = scatter_max(-1, keys, iota); select(%last >= 0, u[%last], x)
#include "compiler/cost/model.h"
#include "compiler/cost/scatters.h"
#include "compiler/decompose/scatter_rows.h"
#include "compiler/normalize/bounded_array.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

// Reduces over [array rows, update rows, width]. Rows with no update keep their bits.
static tv_value *reduce_one_hot(const tv_scatter_rows *form, tv_op op, tv_value *array, tv_value *keys,
                                tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  const tv_dims *pairs = TV_DIMS(form->array_rows, form->update_rows);
  const tv_dims *all = TV_DIMS(form->array_rows, form->update_rows, form->width);
  tv_value *row = tv_g_iota(graph, tv_g_type(graph, keys->type->element, all), 0);
  tv_value *is_hit = tv_g_compare(graph, "EQ", tv_g_broadcast(graph, keys, all, TV_DIMS(1)), row);
  tv_value *terms = tv_g_broadcast(graph, updates, all, TV_DIMS(1, 2));
  uint64_t identity = tv_reducer_identity(op, array->type->element);
  terms = tv_g_select(graph, is_hit, terms, tv_g_splat_bits(graph, terms->type, identity));
  tv_value *sums = tv_g_reduce(graph, op, terms, NULL, TV_DIMS(1));
  uint64_t filler;
  if (tv_is_splat(array, &filler) && filler == identity)
    return sums;

  row = tv_g_iota(graph, tv_g_type(graph, keys->type->element, pairs), 0);
  is_hit = tv_g_compare(graph, "EQ", tv_g_broadcast(graph, keys, pairs, TV_DIMS(1)), row);
  tv_value *is_changed = tv_g_reduce(graph, TV_OP_OR, is_hit, NULL, TV_DIMS(1));
  is_changed = tv_g_broadcast(graph, is_changed, TV_DIMS(form->array_rows, form->width), TV_DIMS(0));
  return tv_g_select(graph, is_changed, tv_g_binary(graph, op, array, sums), array);
}

// A segmented scan, which restarts wherever the key changes.
static tv_value *segmented_scan(tv_graph_builder *graph, tv_op op, tv_value *keys, tv_value *updates) {
  const tv_type *types[2] = {tv_scalar_type(graph->types, TV_BOOL),
                             tv_scalar_type(graph->types, updates->type->element)};
  tv_graph_builder region = tv_g_region(graph);
  tv_value *sides[4];
  for (int i = 0; i < TV_COUNT_OF(sides); i++)
    sides[i] = tv_g_parameter(&region, types[i % 2]);
  tv_value *joined[2] = {tv_g_binary(&region, TV_OP_OR, sides[0], sides[2]),
                         tv_g_binary(&region, op, sides[1], sides[3])};
  joined[1] = tv_g_select(&region, sides[2], sides[3], joined[1]);

  tv_dims dims = tv_dims_of(updates->type);
  tv_value *operands[4] = {
      tv_g_broadcast(graph, tv_g_differs_from_neighbour(graph, keys, -1), &dims, TV_DIMS(0)), updates};
  operands[2] = tv_g_splat_bits(graph, types[0], false);
  operands[3] = tv_g_splat_bits(graph, types[1], tv_reducer_identity(op, types[1]->element));
  return tv_result(
      tv_g_scan(graph, operands, TV_COUNT_OF(operands), 0, false, tv_g_return(&region, joined, 2)), 1);
}

// Only the last row of each run is scattered. `op` is NULL if updates replace what is there.
static tv_value *scatter_sorted(const tv_scatter_rows *form, const tv_op *op, tv_block *body, tv_value *array,
                                tv_value *keys, tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  const tv_node *sort = tv_g_sort_keys(graph, keys);
  keys = tv_result(sort, 0);
  updates = tv_g_take(graph, updates, 0, tv_result(sort, 1));
  if (op)
    updates = segmented_scan(graph, *op, keys, updates);
  keys = tv_g_select(graph, tv_g_differs_from_neighbour(graph, keys, 1), keys,
                     tv_g_splat_bits(graph, keys->type, (uint64_t)form->array_rows));

  array = tv_g_scatter_rows(graph, body, array, keys, updates);
  tv_g_set_integer(graph, array->node, TV_ATTR_UNIQUE_INDICES, true);
  return array;
}

static bool has_many_conflicts(const tv_node *node) {
  return node->op == TV_OP_SCATTER && node->results.count == 1 &&
         tv_max_scatter_conflicts(node) > TV_MAX_ORDERED_UPDATES;
}

static bool is_worth_blocks(const tv_node *node) {
  if (node->op != TV_OP_SCATTER || tv_max_scatter_conflicts(node) <= TV_MAX_ORDERED_UPDATES)
    return false;
  tv_scatter_shape shape = tv_scatter_shape_of(node);
  int64_t rows = tv_result(node, 0)->type->count / shape.width;
  int64_t elements = tv_operand(node, node->results.count + 1)->type->count;
  return elements / shape.width >= TV_MIN_SCATTER_LINE_KEYS &&
         (shape.lines < TV_ENOUGH_SCATTER_LINES || shape.last_keys >= TV_MIN_SCATTER_LINE_KEYS) &&
         rows <= INT32_MAX && shape.width / TV_MAX_SCATTER_WIDTH_PER_ROW <= rows;
}

static bool mark_blocked(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  if (!is_worth_blocks(node))
    return false;
  tv_g_set_integer(&rewriter->graph, tv_rewrite_copy(rewriter, node, operands, results), TV_ATTR_IS_BLOCKED,
                   true);
  return true;
}

static bool replaces(const tv_node *scatter) {
  const tv_block *body = scatter->regions.items[0];
  return body->results.items[0] == body->parameters.items[1];
}

static bool is_mostly_overwritten(const tv_node *node) {
  if (!has_many_conflicts(node) || !replaces(node))
    return false;
  tv_scatter_shape shape = tv_scatter_shape_of(node);
  int64_t elements = tv_operand(node, 2)->type->count, keys = elements / shape.width;
  return shape.lines == 1 && keys >= TV_MIN_OVERWRITTEN_SCATTER_KEYS && keys <= INT32_MAX &&
         elements / TV_MIN_OVERWRITES >= tv_result(node, 0)->type->count;
}

static bool gather_last_updates(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                tv_value **results) {
  if (!is_mostly_overwritten(node))
    return false;
  tv_graph_builder *graph = &rewriter->graph;
  tv_scatter_rows form = tv_find_scatter_rows(graph, node, false);
  tv_value *array = tv_g_to_rows(&form, operands[0], &form.array_order);
  tv_value *keys = tv_g_row_keys(&form, operands[1]);
  tv_value *positions = tv_g_iota(graph, tv_g_type(graph, TV_I32, TV_DIMS(form.update_rows, 1)), 0);
  tv_value *last = tv_g_splat(graph, tv_g_type(graph, TV_I32, TV_DIMS(form.array_rows, 1)), -1);
  last = tv_g_scatter_rows(graph, tv_g_reducer(graph, TV_OP_MAXIMUM, TV_I32), last, keys, positions);
  last = tv_g_reshape(graph, last, TV_DIMS(form.array_rows));
  tv_value *updates = tv_g_take(graph, tv_g_to_rows(&form, operands[2], &form.update_order), 0, last);
  tv_value *is_set = tv_g_compare(graph, "GE", last, tv_g_splat(graph, last->type, 0));
  is_set = tv_g_broadcast(graph, is_set, TV_DIMS(form.array_rows, form.width), TV_DIMS(0));
  results[0] = tv_g_from_rows(&form, tv_g_select(graph, is_set, updates, array));
  return true;
}

// A search compares every element of the array with every key, whereas a sort's cost hardly grows with the
// array.
static bool is_worth_searching(const tv_scatter_rows *form) {
  int64_t elements = form->array_rows * form->width;
  int64_t comparisons = elements <= TV_MAX_SEARCHED_SCATTER_ELEMENTS ? TV_MAX_SCATTER_SEARCH_COMPARISONS
                                                                     : TV_FREE_SCATTER_SEARCH_COMPARISONS;
  return elements < TV_SORTED_SCATTER_PASSES * form->width + TV_SORTED_KEY_COMPARISONS ||
         elements <= comparisons / form->update_rows;
}

static bool rewrite_scatter(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  if (!has_many_conflicts(node))
    return false;
  const tv_block *body = node->regions.items[0];
  tv_op op;
  bool is_known = tv_match_reducer(body, &op);
  if (!is_known && !replaces(node))
    return false;

  tv_scatter_rows form = tv_find_scatter_rows(&rewriter->graph, node, true);
  tv_value *array = tv_g_to_rows(&form, operands[0], &form.array_order);
  tv_value *keys = tv_g_row_keys(&form, operands[1]);
  tv_value *updates = tv_g_to_rows(&form, operands[2], &form.update_order);
  if (is_known && is_worth_searching(&form))
    array = reduce_one_hot(&form, op, array, keys, updates);
  else
    array =
        scatter_sorted(&form, is_known ? &op : NULL, tv_rewrite_region(rewriter, body), array, keys, updates);
  results[0] = tv_g_from_rows(&form, array);
  return true;
}

tv_module *tv_make_scatters_parallel(const tv_module *module, const tv_target *target) {
  bool by_keys = tv_model_of(target)->scatter_strategy == TV_SCATTER_BY_KEYS;
  if (!tv_any_node(tv_module_entry(module)->body, by_keys ? has_many_conflicts : is_mostly_overwritten))
    return NULL;
  return tv_rewrite(module, by_keys ? rewrite_scatter : gather_last_updates, NULL);
}

tv_module *tv_block_scatters(const tv_module *module, const tv_target *target) {
  bool applies = tv_model_of(target)->scatter_strategy == TV_SCATTER_IN_BLOCKS &&
                 tv_any_node(tv_module_entry(module)->body, is_worth_blocks);
  return applies ? tv_rewrite(module, mark_blocked, NULL) : NULL;
}
