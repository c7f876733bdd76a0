// Axes of a mesh of devices, and their algebra.
//
// An axis is a digit of a device's position: its coordinate is position / stride % size. So parts of axes,
// and meshes of different shapes over the same devices, need no names. Two axes are apart if one lies wholly
// above the other. A list holds axes that are apart, the major one first, with neighbours joined.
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
// `minor` must be apart from `axes`.
void tv_axes_append(tv_axes *axes, const tv_axes *minor);
tv_axes tv_axes_joined(const tv_axes *major, const tv_axes *minor);
// By falling stride, which makes equal sets equal lists.
tv_axes tv_axes_sorted(const tv_axes *axes);

// These give the longest start of a list that has a size dividing `number`; that starts `other` too; that is
// apart from `other`; or that lies within `other`.
tv_axes tv_axes_start_dividing(const tv_axes *axes, int64_t number);
tv_axes tv_axes_common_start(const tv_axes *axes, const tv_axes *other);
tv_axes tv_axes_start_apart(const tv_axes *axes, const tv_axes *other);
tv_axes tv_axes_start_within(const tv_axes *axes, const tv_axes *other);

bool tv_axes_start_with(const tv_axes *axes, const tv_axes *start);
bool tv_axes_are_apart(const tv_axes *a, const tv_axes *b);
// What follows one of the list's starts.
tv_axes tv_axes_after(const tv_axes *axes, const tv_axes *start);
// False if the list has no start of that size.
bool tv_axes_split(const tv_axes *axes, int64_t major_size, tv_axes *out_major, tv_axes *out_minor);
// All the parts that are apart from `other`.
tv_axes tv_axes_without(const tv_axes *axes, const tv_axes *other);

// The list's coordinates, read as one number.
int tv_axes_coordinate(const tv_axes *axes, int position);
// The reverse, for each such number in turn, with zero along all other axes.
void tv_axes_list_positions(const tv_axes *axes, int *out_positions);
// Finds the list that has these positions, a permutation of all. False if there is none.
bool tv_axes_from_positions(const int *positions, int count, tv_axes *out_axes);

#endif
