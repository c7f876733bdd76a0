// Layout assignment. Types stay row-major, so an op takes its chosen order by working on transposed arrays.
// Its result is transposed back, and that cancels against the transposes of the users that have the same
// order:
//
//   convolution(maximum(convolution(x: NCHW, f), 0), g): NCHW
//     =>   convolution(maximum(convolution(copy(transpose(x)): NHWC, f), 0): NHWC, g): NCHW
#include "compiler/cost/loops.h"
#include "compiler/decompose/convolution.h"
#include "compiler/optimize/layout/axis_order.h"
#include "compiler/optimize/layout/choose_orders.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  const tv_target *target;
  const tv_dims **orders; // by the old value's id
  bool has_changed;
} assignment;

static tv_dims order_of(const tv_rewriter *rewriter, const tv_value *old) {
  const tv_dims *order = ((const assignment *)rewriter->state)->orders[old->id];
  return order ? *order : tv_row_major_order(old->type->rank);
}

static bool is_identity(const tv_dims *order) {
  for (int i = 0; i < order->count; i++)
    if (order->items[i] != i)
      return false;
  return true;
}

static const tv_type *type_in_order(tv_graph_builder *graph, const tv_type *type, const tv_dims *order) {
  if (is_identity(order))
    return type;
  tv_dims dims = tv_permuted(type->dims, order);
  return tv_g_type(graph, type->element, &dims);
}

// These replace an attribute that names axes, or that has an entry for each axis.
static void renumber_axis(tv_graph_builder *graph, tv_node *node, tv_integer_key key, const tv_dims *order) {
  tv_g_set_integer(graph, node, key, tv_inverse_order(order).items[tv_node_integer(node, key)]);
}

static void renumber_axes(tv_graph_builder *graph, tv_node *node, tv_integers_key key, const tv_dims *order) {
  tv_dims axes = tv_dims_from(tv_node_integers(node, key)), places = tv_inverse_order(order);
  axes = tv_permuted(places.items, &axes);
  tv_g_set_integers(graph, node, key, &axes);
}

static void reorder_entries(tv_graph_builder *graph, tv_node *node, tv_integers_key key,
                            const tv_dims *order) {
  tv_integers entries = tv_node_integers(node, key);
  int width = entries.count / order->count;
  if (!width)
    return;
  int64_t *items = TV_NEW_ARRAY(graph->arena, int64_t, entries.count);
  for (int i = 0; i < entries.count; i++)
    items[i] = entries.items[order->items[i / width] * width + i % width];
  tv_node_set(graph->arena, node, key, tv_integers_attribute(graph->arena, items, entries.count));
}

// The order of the array in memory, beneath the ops that a matmul reads through.
static tv_dims stored_order(const tv_value *value) {
  if (tv_defined_by(value, TV_OP_CONVERT) || tv_defined_by(value, TV_OP_REVERSE))
    return stored_order(tv_operand(value->node, 0));
  if (!tv_defined_by(value, TV_OP_TRANSPOSE))
    return tv_row_major_order(value->type->rank);
  tv_dims permutation = tv_dims_from(tv_node_integers(value->node, TV_ATTR_PERMUTATION));
  tv_dims places = tv_inverse_order(&permutation), source_order = stored_order(tv_operand(value->node, 0));
  return tv_permuted(places.items, &source_order);
}

static bool is_stored_along(const tv_value *value, int64_t axis) {
  tv_dims order = stored_order(value);
  return axis >= 0 && tv_is_minor_axis(value->type, &order, axis);
}

static tv_value *transposed(tv_graph_builder *graph, tv_value *value, const tv_dims *order);

// Its operand is copied if it would be read many times along an axis that is not contiguous.
static tv_node *transposed_broadcast(tv_graph_builder *graph, const tv_node *broadcast,
                                     const tv_dims *order) {
  tv_value *source = tv_operand(broadcast, 0);
  tv_integers axes = tv_node_integers(broadcast, TV_ATTR_BROADCAST_DIMENSIONS);
  int minor = tv_integers_find(axes, order->items[order->count - 1]);
  tv_dims source_order = tv_row_major_order(axes.count);
  if (minor >= 0 && !is_stored_along(source, minor) &&
      tv_result(broadcast, 0)->type->count / TV_MIN_POINT_REUSE >= source->type->count) {
    source_order = tv_order_with_last(axes.count, minor);
    source = tv_g_unary(graph, TV_OP_COPY, transposed(graph, source, &source_order));
  }
  tv_node *node = tv_g_node_like(graph, broadcast, &source, NULL);
  tv_dims new_axes = tv_permuted(axes.items, &source_order);
  tv_g_set_integers(graph, node, TV_ATTR_BROADCAST_DIMENSIONS, &new_axes);
  renumber_axes(graph, node, TV_ATTR_BROADCAST_DIMENSIONS, order);
  return node;
}

