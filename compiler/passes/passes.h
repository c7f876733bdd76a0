// The passes, in the order in which compile.c runs them. Each takes a verified module, runs under its
// arena's tv_arena_run, and escapes with a status for what it cannot do. One that finds nothing to do may
// give NULL.
#ifndef TRIVET_COMPILER_PASSES_PASSES_H
#define TRIVET_COMPILER_PASSES_PASSES_H

#include "base/target.h"
#include "compiler/ir/graph.h"

typedef tv_module *tv_pass(const tv_module *module, const tv_target *target);

// Leaves one function, with no calls, composites, sharding marks or host transfers.
tv_pass tv_inline_calls;
// Leaves no tuple. The entry function takes and gives their leaves.
tv_pass tv_flatten_tuples;
// Leaves only static shapes, and no op that takes a shape as an operand.
tv_pass tv_make_shapes_static;
// The entry function takes and gives row-major arrays with the bytes of the layouts that it asked for.
tv_pass tv_apply_layouts;
// Leaves no CHLO op but erf, and no random op, batch normalisation, dot that rounds its operands, or
// bitcast between real types of different widths.
tv_pass tv_expand_numerics;
// Leaves no cholesky, triangular_solve or custom call for a factorisation.
tv_pass tv_expand_linear_algebra;
// Leaves no custom call in the form of XLA's FFI.
tv_pass tv_expand_foreign_calls;
// Leaves no complex type and no fft. The entry function takes and gives the same bytes as before.
tv_pass tv_split_complex;
// Joins the products of all of a loop's turns into one outside it, where no later turn waits for them.
tv_pass tv_move_products_out_of_loops;
// Leaves no reduction, window or scatter that accumulates in a float narrower than f32.
tv_pass tv_widen_accumulators;
// Leaves only core ops: elementwise ones, constant, iota, view, reshape, pad, concatenate, gather,
// dynamic_slice, dynamic_update_slice, scatter, reduce, scan, product, sort, while, case and host_call.
tv_pass tv_expand_to_core;
// Lets threads share long scatters whose updates may meet, with the same bits on every run.
tv_pass tv_make_scatters_parallel;
// Leaves no scan with too few lines for the threads, as judged from shapes and the kind of device.
tv_pass tv_split_long_scans;
// Algebra, shared subexpressions, and invariants moved out of loops. No op is left with an empty result.
tv_pass tv_simplify;
// Leaves no update that rewrites most of an array, at a constant place, from that array's own elements.
tv_pass tv_join_large_updates;
// Leaves a partial sort where only the start of each sorted row is read.
tv_pass tv_shorten_sorts;
// Transposes arrays of points that a sum over their few coordinates reads many times.
tv_pass tv_turn_points;
// Settles how results round: which sums are split, and where a product and a sum become one fma.
tv_pass tv_settle_arithmetic;
// Where the target asks for it, leaves no bit of a float to the code generator's choice.
tv_pass tv_canonicalize_floats;

// Removes, in place, the nodes, loop state and branch results that nothing needs.
void tv_prune(tv_module *module);

#endif
