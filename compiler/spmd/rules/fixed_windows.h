// Rewrites windows at constant positions as slices and pads, which can stay sharded. A window at a dynamic
// position has to be replicated. For x: [8] and u: [6]:
//
//   dynamic_slice(x, 1): [6]        =>   slice(x, [1:7])
//   dynamic_update_slice(x, u, 1)   =>   select(1 <= iota < 7, pad(u, 1, 1), x)
#ifndef TRIVET_COMPILER_SPMD_RULES_FIXED_WINDOWS_H
#define TRIVET_COMPILER_SPMD_RULES_FIXED_WINDOWS_H

#include "compiler/rewrite/rewrite.h"

// Also merges a slice with the pad before it, and folds the constant scalars that give positions.
tv_rewrite_rule tv_expose_fixed_window;

#endif