// A transpose, which is folded into another transpose, a broadcast, an iota or a splat.
static tv_value *transposed(tv_graph_builder *graph, tv_value *value, const tv_dims *order) {
  if (is_identity(order))
    return value;
  const tv_node *source = value->node;
  if (tv_defined_by(value, TV_OP_TRANSPOSE)) {
    tv_dims composed = tv_permuted(tv_node_integers(source, TV_ATTR_PERMUTATION).items, order);
    return transposed(graph, tv_operand(source, 0), &composed);
  }
  const tv_type *type = type_in_order(graph, value->type, order);
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return tv_g_splat_bits(graph, type, bits);
  tv_node *node;
  if (tv_defined_by(value, TV_OP_IOTA)) {
    node = tv_g_node_like(graph, source, NULL, NULL);
    renumber_axis(graph, node, TV_ATTR_IOTA_DIMENSION, order);
  } else if (tv_defined_by(value, TV_OP_BROADCAST_IN_DIM) && !tv_only_reshapes(source)) {
    node = transposed_broadcast(graph, source, order);
  } else {
    node = tv_g_node(graph, TV_OP_TRANSPOSE, &value, 1);
    tv_g_set_integers(graph, node, TV_ATTR_PERMUTATION, order);
  }
  return tv_g_result(graph, node, type);
}

static tv_value *transposed_back(tv_rewriter *rewriter, tv_value *value, const tv_dims *order) {
  ((assignment *)rewriter->state)->has_changed |= !is_identity(order);
  tv_dims inverse = tv_inverse_order(order);
  return transposed(&rewriter->graph, value, &inverse);
}

