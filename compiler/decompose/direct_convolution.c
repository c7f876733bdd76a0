// Lowers a convolution with narrow groups, such as a depthwise one, to trivet.direct_convolution. Each group
// alone would be a matmul too thin to fill a tile:
//
//   convolution(x: [n, w, g * i], f: [t, i, g * o])
//     =>   direct_convolution(x: [n, w, g, i], f: [t, i, g, o])
//
// A kernel gradient is a convolution in which the batch and the features, and the taps and the positions,
// have changed places. It becomes trivet.direct_convolution_gradient, and a sum of that op's parts.
#include "compiler/cost/convolution.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/convolution.h"

// The convolution's own terms; those of the forward convolution, if it is a kernel gradient.
typedef struct {
  bool is_gradient;
  tv_element element;
  int64_t images, inputs, outputs; // the last two of each group
  tv_dims positions, taps, strides, dilations, base_dilations, low;
} direct_shape;

static direct_shape shape_of(const tv_convolution *c) {
  tv_contraction sum = {.operands = {c->input.value, c->kernel.value}};
  const int64_t *dims = c->input.value->type->dims;
  bool is_gradient = tv_is_kernel_gradient(c);
  direct_shape shape = {.is_gradient = is_gradient,
                        .element = tv_accumulator_element(&sum, tv_result(c->node, 0)->type->element),
                        .images = dims[is_gradient ? c->input.summed_axis : c->input.free_axis],
                        .inputs = dims[is_gradient ? c->input.free_axis : c->input.summed_axis] / c->groups,
                        .outputs = c->kernel.value->type->dims[c->kernel.free_axis] / c->groups};
  for (const tv_window_axis *window = c->windows; window < c->windows + c->rank; window++) {
    int64_t positions = is_gradient ? window->taps : window->positions;
    int64_t taps = is_gradient ? window->positions : window->taps;
    tv_dims_add(&shape.positions, positions);
    tv_dims_add(&shape.taps, taps);
    tv_dims_add(&shape.strides, positions == 1 ? 1 : is_gradient ? window->dilation : window->stride);
    tv_dims_add(&shape.dilations, taps == 1 ? 1 : is_gradient ? window->stride : window->dilation);
    tv_dims_add(&shape.base_dilations, window->base_dilation);
    tv_dims_add(&shape.low, window->low);
  }
  return shape;
}

static int64_t product_of(const tv_dims *dims) {
  int64_t product = 1;
  for (int i = 0; i < dims->count; i++)
    product *= dims->items[i];
  return product;
}

// Where windows do not overlap, the direct method loads an input for each multiply-add, and a matmul whose
// tiles are full does better.
static bool beats_matmul(const tv_convolution *c, const direct_shape *shape) {
  int last = c->rank - 1;
  bool has_overlap = shape->taps.items[last] > shape->strides.items[last] &&
                     shape->dilations.items[last] < TV_MAX_DIRECT_POSITIONS / 2;
  if (c->groups == 1)
    return has_overlap && shape->inputs <= TV_MAX_DIRECT_DENSE_INPUTS &&
           product_of(&shape->taps) * shape->inputs * shape->outputs <= TV_MAX_DIRECT_DENSE_WEIGHTS;
  return shape->outputs <= TV_MAX_DIRECT_GROUP_FEATURES ||
         (has_overlap && shape->inputs <= TV_MAX_DIRECT_GROUP_FEATURES);
}

bool tv_suits_direct_convolution(const tv_convolution *c) {
  if (!tv_model_of(c->target)->has_direct_convolutions || c->rank == 0)
    return false;
  direct_shape shape = shape_of(c);
  if (shape.element == TV_BOOL ||
      tv_node_integer(c->node, shape.is_gradient ? TV_ATTR_BATCH_GROUP_COUNT : TV_ATTR_FEATURE_GROUP_COUNT) !=
          c->groups)
    return false;
  for (int i = 0; i < c->rank; i++)
    if (shape.base_dilations.items[i] > (shape.dilations.items[i] > 1 ? 1 : TV_MAX_DIRECT_BASE_DILATION))
      return false;
  int64_t columns = shape.taps.items[c->rank - 1], taps = product_of(&shape.taps);
  int lanes = tv_direct_convolution_lanes(c->target, shape.element, c->groups, shape.inputs, shape.outputs);
  return beats_matmul(c, &shape) && 2 * lanes >= tv_lanes_in_register(c->target, shape.element) &&
         tv_max(columns * shape.inputs, taps / columns) <= TV_MAX_DIRECT_ROW_TERMS;
}

bool tv_direct_convolution_repays_transposes(const tv_convolution *c) {
  direct_shape shape = shape_of(c);
  int64_t row = shape.positions.items[c->rank - 1];
  bool has_whole_vectors = row % TV_UNROLLED_ROW_POSITIONS == 0 && shape.strides.items[c->rank - 1] == 1;
  int64_t least_taps =
      has_whole_vectors ? TV_MIN_TRANSPOSED_WHOLE_ROW_TAPS : TV_MIN_TRANSPOSED_DEPTHWISE_TAPS;
  return c->groups > 1 && (product_of(&shape.taps) * shape.inputs * shape.outputs >= least_taps ||
                           row < TV_MIN_VECTORIZED_ROW_POSITIONS);
}

