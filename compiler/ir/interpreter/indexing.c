// Ops that move elements. Each maps the coordinates of one array to those of another.
#include "compiler/ir/interpreter/evaluate.h"

void tv_evaluate_constant(const tv_evaluation *op) {
  const tv_tensor *value = tv_node_tensor(op->node, TV_ATTR_VALUE);
  for (int64_t element = 0; element < op->results->type->count; element++)
    op->results->bits[element] = tv_tensor_bits(value, element);
}

void tv_evaluate_iota(const tv_evaluation *op) {
  const tv_array *result = op->results;
  int64_t axis = tv_node_integer(op->node, TV_ATTR_IOTA_DIMENSION);
  for (int64_t element = 0; element < result->type->count; element++)
    result->bits[element] =
        tv_convert_bits(TV_I64, result->type->element, (uint64_t)tv_coordinates_of(result, element).at[axis]);
}

void tv_evaluate_view(const tv_evaluation *op) {
  tv_integers strides = tv_node_integers(op->node, TV_ATTR_STRIDES);
  int64_t offset = tv_node_integer(op->node, TV_ATTR_OFFSET);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    int64_t source = offset;
    for (int axis = 0; axis < strides.count; axis++)
      source += index.at[axis] * strides.items[axis];
    TV_CHECK(op->arena, source >= 0 && source < op->operands->type->count);
    op->results->bits[element] = op->operands->bits[source];
  }
}

void tv_evaluate_unpack(const tv_evaluation *op) {
  int bits = tv_elements[op->results->type->element].bits;
  int fields = tv_elements[op->operands->type->element].bits / bits;
  for (int64_t element = 0; element < op->results->type->count; element++)
    op->results->bits[element] =
        op->operands->bits[element / fields] >> element % fields * bits & ((1U << bits) - 1);
}

static void take(const tv_evaluation *op, int64_t element, const tv_coordinates *source) {
  int64_t flat = tv_flatten(op->operands, source);
  TV_CHECK(op->arena, flat >= 0);
  op->results->bits[element] = op->operands->bits[flat];
}

void tv_evaluate_broadcast_in_dim(const tv_evaluation *op) {
  tv_integers axes = tv_node_integers(op->node, TV_ATTR_BROADCAST_DIMENSIONS);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element), source = {{0}};
    for (int axis = 0; axis < axes.count; axis++)
      source.at[axis] = op->operands->type->dims[axis] == 1 ? 0 : index.at[axes.items[axis]];
    take(op, element, &source);
  }
}

void tv_evaluate_transpose(const tv_evaluation *op) {
  tv_integers permutation = tv_node_integers(op->node, TV_ATTR_PERMUTATION);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element), source = {{0}};
    for (int axis = 0; axis < permutation.count; axis++)
      source.at[permutation.items[axis]] = index.at[axis];
    take(op, element, &source);
  }
}

void tv_evaluate_slice(const tv_evaluation *op) {
  tv_integers starts = tv_node_integers(op->node, TV_ATTR_START_INDICES);
  tv_integers strides = tv_node_integers(op->node, TV_ATTR_STRIDES);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    for (int axis = 0; axis < starts.count; axis++)
      index.at[axis] = starts.items[axis] + index.at[axis] * strides.items[axis];
    take(op, element, &index);
  }
}

void tv_evaluate_reverse(const tv_evaluation *op) {
  tv_integers axes = tv_node_integers(op->node, TV_ATTR_DIMENSIONS);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    for (int i = 0; i < axes.count; i++)
      index.at[axes.items[i]] = op->results->type->dims[axes.items[i]] - 1 - index.at[axes.items[i]];
    take(op, element, &index);
  }
}

void tv_evaluate_pad(const tv_evaluation *op) {
  tv_integers low = tv_node_integers(op->node, TV_ATTR_EDGE_PADDING_LOW);
  tv_integers interior = tv_node_integers(op->node, TV_ATTR_INTERIOR_PADDING);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    for (int axis = 0; axis < low.count; axis++)
      index.at[axis] = tv_undilate(index.at[axis] - low.items[axis], interior.items[axis] + 1);
    int64_t source = tv_flatten(op->operands, &index);
    op->results->bits[element] = source < 0 ? op->operands[1].bits[0] : op->operands[0].bits[source];
  }
}

static void place_at(const tv_array *whole, const tv_array *part, const tv_coordinates *start) {
  for (int64_t element = 0; element < part->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(part, element);
    for (int axis = 0; axis < part->type->rank; axis++)
      index.at[axis] += start->at[axis];
    whole->bits[tv_flatten(whole, &index)] = part->bits[element];
  }
}

void tv_evaluate_concatenate(const tv_evaluation *op) {
  int64_t axis = tv_node_integer(op->node, TV_ATTR_DIMENSION);
  tv_coordinates start = {{0}};
  for (int i = 0; i < op->node->operands.count; start.at[axis] += op->operands[i++].type->dims[axis])
    place_at(op->results, &op->operands[i], &start);
}

static int64_t index_at(const tv_array *indices, int64_t element) {
  int64_t index = tv_decode_integer(indices->type->element, indices->bits[element]);
  return index < 0 && !tv_is_signed(indices->type->element) ? INT64_MAX : index;
}

static int64_t clamp_start(int64_t start, int64_t window, int64_t length) {
  return tv_max(tv_min(start, length - window), 0);
}