static tv_node *copy_op(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands) {
  tv_block **regions = TV_NEW_ARRAY(rewriter->graph.arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = tv_rewrite_region(rewriter, node->regions.items[i]);
  return tv_g_node_like(&rewriter->graph, node, operands, regions);
}

// Gives `made` the old node's results, all in one order, or else each in its own.
static bool add_results(tv_rewriter *rewriter, const tv_node *node, tv_node *made, const tv_dims *common,
                        tv_value **results) {
  for (int i = 0; i < node->results.count; i++) {
    tv_dims order = common ? *common : order_of(rewriter, tv_result(node, i));
    const tv_type *type = type_in_order(&rewriter->graph, tv_result(node, i)->type, &order);
    results[i] = transposed_back(rewriter, tv_g_result(&rewriter->graph, made, type), &order);
  }
  return true;
}

// For a gather or a scatter along one axis.
static void renumber_indexed_axis(tv_graph_builder *graph, tv_node *node, const tv_dims *order) {
  bool is_gather = node->op == TV_OP_GATHER;
  tv_integers_key indexed = is_gather ? TV_ATTR_START_INDEX_MAP : TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS;
  renumber_axes(graph, node, indexed, order);
  renumber_axes(graph, node, is_gather ? TV_ATTR_COLLAPSED_SLICE_DIMS : TV_ATTR_INSERTED_WINDOW_DIMS, order);
  tv_dims others = tv_order_with_last(order->count, tv_node_integers(node, indexed).items[0]);
  others.count--;
  tv_g_set_integers(graph, node, is_gather ? TV_ATTR_OFFSET_DIMS : TV_ATTR_UPDATE_WINDOW_DIMS, &others);
}

static bool reorder_common_axes(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                tv_value **results) {
  const tv_integers_key lists[] = {
      TV_ATTR_BASE_DILATIONS, TV_ATTR_EDGE_PADDING_HIGH, TV_ATTR_EDGE_PADDING_LOW,  TV_ATTR_INTERIOR_PADDING,
      TV_ATTR_LIMIT_INDICES,  TV_ATTR_PADDING,           TV_ATTR_SLICE_SIZES,       TV_ATTR_START_INDICES,
      TV_ATTR_STRIDES,        TV_ATTR_WINDOW_DILATIONS,  TV_ATTR_WINDOW_DIMENSIONS, TV_ATTR_WINDOW_STRIDES};
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims order = order_of(rewriter, tv_result(node, 0));
  if (is_identity(&order) || !tv_allows_order(node, &order))
    return false;
  bool has_starts = node->op == TV_OP_DYNAMIC_SLICE || node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
  int first_start = node->operands.count - (has_starts ? order.count : 0);
  tv_value **reordered = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    reordered[i] = i >= first_start               ? operands[first_start + order.items[i - first_start]]
                   : tv_is_array_operand(node, i) ? transposed(graph, operands[i], &order)
                                                  : operands[i];
  tv_node *made = copy_op(rewriter, node, reordered);
  for (int i = 0; i < TV_COUNT_OF(lists); i++)
    if (tv_declared_attribute(node->op, tv_attribute_names[lists[i]]))
      reorder_entries(graph, made, lists[i], &order);
  if (node->op == TV_OP_CONCATENATE)
    renumber_axis(graph, made, TV_ATTR_DIMENSION, &order);
  if (node->op == TV_OP_GATHER || node->op == TV_OP_SCATTER)
    renumber_indexed_axis(graph, made, &order);
  if (node->op == TV_OP_REVERSE)
    renumber_axes(graph, made, TV_ATTR_DIMENSIONS, &order);
  return add_results(rewriter, node, made, &order, results);
}

static bool reorder_reshape(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  const tv_type *type = tv_result(node, 0)->type;
  tv_dims order = order_of(rewriter, tv_result(node, 0)), source_order;
  if (is_identity(&order) || !tv_order_through_reshape(type, &order, operands[0]->type, &source_order))
    return false;
  // The operand's own order may differ in where it has the axes of size 1.
  tv_dims own_order = order_of(rewriter, tv_operand(node, 0)), dims = tv_permuted(type->dims, &order);
  if (tv_is_same_order(operands[0]->type, &own_order, &source_order))
    source_order = own_order;
  tv_value *source = transposed(&rewriter->graph, operands[0], &source_order);
  results[0] = transposed_back(rewriter, tv_g_reshape(&rewriter->graph, source, &dims), &order);
  return true;
}

static bool reorder_reduction(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  tv_dims order = order_of(rewriter, tv_operand(node, 0));
  if (is_identity(&order) || !tv_allows_order(node, &order))
    return false;
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  tv_dims new_reduced = {0}, kept_order = tv_order_through_reduction(node, &order);
  for (int i = 0; i < order.count; i++)
    if (tv_integers_find(reduced, order.items[i]) >= 0)
      tv_dims_add(&new_reduced, i);
  for (int i = 0; i < node->results.count; i++)
    operands[i] = transposed(&rewriter->graph, operands[i], &order);
  tv_node *made = copy_op(rewriter, node, operands);
  tv_g_set_integers(&rewriter->graph, made, TV_ATTR_DIMENSIONS, &new_reduced);
  return add_results(rewriter, node, made, &kept_order, results);
}

// Puts values in the orders of the node's results.
static void order_like_results(tv_rewriter *rewriter, const tv_node *node, tv_value **values) {
  for (int i = 0; i < node->results.count; i++) {
    tv_dims order = order_of(rewriter, tv_result(node, i));
    values[i] = transposed(&rewriter->graph, values[i], &order);
  }
}

static tv_block *reorder_region(tv_rewriter *rewriter, const tv_node *node, int number) {
  const tv_block *block = node->regions.items[number];
  tv_graph_builder outer = rewriter->graph, *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  tv_value **arguments = TV_NEW_ARRAY(outer.arena, tv_value *, block->parameters.count);
  for (int i = 0; i < block->parameters.count; i++) {
    tv_dims order = order_of(rewriter, tv_result(node, i));
    const tv_type *type = type_in_order(region, block->parameters.items[i]->type, &order);
    arguments[i] = transposed_back(rewriter, tv_g_parameter(region, type), &order);
  }
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, block->results.count);
  tv_rewrite_inline(rewriter, block, arguments, results);
  if (node->op != TV_OP_WHILE || number == 1)
    order_like_results(rewriter, node, results);
  tv_block *made = tv_g_return(region, results, block->results.count);
  rewriter->graph = outer;
  return made;
}

