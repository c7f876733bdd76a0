// Maps the windows of a gather or a scatter to the axes of its array, in the same terms for both ops.
#ifndef TRIVET_COMPILER_REWRITE_WINDOW_MAPPING_H
#define TRIVET_COMPILER_REWRITE_WINDOW_MAPPING_H

#include "compiler/rewrite/graph_builder.h"

// What gather and scatter have in common: `windows` is gather's result or scatter's updates.
typedef struct {
  const tv_type *array, *windows;
  const tv_value *starts;
  int64_t start_vector_axis;
  tv_integers window_axes;                  // of `windows`
  tv_integers collapsed_axes, indexed_axes; // of `array`
  tv_integers array_batch_axes, start_batch_axes;
} tv_window_mapping;

tv_window_mapping tv_window_mapping_of(const tv_node *node); // a gather or a scatter
// The array's axis that a window axis runs along.
int tv_array_axis_of(const tv_window_mapping *mapping, int window_number);
// Whether two elements of `windows` that differ along this axis can map to the same element of the array.
bool tv_windows_may_overlap(const tv_window_mapping *mapping, int axis);

// Whether the node is a dynamic slice, an update or a scatter of one window, at a constant in-bounds
// position. `operands` replace the node's.
bool tv_find_fixed_window(const tv_node *node, tv_value *const *operands, tv_dims *out_start);

#endif
