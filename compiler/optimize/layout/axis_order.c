#include "compiler/optimize/layout/axis_order.h"

#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/window_mapping.h"

tv_dims tv_row_major_order(int rank) {
  tv_dims order = {0};
  while (order.count < rank)
    tv_dims_add(&order, order.count);
  return order;
}

tv_dims tv_order_with_last(int rank, int64_t axis) {
  tv_dims order = {0};
  for (int other = 0; other < rank; other++)
    if (other != axis)
      tv_dims_add(&order, other);
  tv_dims_add(&order, axis);
  return order;
}

tv_dims tv_inverse_order(const tv_dims *order) {
  tv_dims places = {.count = order->count};
  for (int i = 0; i < order->count; i++)
    places.items[order->items[i]] = i;
  return places;
}

tv_dims tv_permuted(const int64_t *items, const tv_dims *order) {
  tv_dims ordered = {0};
  for (int i = 0; i < order->count; i++)
    tv_dims_add(&ordered, items[order->items[i]]);
  return ordered;
}

// Those whose entry in `sizes` is not 1.
static tv_dims long_axes(const int64_t *sizes, const tv_dims *order) {
  tv_dims axes = {0};
  for (int i = 0; i < order->count; i++)
    if (sizes[order->items[i]] != 1)
      tv_dims_add(&axes, order->items[i]);
  return axes;
}

static bool is_ascending(const tv_dims *axes) {
  for (int i = 1; i < axes->count; i++)
    if (axes->items[i] < axes->items[i - 1])
      return false;
  return true;
}

bool tv_is_same_order(const tv_type *type, const tv_dims *a, const tv_dims *b) {
  tv_dims first = long_axes(type->dims, a), second = long_axes(type->dims, b);
  return memcmp(first.items, second.items, (size_t)first.count * sizeof *first.items) == 0;
}

bool tv_is_row_major(const tv_type *type, const tv_dims *order) {
  tv_dims axes = long_axes(type->dims, order);
  return is_ascending(&axes);
}

bool tv_is_minor_axis(const tv_type *type, const tv_dims *order, int64_t axis) {
  tv_dims axes = long_axes(type->dims, order);
  return type->dims[axis] == 1 || axes.items[axes.count - 1] == axis;
}

bool tv_only_reshapes(const tv_node *node) {
  if (node->op != TV_OP_BROADCAST_IN_DIM)
    return node->op == TV_OP_RESHAPE;
  tv_dims axes = tv_dims_from(tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS));
  return tv_operand(node, 0)->type->count == tv_result(node, 0)->type->count && is_ascending(&axes);
}

// A reshape turns runs of axes into runs of the same size. Each run must stay together, in its order.
bool tv_order_through_reshape(const tv_type *from, const tv_dims *order, const tv_type *to,
                              tv_dims *out_order) {
  if (from->count <= 0)
    return false;
  int64_t from_strides[TV_MAX_RANK], to_strides[TV_MAX_RANK];
  tv_type_strides(from, from_strides);
  tv_type_strides(to, to_strides);
  out_order->count = 0;
  for (int axis = 0; axis < to->rank; axis++)
    if (to->dims[axis] == 1)
      tv_dims_add(out_order, axis);
  tv_dims axes = long_axes(from->dims, order);
  for (int i = 0; i < axes.count; i++) {
    // The longest run from here on covers the strides from `top` down to `bottom`.
    int64_t top = from_strides[axes.items[i]] * from->dims[axes.items[i]];
    int64_t bottom = from_strides[axes.items[i]];
    while (i + 1 < axes.count && from_strides[axes.items[i + 1]] * from->dims[axes.items[i + 1]] == bottom)
      bottom = from_strides[axes.items[++i]];
    for (int axis = 0; axis < to->rank && top > bottom; axis++) {
      if (to->dims[axis] != 1 && to_strides[axis] * to->dims[axis] == top) {
        tv_dims_add(out_order, axis);
        top = to_strides[axis];
      }
    }
    if (top != bottom)
      return false;
  }
  return true;
}

tv_dims tv_order_through_reduction(const tv_node *node, const tv_dims *order) {
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  tv_dims kept = {0};
  for (int i = 0; i < order->count; i++) {
    int64_t axis = order->items[i];
    for (int r = 0; r < reduced.count; r++)
      axis -= reduced.items[r] < order->items[i];
    if (tv_integers_find(reduced, order->items[i]) < 0)
      tv_dims_add(&kept, axis);
  }
  return kept;
}

// Whether a gather or a scatter has a list of indices along one axis, which stays in its place, as in a
// resize.
static bool indexes_one_axis(const tv_node *node) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  return mapping.windows->rank == mapping.array->rank && !mapping.array_batch_axes.count &&
         mapping.indexed_axes.count == 1 && mapping.collapsed_axes.count == 1 &&
         mapping.collapsed_axes.items[0] == mapping.indexed_axes.items[0] &&
         tv_integers_find(mapping.window_axes, mapping.indexed_axes.items[0]) < 0;
}

bool tv_is_array_operand(const tv_node *node, int operand) {
  bool has_indices = node->op == TV_OP_GATHER || node->op == TV_OP_SCATTER;
  return tv_operand(node, operand)->type->rank && !(has_indices && operand == node->results.count);
}

bool tv_has_common_axes(const tv_node *node) {
  switch (node->op) {
  case TV_OP_GATHER:
  case TV_OP_SCATTER:
    return indexes_one_axis(node);
  case TV_OP_BITCAST_CONVERT:
    return tv_operand(node, 0)->type->rank == tv_result(node, 0)->type->rank;
  case TV_OP_CONCATENATE:
  case TV_OP_DYNAMIC_SLICE:
  case TV_OP_DYNAMIC_UPDATE_SLICE:
  case TV_OP_PAD:
  case TV_OP_REDUCE_WINDOW:
  case TV_OP_REVERSE:
  case TV_OP_SELECT_AND_SCATTER:
  case TV_OP_SLICE:
    return true;
  default:
    return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE && node->op != TV_OP_COPY;
  }
}

bool tv_allows_order(const tv_node *node, const tv_dims *order) {
  tv_op op;
  if (!node->regions.count || node->op == TV_OP_SCATTER ||
      (node->op != TV_OP_SELECT_AND_SCATTER && tv_match_reducer(node->regions.items[0], &op)))
    return true;
  tv_dims combined = {0};
  if (node->op != TV_OP_REDUCE)
    combined = long_axes(tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS).items, order);
  for (int i = 0; node->op == TV_OP_REDUCE && i < order->count; i++)
    if (tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS), order->items[i]) >= 0)
      tv_dims_add(&combined, order->items[i]);
  return is_ascending(&combined);
}
