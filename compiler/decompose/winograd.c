// Matches the convolutions that compiler/codegen/matmul/winograd.h computes: those whose last two spatial
// axes have 3 taps, or, in a kernel gradient, 3 positions. A third spatial axis counts as more images and
// more channels.
//
//   convolution(x: [n, h, w, c], f: [3, 3, c, o])   =>   winograd(pad(x), f)
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/decompose/convolution.h"

#include <stdlib.h>
#include <string.h>

// Some of an operand's axes, which the op sees as one.
typedef struct {
  tv_dims dims, strides;
  int64_t count;
} axis_group;

// The convolution's own result has [batch, leading positions] in one group, and its sum has [leading taps,
// features]. A gradient takes the first for channels and the second for images.
typedef struct {
  tv_convolution *c;
  bool is_gradient;
  tv_element element;
  tv_window_axis *plane; // the last two windows
  int64_t height, width, images, channels, outputs, patches;
} winograd_plan;

static bool wants_highest_precision(const tv_node *node) {
  return strcmp(tv_node_string(node, TV_ATTR_PRECISION_CONFIG), "HIGHEST") == 0;
}

static bool has_fitting_shape(winograd_plan *plan) {
  const tv_convolution *c = plan->c;
  const tv_window_axis *plane = plan->plane;
  plan->is_gradient = plane[0].taps != 3 || plane[1].taps != 3;
  for (int i = 0; i < 2; i++)
    if (plane[i].stride != 1 || plane[i].dilation != 1 || (plan->is_gradient && plane[i].positions != 3))
      return false;
  int64_t batch = c->input.value->type->dims[c->input.free_axis];
  int64_t features = c->input.value->type->dims[c->input.summed_axis];
  int64_t own_channels = plan->is_gradient ? batch : features;
  for (const tv_window_axis *window = c->windows; window < c->windows + c->rank; window++) {
    if (window->base_dilation != 1)
      return false;
    batch *= window < plane ? window->positions : 1;
    features *= window < plane ? window->taps : 1;
  }
  plan->images = plan->is_gradient ? features : batch;
  plan->channels = plan->is_gradient ? batch : features;
  plan->outputs = c->kernel.value->type->dims[c->kernel.free_axis];
  plan->height = plan->is_gradient ? plane[0].taps : plane[0].positions;
  plan->width = plan->is_gradient ? plane[1].taps : plane[1].positions;
  plan->patches = plan->images * tv_ceil_divide(plan->height, 2) * tv_ceil_divide(plan->width, 2);
  return own_channels == plan->channels || own_channels % TV_MIN_WINOGRAD_CHANNELS == 0;
}

static bool is_worthwhile(const winograd_plan *plan, const tv_target *target) {
  // The scratch that the smallest block of patches may take, in elements for each channel and output.
  enum { FOR_CHANNEL = 24 * 16, FOR_OUTPUT = 24 * 4, SPARE_CHANNELS = 160 };
  int64_t scratch = ((plan->channels + SPARE_CHANNELS) * FOR_CHANNEL + plan->outputs * FOR_OUTPUT) *
                    tv_elements[plan->element].bytes;
  bool fills_patches = 3 * plan->patches <= plan->images * plan->height * plan->width;
  return tv_min(plan->channels, plan->outputs) >= TV_MIN_WINOGRAD_CHANNELS &&
         plan->patches >= TV_MIN_WINOGRAD_PATCHES && fills_patches &&
         target->hardware.max_scratch_bytes >= tv_max(scratch, TV_MIN_WINOGRAD_SCRATCH_BYTES);
}

static void add_axis(axis_group *group, const tv_value *value, int64_t axis, int64_t size, int64_t step) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(value->type, strides);
  tv_dims_add(&group->dims, size);
  tv_dims_add(&group->strides, size > 1 ? strides[axis] * step : 0);
  group->count = tv_max(group->count, 1) * size;
}

