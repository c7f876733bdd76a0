// Lowers a convolution to a contraction over a window view of its padded input (implicit im2col). A large
// transposed convolution is split into phases (polyphase decomposition), which skips the zeros of its dilated
// input:
//
//   convolution(x: [n, w, c], f: [t, c, o])   =>   matmul(view(pad(x)): [1, n * p, t * c], f: [1, t * c, o])
//
// Here p is the number of window positions, and t of taps.
#include "compiler/decompose/convolution.h"
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"

static const tv_type *result_type(const tv_convolution *c) {
  return tv_result(c->node, 0)->type;
}

static int64_t features_of(const tv_convolution *c) {
  return c->kernel.value->type->dims[c->kernel.summed_axis];
}

static int64_t outputs_of(const tv_convolution *c) {
  return c->kernel.value->type->dims[c->kernel.free_axis] / c->groups;
}

static int64_t taps_of(const tv_convolution *c) {
  int64_t taps = 1;
  for (int i = 0; i < c->rank; i++)
    taps *= c->windows[i].taps;
  return taps;
}

static int64_t positions_of(const tv_convolution *c) {
  int64_t positions = 1;
  for (int i = 0; i < c->rank; i++)
    positions *= c->windows[i].positions;
  return positions;
}

static tv_convolution describe(tv_arena *arena, const tv_node *node, tv_value *const *operands,
                               const tv_target *target) {
  tv_integers spatial = tv_node_integers(node, TV_ATTR_INPUT_SPATIAL_DIMENSIONS);
  tv_convolution c = {
      .target = target,
      .node = node,
      .input = {.value = operands[0],
                .free_axis = tv_node_integer(node, TV_ATTR_INPUT_BATCH_DIMENSION),
                .summed_axis = tv_node_integer(node, TV_ATTR_INPUT_FEATURE_DIMENSION)},
      .kernel = {.value = operands[1],
                 .free_axis = tv_node_integer(node, TV_ATTR_KERNEL_OUTPUT_FEATURE_DIMENSION),
                 .summed_axis = tv_node_integer(node, TV_ATTR_KERNEL_INPUT_FEATURE_DIMENSION)},
      .rank = spatial.count,
      .windows = TV_NEW_ARRAY(arena, tv_window_axis, spatial.count),
      .groups = tv_node_integer(node, TV_ATTR_FEATURE_GROUP_COUNT) *
                tv_node_integer(node, TV_ATTR_BATCH_GROUP_COUNT)};
  for (int64_t i = 0; i < c.rank; i++) {
    int64_t kernel_axis = tv_node_integers(node, TV_ATTR_KERNEL_SPATIAL_DIMENSIONS).items[i];
    int64_t taps = operands[1]->type->dims[kernel_axis];
    c.windows[i] = (tv_window_axis){
        .input_axis = spatial.items[i],
        .kernel_axis = kernel_axis,
        .positions =
            result_type(&c)->dims[tv_node_integers(node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS).items[i]],
        .stride = tv_node_integers(node, TV_ATTR_WINDOW_STRIDES).items[i],
        .dilation = tv_node_integers(node, TV_ATTR_RHS_DILATION).items[i],
        .low = tv_node_integers(node, TV_ATTR_PADDING).items[2 * i],
        .high = tv_node_integers(node, TV_ATTR_PADDING).items[2 * i + 1],
        .base_dilation = tv_node_integers(node, TV_ATTR_LHS_DILATION).items[i],
        .phases = 1,
        .tap_step = 1,
        .taps = taps};
  }
  return c;
}

bool tv_is_contiguous_along(const tv_value *value, int64_t axis) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(value->type, strides);
  return tv_memory_stride(value, strides[axis]) == 1;
}

// It has grouped batches, or else more taps than positions. A depthwise convolution of a small image has
// those too, but its kernel's gradient would have grouped batches.
bool tv_is_kernel_gradient(const tv_convolution *c) {
  int64_t taps = taps_of(c), positions = positions_of(c);
  bool is_depthwise = c->groups > 1 && outputs_of(c) == 1;
  return tv_node_integer(c->node, TV_ATTR_BATCH_GROUP_COUNT) > 1 ||
         (!is_depthwise && taps > positions && features_of(c) * positions < taps * outputs_of(c));
}

