// Builds reductions that can be split whatever their body, and still apply their initial values once. Both
// functions use the body of the old `node`, of which `body` is a new copy.
#ifndef TRIVET_COMPILER_REWRITE_GENERAL_REDUCE_H
#define TRIVET_COMPILER_REWRITE_GENERAL_REDUCE_H

#include "compiler/rewrite/rewrite.h"

const tv_node *tv_g_flagged_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                                   const tv_dims *axes, tv_block *body);
// Flagged if it is long and has no known identity.
const tv_node *tv_g_splittable_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value *const *operands,
                                      const tv_dims *axes, tv_block *body);

#endif
