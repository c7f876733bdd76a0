// Ops by which JAX offers its own features. The inliner applies these rules, as it alone still sees the
// program's other functions.
#ifndef TRIVET_COMPILER_NORMALIZE_HOST_OPS_H
#define TRIVET_COMPILER_NORMALIZE_HOST_OPS_H

#include "compiler/rewrite/rewrite.h"

// A send to the host or a receive from it becomes a host_call.
tv_rewrite_rule tv_expand_host_transfer;
// The custom call ApproxTopK becomes a sort and a slice, so its answer is exact.
tv_rewrite_rule tv_expand_approx_top_k;
// -1 if the node does not say.
int64_t tv_approx_top_k_axis(const tv_node *node);

#endif