tv_value *tv_in_result_order(const tv_convolution *c, tv_value *value, const tv_dims *axes) {
  tv_graph_builder *graph = &c->rewriter->graph;
  const tv_type *type = result_type(c);
  tv_dims dims = {0}, wanted = tv_dims_of(type);
  for (int i = 0; i < axes->count; i++)
    tv_dims_add(&dims, type->dims[axes->items[i]]);
  return tv_g_broadcast(graph, tv_g_reshape(graph, tv_g_convert(graph, value, type->element), &dims), &wanted,
                        axes);
}

static bool is_large(const tv_convolution *c) {
  return (double)result_type(c)->count * (double)c->kernel.value->type->count >=
         (double)TV_MIN_REARRANGED_CONVOLUTION_FMAS * (double)(outputs_of(c) * c->groups);
}

// With channels last, the micro-kernel reads windows straight from the input, with no im2col copy. A few
// outputs become its rows instead, if it can load whole vectors of positions in place.
static bool matmul_needs_channels_last(const tv_convolution *c, int64_t channels) {
  int64_t taps = taps_of(c), positions = positions_of(c);
  if (tv_min(taps, positions) == 1 || channels < TV_MIN_CHANNELS_LAST)
    return false;
  const tv_window_axis *last = &c->windows[c->rank - 1];
  bool fills_vectors =
      last->positions % TV_MIN_CHANNELS_LAST == 0 && last->base_dilation == 1 && last->stride == 1;
  return outputs_of(c) >= TV_MIN_CHANNELS_LAST ||
         (!tv_is_kernel_gradient(c) && !fills_vectors && channels >= 2 * TV_MIN_CHANNELS_LAST);
}

static bool has_base_dilation(const tv_convolution *c) {
  for (int i = 0; i < c->rank; i++)
    if (c->windows[i].base_dilation > 1)
      return true;
  return false;
}

tv_convolution_layout tv_wanted_convolution_layout(tv_arena *arena, const tv_node *node,
                                                   const tv_target *target) {
  tv_convolution_layout wanted = {.input_axis = -1, .kernel_axis = -1, .result_axis = -1};
  tv_convolution c = describe(arena, node, node->operands.items, target);
  if (!tv_model_of(target)->prefers_channels_last || !c.input.value->type->count ||
      !c.kernel.value->type->count || !is_large(&c))
    return wanted;
  wanted.is_kernel_gradient = tv_is_kernel_gradient(&c);
  wanted.is_direct = tv_suits_direct_convolution(&c);
  int64_t channel_axis = wanted.is_kernel_gradient ? c.input.free_axis : c.input.summed_axis;
  int64_t channels = c.input.value->type->dims[channel_axis] / c.groups;
  wanted.repays_transposes = wanted.is_direct ? tv_direct_convolution_repays_transposes(&c)
                                              : matmul_needs_channels_last(&c, channels);
  if (!wanted.is_direct && !wanted.is_kernel_gradient && !has_base_dilation(&c)) {
    int64_t windows = c.input.value->type->dims[c.input.free_axis] * positions_of(&c);
    wanted.has_few_windows = windows * TV_MIN_COLUMNS_PER_REORDERED_ROW <= outputs_of(&c);
    wanted.sums_along_inputs = c.groups == 1 && outputs_of(&c) < TV_MIN_MATRIX_ROWS && channels > 1;
  }
  if (wanted.is_direct || channels >= TV_MIN_CHANNELS_LAST)
    wanted.input_axis = channel_axis;
  if (wanted.is_direct || outputs_of(&c) >= TV_MIN_CHANNELS_LAST) {
    wanted.kernel_axis = c.kernel.free_axis;
    wanted.result_axis = tv_node_integer(node, TV_ATTR_OUTPUT_FEATURE_DIMENSION);
  }
  return wanted;
}

// A padded operand of a matmul is materialized anyway, so the padding takes the place of a copy.
static tv_value *pad_with_zeros(tv_graph_builder *graph, const tv_convolution_operand *operand,
                                const tv_dims *low, const tv_dims *high, const tv_dims *interior) {
  tv_value *zero = tv_g_splat(graph, tv_scalar_type(graph->types, operand->value->type->element), 0);
  tv_value *source =
      tv_defined_by(operand->value, TV_OP_COPY) ? tv_operand(operand->value->node, 0) : operand->value;
  tv_value *padded = tv_g_pad(graph, source, zero, low, high, interior);
  return padded == source ? operand->value : padded;
}

tv_value *tv_pad_kernel(const tv_convolution *c, const tv_dims *high) {
  const tv_dims none = {.count = c->kernel.value->type->rank};
  return pad_with_zeros(&c->rewriter->graph, &c->kernel, &none, high ? high : &none, NULL);
}

