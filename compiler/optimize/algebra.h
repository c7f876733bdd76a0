// Identities that replace a core op with something simpler. None is less accurate.
#ifndef TRIVET_COMPILER_OPTIMIZE_ALGEBRA_H
#define TRIVET_COMPILER_OPTIMIZE_ALGEBRA_H

#include "compiler/rewrite/graph_builder.h"

// What the first result of `node` equals, given these operands, or NULL. New nodes go to `graph`.
tv_value *tv_apply_algebra(tv_graph_builder *graph, const tv_node *node, tv_value *const *operands);

#endif
