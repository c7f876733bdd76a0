// Axis orders, and how ops pass them on. An order lists a value's axes from major to minor, as the
// permutation of the transpose that stores it so. Axes of size 1 may stand anywhere.
#ifndef TRIVET_COMPILER_OPTIMIZE_LAYOUT_AXIS_ORDER_H
#define TRIVET_COMPILER_OPTIMIZE_LAYOUT_AXIS_ORDER_H

#include "compiler/rewrite/graph_builder.h"

tv_dims tv_row_major_order(int rank);
// Row-major but for this axis.
tv_dims tv_order_with_last(int rank, int64_t axis);
// Each axis's place in the order.
tv_dims tv_inverse_order(const tv_dims *order);
// items[order[0]], items[order[1]], ...
tv_dims tv_permuted(const int64_t *items, const tv_dims *order);

// Whether both put the elements in the same places.
bool tv_is_same_order(const tv_type *type, const tv_dims *a, const tv_dims *b);
bool tv_is_row_major(const tv_type *type, const tv_dims *order);
// Whether the elements along the axis are adjacent.
bool tv_is_minor_axis(const tv_type *type, const tv_dims *order, int64_t axis);

// Whether it only regroups axes: a reshape, or a broadcast that adds axes of size 1.
bool tv_only_reshapes(const tv_node *node);
// The order of the reshaped array that has its elements in the same places, if there is one.
bool tv_order_through_reshape(const tv_type *from, const tv_dims *order, const tv_type *to,
                              tv_dims *out_order);

// The order that a reduction of an array in this order gives its results.
tv_dims tv_order_through_reduction(const tv_node *node, const tv_dims *order);

// Whether the node's results and its arrays have corresponding axes, which may all be permuted together. Its
// arrays are the operands that are neither scalars nor indices.
bool tv_has_common_axes(const tv_node *node);
bool tv_is_array_operand(const tv_node *node, int operand);
// Whether such a node, or a reduction of operands in that order, still combines elements in the same
// sequence, or in one that does not matter.
bool tv_allows_order(const tv_node *node, const tv_dims *order);

#endif
