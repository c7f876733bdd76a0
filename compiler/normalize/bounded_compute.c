// Reductions, windows, dots and sorts on bounded arrays (see bounded_array.h). Where an op combines the
// elements along a dynamic axis, the padding is first masked with an identity. For x: [<=8] of size n:
//
//   reduce(x, 0, add)   =>   reduce(select(iota < n, x, 0), 0, add)
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"

// The identity of a known body. For any other, StableHLO lets the initial value be used any number of times.
static tv_value *identity_value(tv_graph_builder *graph, const tv_block *body, tv_value *initial) {
  tv_op op;
  tv_element element = initial->type->element;
  if (!tv_match_reducer(body, &op) || (tv_is_complex(element) && op != TV_OP_ADD && op != TV_OP_MULTIPLY))
    return initial;
  return tv_g_splat_bits(graph, initial->type, tv_reducer_identity(op, tv_real_element(element)));
}

static void bound_reduce(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                         tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->results.count;
  tv_integers axes = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  tv_g_align_all(graph, operands, count);
  for (int i = 0; i < count; i++) {
    tv_value *identity = identity_value(graph, node->regions.items[0], operands[count + i].array);
    for (int k = 0; k < axes.count; k++)
      operands[i] = tv_g_mask(graph, operands[i], (int)axes.items[k], identity);
  }
  tv_copy_refined(rewriter, node, operands, results);
  for (int i = 0; i < count; i++)
    for (int axis = 0, kept = 0; axis < operands[0].array->type->rank; axis++)
      if (tv_integers_find(axes, axis) < 0)
        tv_pass_size(graph, operands[0], axis, &results[i], kept++);
}

// How a window moves along one axis.
typedef struct {
  int64_t size, dilation, stride, input_dilation, low, high;
} window;

// `place` indexes the node's window attributes. Each op has its own keys for the dilations.
static window window_of(const tv_node *node, int place, int64_t size, tv_integers_key dilations,
                        tv_integers_key input_dilations) {
  const int64_t *padding = tv_node_integers(node, TV_ATTR_PADDING).items + 2 * (ptrdiff_t)place;
  return (window){.size = size,
                  .dilation = tv_node_integers(node, dilations).items[place],
                  .stride = tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[place],
                  .input_dilation = tv_node_integers(node, input_dilations).items[place],
                  .low = padding[0],
                  .high = padding[1]};
}

static void count_windows(tv_graph_builder *graph, window sliding, tv_value *size, tv_bounded_array *result,
                          int axis) {
  tv_value *padded = tv_g_padded_size(graph, size, sliding.input_dilation - 1, sliding.low, sliding.high);
  int64_t span = sliding.size ? (sliding.size - 1) * sliding.dilation + 1 : 0;
  tv_value *room = with_bits(graph, TV_OP_ADD, padded, (uint64_t)sliding.stride - (uint64_t)span);
  tv_value *count = with_bits(graph, TV_OP_DIVIDE, room, (uint64_t)sliding.stride);
  *result = tv_g_resize(graph, *result, axis, tv_g_extent(graph, count, result->array->type->dims[axis]));
}

// A window's own padding holds the initial value too.
static void bound_reduce_window(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                                tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->results.count;
  tv_integers sizes = tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS);
  tv_g_align_all(graph, operands, count);
  for (int i = 0; i < count; i++)
    for (int axis = 0; axis < sizes.count; axis++)
      operands[i] = tv_g_mask(graph, operands[i], axis, operands[count + i].array);
  tv_copy_refined(rewriter, node, operands, results);
  for (int axis = 0; axis < sizes.count; axis++) {
    window sliding =
        window_of(node, axis, sizes.items[axis], TV_ATTR_WINDOW_DILATIONS, TV_ATTR_BASE_DILATIONS);
    for (int i = 0; i < count && tv_extent_of(operands[0], axis).size; i++)
      count_windows(graph, sliding, tv_extent_of(operands[0], axis).size, &results[i], axis);
  }
}

