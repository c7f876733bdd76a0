// Checks, compares and names shapes.
#include "device/shape.h"

#include "base/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

tv_status *tv_shape_make(tv_element element, size_t rank, const int64_t *dims, tv_shape *out_shape) {
  if (rank > TV_MAX_INPUT_RANK)
    return tv_error(TV_INVALID_ARGUMENT, "an array has at most %d axes, not %zu", TV_MAX_INPUT_RANK, rank);
  if (rank > 0 && !dims)
    return tv_error(TV_INVALID_ARGUMENT, "an array of %zu axes needs their sizes, but dims is NULL", rank);

  tv_shape shape = {element, (int)rank, dims, tv_elements[element].bytes, NULL};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (dims[axis] < 0)
      return tv_error(TV_INVALID_ARGUMENT, "%s has a negative size", tv_name_shape(&shape).text);
    if (dims[axis] == 0)
      shape.bytes = 0;
  }
  for (int axis = 0; axis < shape.rank; axis++)
    if (__builtin_mul_overflow(shape.bytes, dims[axis], &shape.bytes))
      return tv_error(TV_INVALID_ARGUMENT, "%s has 2^63 bytes or more", tv_name_shape(&shape).text);
  if (tv_is_packed(element))
    shape.bytes = tv_buffer_bytes(element, shape.bytes);
  *out_shape = shape;
  return NULL;
}

int64_t tv_host_bytes(const tv_shape *shape) {
  int64_t bytes = shape->bytes ? tv_elements[shape->element].bytes : 0;
  for (int axis = 0; axis < shape->rank; axis++)
    bytes *= shape->dims[axis];
  return bytes;
}

tv_shape tv_token_shape(void) {
  static const int64_t empty[] = {0};
  return (tv_shape){TV_BOOL, 1, empty, 0, NULL};
}

tv_shape tv_planned_shape(const tv_plan_array *array) {
  return array->element == TV_TOKEN
             ? tv_token_shape()
             : (tv_shape){array->element, array->rank, array->dims, array->bytes, array->minor_to_major};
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
  for (int i = 0; i < shape->rank; i++) {
    int64_t axis = shape->minor_to_major ? shape->minor_to_major[i] : shape->rank - 1 - i;
    out_strides[axis] = stride;
    stride *= shape->dims[axis];
  }
}

bool tv_strides_match(const tv_shape *shape, const int64_t *strides) {
  if (!strides)
    return true;
  int64_t own[TV_MAX_INPUT_RANK];
  tv_shape_strides(shape, own);
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] != 1 && strides[i] != own[i])
      return false;
  return true;
}

bool tv_shapes_identical(const tv_shape *a, const tv_shape *b) {
  if (!tv_shapes_equal(a, b))
    return false;
  if (a->minor_to_major == b->minor_to_major || a->bytes == 0)
    return true;
  int64_t strides[TV_MAX_INPUT_RANK] = {0};
  tv_shape_strides(a, strides);
  return tv_strides_match(b, strides);
}

static void append_list(tv_shape_name *name, const char *brackets, const int64_t *items, int count) {
  enum { ROOM_FOR_THE_REST = 40 };
  size_t size = sizeof name->text, length = strlen(name->text);
  name->text[length++] = brackets[0];
  int i = 0;
  for (; i < count && length + ROOM_FOR_THE_REST < size; i++)
    length += (size_t)snprintf(name->text + length, size - length, "%s%" PRId64, i ? "," : "", items[i]);
  snprintf(name->text + length, size - length, "%s%c", i < count ? ",..." : "", brackets[1]);
}

tv_shape_name tv_name_shape(const tv_shape *shape) {
  tv_shape_name name;
  snprintf(name.text, sizeof name.text, "%s", tv_elements[shape->element].name);
  append_list(&name, "[]", shape->dims, shape->rank);
  if (shape->minor_to_major)
    append_list(&name, "{}", shape->minor_to_major, shape->rank);
  return name;
}
