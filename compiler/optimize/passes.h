// Passes that make a graph faster to run, or fix how it rounds.
#ifndef TRIVET_COMPILER_OPTIMIZE_PASSES_H
#define TRIVET_COMPILER_OPTIMIZE_PASSES_H

#include "compiler/rewrite/pass.h"

// Replaces a matmul in a loop by one for all iterations outside it, if no later iteration depends on it.
tv_pass tv_batch_loop_matmuls;
// Chooses the order of each array's axes, for convolutions and for sums over the coordinates of points.
tv_pass tv_assign_layouts;
// Parallelize long scatters whose updates may conflict, with the same bits on every run: on a GPU, and on a
// CPU.
tv_pass tv_make_scatters_parallel;
tv_pass tv_block_scatters;
// Leaves no scan with too few independent lines for the threads, as judged from shapes and the kind of
// device.
tv_pass tv_split_long_scans;
// Algebraic simplification, CSE and LICM. No op is left with an empty result.
tv_pass tv_simplify;
// Moves invariant updates, sorts and inner loops out of loops, and invariant work out of their branches.
tv_pass tv_hoist_invariants;
// Runs a loop over a batch of independent problems one tile of the batch at a time.
tv_pass tv_tile_loops;
// Lets a matmul skip the zeros of a constant operand.
tv_pass tv_find_banded_matmuls;
// Computes before a loop, for all iterations, the scalars that do not depend on its state.
tv_pass tv_vectorize_loop_inputs;
// Leaves no update that rewrites most of an array, at a constant offset, from that array's own elements.
tv_pass tv_rewrite_stencil_updates;
// Leaves a partial sort where only the start of each sorted row is read.
tv_pass tv_make_sorts_partial;
// Leaves a fence in place of each optimization_barrier.
tv_pass tv_lower_barriers;
// Leaves no splat that several ops overwrite.
tv_pass tv_unshare_splats;
// Leaves no reduction with too few results for the threads.
tv_pass tv_split_reductions;
// Contracts a multiply and an add to an fma.
tv_pass tv_contract_fma;
// Where the target asks for it, leaves no bit of a float to the code generator's choice.
tv_pass tv_canonicalize_floats;
// Turns elementwise ops that change a few elements of an array into updates of it.
tv_pass tv_hoist_updates;
// Does the same for the selects that end a vmapped while's body, which tv_hoist_updates leaves for tiling.
tv_pass tv_mask_updates;
// Updates an array directly, where a row was taken from it, updated and written back.
tv_pass tv_lift_updates;
// Lets branches work in place. Passes before it do not know trivet.tied_case.
tv_pass tv_tie_branches;
// Moves the reads of an array before the op that overwrites it. Edits the module in place.
tv_pass tv_order_updates;
// Undoes an update where the array is needed as it was, in place of a copy.
tv_pass tv_undo_updates;

#endif
