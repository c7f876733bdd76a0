// The type of an array as the host sees it: dense, with its axes in any order.
#ifndef TRIVET_DEVICE_SHAPE_H
#define TRIVET_DEVICE_SHAPE_H

#include "program/plan/plan.h"

typedef struct {
  tv_element element;
  int rank;
  const int64_t *dims;
  int64_t bytes;                 // in a buffer, where elements may be packed
  const int64_t *minor_to_major; // NULL for row-major
} tv_shape;

typedef struct {
  char text[128];
} tv_shape_name;

// Checks what a host gave. The result points to `dims`.
TV_MUST_USE tv_status *tv_shape_make(tv_element element, size_t rank, const int64_t *dims,
                                     tv_shape *out_shape);
// The size of a host's dense copy, in which no elements share a byte.
int64_t tv_host_bytes(const tv_shape *shape);
// A token travels as an empty array of bools.
tv_shape tv_token_shape(void);
// The result points into the plan.
tv_shape tv_planned_shape(const tv_plan_array *array);

// Whatever their layouts.
bool tv_shapes_equal(const tv_shape *a, const tv_shape *b);
// Whether they also put each element in the same place.
bool tv_shapes_identical(const tv_shape *a, const tv_shape *b);
// In bytes of a host's copy, for each axis. The shape must not be empty.
void tv_shape_strides(const tv_shape *shape, int64_t *out_strides);
// Whether these strides are the shape's own. NULL stands for those. The shape must not be empty.
bool tv_strides_match(const tv_shape *shape, const int64_t *strides);
// As in "f32[2,3]", or "f32[2,3]{0,1}" if it is not row-major; cut short if it is very long.
tv_shape_name tv_name_shape(const tv_shape *shape);

#endif