// Valid windows cover only valid elements, and the others scatter an identity.
static void bound_select_and_scatter(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                                     tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *identity = identity_value(graph, node->regions.items[1], operands[2].array);
  for (int axis = 0; axis < operands[0].array->type->rank; axis++) {
    const int64_t *padding = tv_node_integers(node, TV_ATTR_PADDING).items + 2 * (ptrdiff_t)axis;
    if (tv_extent_of(operands[0], axis).size && padding[1] > 0)
      tv_refuse_node(graph->arena, node,
                     "axis %d is dynamic, so it cannot have padding at its end; pad the operand first", axis);
    operands[1] = tv_g_mask(graph, operands[1], axis, identity);
    if (tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS).items[axis] == 1 &&
        tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[axis] == 1 && !padding[0] && !padding[1])
      tv_g_align(graph, &operands[0], axis, &operands[1], axis);
  }
  tv_copy_refined(rewriter, node, operands, results);
  results[0].sizes = operands[0].sizes;
}

// Both sides are masked, since zero times a NaN in the other's padding would be NaN.
static void mask_contracted(tv_graph_builder *graph, tv_bounded_array *sides, int left_axis, int right_axis) {
  tv_g_align(graph, &sides[0], left_axis, &sides[1], right_axis);
  sides[0] = tv_g_mask(graph, sides[0], left_axis, NULL);
  sides[1] = tv_g_mask(graph, sides[1], right_axis, NULL);
}

