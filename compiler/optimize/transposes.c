// Sinks transposes below elementwise ops and row reductions, and composes them with later views, so that
// inverse pairs cancel:
//
//   exp(transpose(x))            =>   transpose(exp(x))
//   transpose(transpose(x))      =>   view(x)
#include "compiler/optimize/transposes.h"

#include "compiler/cost/loops.h"

// If `value` only permutes the axes of its operand: its own axes in the order in which the operand has them.
static bool find_source_order(const tv_value *value, tv_dims *out_order) {
  const tv_node *view = tv_defined_by(value, TV_OP_VIEW);
  if (!view || tv_operand(view, 0)->type->count != value->type->count ||
      tv_node_integer(view, TV_ATTR_OFFSET))
    return false;
  const tv_type *type = value->type;
  tv_integers strides = tv_node_integers(view, TV_ATTR_STRIDES);
  out_order->count = 0;
  for (int axis = 0; axis < type->rank; axis++)
    if (type->dims[axis] == 1)
      tv_dims_add(out_order, axis);
  for (int64_t rest = type->count; rest > 1;) {
    int axis = 0;
    while (axis < type->rank && (type->dims[axis] == 1 || strides.items[axis] * type->dims[axis] != rest))
      axis++;
    if (axis == type->rank)
      return false;
    tv_dims_add(out_order, axis);
    rest = strides.items[axis];
  }
  return out_order->count == type->rank;
}

// One view for a view of another, or NULL.
static tv_value *compose(tv_graph_builder *graph, const tv_dims *dims, tv_integers strides,
                         const tv_node *inner) {
  const tv_type *type = tv_result(inner, 0)->type;
  int64_t dense[TV_MAX_RANK];
  tv_type_strides(type, dense);
  tv_dims composed = {.count = dims->count};
  tv_dims taken = {0};
  for (int axis = 0; axis < dims->count; axis++) {
    if (!strides.items[axis])
      continue;
    int along = 0;
    while (along < type->rank &&
           (dense[along] != strides.items[axis] || type->dims[along] < dims->items[axis]))
      along++;
    if (along == type->rank || tv_dims_contain(&taken, along))
      return NULL;
    tv_dims_add(&taken, along);
    composed.items[axis] = tv_node_integers(inner, TV_ATTR_STRIDES).items[along];
  }
  return tv_g_view(graph, tv_operand(inner, 0), dims, &composed, tv_node_integer(inner, TV_ATTR_OFFSET));
}

tv_value *tv_view_through_transpose(tv_graph_builder *graph, const tv_node *view, const tv_value *source) {
  tv_dims order;
  if (tv_node_integer(view, TV_ATTR_OFFSET) || !find_source_order(source, &order))
    return NULL;
  tv_dims dims = tv_dims_of(tv_result(view, 0)->type);
  return compose(graph, &dims, tv_node_integers(view, TV_ATTR_STRIDES), source->node);
}

static bool reorders_computed_rows(const tv_value *value, tv_dims *out_order) {
  const tv_type *type = value->type;
  if (type->rank < TV_MIN_SUNK_TRANSPOSE_RANK || type->count < TV_MIN_SUNK_TRANSPOSE_ELEMENTS ||
      type->dims[type->rank - 1] < TV_MIN_SUNK_TRANSPOSE_ROW_ELEMENTS ||
      !find_source_order(value, out_order) || out_order->items[type->rank - 1] != type->rank - 1)
    return false;
  const tv_node *source = tv_operand(value->node, 0)->node;
  return source && (source->op == TV_OP_MATMUL || tv_ops[source->op].op_class == TV_CLASS_ELEMENTWISE);
}

// An operand with its axes in that order, if that takes no transpose of a whole array.
static tv_value *reorder(tv_graph_builder *graph, tv_value *operand, const tv_dims *order) {
  int64_t dense[TV_MAX_RANK];
  tv_type_strides(operand->type, dense);
  tv_dims dims = {0};
  tv_dims strides = {0};
  for (int i = 0; i < order->count; i++) {
    tv_dims_add(&dims, operand->type->dims[order->items[i]]);
    tv_dims_add(&strides, dims.items[i] > 1 ? dense[order->items[i]] : 0);
  }
  uint64_t bits;
  if (tv_is_splat(operand, &bits))
    return tv_g_splat_bits(graph, tv_g_type(graph, operand->type->element, &dims), bits);
  const tv_node *view = tv_defined_by(operand, TV_OP_VIEW);
  tv_value *reordered =
      view ? compose(graph, &dims, (tv_integers){strides.items, strides.count}, view) : NULL;
  bool is_whole_transpose = reordered && tv_defined_by(reordered, TV_OP_VIEW) &&
                            tv_operand(view, 0)->type->count >= operand->type->count;
  return is_whole_transpose ? NULL : reordered;
}

// A contraction chooses its form for the layout beneath an operand's conversions, so one that is stored must
// keep that layout.
static bool is_worth_sinking(const tv_node *user, const tv_value *value, tv_dims *out_order) {
  return user->op == TV_OP_CONVERT ? find_source_order(value, out_order)
                                   : reorders_computed_rows(value, out_order);
}

tv_value *tv_compute_before_transpose(tv_graph_builder *graph, const tv_node *node,
                                      tv_value *const *operands) {
  bool is_reduction = node->op == TV_OP_REDUCE;
  int arrays = is_reduction ? 1 : node->operands.count;
  tv_dims order = {0};
  int transposed = 0;
  while (transposed < arrays && !is_worth_sinking(node, operands[transposed], &order))
    transposed++;
  if (transposed == arrays || node->op == TV_OP_COPY || node->results.count != 1)
    return NULL;
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  if (is_reduction && (reduced.count != 1 || reduced.items[0] != order.count - 1))
    return NULL;

  tv_value **sources = TV_COPY_ARRAY(graph->arena, tv_value *, operands, node->operands.count);
  for (int i = 0; i < arrays; i++)
    if (!(sources[i] = reorder(graph, operands[i], &order)))
      return NULL;
  tv_node *computed = tv_g_node(graph, node->op, sources, node->operands.count);
  computed->attributes = node->attributes;
  computed->regions = node->regions;
  tv_dims dims = tv_dims_of(sources[0]->type);
  dims.count = order.count -= is_reduction;
  tv_value *result = tv_g_result(graph, computed, tv_g_type(graph, tv_result(node, 0)->type->element, &dims));
  dims = tv_dims_of(tv_result(node, 0)->type);
  return tv_g_broadcast(graph, result, &dims, &order);
}