// An operand with these axes, of which the last is split into its groups. It is copied unless that axis is
// contiguous, or if it is narrow and each element is read many times, to widen it once.
static tv_value *arranged(const tv_convolution *c, tv_value *value, const tv_dims *order, tv_element element,
                          bool is_reused) {
  tv_graph_builder *graph = &c->rewriter->graph;
  bool is_contiguous = tv_is_contiguous_along(value, order->items[order->count - 1]);
  value = tv_g_transpose(graph, value, order);
  tv_dims dims = tv_dims_of(value->type);
  int64_t features = dims.items[dims.count - 1];
  dims.items[dims.count - 1] = c->groups;
  tv_dims_add(&dims, features / c->groups);
  if (is_reused && value->type->element != element)
    return tv_g_reshape(graph, tv_g_unary(graph, TV_OP_COPY, tv_g_convert(graph, value, element)), &dims);
  value = is_contiguous ? value : tv_g_unary(graph, TV_OP_COPY, value);
  return tv_g_convert(graph, tv_g_reshape(graph, value, &dims), element);
}

// The op pads with zeros itself, so it takes the operand of such a padding along its spatial axes.
static tv_value *without_padding(const tv_convolution *c, direct_shape *shape) {
  const tv_node *pad = tv_defined_by(c->input.value, TV_OP_PAD);
  if (!pad || !tv_is_zero_splat(tv_operand(pad, 1)) || !tv_operand(pad, 0)->type->count)
    return c->input.value;
  const int64_t *low = tv_node_integers(pad, TV_ATTR_EDGE_PADDING_LOW).items;
  const int64_t *high = tv_node_integers(pad, TV_ATTR_EDGE_PADDING_HIGH).items;
  for (int axis = 0; axis < c->input.value->type->rank; axis++) {
    bool is_spatial = axis != c->input.free_axis && axis != c->input.summed_axis;
    if (tv_node_integers(pad, TV_ATTR_INTERIOR_PADDING).items[axis] || low[axis] < 0 || high[axis] < 0 ||
        (!is_spatial && (low[axis] || high[axis])))
      return c->input.value;
  }
  // A negative padding of the convolution only drops results, so the two add up.
  for (int i = 0; i < c->rank; i++)
    shape->low.items[i] += low[c->windows[i].input_axis] * c->windows[i].base_dilation;
  return tv_operand(pad, 0);
}

static tv_node *build_op(const tv_convolution *c, direct_shape *shape) {
  tv_graph_builder *graph = &c->rewriter->graph;
  tv_dims input_order = *TV_DIMS(shape->is_gradient ? c->input.summed_axis : c->input.free_axis);
  tv_dims kernel_order = {0};
  if (shape->is_gradient)
    tv_dims_add(&kernel_order, c->kernel.summed_axis);
  for (int i = 0; i < c->rank; i++) {
    tv_dims_add(&input_order, c->windows[i].input_axis);
    tv_dims_add(&kernel_order, c->windows[i].kernel_axis);
  }
  tv_dims_add(&input_order, shape->is_gradient ? c->input.free_axis : c->input.summed_axis);
  if (!shape->is_gradient)
    tv_dims_add(&kernel_order, c->kernel.summed_axis);
  tv_dims_add(&kernel_order, c->kernel.free_axis);
  tv_value *operands[2];
  operands[0] = arranged(c, without_padding(c, shape), &input_order, shape->element, c->groups == 1);
  operands[1] = arranged(c, c->kernel.value, &kernel_order, shape->element, !shape->is_gradient);
  tv_node *node = tv_g_node(
      graph, shape->is_gradient ? TV_OP_DIRECT_CONVOLUTION_GRADIENT : TV_OP_DIRECT_CONVOLUTION, operands, 2);
  tv_g_set_integers(graph, node, TV_ATTR_EDGE_PADDING_LOW, &shape->low);
  tv_g_set_integers(graph, node, TV_ATTR_LHS_DILATION, &shape->base_dilations);
  tv_g_set_integers(graph, node, TV_ATTR_RHS_DILATION, &shape->dilations);
  tv_g_set_integers(graph, node, TV_ATTR_WINDOW_STRIDES, &shape->strides);
  return node;
}

static int64_t gradient_parts(const direct_shape *shape) {
  int64_t length = tv_max(TV_MIN_GRADIENT_PART_POSITIONS,
                          TV_GRADIENT_PART_POSITIONS_PER_TERM * product_of(&shape->taps) * shape->inputs);
  return tv_ceil_divide(shape->images * product_of(&shape->positions), length);
}

tv_value *tv_convolve_directly(const tv_convolution *c) {
  tv_graph_builder *graph = &c->rewriter->graph;
  direct_shape shape = shape_of(c);
  tv_node *node = build_op(c, &shape);
  int64_t batch_axis = tv_node_integer(c->node, TV_ATTR_OUTPUT_BATCH_DIMENSION);
  tv_dims dims = *TV_DIMS(shape.is_gradient ? gradient_parts(&shape) : shape.images);
  tv_dims axes = shape.is_gradient ? (tv_dims){0} : *TV_DIMS(batch_axis); // in the convolution's result
  for (int i = 0; i < c->rank; i++) {
    tv_dims_add(&dims, c->windows[i].positions);
    tv_dims_add(&axes, tv_node_integers(c->node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items[i]);
  }
  if (shape.is_gradient) {
    tv_dims_add(&dims, shape.inputs);
    tv_dims_add(&axes, batch_axis);
  }
  tv_dims_add(&dims, c->groups);
  tv_dims_add(&dims, shape.outputs);
  tv_dims_add(&axes, tv_node_integer(c->node, TV_ATTR_OUTPUT_FEATURE_DIMENSION));
  tv_value *result = tv_g_result(graph, node, tv_g_type(graph, shape.element, &dims));
  if (shape.is_gradient)
    result = tv_g_reduce(graph, TV_OP_ADD, result, NULL, TV_DIMS(0));
  return tv_in_result_order(c, result, &axes);
}
