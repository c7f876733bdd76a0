// Axes of a device mesh, and their algebra.
//
// An axis is a digit of a device's position: its coordinate is position / stride % size. So sub-axes, and
// meshes of different shapes over the same devices, need no names. Two axes are disjoint if the digits of one
// are all above those of the other. A list holds disjoint axes, the major one first, with adjacent ones
// merged.
#ifndef TRIVET_COMPILER_SPMD_AXES_H
#define TRIVET_COMPILER_SPMD_AXES_H

#include "program/plan/grid.h"

enum { TV_MAX_AXES = 20 };
_Static_assert(1 << TV_MAX_AXES >= TV_MAX_GRID_SIZE, "each axis has a size of 2 or more");

typedef struct {
  int stride, size;
} tv_axis;

typedef struct {
  int count;
  tv_axis items[TV_MAX_AXES];
} tv_axes;

#define TV_NO_AXES (&(tv_axes){0})

static inline int tv_axis_top(tv_axis axis) {
  return axis.stride * axis.size;
}

tv_axes tv_one_axis(int stride, int size);
int tv_axes_size(const tv_axes *axes);
bool tv_axes_equal(const tv_axes *a, const tv_axes *b);
// `minor` must be disjoint from `axes`.
void tv_axes_append(tv_axes *axes, const tv_axes *minor);
tv_axes tv_axes_joined(const tv_axes *major, const tv_axes *minor);
// By falling stride, which makes equal sets equal lists.
tv_axes tv_axes_sorted(const tv_axes *axes);

// These give the longest prefix of a list whose size divides `number`; that is a prefix of `other` too; that
// is disjoint from `other`; or that is contained in `other`.
tv_axes tv_axes_prefix_dividing(const tv_axes *axes, int64_t number);
tv_axes tv_axes_common_prefix(const tv_axes *axes, const tv_axes *other);
tv_axes tv_axes_prefix_disjoint(const tv_axes *axes, const tv_axes *other);
tv_axes tv_axes_prefix_within(const tv_axes *axes, const tv_axes *other);

bool tv_axes_start_with(const tv_axes *axes, const tv_axes *prefix);
bool tv_axes_are_disjoint(const tv_axes *a, const tv_axes *b);
// What follows a prefix of the list.
tv_axes tv_axes_after(const tv_axes *axes, const tv_axes *prefix);
// False if the list has no prefix of that size.
bool tv_axes_split(const tv_axes *axes, int64_t major_size, tv_axes *out_major, tv_axes *out_minor);
// All the sub-axes that are disjoint from `other`.
tv_axes tv_axes_without(const tv_axes *axes, const tv_axes *other);

// The list's coordinates, read as one number.
int tv_axes_coordinate(const tv_axes *axes, int position);
// The inverse: the position of each such number, with zero along all other axes.
void tv_axes_list_positions(const tv_axes *axes, int *out_positions);
// Finds the list that has these positions, a permutation of all. False if there is none.
bool tv_axes_from_positions(const int *positions, int count, tv_axes *out_axes);

#endif
