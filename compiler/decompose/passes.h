// Passes that decompose StableHLO into core ops.
#ifndef TRIVET_COMPILER_DECOMPOSE_PASSES_H
#define TRIVET_COMPILER_DECOMPOSE_PASSES_H

#include "compiler/rewrite/pass.h"

// Wraps the masks of ragged dots in trivet.ragged_mask, for the next pass.
tv_pass tv_mark_ragged_masks;
// Turns ragged dots, and dots with gathered matrices, into trivet.grouped_matmul and trivet.segment_matmul.
tv_pass tv_group_matmuls;
// Leaves no CHLO op but erf, and no random op, batch normalisation, dot that rounds its operands, or
// bitcast between real types of different widths.
tv_pass tv_expand_numerics;
// Leaves no cholesky, triangular_solve or custom call for a factorisation.
tv_pass tv_expand_linear_algebra;
// Leaves no custom call in the form of XLA's FFI.
tv_pass tv_expand_foreign_calls;
// Leaves no complex type and no fft. The entry function takes and gives the same bytes as before.
tv_pass tv_split_complex;
// Leaves no reduction, window or scatter that accumulates in a float narrower than f32.
tv_pass tv_widen_accumulators;
// The same before partitioning, so that the devices' partial results are f32 too. It leaves a scatter into a
// much larger array, whose f32 copy would cost more than the scatter.
tv_pass tv_widen_partial_results;
// Replaces a softmax between two dots, and its gradient, by trivet.attention.
tv_pass tv_fuse_attention;
// Leaves only the ops that ops.def marks CORE.
tv_pass tv_expand_to_core;

#endif
