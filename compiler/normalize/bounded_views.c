// Elementwise ops, views, gather and scatter on bounded arrays (see bounded_array.h). Padding may flow into
// the results' padding, but no index may reach it. For x: [<=8] of size n:
//
//   reverse(x)                 =>   gather(x, n - 1 - iota)
//   dynamic_slice(x, i): [2]   =>   dynamic_slice(select(iota < n, x, 0), clamp(0, i, n - 2))
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/graph_formula.h"

// A bitcast may add or remove a last axis, which is static.
static void bound_elementwise(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                              tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_g_align_all(graph, operands, node->operands.count);
  tv_copy_refined(rewriter, node, operands, results);
  tv_bounded_array model = operands[node->op == TV_OP_SELECT || node->op == TV_OP_CLAMP];
  for (int axis = 0; axis < model.array->type->rank && axis < results[0].array->type->rank; axis++)
    tv_pass_size(graph, model, axis, &results[0], axis);
}

static void bound_broadcast(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                            tv_bounded_array *results) {
  tv_copy_refined(rewriter, node, operands, results);
  int added = tv_node_integers(node, TV_ATTR_BROADCAST_SIZES).count;
  for (int axis = 0; axis < operands[0].array->type->rank; axis++)
    tv_pass_size(&rewriter->graph, operands[0], axis, &results[0], added + axis);
}

static void bound_transpose(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                            tv_bounded_array *results) {
  tv_copy_refined(rewriter, node, operands, results);
  tv_integers permutation = tv_node_integers(node, TV_ATTR_PERMUTATION);
  for (int axis = 0; axis < permutation.count; axis++)
    tv_pass_size(&rewriter->graph, operands[0], (int)permutation.items[axis], &results[0], axis);
}

static tv_value *places_along(tv_graph_builder *graph, int64_t count) {
  return tv_g_iota(graph, tv_g_type(graph, TV_I64, TV_DIMS(count)), 0);
}

static void bound_reverse(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                          tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_integers axes = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  results[0] = operands[0];
  for (int i = 0; i < axes.count; i++) {
    tv_extent extent = tv_extent_of(operands[0], (int)axes.items[i]);
    tv_value *places = places_along(graph, extent.bound);
    tv_value *last = with_number(graph, TV_OP_SUBTRACT, tv_g_length(graph, extent), 1);
    results[0].array = tv_g_take(graph, results[0].array, (int)axes.items[i],
                                 minus(graph, spread(graph, last, places->type), places));
  }
}

// The result's shape is static, so where it reaches past the size it gets zeros.
static void bound_slice(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                        tv_bounded_array *results) {
  for (int axis = 0; axis < operands[0].array->type->rank; axis++)
    operands[0] = tv_g_mask(&rewriter->graph, operands[0], axis, NULL);
  tv_copy_refined(rewriter, node, operands, results);
}

// The operands are concatenated with their padding, which a gather then removes.
static void bound_concatenate(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                              tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int joined = (int)tv_node_integer(node, TV_ATTR_DIMENSION), rank = operands[0].array->type->rank;
  for (int round = 0; round < 2; round++)
    for (int i = 1; i < node->operands.count; i++)
      for (int axis = 0; axis < rank; axis++)
        if (axis != joined)
          tv_g_align(graph, &operands[0], axis, &operands[i], axis);
  tv_copy_refined(rewriter, node, operands, results);
  for (int axis = 0; axis < rank; axis++)
    if (axis != joined)
      tv_pass_size(graph, operands[0], axis, &results[0], axis);

  tv_extent total = {results[0].array->type->dims[joined], tv_g_length(graph, (tv_extent){0, NULL})};
  tv_value *places = places_along(graph, total.bound), *sources = places;
  for (int i = 0; i < node->operands.count; i++) {
    tv_extent part = tv_extent_of(operands[i], joined);
    total.size = plus(graph, total.size, tv_g_length(graph, part));
    if (!part.size)
      continue;
    tv_value *padding =
        spread(graph, minus(graph, like(graph, part.size, (double)part.bound), part.size), places->type);
    sources =
        plus(graph, sources, override(graph, tv_g_is_inside(graph, places->type, 0, total), 0, padding));
  }
  if (sources == places)
    return;
  results[0].array = tv_g_take(graph, results[0].array, joined, sources);
  results[0] = tv_g_resize(graph, results[0], joined, total);
}