tv_value *tv_pad_input(const tv_convolution *c) {
  const tv_type *type = c->input.value->type;
  tv_dims low = {.count = type->rank};
  tv_dims high = low;
  tv_dims interior = low;
  for (const tv_window_axis *window = c->windows; window < c->windows + c->rank; window++) {
    low.items[window->input_axis] = window->low;
    high.items[window->input_axis] = window->high;
    interior.items[window->input_axis] = window->base_dilation - 1;
  }
  return pad_with_zeros(&c->rewriter->graph, &c->input, &low, &high, &interior);
}

static int window_number(const tv_convolution *c, int result_axis) {
  return tv_integers_find(tv_node_integers(c->node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS), result_axis);
}

// The result's shape, with an axis of phases after the positions of each window that is split into phases.
static tv_dims dims_with_phases(const tv_convolution *c) {
  tv_dims dims = {0};
  for (int axis = 0; axis < result_type(c)->rank; axis++) {
    int number = window_number(c, axis);
    tv_dims_add(&dims, number < 0 ? result_type(c)->dims[axis] : c->windows[number].positions);
    if (number >= 0 && c->windows[number].tap_step > 1)
      tv_dims_add(&dims, c->windows[number].phases);
  }
  return dims;
}

static void add_axis(const tv_convolution *c, tv_contraction *sum, tv_axis_role role, int64_t size,
                     int64_t input_stride, int64_t kernel_stride) {
  tv_contraction_add_axis(c->rewriter->graph.arena, sum,
                          (tv_contraction_axis){role, size, {input_stride, kernel_stride}});
}

static tv_value *contract_windows(const tv_convolution *c, tv_value *padded) {
  tv_graph_builder *graph = &c->rewriter->graph;
  tv_contraction sum = tv_begin_contraction(c->rewriter, padded, c->kernel.value);
  int64_t input_strides[TV_MAX_RANK];
  int64_t kernel_strides[TV_MAX_RANK];
  tv_type_strides(padded->type, input_strides);
  tv_type_strides(c->kernel.value->type, kernel_strides);
  for (const tv_window_axis *window = c->windows; window < c->windows + c->rank; window++) {
    int64_t tap_stride = kernel_strides[window->kernel_axis];
    sum.offsets[TV_RHS] += window->first_tap * tap_stride;
    if (window->taps != 1)
      add_axis(c, &sum, TV_ROLE_SUMMED, window->taps, input_strides[window->input_axis] * window->dilation,
               tap_stride * window->tap_step);
  }
  int64_t feature_stride = input_strides[c->input.summed_axis];
  add_axis(c, &sum, TV_ROLE_SUMMED, features_of(c), feature_stride, kernel_strides[c->kernel.summed_axis]);

  // Each group of output features sees its own share of the input's features, or else of its batch.
  int64_t batch_axis = tv_node_integer(c->node, TV_ATTR_OUTPUT_BATCH_DIMENSION);
  int64_t batch = result_type(c)->dims[batch_axis];
  int64_t batch_stride = input_strides[c->input.free_axis];
  int64_t group_stride = tv_node_integer(c->node, TV_ATTR_FEATURE_GROUP_COUNT) > 1
                             ? features_of(c) * feature_stride
                             : batch * batch_stride;
  int64_t output_stride = kernel_strides[c->kernel.free_axis];
  for (int axis = 0; axis < result_type(c)->rank; axis++) {
    int number = window_number(c, axis);
    if (axis == batch_axis) {
      add_axis(c, &sum, TV_ROLE_LHS, batch, batch_stride, 0);
    } else if (number < 0) {
      add_axis(c, &sum, TV_ROLE_BATCH, c->groups, group_stride, outputs_of(c) * output_stride);
      add_axis(c, &sum, TV_ROLE_RHS, outputs_of(c), 0, output_stride);
    } else {
      const tv_window_axis *window = &c->windows[number];
      if (window->positions > 1)
        add_axis(c, &sum, TV_ROLE_LHS, window->positions, input_strides[window->input_axis] * window->stride,
                 0);
      add_axis(c, &sum, TV_ROLE_RHS, window->phases, 0, -kernel_strides[window->kernel_axis]);
    }
  }
  sum.allows_tf32 = tv_allows_tf32(sum.target, c->node);
  tv_dims dims = dims_with_phases(c);
  return tv_g_contraction(graph, &sum, tv_g_type(graph, result_type(c)->element, &dims));
}

