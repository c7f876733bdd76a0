#include "compiler/rewrite/window_mapping.h"

#include "compiler/rewrite/shape_arithmetic.h"

tv_window_mapping tv_window_mapping_of(const tv_node *node) {
  bool is_gather = node->op == TV_OP_GATHER;
  int array_count = node->results.count;
  return (tv_window_mapping){
      .array = tv_operand(node, 0)->type,
      .windows = is_gather ? tv_result(node, 0)->type : tv_operand(node, array_count + 1)->type,
      .starts = tv_operand(node, array_count),
      .start_vector_axis = tv_node_integer(node, TV_ATTR_INDEX_VECTOR_DIM),
      .window_axes = tv_node_integers(node, is_gather ? TV_ATTR_OFFSET_DIMS : TV_ATTR_UPDATE_WINDOW_DIMS),
      .collapsed_axes =
          tv_node_integers(node, is_gather ? TV_ATTR_COLLAPSED_SLICE_DIMS : TV_ATTR_INSERTED_WINDOW_DIMS),
      .indexed_axes =
          tv_node_integers(node, is_gather ? TV_ATTR_START_INDEX_MAP : TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS),
      .array_batch_axes =
          tv_node_integers(node, is_gather ? TV_ATTR_OPERAND_BATCHING_DIMS : TV_ATTR_INPUT_BATCHING_DIMS),
      .start_batch_axes = tv_node_integers(node, is_gather ? TV_ATTR_START_INDICES_BATCHING_DIMS
                                                           : TV_ATTR_SCATTER_INDICES_BATCHING_DIMS),
  };
}

int tv_array_axis_of(const tv_window_mapping *mapping, int window_number) {
  for (int axis = 0;; axis++) {
    bool is_in_window = tv_integers_find(mapping->collapsed_axes, axis) < 0 &&
                        tv_integers_find(mapping->array_batch_axes, axis) < 0;
    if (is_in_window && window_number-- == 0)
      return axis;
  }
}

bool tv_windows_may_overlap(const tv_window_mapping *mapping, int axis) {
  int window_number = tv_integers_find(mapping->window_axes, axis);
  if (window_number >= 0)
    return tv_integers_find(mapping->indexed_axes, tv_array_axis_of(mapping, window_number)) >= 0;
  int start_axis = axis;
  for (int i = 0; i < mapping->window_axes.count; i++)
    start_axis -= mapping->window_axes.items[i] < axis;
  start_axis += start_axis >= mapping->start_vector_axis;
  return tv_integers_find(mapping->start_batch_axes, start_axis) < 0;
}

static bool read_scattered_start(const tv_node *node, tv_value *starts, tv_dims *out_start) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  if (mapping.window_axes.count != mapping.array->rank || mapping.windows->rank != mapping.array->rank)
    return false;
  for (int i = 0; i < mapping.indexed_axes.count; i++)
    if (!tv_known_item(starts, i, &out_start->items[mapping.indexed_axes.items[i]]))
      return false;
  return true;
}

bool tv_find_fixed_window(const tv_node *node, tv_value *const *operands, tv_dims *out_start) {
  bool is_scatter = node->op == TV_OP_SCATTER, is_read = node->op == TV_OP_DYNAMIC_SLICE;
  if (node->results.count != 1 || !(is_scatter || is_read || node->op == TV_OP_DYNAMIC_UPDATE_SLICE))
    return false;
  const tv_type *array = operands[0]->type,
                *window = (is_read ? tv_result(node, 0) : operands[1 + is_scatter])->type;
  *out_start = (tv_dims){.count = array->rank};
  if (is_scatter && !read_scattered_start(node, operands[1], out_start))
    return false;
  for (int axis = 0; axis < array->rank; axis++) {
    int64_t *start = &out_start->items[axis];
    if (!is_scatter && !tv_known_item(operands[2 - is_read + axis], 0, start))
      return false;
    if (*start < 0 || *start > array->dims[axis] - window->dims[axis])
      return false;
  }
  return true;
}
