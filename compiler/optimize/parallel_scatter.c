// Parallelizes scatters whose updates may conflict. They would otherwise run in order, since atomics would
// change a sum's bits from run to run. The scatter is brought to row form
// (compiler/decompose/scatter_rows.h), and then takes one of three forms:
//
//   scatter_add(x, keys, u)
//     =>   x + reduce(select(keys == iota, u, 0))                 GPU, small x: one-hot reduction
//     or   scatter_add(x, unique keys, segmented scan of u)       GPU, large x: after a sort by key
//     or   x + the sum of scatter_add(zeros, keys[c], u[c])       CPU, small x: a private copy for each c
#include "base/integers.h"
#include "compiler/cost/model.h"
#include "compiler/cost/reductions.h"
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

static tv_value *split_among_copies(tv_graph_builder *graph, tv_value *array, tv_value *filler) {
  tv_dims dims = tv_dims_of(array->type);
  int64_t part = tv_ceil_divide(dims.items[0], TV_SCATTER_COPIES);
  tv_dims none = {.count = dims.count};
  tv_dims more = {dims.count, {part * TV_SCATTER_COPIES - dims.items[0]}};
  tv_dims cut = *TV_DIMS(TV_SCATTER_COPIES, part, dims.items[1]);
  cut.count = dims.count + 1;
  return tv_g_reshape(graph, tv_g_pad(graph, array, filler, &none, &more, NULL), &cut);
}

static tv_value *scatter_into_copies(const tv_scatter_rows *form, tv_op op, tv_value *array, tv_value *keys,
                                     tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  tv_element element = array->type->element;
  // Only a negative zero leaves every float as it is.
  uint64_t identity = op == TV_OP_ADD ? tv_encode_real(element, -0.0) : tv_reducer_identity(op, element);
  tv_value *no_key =
      tv_g_splat_bits(graph, tv_scalar_type(graph->types, keys->type->element), (uint64_t)form->array_rows);
  keys = split_among_copies(graph, keys, no_key);
  updates = split_among_copies(graph, updates,
                               tv_g_splat_bits(graph, tv_scalar_type(graph->types, element), identity));
  tv_value *copies = tv_g_splat_bits(
      graph, tv_g_type(graph, element, TV_DIMS(TV_SCATTER_COPIES, form->array_rows, form->width)), identity);
  copies = tv_g_scatter_rows(graph, tv_g_reducer(graph, op, element), copies, keys, updates);
  for (int i = 0; i < TV_SCATTER_COPIES; i++)
    array = tv_g_binary(
        graph, op, array,
        tv_g_reshape(graph, tv_g_slice(graph, copies, 0, i, 1, 1), TV_DIMS(form->array_rows, form->width)));
  return array;
}

static bool has_many_conflicts(const tv_node *node) {
  return node->op == TV_OP_SCATTER && node->results.count == 1 &&
         tv_max_scatter_conflicts(node) > TV_MAX_ORDERED_UPDATES;
}

static bool is_worth_copies(const tv_node *node) {
  tv_op op;
  if (!has_many_conflicts(node) || !tv_match_reducer(node->regions.items[0], &op) ||
      tv_node_integers(node, TV_ATTR_INPUT_BATCHING_DIMS).count)
    return false;
  const tv_type *updates = tv_operand(node, 2)->type;
  return updates->count >= TV_MIN_COPIED_SCATTER_UPDATES &&
         tv_result(node, 0)->type->count <=
             updates->count / TV_SCATTER_COPIES / TV_MIN_UPDATES_PER_COPIED_ELEMENT;
}

static bool uses_copies(const tv_target *target) {
  return tv_model_of(target)->scatter_strategy == TV_SCATTER_INTO_COPIES;
}

static bool rewrite_scatter(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  const tv_target *target = rewriter->state;
  if (!(uses_copies(target) ? is_worth_copies : has_many_conflicts)(node))
    return false;
  const tv_block *body = node->regions.items[0];
  tv_op op;
  bool is_known = tv_match_reducer(body, &op);
  if (!is_known && body->results.items[0] != body->parameters.items[1])
    return false;

  tv_scatter_rows form = tv_find_scatter_rows(&rewriter->graph, node, true);
  tv_value *array = tv_g_to_rows(&form, operands[0], &form.array_order);
  tv_value *keys = tv_g_row_keys(&form, operands[1]);
  tv_value *updates = tv_g_to_rows(&form, operands[2], &form.update_order);
  bool is_small = form.array_rows <= TV_MAX_SEARCHED_SCATTER_ROWS &&
                  updates->type->count <= TV_MAX_SCATTER_SEARCH_COMPARISONS / form.array_rows;
  if (uses_copies(target))
    array = scatter_into_copies(&form, op, array, keys, updates);
  else if (is_known && (is_small || form.array_rows < TV_MIN_SORTED_SCATTER_ROWS))
    array = reduce_one_hot(&form, op, array, keys, updates);
  else
    array =
        scatter_sorted(&form, is_known ? &op : NULL, tv_rewrite_region(rewriter, body), array, keys, updates);
  results[0] = tv_g_from_rows(&form, array);
  return true;
}

tv_module *tv_make_scatters_parallel(const tv_module *module, const tv_target *target) {
  if (!tv_any_node(tv_module_entry(module)->body, uses_copies(target) ? is_worth_copies : has_many_conflicts))
    return NULL;
  tv_target facts = *target;
  return tv_rewrite(module, rewrite_scatter, &facts);
}
