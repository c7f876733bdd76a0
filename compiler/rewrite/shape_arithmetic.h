// Constant folding and upper bounds for the small integer arrays that hold shapes:
//
//   multiply(constant [2, 3], constant [4, 4])   =>   constant [8, 12]
#ifndef TRIVET_COMPILER_REWRITE_SHAPE_ARITHMETIC_H
#define TRIVET_COMPILER_REWRITE_SHAPE_ARITHMETIC_H

#include "compiler/rewrite/graph_builder.h"

// The constant that a node's only result equals, or NULL. Operands count as known only if they are constants.
tv_value *tv_fold_shape_arithmetic(tv_graph_builder *graph, const tv_node *node);

// These look at one element of an array, by its row-major index, through the ops that only move it.
bool tv_known_item(tv_value *list, int64_t index, int64_t *out_item);
// Whether it is the same element of `base` plus a constant.
bool tv_known_excess(tv_value *list, tv_value *base, int64_t index, int64_t *out_excess);
// An upper bound, or TV_DYNAMIC.
int64_t tv_item_bound(tv_value *list, int64_t index);
// The element as an i64 scalar.
tv_value *tv_g_item(tv_graph_builder *graph, tv_value *list, int64_t index);

#endif
