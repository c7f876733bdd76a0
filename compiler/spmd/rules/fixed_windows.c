#include "compiler/spmd/rules/fixed_windows.h"

#include "compiler/cost/collectives.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/shape_arithmetic.h"
#include "compiler/rewrite/window_mapping.h"

// A smaller update is better off in place.
enum { MOST_WIDENED_OPS = 64 };

static bool all_are(tv_integers list, int64_t number) {
  for (int i = 0; i < list.count; i++)
    if (list.items[i] != number)
      return false;
  return true;
}

static bool is_plain_slice(const tv_node *node) {
  return node->op == TV_OP_SLICE && all_are(tv_node_integers(node, TV_ATTR_STRIDES), 1);
}

// An array of this shape, in which the elements of `array` start at `low` - `shift`, which may be NULL.
static tv_value *shifted(tv_graph_builder *graph, tv_value *array, tv_value *filler, const tv_type *shape,
                         tv_dims low, const int64_t *shift) {
  tv_dims high = low;
  for (int dim = 0; dim < low.count; dim++) {
    low.items[dim] -= shift ? shift[dim] : 0;
    high.items[dim] = shape->dims[dim] - array->type->dims[dim] - low.items[dim];
  }
  return tv_g_pad(graph, array, filler, &low, &high, NULL);
}

// Merges a slice of a pad into one pad. The padded array's shard boundaries would line up with neither its
// operand's nor its slices', which costs two halo exchanges.
static tv_value *skip_padded_array(tv_graph_builder *graph, const tv_node *slice, const tv_value *operand) {
  const tv_node *pad = tv_defined_by(operand, TV_OP_PAD);
  const tv_type *type = tv_result(slice, 0)->type;
  if (!pad || !is_plain_slice(slice) || !all_are(tv_node_integers(pad, TV_ATTR_INTERIOR_PADDING), 0) ||
      type->count < operand->type->count / 2)
    return NULL;
  return shifted(graph, tv_operand(pad, 0), tv_operand(pad, 1), type,
                 tv_dims_from(tv_node_integers(pad, TV_ATTR_EDGE_PADDING_LOW)),
                 tv_node_integers(slice, TV_ATTR_START_INDICES).items);
}

typedef struct {
  tv_graph_builder *graph;
  const tv_type *shape;
  const tv_dims *start;
  int ops_left;
  tv_map widened; // by value id
} widening;

// Pads an update to the array's shape, with arbitrary padding. One that is computed from slices, as a
// stencil's is, is computed from shifted arrays instead, so that shard boundaries line up.
static tv_value *widen(widening *w, tv_value *value) {
  tv_graph_builder *graph = w->graph;
  const tv_node *node = value->node;
  void **known = tv_map_place(graph->arena, &w->widened, &value->id, sizeof value->id);
  if (*known || value->type->rank == 0)
    return *known ? *known : value;
  const tv_type *type = tv_type_with_element(graph->types, w->shape, value->type->element);
  bool is_spread = node && node->op == TV_OP_BROADCAST_IN_DIM && tv_operand(node, 0)->type->rank == 0;
  bool is_elementwise =
      node && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && node->op != TV_OP_BITCAST_CONVERT;
  if ((is_spread || is_elementwise) && w->ops_left-- > 0) {
    tv_value **operands = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
    for (int i = 0; i < node->operands.count; i++)
      operands[i] = widen(w, tv_operand(node, i));
    tv_node *wide = tv_g_node(graph, node->op, operands, node->operands.count);
    wide->attributes = node->attributes;
    return *known = tv_g_result(graph, wide, type);
  }
  tv_value *zero = tv_g_splat_bits(graph, tv_scalar_type(graph->types, type->element), 0);
  if (node && is_plain_slice(node))
    return *known = shifted(graph, tv_operand(node, 0), zero, type, *w->start,
                            tv_node_integers(node, TV_ATTR_START_INDICES).items);
  return *known = shifted(graph, value, zero, type, *w->start, NULL);
}

static tv_value *as_slice(tv_graph_builder *graph, tv_value *array, const tv_dims *start,
                          const tv_type *type) {
  tv_dims limits = *start, strides = *start;
  for (int dim = 0; dim < start->count; dim++) {
    limits.items[dim] += type->dims[dim];
    strides.items[dim] = 1;
  }
  tv_node *slice = tv_g_node(graph, TV_OP_SLICE, &array, 1);
  tv_g_set_integers(graph, slice, TV_ATTR_START_INDICES, start);
  tv_g_set_integers(graph, slice, TV_ATTR_LIMIT_INDICES, &limits);
  tv_g_set_integers(graph, slice, TV_ATTR_STRIDES, &strides);
  return tv_g_result(graph, slice, type);
}

static tv_value *is_in_window(tv_graph_builder *graph, const tv_type *array, const tv_type *window,
                              const tv_dims *start) {
  const tv_type *indices =
      tv_type_with_element(graph->types, array, array->count > INT32_MAX ? TV_I64 : TV_I32);
  tv_value *inside = tv_g_splat_bits(graph, tv_type_with_element(graph->types, array, TV_BOOL), true);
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
  bool is_most = update->type->count > array->type->count / 2;
  widening w = {graph, array->type, start, .ops_left = is_most ? MOST_WIDENED_OPS : 0};
  tv_value *placed = widen(&w, update);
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
  if (node->op == TV_OP_SLICE)
    return (results[0] = skip_padded_array(graph, node, operands[0]));
  tv_dims start;
  if (!tv_find_fixed_window(node, operands, &start))
    return false;
  if (node->op == TV_OP_DYNAMIC_SLICE)
    return (results[0] = as_slice(graph, operands[0], &start, type));
  bool is_scatter = node->op == TV_OP_SCATTER;
  tv_value *update = operands[is_scatter ? 2 : 1];
  if (update->type->count == 0 || update->type->count < type->count / TV_SELECTED_UPDATE_DIVISOR)
    return false;
  return (results[0] =
              as_selection(graph, is_scatter ? node->regions.items[0] : NULL, operands[0], update, &start));
}