static void bound_dot(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                      tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_integers batch[] = {tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                         tv_node_integers(node, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  tv_integers contracted[] = {tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                              tv_node_integers(node, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  const int64_t inner[] = {operands[0].array->type->rank - 1, 0};
  for (int side = 0; side < 2 && node->op == TV_OP_DOT; side++) {
    batch[side] = (tv_integers){0};
    contracted[side] = (tv_integers){&inner[side], 1};
  }
  for (int i = 0; i < batch[0].count; i++)
    tv_g_align(graph, &operands[0], (int)batch[0].items[i], &operands[1], (int)batch[1].items[i]);
  for (int i = 0; i < contracted[0].count; i++)
    mask_contracted(graph, operands, (int)contracted[0].items[i], (int)contracted[1].items[i]);
  tv_copy_refined(rewriter, node, operands, results);

  int next = 0;
  for (; next < batch[0].count; next++)
    tv_pass_size(graph, operands[0], (int)batch[0].items[next], &results[0], next);
  for (int side = 0; side < 2; side++)
    for (int axis = 0; axis < operands[side].array->type->rank; axis++)
      if (tv_integers_find(batch[side], axis) < 0 && tv_integers_find(contracted[side], axis) < 0)
        tv_pass_size(graph, operands[side], axis, &results[0], next++);
}

static int axis_named(const tv_node *node, tv_integer_key key) {
  return (int)tv_node_integer(node, key);
}

static void bound_convolution(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                              tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_bounded_array *input = &operands[0], *kernel = &operands[1];
  int batch = axis_named(node, TV_ATTR_INPUT_BATCH_DIMENSION),
      feature = axis_named(node, TV_ATTR_INPUT_FEATURE_DIMENSION);
  bool splits_batch = tv_node_integer(node, TV_ATTR_BATCH_GROUP_COUNT) > 1;
  bool is_grouped = splits_batch || tv_node_integer(node, TV_ATTR_FEATURE_GROUP_COUNT) > 1;
  if ((is_grouped && (kernel->sizes || tv_extent_of(*input, feature).size)) ||
      (splits_batch && tv_extent_of(*input, batch).size))
    tv_refuse_node(graph->arena, node, "an axis that is split into groups must be static");
  mask_contracted(graph, operands, feature, axis_named(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION));
  tv_integers axes = tv_node_integers(node, TV_ATTR_INPUT_SPATIAL_DIMENSIONS);
  for (int i = 0; i < axes.count; i++)
    *input = tv_g_mask(graph, *input, (int)axes.items[i], NULL);
  tv_copy_refined(rewriter, node, operands, results);

  tv_pass_size(graph, *input, batch, &results[0], axis_named(node, TV_ATTR_OUTPUT_BATCH_DIMENSION));
  tv_pass_size(graph, *kernel, axis_named(node, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION), &results[0],
               axis_named(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION));
  for (int i = 0; i < axes.count; i++) {
    tv_extent taps =
        tv_extent_of(*kernel, (int)tv_node_integers(node, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS).items[i]);
    if (taps.size)
      tv_refuse_node(graph->arena, node, "the kernel's spatial axes must be static");
    tv_value *size = tv_extent_of(*input, (int)axes.items[i]).size;
    if (size)
      count_windows(graph, window_of(node, i, taps.bound, TV_ATTR_RHS_DILATION, TV_ATTR_LHS_DILATION), size,
                    &results[0], (int)tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items[i]);
  }
}

// Appends an operand that is true for valid elements, and makes the comparator sort those first.
static void sort_padding_last(tv_graph_builder *graph, tv_node *sort, tv_value *is_inside) {
  tv_graph_builder region = *graph;
  region.block = sort->regions.items[0];
  const tv_type *flag = tv_scalar_type(graph->types, TV_BOOL);
  tv_value *left = tv_g_parameter(&region, flag);
  tv_value *right = tv_g_parameter(&region, flag);
  tv_value **is_before = &region.block->results.items[0];
  *is_before = both(&region, left, either(&region, tv_g_unary(&region, TV_OP_NOT, right), *is_before));
  TV_PUSH(graph->arena, &sort->operands, is_inside);
  tv_g_result(graph, sort, is_inside->type);
}

static void bound_sort(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                       tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int axis = axis_named(node, TV_ATTR_DIMENSION);
  tv_g_align_all(graph, operands, node->operands.count);
  tv_extent extent = tv_extent_of(operands[0], axis);
  tv_value *is_inside = extent.size ? tv_g_is_inside(graph, operands[0].array->type, axis, extent) : NULL;
  tv_copy_refined(rewriter, node, operands, results);
  if (is_inside)
    sort_padding_last(graph, results[0].array->node, is_inside);
  for (int i = 0; i < node->results.count; i++)
    results[i].sizes = operands[0].sizes;
}

// The padding gets the lowest value of the total order, and loses ties by its higher index.
static void bound_top_k(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                        tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_element element = operands[0].array->type->element;
  int last = operands[0].array->type->rank - 1;
  uint64_t lowest = tv_is_float(element) && tv_has_sign_bit(&tv_elements[element])
                        ? UINT64_MAX >> (64 - tv_elements[element].bits)
                        : tv_reducer_identity(TV_OP_MAXIMUM, tv_real_element(element));
  operands[0] = tv_g_mask(graph, operands[0], last,
                          tv_g_splat_bits(graph, tv_scalar_type(graph->types, element), lowest));
  tv_copy_refined(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count; i++)
    for (int axis = 0; axis < last; axis++)
      tv_pass_size(graph, operands[0], axis, &results[i], axis);
}

tv_shape_rule *tv_bounded_compute_rule(tv_op op) {
  static tv_shape_rule *const rules[TV_OP_COUNT] = {
      [TV_OP_CONVOLUTION] = bound_convolution,
      [TV_OP_DOT] = bound_dot,
      [TV_OP_DOT_GENERAL] = bound_dot,
      [TV_OP_REDUCE] = bound_reduce,
      [TV_OP_REDUCE_WINDOW] = bound_reduce_window,
      [TV_OP_SELECT_AND_SCATTER] = bound_select_and_scatter,
      [TV_OP_SORT] = bound_sort,
      [TV_OP_TOP_K] = bound_top_k,
  };
  return rules[op];
}
