// Rewrite rules for host transfers and JAX's ApproxTopK. The inliner applies them, as the last pass that sees
// the program's other functions.
//
//   token2 = send(x, token)    =>   trivet.send_to_host(x); token2 = token
//   ApproxTopK(x, init): [k]   =>   slice(sort(x), [0:k])
#ifndef TRIVET_COMPILER_NORMALIZE_HOST_OPS_H
#define TRIVET_COMPILER_NORMALIZE_HOST_OPS_H

#include "compiler/rewrite/rewrite.h"

// Leaves a transfer between devices as it is.
tv_rewrite_rule tv_expand_host_transfer;
// The result is exact.
tv_rewrite_rule tv_expand_approx_top_k;
// -1 if the node does not say.
int64_t tv_approx_top_k_axis(const tv_node *node);

#endif
