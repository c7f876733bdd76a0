// Dots that are elementwise work.
#ifndef TRIVET_COMPILER_DECOMPOSE_DOT_H
#define TRIVET_COMPILER_DECOMPOSE_DOT_H

#include "compiler/rewrite/graph_builder.h"

// Whether it is a dot_general with only a few terms in each sum, and few uses of its larger operand.
bool tv_is_short_dot(const tv_node *node);
// Such a dot of these real operands, with its sum unrolled. `transpose` is an op on its result, or NULL.
tv_value *tv_g_unrolled_dot(tv_graph_builder *graph, const tv_node *dot, const tv_node *transpose,
                            tv_value *lhs, tv_value *rhs);

#endif
