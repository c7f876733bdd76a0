// The normalization passes, which reduce a program to one function on static, row-major arrays.
#ifndef TRIVET_COMPILER_NORMALIZE_PASSES_H
#define TRIVET_COMPILER_NORMALIZE_PASSES_H

#include "compiler/rewrite/pass.h"

// Leaves one function, with no calls, composites, sends or receives. Sharding annotations stay only if the
// program is to be partitioned.
tv_pass tv_inline_calls;
// Leaves no tuple. The entry function takes and gives their leaves.
tv_pass tv_flatten_tuples;
// Leaves only static shapes, and no op that takes a shape as an operand.
tv_pass tv_make_shapes_static;
// Leaves none of the LAPACK calls of JAX's cpu platform.
tv_pass tv_convert_lapack_calls;
// Leaves row-major parameters and results, with the same bytes as the layouts that the program asks for.
tv_pass tv_apply_layouts;
// Leaves parameters and results of whole bytes or words, in place of those that buffers hold packed.
tv_pass tv_pack_narrow_arrays;

#endif