static void bound_pad(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                      tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int rank = operands[0].array->type->rank;
  for (int axis = 0; axis < rank; axis++)
    operands[0] = tv_g_mask(graph, operands[0], axis, operands[1].array);
  tv_copy_refined(rewriter, node, operands, results);
  for (int axis = 0; axis < rank; axis++) {
    tv_value *size = tv_extent_of(operands[0], axis).size;
    if (!size)
      continue;
    size = tv_g_padded_size(graph, size, tv_node_integers(node, TV_ATTR_INTERIOR_PADDING).items[axis],
                            tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW).items[axis],
                            tv_node_integers(node, TV_ATTR_EDGE_PADDING_HIGH).items[axis]);
    results[0] =
        tv_g_resize(graph, results[0], axis, tv_g_extent(graph, size, results[0].array->type->dims[axis]));
  }
}

// Converts to i64, saturating the values of u64 that would wrap.
static tv_value *wide_indices(tv_graph_builder *graph, tv_value *indices) {
  if (indices->type->element == TV_U64)
    indices = with_bits(graph, TV_OP_MINIMUM, indices, INT64_MAX);
  return tv_g_convert(graph, indices, TV_I64);
}

// The last start index at which a window fits. It is negative if the window is too long.
static tv_value *last_start(tv_graph_builder *graph, tv_extent axis, tv_extent window) {
  return minus(graph, tv_g_length(graph, axis), tv_g_length(graph, window));
}

static tv_value *clamped_start(tv_graph_builder *graph, tv_value *start, tv_extent axis, tv_extent window) {
  start = tv_g_binary(graph, TV_OP_MINIMUM, wide_indices(graph, start), last_start(graph, axis, window));
  return with_bits(graph, TV_OP_MAXIMUM, start, 0);
}

static void bound_dynamic_slice(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                                tv_bounded_array *results) {
  tv_integers sizes = tv_node_integers(node, TV_ATTR_SLICE_SIZES);
  for (int axis = 0; axis < sizes.count; axis++)
    operands[1 + axis].array =
        clamped_start(&rewriter->graph, operands[1 + axis].array, tv_extent_of(operands[0], axis),
                      (tv_extent){sizes.items[axis], NULL});
  bound_slice(rewriter, node, operands, results);
}

// An update that has padding is shifted to its position in an array of the operand's shape, and then
// selected.
static void bound_update_slice(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                               tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_bounded_array whole = operands[0], update = operands[1];
  const tv_type *type = whole.array->type;
  tv_value *moved = update.array;
  tv_value *is_updated = tv_g_splat(graph, tv_type_with_element(graph->types, type, TV_BOOL), 1);
  for (int axis = 0; axis < type->rank; axis++) {
    tv_extent window = tv_extent_of(update, axis);
    tv_value *start = operands[2 + axis].array =
        clamped_start(graph, operands[2 + axis].array, tv_extent_of(whole, axis), window);
    tv_value *places = places_along(graph, type->dims[axis]);
    moved = tv_g_take(graph, moved, axis, minus(graph, places, spread(graph, start, places->type)));
    tv_value *is_before = tv_g_is_inside(graph, type, axis, (tv_extent){0, start});
    tv_value *is_within =
        tv_g_is_inside(graph, type, axis, (tv_extent){0, plus(graph, start, tv_g_length(graph, window))});
    is_updated = both(graph, is_updated, tv_g_binary(graph, TV_OP_XOR, is_before, is_within));
  }
  if (update.sizes)
    results[0].array = tv_g_select(graph, is_updated, moved, whole.array);
  else
    tv_copy_refined(rewriter, node, operands, results);
  results[0].sizes = whole.sizes;
}