static tv_coordinates clamped_start(const tv_array *starts, const tv_type *window, const tv_type *array) {
  tv_coordinates start = {{0}};
  for (int axis = 0; axis < array->rank; axis++)
    start.at[axis] = clamp_start(index_at(&starts[axis], 0), window->dims[axis], array->dims[axis]);
  return start;
}

void tv_evaluate_dynamic_slice(const tv_evaluation *op) {
  tv_coordinates start = clamped_start(op->operands + 1, op->results->type, op->operands->type);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    for (int axis = 0; axis < op->results->type->rank; axis++)
      index.at[axis] += start.at[axis];
    take(op, element, &index);
  }
}

void tv_evaluate_dynamic_update_slice(const tv_evaluation *op) {
  tv_coordinates start = clamped_start(op->operands + 2, op->operands[1].type, op->results->type);
  tv_copy_elements(op->results, op->operands);
  place_at(op->results, &op->operands[1], &start);
}

// The dimension numbers of a gather, or the corresponding ones of a scatter. `windows` is the gather's result
// or the scatter's updates.
typedef struct {
  const tv_array *array, *indices, *windows;
  tv_integers window_axes, collapsed_axes, start_map, array_batch_axes, index_batch_axes;
  int64_t vector_axis;
} window_numbers;

// For each axis of the array.
typedef struct {
  tv_coordinates start, size, offset;
} window_element;

static window_element locate(const window_numbers *numbers, int64_t element) {
  tv_coordinates index = tv_coordinates_of(numbers->windows, element), in_indices = {{0}};
  for (int axis = 0, next = 0; axis < numbers->windows->type->rank; axis++) {
    if (tv_integers_find(numbers->window_axes, axis) >= 0)
      continue;
    next += next == numbers->vector_axis;
    in_indices.at[next++] = index.at[axis];
  }
  window_element found = {0};
  for (int i = 0; i < numbers->start_map.count; i++) {
    if (numbers->vector_axis < numbers->indices->type->rank)
      in_indices.at[numbers->vector_axis] = i;
    found.start.at[numbers->start_map.items[i]] =
        index_at(numbers->indices, tv_flatten(numbers->indices, &in_indices));
  }
  for (int axis = 0, next = 0; axis < numbers->array->type->rank; axis++) {
    int batch = tv_integers_find(numbers->array_batch_axes, axis);
    found.size.at[axis] = 1;
    if (batch >= 0) {
      found.start.at[axis] = in_indices.at[numbers->index_batch_axes.items[batch]];
    } else if (tv_integers_find(numbers->collapsed_axes, axis) < 0) {
      found.size.at[axis] = numbers->windows->type->dims[numbers->window_axes.items[next]];
      found.offset.at[axis] = index.at[numbers->window_axes.items[next++]];
    }
  }
  return found;
}

// Starts are clamped. An empty array reads as zeros.
void tv_evaluate_gather(const tv_evaluation *op) {
  const tv_node *node = op->node;
  const window_numbers numbers = {&op->operands[0],
                                  &op->operands[1],
                                  op->results,
                                  tv_node_integers(node, TV_ATTR_OFFSET_DIMS),
                                  tv_node_integers(node, TV_ATTR_COLLAPSED_SLICE_DIMS),
                                  tv_node_integers(node, TV_ATTR_START_INDEX_MAP),
                                  tv_node_integers(node, TV_ATTR_OPERAND_BATCHING_DIMS),
                                  tv_node_integers(node, TV_ATTR_START_INDICES_BATCHING_DIMS),
                                  tv_node_integer(node, TV_ATTR_INDEX_VECTOR_DIM)};
  const tv_type *type = numbers.array->type;
  for (int64_t element = 0; type->count && element < op->results->type->count; element++) {
    window_element found = locate(&numbers, element);
    for (int axis = 0; axis < type->rank; axis++)
      found.offset.at[axis] += clamp_start(found.start.at[axis], found.size.at[axis], type->dims[axis]);
    take(op, element, &found.offset);
  }
}

// Updates apply in row-major order. As in XLA, a window that does not fit is dropped whole.
void tv_evaluate_scatter(const tv_evaluation *op) {
  const tv_node *node = op->node;
  int count = node->results.count;
  const window_numbers numbers = {op->results,
                                  &op->operands[count],
                                  &op->operands[count + 1],
                                  tv_node_integers(node, TV_ATTR_UPDATE_WINDOW_DIMS),
                                  tv_node_integers(node, TV_ATTR_INSERTED_WINDOW_DIMS),
                                  tv_node_integers(node, TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS),
                                  tv_node_integers(node, TV_ATTR_INPUT_BATCHING_DIMS),
                                  tv_node_integers(node, TV_ATTR_SCATTER_INDICES_BATCHING_DIMS),
                                  tv_node_integer(node, TV_ATTR_INDEX_VECTOR_DIM)};
  const tv_type *type = op->results->type;
  for (int i = 0; i < count; i++)
    for (int64_t element = 0; element < type->count; element++)
      op->results[i].bits[element] = tv_convert_bits(
          op->operands[i].type->element, op->results[i].type->element, op->operands[i].bits[element]);
  for (int64_t element = 0; element < numbers.windows->type->count; element++) {
    window_element found = locate(&numbers, element);
    bool fits = true;
    for (int axis = 0; fits && axis < type->rank; axis++) {
      fits = found.start.at[axis] >= 0 && found.start.at[axis] <= type->dims[axis] - found.size.at[axis];
      found.offset.at[axis] += fits ? found.start.at[axis] : 0;
    }
    if (fits)
      tv_combine_into_results(op, tv_flatten(op->results, &found.offset), numbers.windows, element, false);
  }
}
