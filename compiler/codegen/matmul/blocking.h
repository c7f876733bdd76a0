// How a matrix product is cut up for registers, caches and threads. A result's bits depend on the chains
// and on the depth of a pass, and so never on the number of threads.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_BLOCKING_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_BLOCKING_H

#include "compiler/codegen/matmul/micro_kernel.h"

// How one operand lies in memory along one of its axes. Views may break an axis into runs, as a
// convolution's windows do.
typedef struct {
  int64_t run;        // within a run, addresses need no division
  bool is_contiguous; // within a run; or nearly so, as the parts of complex numbers are
} tv_axis_layout;

typedef struct {
  tv_axis_layout free, summed;
  bool is_plain;  // reading an element is a load and nothing else
  bool is_packed; // copied to scratch in the order in which tiles read it
} tv_operand_layout;

// Finds all but `is_packed`.
void tv_examine_operands(const tv_emitter *emitter, const tv_node *matmul, tv_operand_layout *lhs,
                         tv_operand_layout *rhs);

typedef struct {
  int64_t batch, m, k, n;
  tv_element element;
  int chains; // if there are several, the lanes hold them, and a tile has a vector for each of its results
  tv_operand_layout lhs, rhs;
  int register_lanes;
  tv_tile_shape tile;
  int64_t row_tiles, column_tiles;
  int64_t task_row_tiles, task_column_tiles;
  int64_t packed_row_tiles; // of the lhs, at a time
  int64_t depth;            // how much of k one pass covers
  int levels;               // of the cascade that adds the passes' sums; 0 for a single pass
  int64_t run;              // passes cover whole runs of this length, if it is less than k
  int finishing_lanes;      // of the work that follows the product; a task's columns are a multiple
  bool streams_rhs;         // short passes read it once, straight from memory
  double cycles;            // on one core
} tv_tiling;

tv_tiling tv_choose_tiling(const tv_emitter *emitter, const tv_node *matmul);

#endif