// For each axis of a gather's result or a scatter's updates, the axis of the operand or of the indices that
// it follows. The other is -1.
typedef struct {
  int operand_axis[TV_MAX_RANK], index_axis[TV_MAX_RANK];
} window_axes;

static window_axes map_window_axes(const tv_node *node, int rank, tv_integers_key windows,
                                   tv_integers_key collapsed, tv_integers_key batch) {
  window_axes map;
  int operand_axis = 0, index_axis = 0;
  for (int axis = 0; axis < rank; axis++) {
    bool is_window = tv_integers_find(tv_node_integers(node, windows), axis) >= 0;
    while (tv_integers_find(tv_node_integers(node, collapsed), operand_axis) >= 0 ||
           tv_integers_find(tv_node_integers(node, batch), operand_axis) >= 0)
      operand_axis++;
    index_axis += index_axis == tv_node_integer(node, TV_ATTR_INDEX_VECTOR_DIM);
    map.operand_axis[axis] = is_window ? operand_axis++ : -1;
    map.index_axis[axis] = is_window ? -1 : index_axis++;
  }
  return map;
}

// For each element of the indices, the last start at which a window of these sizes fits in `x`.
static tv_value *last_starts(tv_graph_builder *graph, const tv_node *node, const tv_type *indices,
                             tv_integers indexed, tv_bounded_array x, const int64_t *window) {
  int vector_axis = (int)tv_node_integer(node, TV_ATTR_INDEX_VECTOR_DIM);
  tv_value *lasts = tv_g_splat_bits(graph, indices, 0);
  for (int i = indexed.count - 1; i >= 0; i--) {
    int axis = (int)indexed.items[i];
    tv_value *last =
        spread(graph, last_start(graph, tv_extent_of(x, axis), (tv_extent){window[axis], NULL}), indices);
    lasts = i == indexed.count - 1
                ? last
                : tv_g_select(graph, is(graph, tv_g_iota(graph, indices, vector_axis), "EQ", i), last, lasts);
  }
  return lasts;
}

static void align_batches(tv_graph_builder *graph, tv_bounded_array *x, tv_integers axes,
                          tv_bounded_array *indices, tv_integers index_axes) {
  for (int i = 0; i < axes.count; i++)
    tv_g_align(graph, x, (int)axes.items[i], indices, (int)index_axes.items[i]);
}

// A slice as long as the bound means the whole axis, so the result keeps its size.
static void bound_gather(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                         tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_bounded_array *x = &operands[0], *indices = &operands[1];
  align_batches(graph, x, tv_node_integers(node, TV_ATTR_OPERAND_BATCHING_DIMS), indices,
                tv_node_integers(node, TV_ATTR_START_INDICES_BATCHING_DIMS));
  const int64_t *slice = tv_node_integers(node, TV_ATTR_SLICE_SIZES).items;
  tv_value *starts = wide_indices(graph, indices->array);
  indices->array = tv_g_binary(
      graph, TV_OP_MINIMUM, starts,
      last_starts(graph, node, starts->type, tv_node_integers(node, TV_ATTR_START_INDEX_MAP), *x, slice));
  bound_slice(rewriter, node, operands, results);

  int rank = results[0].array->type->rank;
  window_axes map = map_window_axes(node, rank, TV_ATTR_OFFSET_DIMS, TV_ATTR_COLLAPSED_SLICE_DIMS,
                                    TV_ATTR_OPERAND_BATCHING_DIMS);
  for (int axis = 0; axis < rank; axis++) {
    int from = map.operand_axis[axis];
    if (from < 0)
      tv_pass_size(graph, *indices, map.index_axis[axis], &results[0], axis);
    else if (slice[from] == x->array->type->dims[from])
      tv_pass_size(graph, *x, from, &results[0], axis);
  }
}

