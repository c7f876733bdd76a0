// Finds arrays over pairs of points, [..., points, coordinates], as in all-pairs distances. They are summed
// over their few coordinates, but should be vectorized along the points, which are then transposed once and
// read many times (array of structures to structure of arrays).
#ifndef TRIVET_COMPILER_OPTIMIZE_LAYOUT_POINT_PAIRS_H
#define TRIVET_COMPILER_OPTIMIZE_LAYOUT_POINT_PAIRS_H

#include "compiler/ir/graph.h"

// What an elementwise function of broadcasts does along its last axis but one. An op has the greatest of its
// operands'.
typedef enum {
  TV_POINTS_UNIFORM,  // it is constant or contiguous along that axis
  TV_POINTS_REPEATED, // it reads points so often that they repay a transpose
  TV_POINTS_NONE,     // it reads them too rarely, or is no such function
} tv_point_access;

// Of the node's result, given those of its operands by their ids.
tv_point_access tv_point_access_of(const tv_node *node, const tv_point_access *known);

// Whether the node is a reduction, or a dot with no free axes, that sums along the last axis of this operand.
bool tv_sums_coordinates(const tv_node *node, int operand);

#endif