// Skips the zeros of a dilated input, as in the gradient of a strided convolution. Returns the number of
// leading results to drop.
static int64_t split_by_phase(const tv_convolution *c, tv_window_axis *window) {
  int64_t base_dilation = window->base_dilation;
  tv_phase_cells cells = tv_phase_cells_of(window->low, base_dilation, window->positions);
  window->positions = cells.count;
  window->low = -cells.first;
  window->high = cells.first + cells.count - 1 + tv_ceil_divide(window->taps, base_dilation) -
                 c->input.value->type->dims[window->input_axis];
  window->base_dilation = 1;
  window->phases = window->tap_step = base_dilation;
  return cells.surplus;
}

// The first phases may have one tap fewer than the others, and are then a contraction of their own.
static tv_value *contract_phases(const tv_convolution *c, tv_value *padded, int number) {
  if (number == c->rank)
    return contract_windows(c, padded);
  tv_window_axis *window = &c->windows[number];
  const tv_window_axis whole = *window;
  int64_t longer = whole.taps % whole.phases;
  tv_value *parts[2];
  int count = 1 + (longer > 0);
  for (int i = 0; i < count; i++) {
    window->phases = i ? longer : whole.phases - longer;
    window->first_tap = (i ? longer : whole.phases) - 1;
    window->taps = whole.taps / whole.phases + i;
    parts[i] = contract_phases(c, padded, number + 1);
  }
  *window = whole;
  int phase_axis = 0;
  for (int axis = 0; window_number(c, axis) != number; axis++)
    phase_axis += 1 + (window_number(c, axis) >= 0 && c->windows[window_number(c, axis)].tap_step > 1);
  return tv_g_concatenate(&c->rewriter->graph, parts, count, phase_axis + 1);
}

static tv_value *convolve(tv_convolution *c, bool splits_phases) {
  tv_graph_builder *graph = &c->rewriter->graph;
  int64_t *surplus = TV_NEW_ARRAY(graph->arena, int64_t, c->rank);
  for (int i = 0; i < c->rank && splits_phases; i++) {
    tv_window_axis *window = &c->windows[i];
    if (window->base_dilation > 1 && window->base_dilation <= window->positions && window->stride == 1 &&
        window->dilation == 1)
      surplus[i] = split_by_phase(c, window);
  }
  c->kernel.value = tv_pad_kernel(c, NULL);
  tv_value *result = contract_phases(c, tv_pad_input(c), 0);
  tv_dims dims = tv_dims_of(result_type(c));
  tv_integers spatial = tv_node_integers(c->node, TV_ATTR_OUTPUT_SPATIAL_DIMENSIONS);
  for (int i = 0; i < c->rank; i++)
    dims.items[spatial.items[i]] = c->windows[i].positions * c->windows[i].phases;
  result = tv_g_reshape(graph, result, &dims);
  for (int i = 0; i < c->rank; i++)
    result = tv_g_slice(graph, result, (int)spatial.items[i], surplus[i],
                        result_type(c)->dims[spatial.items[i]], 1);
  return result;
}

bool tv_expand_convolution(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  const tv_type *type = tv_result(node, 0)->type;
  if (operands[0]->type->count == 0 || operands[1]->type->count == 0) {
    results[0] = tv_g_splat(&rewriter->graph, type, 0);
    return true;
  }
  tv_convolution c = describe(rewriter->graph.arena, node, operands, tv_expansion_of(rewriter)->target);
  c.rewriter = rewriter;
  for (int i = 0; i < c.rank; i++)
    if (tv_node_integers(node, TV_ATTR_WINDOW_REVERSAL).items[i])
      c.kernel.value = tv_g_slice(&rewriter->graph, c.kernel.value, (int)c.windows[i].kernel_axis,
                                  c.windows[i].taps - 1, c.windows[i].taps, -1);
  if (is_large(&c) && tv_model_of(c.target)->has_winograd && c.target->options.allows_winograd) {
    results[0] = tv_convolve_by_winograd(&c);
    if (results[0])
      return true;
  }
  // Channels that are last may still lie apart in memory, as after a channel shuffle. They are then copied.
  int64_t channel_axis = tv_is_kernel_gradient(&c) ? c.input.free_axis : c.input.summed_axis;
  if (is_large(&c) && tv_suits_direct_convolution(&c) &&
      (channel_axis == c.rank + 1 || tv_is_contiguous_along(c.input.value, channel_axis))) {
    results[0] = tv_convolve_directly(&c);
    return true;
  }
  results[0] = convolve(&c, is_large(&c) && features_of(&c) > 1 && c.rank <= TV_MAX_SPLIT_CONVOLUTION_AXES);
  return true;
}
