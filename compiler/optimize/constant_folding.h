// Constant folding, for simplify.c.
#ifndef TRIVET_COMPILER_OPTIMIZE_CONSTANT_FOLDING_H
#define TRIVET_COMPILER_OPTIMIZE_CONSTANT_FOLDING_H

#include "compiler/rewrite/graph_builder.h"

// Both give a constant for the node's only result, on these operands, or NULL.

// An elementwise op on splats of any size.
tv_value *tv_fold_splats(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands);
// An op on small arrays.
tv_value *tv_fold_arrays(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands);

#endif
