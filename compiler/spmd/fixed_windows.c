#include "compiler/spmd/fixed_windows.h"

#include "compiler/passes/graph_formula.h"
#include "compiler/passes/reducer.h"
#include "compiler/passes/shape_arithmetic.h"
#include "compiler/passes/window_mapping.h"

// A smaller update is better off in place.
enum { SMALLEST_FRACTION = 8 };

static tv_value *as_slice(tv_graph_builder *graph, tv_value *array, const tv_dims *start,
                          const tv_type *type) {
  tv_dims limits = *start, strides = *start;
  for (int dim = 0; dim < start->count; dim++) {
    limits.items[dim] += type->dims[dim];
    strides.items[dim] = 1;
  }
  tv_node *slice = tv_g_node(graph, TV_OP_SLICE, &array, 1);
  tv_g_set_integers(graph, slice, "start_indices", start);
  tv_g_set_integers(graph, slice, "limit_indices", &limits);
  tv_g_set_integers(graph, slice, "strides", &strides);
  return tv_g_result(graph, slice, type);
}

static tv_value *is_in_window(tv_graph_builder *graph, const tv_type *array, const tv_type *window,
                              const tv_dims *start) {
  const tv_type *indices =
      tv_type_with_element(graph->types, array, array->count > INT32_MAX ? TV_I64 : TV_I32);
  tv_value *inside = tv_g_full_bits(graph, tv_type_with_element(graph->types, array, TV_BOOL), true);
  for (int dim = 0; dim < array->rank; dim++) {
    if (window->dims[dim] == array->dims[dim])
      continue;
    tv_value *index = tv_g_iota(graph, indices, dim);
    tv_value *has_begun = is(graph, index, "GE", (double)start->items[dim]);
    tv_value *goes_on = is(graph, index, "LT", (double)(start->items[dim] + window->dims[dim]));
    inside = tv_g_binary(graph, TV_OP_AND, inside, tv_g_binary(graph, TV_OP_AND, has_begun, goes_on));
  }
  return inside;
}

// NULL for a body that is neither a replacement nor one op.
static tv_value *as_selection(tv_graph_builder *graph, const tv_block *body, tv_value *array,
                              tv_value *update, const tv_dims *start) {
  tv_op op;
  bool combines = body && body->results.items[0] != body->parameters.items[1];
  if (body && (body->results.items[0]->type->element != array->type->element ||
               (combines && !tv_match_reducer(body, &op))))
    return NULL;
  tv_dims after = *start;
  for (int dim = 0; dim < after.count; dim++)
    after.items[dim] = array->type->dims[dim] - update->type->dims[dim] - start->items[dim];
  tv_value *zero = tv_g_full_bits(graph, tv_scalar_type(graph->types, array->type->element), 0);
  tv_value *placed = tv_g_pad(graph, update, zero, start, &after, NULL);
  return tv_g_select(graph, is_in_window(graph, array->type, update->type, start),
                     combines ? tv_g_binary(graph, op, array, placed) : placed, array);
}

bool tv_expose_fixed_window(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (node->results.count != 1)
    return false;
  const tv_type *type = tv_result(node, 0)->type;
  if (node->op == TV_OP_BROADCAST_IN_DIM && type->rank == 0)
    return (results[0] = operands[0]);
  if (tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && type->count == 1) {
    tv_rewrite_copy(rewriter, node, operands, results);
    tv_value *folded = tv_fold_shape_arithmetic(graph, results[0]->node);
    results[0] = folded ? folded : results[0];
    return true;
  }
  tv_dims start;
  if (!tv_find_fixed_window(node, operands, &start))
    return false;
  if (node->op == TV_OP_DYNAMIC_SLICE)
    return (results[0] = as_slice(graph, operands[0], &start, type));
  bool is_scatter = node->op == TV_OP_SCATTER;
  tv_value *update = operands[is_scatter ? 2 : 1];
  if (update->type->count == 0 || update->type->count < type->count / SMALLEST_FRACTION)
    return false;
  return (results[0] =
              as_selection(graph, is_scatter ? node->regions.items[0] : NULL, operands[0], update, &start));
}