// A loop, a branch or a barrier, whose results each have their own order.
static bool reorder_each_result(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                tv_value **results) {
  if (node->op == TV_OP_WHILE || node->op == TV_OP_OPTIMIZATION_BARRIER)
    order_like_results(rewriter, node, operands);
  tv_block **regions = TV_NEW_ARRAY(rewriter->graph.arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = reorder_region(rewriter, node, i);
  return add_results(rewriter, node, tv_g_node_like(&rewriter->graph, node, operands, regions), NULL,
                     results);
}

// Gives an operand the order that it is stored in. If `minor_axis` is not -1, it is copied where that has
// another axis last.
static tv_dims arrange_operand(tv_rewriter *rewriter, tv_value **operand, int64_t minor_axis) {
  bool is_copied = minor_axis >= 0 && !is_stored_along(*operand, minor_axis);
  tv_dims order = is_copied ? tv_order_with_last((*operand)->type->rank, minor_axis) : stored_order(*operand);
  *operand = transposed(&rewriter->graph, *operand, &order);
  if (is_copied)
    *operand = tv_g_unary(&rewriter->graph, TV_OP_COPY, *operand);
  ((assignment *)rewriter->state)->has_changed |= is_copied || !is_identity(&order);
  return order;
}

static bool reorder_convolution(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_convolution_layout wanted =
      tv_wanted_convolution_layout(graph->arena, node, ((const assignment *)rewriter->state)->target);
  const tv_type *type = tv_result(node, 0)->type;
  tv_dims result_order = order_of(rewriter, tv_result(node, 0));
  bool is_partly_last =
      wanted.is_kernel_gradient
          ? is_stored_along(operands[1], wanted.kernel_axis)
          : wanted.result_axis >= 0 && tv_is_minor_axis(type, &result_order, wanted.result_axis);
  bool transposes = wanted.repays_transposes || (wanted.is_direct && is_partly_last);
  tv_dims input_order = arrange_operand(rewriter, &operands[0], transposes ? wanted.input_axis : -1);
  // A kernel that is contiguous along its inputs, or all its summed axes, is transposed in registers as it is
  // packed.
  int64_t inputs_axis = tv_node_integer(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION);
  bool packs_kernel = (!wanted.is_kernel_gradient && is_stored_along(operands[1], inputs_axis)) ||
                      (wanted.has_few_windows && stored_order(operands[1]).items[0] == wanted.kernel_axis);
  int64_t kernel_axis = transposes && !packs_kernel ? wanted.kernel_axis : -1;
  if (wanted.sums_along_inputs && tv_is_minor_axis(tv_operand(node, 0)->type, &input_order,
                                                   tv_node_integer(node, TV_ATTR_INPUT_FEATURE_DIMENSION)))
    kernel_axis = inputs_axis;
  tv_dims kernel_order = arrange_operand(rewriter, &operands[1], kernel_axis);
  // With few outputs, a gradient's vectors run along the input's channels.
  bool has_channels_last = wanted.result_axis >= 0
                               ? transposes
                               : wanted.input_axis >= 0 && tv_is_minor_axis(tv_operand(node, 0)->type,
                                                                            &input_order, wanted.input_axis);
  if (wanted.is_kernel_gradient && has_channels_last) {
    result_order = tv_dims_from(tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS));
    tv_dims_add(&result_order, tv_node_integer(node, TV_ATTR_OUTPUT_BATCH_DIMENSION));
    tv_dims_add(&result_order, tv_node_integer(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION));
  }
  tv_node *made = copy_op(rewriter, node, operands);
  renumber_axis(graph, made, TV_ATTR_INPUT_BATCH_DIMENSION, &input_order);
  renumber_axis(graph, made, TV_ATTR_INPUT_FEATURE_DIMENSION, &input_order);
  renumber_axes(graph, made, TV_ATTR_INPUT_SPATIAL_DIMENSIONS, &input_order);
  renumber_axis(graph, made, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION, &kernel_order);
  renumber_axis(graph, made, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION, &kernel_order);
  renumber_axes(graph, made, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS, &kernel_order);
  renumber_axis(graph, made, TV_ATTR_OUTPUT_BATCH_DIMENSION, &result_order);
  renumber_axis(graph, made, TV_ATTR_OUTPUT_FEATURE_DIMENSION, &result_order);
  renumber_axes(graph, made, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS, &result_order);
  return add_results(rewriter, node, made, &result_order, results);
}

static bool reorder_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  switch (node->op) {
  case TV_OP_CASE:
  case TV_OP_IF:
  case TV_OP_OPTIMIZATION_BARRIER:
  case TV_OP_WHILE:
    return reorder_each_result(rewriter, node, operands, results);
  case TV_OP_CONVOLUTION:
    return reorder_convolution(rewriter, node, operands, results);
  case TV_OP_REDUCE:
    return reorder_reduction(rewriter, node, operands, results);
  case TV_OP_TRANSPOSE: {
    tv_dims permutation = tv_dims_from(tv_node_integers(node, TV_ATTR_PERMUTATION));
    results[0] = transposed(&rewriter->graph, operands[0], &permutation);
    return true;
  }
  default:
    if (tv_only_reshapes(node))
      return reorder_reshape(rewriter, node, operands, results);
    return tv_has_common_axes(node) && reorder_common_axes(rewriter, node, operands, results);
  }
}

tv_module *tv_assign_layouts(const tv_module *module, const tv_target *target) {
  assignment state = {.target = target, .orders = tv_choose_orders(module, target)};
  if (!state.orders)
    return NULL;
  tv_module *rewritten = tv_rewrite(module, reorder_node, &state);
  return state.has_changed ? rewritten : NULL;
}