static axis_group whole_axis(const tv_value *value, int64_t axis) {
  axis_group group = {0};
  add_axis(&group, value, axis, value->type->dims[axis], 1);
  return group;
}

static axis_group positions_of(const winograd_plan *plan, const tv_value *input) {
  axis_group group = {0};
  for (const tv_window_axis *window = plan->c->windows; window < plan->plane; window++)
    add_axis(&group, input, window->input_axis, window->positions, window->stride);
  add_axis(&group, input, plan->c->input.free_axis, input->type->dims[plan->c->input.free_axis], 1);
  return group;
}

static axis_group taps_of(const winograd_plan *plan, const tv_value *value, bool is_input) {
  axis_group group = {0};
  for (const tv_window_axis *window = plan->c->windows; window < plan->plane; window++)
    add_axis(&group, value, is_input ? window->input_axis : window->kernel_axis, window->taps,
             is_input ? window->dilation : 1);
  int64_t features = is_input ? plan->c->input.summed_axis : plan->c->kernel.summed_axis;
  add_axis(&group, value, features, value->type->dims[features], 1);
  return group;
}

static tv_value *view_groups(const winograd_plan *plan, tv_value *value, const axis_group groups[4]) {
  tv_graph_builder *graph = &plan->c->rewriter->graph;
  tv_dims dims = {0}, strides = {0}, merged = {0};
  for (int i = 0; i < 4; i++) {
    for (int axis = 0; axis < groups[i].dims.count; axis++) {
      tv_dims_add(&dims, groups[i].dims.items[axis]);
      tv_dims_add(&strides, groups[i].strides.items[axis]);
    }
    tv_dims_add(&merged, groups[i].count);
  }
  return tv_g_reshape(graph, tv_g_view(graph, tv_g_convert(graph, value, plan->element), &dims, &strides, 0),
                      &merged);
}

// The op reads vectors of channels in place.
static void move_axis_last(tv_convolution *c, tv_convolution_operand *moved, int64_t axis) {
  if (tv_is_contiguous_along(moved->value, axis))
    return;
  tv_graph_builder *graph = &c->rewriter->graph;
  tv_dims order = {0};
  for (int other = 0; other < moved->value->type->rank; other++)
    if (other != axis)
      tv_dims_add(&order, other);
  tv_dims_add(&order, axis);
  moved->value = tv_g_unary(graph, TV_OP_COPY, tv_g_transpose(graph, moved->value, &order));
  tv_integers places = {order.items, order.count};
  moved->free_axis = tv_integers_find(places, moved->free_axis);
  moved->summed_axis = tv_integers_find(places, moved->summed_axis);
  for (int i = 0; i < c->rank; i++) {
    int64_t *place = moved == &c->input ? &c->windows[i].input_axis : &c->windows[i].kernel_axis;
    *place = tv_integers_find(places, *place);
  }
}

static tv_node *build_op(const winograd_plan *plan) {
  tv_convolution *c = plan->c;
  tv_window_axis *plane = plan->plane;
  move_axis_last(c, &c->input, plan->is_gradient ? c->input.free_axis : c->input.summed_axis);
  if (plan->is_gradient)
    move_axis_last(c, &c->kernel, c->kernel.free_axis);
  tv_dims high = {.count = c->kernel.value->type->rank};
  for (int i = 0; i < 2; i++) {
    int64_t odd = (i ? plan->width : plan->height) % 2;
    plane[i].high += odd;
    high.items[plane[i].kernel_axis] = plan->is_gradient ? odd : 0;
  }
  tv_value *input = tv_pad_input(c);
  tv_value *kernel = tv_pad_kernel(c, &high);

  axis_group of_input[4] = {positions_of(plan, input), whole_axis(input, plane[0].input_axis),
                            whole_axis(input, plane[1].input_axis), taps_of(plan, input, true)};
  axis_group of_kernel[4] = {whole_axis(kernel, plane[0].kernel_axis),
                             whole_axis(kernel, plane[1].kernel_axis), taps_of(plan, kernel, false),
                             whole_axis(kernel, c->kernel.free_axis)};
  tv_value *operands[2];
  if (plan->is_gradient) {
    operands[0] =
        view_groups(plan, input, (axis_group[]){of_input[3], of_input[1], of_input[2], of_input[0]});
    operands[1] =
        view_groups(plan, kernel, (axis_group[]){of_kernel[2], of_kernel[0], of_kernel[1], of_kernel[3]});
  } else {
    operands[0] = view_groups(plan, input, of_input);
    operands[1] = view_groups(plan, kernel, of_kernel);
  }
  return tv_g_node(&c->rewriter->graph, plan->is_gradient ? TV_OP_WINOGRAD_GRADIENT : TV_OP_WINOGRAD,
                   operands, 2);
}

