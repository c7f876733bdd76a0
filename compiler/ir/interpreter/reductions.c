// Reductions, scans and sorts. Each reduction is a fold from its initial values, in row-major order.
#include "compiler/ir/interpreter/evaluate.h"

static void fill_with_initial_values(const tv_evaluation *op) {
  int count = op->node->results.count;
  for (int i = 0; i < count; i++) {
    const tv_array *initial = &op->operands[count + i], *result = &op->results[i];
    for (int64_t element = 0; element < result->type->count; element++)
      result->bits[element] =
          tv_convert_bits(initial->type->element, result->type->element, initial->bits[0]);
  }
}

void tv_evaluate_reduce(const tv_evaluation *op) {
  tv_integers axes = tv_node_integers(op->node, TV_ATTR_DIMENSIONS);
  fill_with_initial_values(op);
  for (int64_t element = 0; element < op->operands->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->operands, element), kept = {{0}};
    for (int axis = 0, next = 0; axis < op->operands->type->rank; axis++)
      if (tv_integers_find(axes, axis) < 0)
        kept.at[next++] = index.at[axis];
    tv_combine_into_results(op, tv_flatten(op->results, &kept), op->operands, element, false);
  }
}

// Padding and holes hold the initial values.
void tv_evaluate_reduce_window(const tv_evaluation *op) {
  tv_integers window = tv_node_integers(op->node, TV_ATTR_WINDOW_DIMENSIONS);
  const int64_t *strides = tv_node_integers(op->node, TV_ATTR_WINDOW_STRIDES).items;
  const int64_t *padding = tv_node_integers(op->node, TV_ATTR_PADDING).items;
  const int64_t *base_dilations = tv_node_integers(op->node, TV_ATTR_BASE_DILATIONS).items;
  const int64_t *window_dilations = tv_node_integers(op->node, TV_ATTR_WINDOW_DILATIONS).items;
  int64_t tap_count = 1;
  for (int axis = 0; axis < window.count; axis++)
    tap_count *= window.items[axis];
  fill_with_initial_values(op);
  for (int64_t element = 0; element < op->results->type->count; element++) {
    tv_coordinates index = tv_coordinates_of(op->results, element);
    for (int64_t tap = 0; tap < tap_count; tap++) {
      tv_coordinates at = tv_unflatten(window.count, window.items, tap);
      for (int64_t axis = 0; axis < window.count; axis++)
        at.at[axis] = tv_undilate(index.at[axis] * strides[axis] + at.at[axis] * window_dilations[axis] -
                                      padding[2 * axis],
                                  base_dilations[axis]);
      int64_t source = tv_flatten(op->operands, &at);
      tv_combine_into_results(op, element, op->operands + (source < 0 ? op->node->results.count : 0),
                              tv_max(source, 0), false);
    }
  }
}

// In both directions, the region's first parameters stand for the elements with the lower indices.
void tv_evaluate_scan(const tv_evaluation *op) {
  const tv_type *type = op->results->type;
  tv_around_axis shape = tv_split_around(type, tv_node_integer(op->node, TV_ATTR_DIMENSION));
  bool is_reverse = tv_node_integer(op->node, TV_ATTR_IS_REVERSE);
  fill_with_initial_values(op);
  for (int64_t done = 0; done < type->count; done++) {
    int64_t element = is_reverse ? type->count - 1 - done : done;
    bool starts_line = done / shape.after % shape.length == 0;
    for (int i = 0; !starts_line && i < op->node->results.count; i++)
      op->results[i].bits[element] = op->results[i].bits[element + (is_reverse ? shape.after : -shape.after)];
    tv_combine_into_results(op, element, op->operands, element, is_reverse);
  }
}

static bool precedes(const tv_evaluation *op, int64_t a, int64_t b) {
  for (int i = 0; i < op->node->operands.count; i++) {
    tv_set_scalar_parameter(op, 2 * i, &op->operands[i], a);
    tv_set_scalar_parameter(op, 2 * i + 1, &op->operands[i], b);
  }
  tv_run_scalar_region(op);
  return tv_scalar_result(op, 0);
}

static void merge_sort(const tv_evaluation *op, int64_t *elements, int64_t *spare, int64_t count) {
  if (count < 2)
    return;
  int64_t half = count / 2;
  merge_sort(op, elements, spare, half);
  merge_sort(op, elements + half, spare, count - half);
  for (int64_t i = 0, left = 0, right = half; i < count; i++) {
    bool takes_right = left == half || (right < count && precedes(op, elements[right], elements[left]));
    spare[i] = elements[takes_right ? right++ : left++];
  }
  memcpy(elements, spare, (size_t)count * sizeof *elements);
}

// Always stable. The results of a partial sort are shorter than its operands.
void tv_evaluate_sort(const tv_evaluation *op) {
  int64_t axis = tv_node_integer(op->node, TV_ATTR_DIMENSION);
  tv_around_axis shape = tv_split_around(op->operands->type, axis);
  int64_t kept = tv_split_around(op->results->type, axis).length;
  int64_t *order = TV_NEW_ARRAY(op->arena, int64_t, 2 * shape.length);
  for (int64_t line = 0; line < shape.before * shape.after; line++) {
    int64_t outer = line / shape.after, inner = line % shape.after;
    for (int64_t k = 0; k < shape.length; k++)
      order[k] = (outer * shape.length + k) * shape.after + inner;
    merge_sort(op, order, order + shape.length, shape.length);
    for (int i = 0; i < op->node->results.count; i++)
      for (int64_t k = 0; k < kept; k++)
        op->results[i].bits[(outer * kept + k) * shape.after + inner] = op->operands[i].bits[order[k]];
  }
}
