// How a matrix product is cut up for registers, caches and threads. None of it changes a result's bits:
// every element is one chain of fused multiply-adds, in the order of k.
#ifndef TRIVET_COMPILER_KERNEL_TILING_H
#define TRIVET_COMPILER_KERNEL_TILING_H

#include "compiler/kernel/emitter.h"

// How one operand lies in memory along one of its axes. Views may break an axis into runs, as a
// convolution's windows do.
typedef struct {
  int64_t run;        // within a run, addresses need no division
  bool is_contiguous; // within a run
} tv_axis_layout;

typedef struct {
  tv_axis_layout free, summed;
  bool is_plain;  // reading it is one load
  bool is_packed; // copied to scratch in the order in which tiles read it
} tv_operand_layout;

// Finds all but `is_packed`.
void tv_examine_operands(const tv_emitter *emitter, const tv_node *product, tv_operand_layout *lhs,
                         tv_operand_layout *rhs);

typedef struct {
  int64_t batch, m, k, n;
  tv_element element;
  tv_operand_layout lhs, rhs;
  int register_lanes;
  int tile_rows, tile_columns; // of the block of results that is held in registers
  int64_t row_tiles, column_tiles;
  int64_t task_row_tiles, task_column_tiles;
  int64_t packed_row_tiles; // of the lhs, at a time
  int64_t depth;            // how much of k one pass covers
  int64_t run;              // passes cover whole runs of this length, if it is less than k
} tv_tiling;

tv_tiling tv_choose_tiling(const tv_emitter *emitter, const tv_node *product);

#endif