static tv_value *add_result(const winograd_plan *plan, tv_node *node) {
  enum { BLOCK = 64 };
  tv_graph_builder *graph = &plan->c->rewriter->graph;
  if (!plan->is_gradient)
    return tv_g_result(
        graph, node,
        tv_g_type(graph, plan->element, TV_DIMS(plan->images, plan->height, plan->width, plan->outputs)));
  tv_g_set_integer(graph, node, TV_ATTR_HEIGHT, plan->height);
  tv_g_set_integer(graph, node, TV_ATTR_WIDTH, plan->width);
  int64_t blocks = tv_ceil_divide(plan->channels, BLOCK) * tv_ceil_divide(plan->outputs, BLOCK);
  int64_t parts = tv_round_down_to_power_of_two(
      tv_max(tv_min(plan->patches / TV_WINOGRAD_SPLIT_PATCHES, TV_MAX_WINOGRAD_GRADIENT_TASKS / blocks),
             blocks > 1 ? 1 : 2));
  tv_value *in_parts = tv_g_result(
      graph, node, tv_g_type(graph, plan->element, TV_DIMS(parts, 9, plan->channels, plan->outputs)));
  return tv_g_reduce(graph, TV_OP_ADD, in_parts, NULL, TV_DIMS(0));
}

// The op gives the leading positions, the batch and the plane; a gradient gives the plane first. The outputs
// are last.
static tv_value *in_result_layout(const winograd_plan *plan, tv_value *value) {
  const tv_node *node = plan->c->node;
  const int64_t *spatial = tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items;
  int leading = plan->c->rank - 2;
  tv_dims axes = {0};
  for (int i = 0; plan->is_gradient && i < 2; i++)
    tv_dims_add(&axes, spatial[leading + i]);
  for (int i = 0; i < leading; i++)
    tv_dims_add(&axes, spatial[i]);
  tv_dims_add(&axes, tv_node_integer(node, TV_ATTR_OUTPUT_BATCH_DIMENSION));
  for (int i = 0; !plan->is_gradient && i < 2; i++)
    tv_dims_add(&axes, spatial[leading + i]);
  tv_dims_add(&axes, tv_node_integer(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION));
  return tv_in_result_order(plan->c, value, &axes);
}

tv_value *tv_convolve_by_winograd(tv_convolution *c) {
  if (c->rank < 2 || c->rank > 3 || c->groups != 1 || wants_highest_precision(c->node))
    return NULL;
  tv_contraction sum = tv_begin_contraction(c->rewriter, c->input.value, c->kernel.value);
  winograd_plan plan = {.c = c,
                        .element = tv_accumulator_element(&sum, tv_result(c->node, 0)->type->element),
                        .plane = c->windows + c->rank - 2};
  if (!tv_is_float(plan.element) || !has_fitting_shape(&plan) || !is_worthwhile(&plan, sum.target))
    return NULL;
  return in_result_layout(&plan, add_result(&plan, build_op(&plan)));
}
