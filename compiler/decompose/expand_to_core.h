// The rules of tv_expand_to_core that have files of their own. Each gets a node with a result that is not
// empty.
#ifndef TRIVET_COMPILER_DECOMPOSE_EXPAND_TO_CORE_H
#define TRIVET_COMPILER_DECOMPOSE_EXPAND_TO_CORE_H

#include "compiler/decompose/contraction.h"
#include "compiler/rewrite/rewrite.h"

typedef struct {
  const tv_target *target;
  const tv_block *loop_body; // the innermost that is being built, or NULL
  bool has_cached_inputs;
} tv_expansion;

static inline tv_expansion *tv_expansion_of(const tv_rewriter *rewriter) {
  return rewriter->state;
}

// Polyphase decomposition. Along an axis with `low` zeros of padding and a base dilation d, result d * q - p
// + low sees the elements q, q + 1, ... at its window's taps p, p + d, ..., and zeros at all others. So the
// results come in cells of d phases.
typedef struct {
  int64_t first, count; // the values of q
  int64_t surplus;      // how many of the first cell's results come before the first that is wanted
} tv_phase_cells;

tv_phase_cells tv_phase_cells_of(int64_t low, int64_t base_dilation, int64_t positions);

// The axis along which every window of a reduce_window reaches one end of the array, or -1. JAX writes cumsum
// and the other cumulative ops that way.
int tv_scan_axis_of(const tv_node *node);

// Whether an array has many long rows that consist of short runs. Vectors are then better along a whole row
// than along each run.
bool tv_suits_whole_rows(const tv_target *target, const tv_type *type, int64_t rows, int64_t row,
                         int64_t run);

tv_contraction tv_begin_contraction(const tv_rewriter *rewriter, tv_value *lhs, tv_value *rhs);

tv_rewrite_rule tv_expand_dot;
tv_rewrite_rule tv_expand_convolution;
// Folds a transpose or a slice into a dot_general that has no other user.
tv_rewrite_rule tv_fold_into_dot;

tv_rewrite_rule tv_expand_reduce;
tv_rewrite_rule tv_expand_reduce_window;
tv_rewrite_rule tv_expand_select_and_scatter;

tv_rewrite_rule tv_expand_sort;

#endif
