// Passes that bring a program to one function on static, row-major arrays.
#ifndef TRIVET_COMPILER_NORMALIZE_PASSES_H
#define TRIVET_COMPILER_NORMALIZE_PASSES_H

#include "compiler/rewrite/pass.h"

// Leaves one function, with no calls, composites, sharding marks or host transfers.
tv_pass tv_inline_calls;
// Leaves no tuple. The entry function takes and gives their leaves.
tv_pass tv_flatten_tuples;
// Leaves only static shapes, and no op that takes a shape as an operand.
tv_pass tv_make_shapes_static;
// The entry function takes and gives row-major arrays with the bytes of the layouts that it asked for.
tv_pass tv_apply_layouts;

#endif
