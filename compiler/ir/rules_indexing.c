// Type rules of gather and scatter, which mirror each other: both map an array of windows (a gather's result,
// a scatter's updates) to positions in an operand.
#include "compiler/ir/rules.h"

// The keys that each op gives to the same attributes.
typedef struct {
  tv_integers_key window_axes, collapsed_axes, operand_batch_axes, index_batch_axes, index_map;
} indexing_keys;

typedef struct {
  tv_shape windows;             // dynamic along the axes of a window
  bool is_dropped[TV_MAX_RANK]; // for the operand's axes: whether windows leave it out
  int window_axis[TV_MAX_RANK]; // where `windows` has each of the others
} indexing;

static tv_integers sorted_axes(const tv_inference *in, tv_integers_key key, int rank, bool *used) {
  tv_integers axes = tv_checked_axes(in, key, rank, used);
  for (int i = 1; i < axes.count; i++)
    TV_REQUIRE(in, axes.items[i - 1] < axes.items[i], "`%s` must be in increasing order",
               tv_attribute_names[key]);
  return axes;
}

// Returns the axis of `indices` that runs over the parts of an index, which may be one past its last.
static int check_indices(const tv_inference *in, const indexing_keys *keys, const tv_type *indices) {
  const tv_type *operand = tv_operand_type(in, 0);
  TV_REQUIRE(in, tv_is_integer(indices->element), "the indices must be integers");
  bool index_axes[TV_MAX_RANK + 1] = {0};
  int vector_axis = tv_checked_axis(in, TV_ATTR_INDEX_VECTOR_DIM, indices->rank + 1, index_axes);

  bool operand_axes[TV_MAX_RANK] = {0};
  tv_integers operand_batch = sorted_axes(in, keys->operand_batch_axes, operand->rank, operand_axes);
  tv_integers index_batch = tv_checked_axes(in, keys->index_batch_axes, indices->rank, index_axes);
  tv_checked_list(in, keys->index_batch_axes, operand_batch.count, 0);
  for (int i = 0; i < operand_batch.count; i++)
    tv_merge_sizes(in, operand->dims[operand_batch.items[i]], indices->dims[index_batch.items[i]],
                   "the batch dimensions of the operand and the indices");

  tv_integers map = tv_checked_axes(in, keys->index_map, operand->rank, operand_axes);
  TV_REQUIRE(in, tv_sizes_agree(map.count, vector_axis < indices->rank ? indices->dims[vector_axis] : 1),
             "`%s` must have an item for each part of an index", tv_attribute_names[keys->index_map]);
  return vector_axis;
}

static indexing check_indexing(const tv_inference *in, const indexing_keys *keys, const tv_type *indices) {
  int operand_rank = tv_operand_type(in, 0)->rank;
  int vector_axis = check_indices(in, keys, indices);
  indexing result = {0};
  int window_rank = operand_rank;
  window_rank -= sorted_axes(in, keys->operand_batch_axes, operand_rank, result.is_dropped).count;
  window_rank -= sorted_axes(in, keys->collapsed_axes, operand_rank, result.is_dropped).count;
  int rank = window_rank + indices->rank - (vector_axis < indices->rank);
  for (int axis = 0; axis < rank; axis++)
    tv_append_size(in, &result.windows, TV_DYNAMIC);

  bool is_window[TV_MAX_RANK] = {0};
  const int64_t *window_axes = tv_checked_list(in, keys->window_axes, window_rank, 0);
  sorted_axes(in, keys->window_axes, rank, is_window);
  for (int axis = 0, next = 0; axis < operand_rank; axis++)
    if (!result.is_dropped[axis])
      result.window_axis[axis] = (int)window_axes[next++];
  for (int axis = 0, next = 0; axis < rank; axis++) {
    next += next == vector_axis;
    if (!is_window[axis])
      result.windows.dims[axis] = indices->dims[next++];
  }
  return result;
}

void tv_rule_gather(tv_inference *in) {
  static const indexing_keys keys = {TV_ATTR_OFFSET_DIMS, TV_ATTR_COLLAPSED_SLICE_DIMS,
                                     TV_ATTR_OPERAND_BATCHING_DIMS, TV_ATTR_START_INDICES_BATCHING_DIMS,
                                     TV_ATTR_START_INDEX_MAP};
  const tv_type *operand = tv_operand_type(in, 0);
  indexing found = check_indexing(in, &keys, tv_operand_type(in, 1));
  if (in->node->op == TV_OP_DYNAMIC_GATHER) {
    tv_require_index_list(in, 2, operand->rank);
  } else {
    const int64_t *sizes = tv_checked_list(in, TV_ATTR_SLICE_SIZES, operand->rank, 0);
    for (int axis = 0; axis < operand->rank; axis++) {
      TV_REQUIRE(in, tv_size_fits(sizes[axis], operand->dims[axis]), "the slice is larger than axis %d",
                 axis);
      if (found.is_dropped[axis])
        TV_REQUIRE(in, sizes[axis] <= 1, "the slice is larger than 1 along axis %d, which is dropped", axis);
      else
        found.windows.dims[found.window_axis[axis]] = sizes[axis];
    }
  }
  tv_infer_array(in, operand->element, &found.windows);
}

void tv_rule_scatter(tv_inference *in) {
  static const indexing_keys keys = {TV_ATTR_UPDATE_WINDOW_DIMS, TV_ATTR_INSERTED_WINDOW_DIMS,
                                     TV_ATTR_INPUT_BATCHING_DIMS, TV_ATTR_SCATTER_INDICES_BATCHING_DIMS,
                                     TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS};
  int count = in->node->operands.count / 2;
  TV_REQUIRE(in, count > 0 && in->node->operands.count % 2,
             "the operands must be inputs, indices and an update for each input");
  tv_shape shape = tv_common_shape(in, 0, count);
  tv_shape updates = tv_common_shape(in, count + 1, count);
  indexing found = check_indexing(in, &keys, tv_operand_type(in, count));
  TV_REQUIRE(in, updates.rank == found.windows.rank, "the updates must have rank %d", found.windows.rank);
  for (int axis = 0; axis < updates.rank; axis++)
    tv_merge_sizes(in, updates.dims[axis], found.windows.dims[axis],
                   "the dimensions that the updates share with the indices");
  for (int axis = 0; axis < shape.rank; axis++)
    TV_REQUIRE(
        in, found.is_dropped[axis] || tv_size_fits(updates.dims[found.window_axis[axis]], shape.dims[axis]),
        "an update is larger than axis %d", axis);

  tv_values scalars = tv_require_reducer(in, 0, count);
  for (int i = 0; i < count; i++) {
    tv_require_same_element(in, i, count + 1 + i);
    tv_infer_array(in, scalars.items[i]->type->element, &shape);
  }
}
