// Follows axes back through the ops that change no element's value, so that a pattern matches
// however its parts are broadcast or transposed.
#ifndef TRIVET_COMPILER_DECOMPOSE_GROUPED_AXIS_MAP_H
#define TRIVET_COMPILER_DECOMPOSE_GROUPED_AXIS_MAP_H

#include "compiler/rewrite/graph_builder.h"

// Sets of axes are the bits of a word.
enum { TV_MAX_MAPPED_AXES = 64 };

// A value, as seen from some outer axes. Outer axis i runs along the value's axis axes[i], or along none if
// that is -1.
typedef struct {
  const tv_value *value;
  tv_dims axes;
} tv_axis_map;

// The outer axes are the value's own.
tv_axis_map tv_own_axes(const tv_value *value);
// The same elements, from the source of any broadcasts, transposes, exact conversions, and reshapes that only
// add or drop axes of size 1.
tv_axis_map tv_follow_axes(tv_axis_map map);
// Likewise for an operand of the op that defines the value. It has the value's rank, or is a scalar.
tv_axis_map tv_follow_operand(const tv_axis_map *map, int operand);

// The outer axis that runs along one of the value's, or -1.
int tv_outer_axis(const tv_axis_map *map, int64_t axis);
// In the value's row-major order; 0 where an outer axis reaches only one element.
int64_t tv_mapped_stride(const tv_axis_map *map, int outer_axis);
bool tv_maps_are_equal(const tv_axis_map *a, const tv_axis_map *b);
// The outer axes along which the elements may differ.
uint64_t tv_varying_axes(const tv_axis_map *map);

#endif