// Windows that are padding, or exceed the dynamic sizes, get the index -1, so that the scatter drops them.
static void drop_windows(tv_graph_builder *graph, const tv_node *node, tv_bounded_array x,
                         tv_bounded_array *indices, const int64_t *window) {
  tv_integers indexed = tv_node_integers(node, TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS);
  if (indexed.count == 0 && indices->sizes)
    tv_refuse_node(graph->arena, node, "a dynamic number of windows needs indices that are not empty");
  tv_value *starts = wide_indices(graph, indices->array);
  tv_value *is_beyond =
      tv_g_compare(graph, "GT", starts, last_starts(graph, node, starts->type, indexed, x, window));
  indices->array = override(graph, is_beyond, -1, starts);
  for (int axis = 0; axis < starts->type->rank; axis++)
    *indices = tv_g_mask(graph, *indices, axis, tv_g_length(graph, (tv_extent){-1, NULL}));
}

static void bound_scatter(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                          tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->results.count;
  tv_bounded_array *inputs = operands, *indices = &operands[count], *updates = &operands[count + 1];
  int rank = updates->array->type->rank;
  window_axes map = map_window_axes(node, rank, TV_ATTR_UPDATE_WINDOW_DIMS, TV_ATTR_INSERTED_WINDOW_DIMS,
                                    TV_ATTR_INPUT_BATCHING_DIMS);
  for (int round = 0; round < 2; round++) {
    align_batches(graph, inputs, tv_node_integers(node, TV_ATTR_INPUT_BATCHING_DIMS), indices,
                  tv_node_integers(node, TV_ATTR_SCATTER_INDICES_BATCHING_DIMS));
    for (int axis = 0; axis < rank; axis++)
      if (map.index_axis[axis] >= 0)
        tv_g_align(graph, indices, map.index_axis[axis], updates, axis);
    tv_g_align_all(graph, inputs, count);
    tv_g_align_all(graph, updates, count);
  }

  int64_t window[TV_MAX_RANK];
  for (int axis = 0; axis < TV_MAX_RANK; axis++)
    window[axis] = 1;
  for (int axis = 0; axis < rank; axis++) {
    if (map.operand_axis[axis] < 0)
      continue;
    if (tv_extent_of(*updates, axis).size)
      tv_refuse_node(graph->arena, node, "axis %d of the updates lies within a window, so it must be static",
                     axis);
    window[map.operand_axis[axis]] = updates->array->type->dims[axis];
  }
  drop_windows(graph, node, *inputs, indices, window);
  tv_node *variant = tv_variant_of(graph, node, TV_OP_SCATTER, node->operands.count);
  tv_g_set_integer(graph, variant, TV_ATTR_INDICES_ARE_SORTED, false);
  tv_copy_refined(rewriter, variant, operands, results);
  for (int i = 0; i < count; i++)
    results[i].sizes = inputs->sizes;
}

tv_shape_rule *tv_bounded_view_rule(tv_op op) {
  static tv_shape_rule *const rules[TV_OP_COUNT] = {
      [TV_OP_BROADCAST] = bound_broadcast,
      [TV_OP_CONCATENATE] = bound_concatenate,
      [TV_OP_DYNAMIC_SLICE] = bound_dynamic_slice,
      [TV_OP_DYNAMIC_UPDATE_SLICE] = bound_update_slice,
      [TV_OP_GATHER] = bound_gather,
      [TV_OP_MAP] = bound_elementwise,
      [TV_OP_PAD] = bound_pad,
      [TV_OP_REVERSE] = bound_reverse,
      [TV_OP_SCATTER] = bound_scatter,
      [TV_OP_SLICE] = bound_slice,
      [TV_OP_TRANSPOSE] = bound_transpose,
  };
  return tv_ops[op].op_class == TV_CLASS_ELEMENTWISE ? bound_elementwise : rules[op];
}
