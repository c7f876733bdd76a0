#include "compiler/decompose/attention/space.h"

tv_axes tv_all_axes(const tv_score_space *space) {
  return (tv_axes)tv_low_bits(space->rank);
}

tv_axes tv_batch_axes(const tv_score_space *space) {
  return tv_all_axes(space) & ~space->rows & ~space->keys;
}

tv_axes tv_moving_axes(const tv_steps_along *steps) {
  tv_axes axes = 0;
  for (int axis = 0; axis < TV_MOST_SCORE_AXES; axis++)
    axes |= steps->along[axis] ? 1U << axis : 0;
  return axes;
}

int64_t tv_size_along(const tv_score_space *space, tv_axes axes) {
  int64_t size = 1;
  for (int axis = 0; axis < space->rank; axis++)
    size *= axes >> axis & 1 ? space->sizes[axis] : 1;
  return size;
}

int64_t tv_feature_count(const tv_lines *lines) {
  int64_t count = 1;
  for (int i = 0; i < lines->sizes.count; i++)
    count *= lines->sizes.items[i];
  return count;
}

bool tv_place_axes(tv_score_space *space, const tv_type *type, const tv_steps_along *steps,
                   tv_placement *out) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(type, strides);
  *out = (tv_placement){0};
  for (int axis = 0; axis < TV_MOST_SCORE_AXES; axis++) {
    int64_t step = steps->along[axis];
    int own = out->axis[axis] = -1;
    if (!step)
      continue;
    do
      own++;
    while (strides[own] > step);
    int64_t extent = strides[own] * type->dims[own], room = extent / step;
    if (step % strides[own] || extent % step)
      return false;
    if (room % space->sizes[axis]) {
      if (space->sizes[axis] % room == 0) {
        space->cut_axis = axis;
        space->cut_size = room;
      }
      return false;
    }
    out->axis[axis] = own;
    out->steps.along[axis] = step / strides[own];
  }
  return true;
}

tv_steps_along tv_placed_steps(const tv_placement *placement, const int64_t *strides) {
  tv_steps_along steps = {0};
  for (int axis = 0; axis < TV_MOST_SCORE_AXES; axis++)
    if (placement->axis[axis] >= 0)
      steps.along[axis] = placement->steps.along[axis] * strides[placement->axis[axis]];
  return steps;
}

// For each axis of the result, that of the operand, or -1.
static tv_dims operand_axes_of_dot(const tv_node *dot, int side) {
  const tv_integers batch[2] = {tv_node_integers(dot, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                                tv_node_integers(dot, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  const tv_integers summed[2] = {tv_node_integers(dot, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                                 tv_node_integers(dot, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  tv_dims axes = tv_dims_from(batch[side]);
  for (int own = 0; own < 2; own++)
    for (int axis = 0; axis < tv_operand(dot, own)->type->rank; axis++)
      if (tv_integers_find(batch[own], axis) < 0 && tv_integers_find(summed[own], axis) < 0)
        tv_dims_add(&axes, own == side ? axis : -1);
  return axes;
}

tv_dims tv_operand_strides_of_dot(const tv_node *dot, int side) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(tv_operand(dot, side)->type, strides);
  tv_dims axes = operand_axes_of_dot(dot, side);
  for (int i = 0; i < axes.count; i++)
    axes.items[i] = axes.items[i] < 0 ? 0 : strides[axes.items[i]];
  return axes;
}

tv_dims tv_result_strides_of_dot(const tv_node *dot, int side) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(tv_result(dot, 0)->type, strides);
  tv_dims axes = operand_axes_of_dot(dot, side), found = {.count = tv_operand(dot, side)->type->rank};
  for (int i = 0; i < axes.count; i++)
    if (axes.items[i] >= 0)
      found.items[axes.items[i]] = strides[i];
  return found;
}

tv_dims tv_axes_in_order(const tv_score_space *space, tv_axes axes) {
  const tv_axes groups[] = {tv_batch_axes(space), space->rows, space->keys};
  tv_dims order = {0};
  for (int group = 0; group < TV_COUNT_OF(groups); group++)
    for (int axis = 0; axis < space->rank; axis++)
      if ((axes & groups[group]) >> axis & 1)
        tv_dims_add(&order, axis);
  return order;
}

static tv_dims pick_in_order(const tv_score_space *space, tv_axes axes, const int64_t *numbers) {
  tv_dims picked = tv_axes_in_order(space, axes);
  for (int i = 0; i < picked.count; i++)
    picked.items[i] = numbers[picked.items[i]];
  return picked;
}

tv_steps_along tv_dense_steps(const tv_score_space *space, tv_axes axes, int64_t unit) {
  tv_dims order = tv_axes_in_order(space, axes);
  tv_steps_along steps = {0};
  for (int i = order.count - 1; i >= 0; unit *= space->sizes[order.items[i--]])
    steps.along[order.items[i]] = unit;
  return steps;
}

tv_dims tv_dims_along(const tv_score_space *space, tv_axes axes) {
  return pick_in_order(space, axes, space->sizes);
}

tv_value *tv_g_along(tv_graph_builder *graph, const tv_score_space *space, tv_value *value,
                     const tv_steps_along *steps, tv_axes axes, const tv_dims *dims) {
  tv_dims sizes = tv_dims_along(space, axes), strides = pick_in_order(space, axes, steps->along);
  return tv_g_reshape(graph, tv_g_view(graph, value, &sizes, &strides, 0), dims ? dims : &sizes);
}

tv_value *tv_g_lines(tv_graph_builder *graph, const tv_score_space *space, const tv_lines *lines,
                     tv_value *value, tv_axes axes) {
  tv_axes batch = tv_batch_axes(space);
  tv_dims sizes = tv_dims_along(space, batch | axes),
          strides = pick_in_order(space, batch | axes, lines->steps.along);
  for (int i = 0; i < lines->sizes.count; i++) {
    tv_dims_add(&sizes, lines->sizes.items[i]);
    tv_dims_add(&strides, lines->strides.items[i]);
  }
  return tv_g_reshape(
      graph, tv_g_view(graph, value, &sizes, &strides, 0),
      TV_DIMS(tv_size_along(space, batch), tv_size_along(space, axes), tv_feature_count(lines)));
}

tv_value *tv_g_arranged(tv_graph_builder *graph, const tv_score_space *space, tv_value *value, tv_axes axes,
                        const tv_steps_along *steps, int64_t feature_step, const tv_type *type) {
  int64_t width = value->type->count / tv_size_along(space, axes);
  tv_steps_along dense = tv_dense_steps(space, axes, width);
  tv_dims sizes = {0}, strides = {0};
  // From the outermost axis of the result inwards: the next is the one that fills what is left.
  for (int64_t left = type->count; left > 1; left /= sizes.items[sizes.count - 1]) {
    int axis = 0;
    while (axis < space->rank && !(axes >> axis & 1 && steps->along[axis] * space->sizes[axis] == left))
      axis++;
    TV_CHECK(graph->arena, axis < space->rank || (width > 1 && feature_step * width == left));
    tv_dims_add(&sizes, axis < space->rank ? space->sizes[axis] : width);
    tv_dims_add(&strides, axis < space->rank ? dense.along[axis] : 1);
  }
  tv_dims dims = tv_dims_of(type);
  return tv_g_reshape(graph, tv_g_view(graph, value, &sizes, &strides, 0), &dims);
}
