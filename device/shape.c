// Checks, compares and names shapes.
#include "device/shape.h"

#include "compiler/ir/type.h"

#include <inttypes.h>
#include <stdio.h>

tv_status *tv_shape_make(tv_element element, size_t rank, const int64_t *dims, tv_shape *out_shape) {
  if (rank > TV_MAX_INPUT_RANK)
    return tv_error(TV_INVALID_ARGUMENT, "an array has at most %d axes, not %zu", TV_MAX_INPUT_RANK, rank);
  if (rank > 0 && !dims)
    return tv_error(TV_INVALID_ARGUMENT, "an array of %zu axes needs their sizes, but dims is NULL", rank);

  tv_shape shape = {element, (int)rank, dims, tv_elements[element].bytes};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (dims[axis] < 0)
      return tv_error(TV_INVALID_ARGUMENT, "%s has a negative size", tv_name_shape(&shape).text);
    if (dims[axis] == 0)
      shape.bytes = 0;
  }
  for (int axis = 0; axis < shape.rank; axis++)
    if (__builtin_mul_overflow(shape.bytes, dims[axis], &shape.bytes))
      return tv_error(TV_INVALID_ARGUMENT, "%s has 2^63 bytes or more", tv_name_shape(&shape).text);
  *out_shape = shape;
  return NULL;
}

tv_shape tv_token_shape(void) {
  static const int64_t empty[] = {0};
  return (tv_shape){TV_BOOL, 1, empty, 0};
}

tv_shape tv_planned_shape(const tv_plan_array *array) {
  return array->element == TV_TOKEN ? tv_token_shape()
                                    : (tv_shape){array->element, array->rank, array->dims, array->bytes};
}

bool tv_shapes_equal(const tv_shape *a, const tv_shape *b) {
  if (a->element != b->element || a->rank != b->rank)
    return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->dims[axis] != b->dims[axis])
      return false;
  return true;
}

void tv_shape_strides(const tv_shape *shape, int64_t *out_strides) {
  int64_t stride = tv_elements[shape->element].bytes;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    out_strides[axis] = stride;
    stride *= shape->dims[axis];
  }
}

tv_shape_name tv_name_shape(const tv_shape *shape) {
  enum { ROOM_FOR_ONE_MORE = 32 };
  tv_shape_name name;
  size_t size = sizeof name.text;
  size_t length = (size_t)snprintf(name.text, size, "%s[", tv_elements[shape->element].name);
  int axis = 0;
  for (; axis < shape->rank && length + ROOM_FOR_ONE_MORE < size; axis++)
    length +=
        (size_t)snprintf(name.text + length, size - length, "%s%" PRId64, axis ? "," : "", shape->dims[axis]);
  snprintf(name.text + length, size - length, "%s]", axis < shape->rank ? ",..." : "");
  return name;
}
