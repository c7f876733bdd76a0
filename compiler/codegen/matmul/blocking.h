// Chooses a CPU matmul's blocking for registers, caches and threads: the micro-kernel (MR, NR), the K block
// (KC), the tiles of each task, and which operands to pack. A result's bits depend on the K lanes and on KC,
// and so never on the number of threads.
#ifndef TRIVET_COMPILER_CODEGEN_MATMUL_BLOCKING_H
#define TRIVET_COMPILER_CODEGEN_MATMUL_BLOCKING_H

#include "compiler/codegen/matmul/micro_kernel.h"

// How one operand lies in memory along one of its axes. Views may break an axis into runs, as a
// convolution's windows do.
typedef struct {
  int64_t run;        // within a run, addresses need no division
  bool is_contiguous; // within a run; or nearly so, as the parts of complex numbers are
  int64_t alignment;  // as in tv_axis
} tv_axis_layout;

typedef struct {
  tv_axis_layout free, summed;
  bool is_plain;  // reading an element is a load and nothing else
  bool is_packed; // copied to scratch in the order in which the micro-kernel reads it
} tv_operand_layout;

// These find all but `is_packed`. An operand has a batch axis, and then two others.
tv_operand_layout tv_examine_operand(const tv_emitter *emitter, tv_value *operand, int summed_axis);
void tv_examine_operands(const tv_emitter *emitter, const tv_node *matmul, tv_operand_layout *lhs,
                         tv_operand_layout *rhs);
// For a lowering whose vectors must be aligned. Segments and runs of equal ids start anywhere, so the axis
// that they divide gets a run of 1.
void tv_forbid_ragged_vectors(const tv_node *matmul, tv_operand_layout *lhs, tv_operand_layout *rhs);

typedef struct {
  int64_t batch, m, k, n;
  int64_t terms; // that each result is expected to sum: k, or a segment of it
  tv_element element;
  int k_lanes; // if above 1, vectors run along K, and each result has a vector of partial sums
  tv_operand_layout lhs, rhs;
  int register_lanes;
  tv_micro_kernel_shape tile;
  int pass_rows; // with K lanes: of a tile, that the registers hold at a time
  int64_t row_tiles, column_tiles;
  int64_t task_row_tiles, task_column_tiles;
  int64_t task_rows;             // of a grouped matmul, whose tasks take the runs that start in so many
  int64_t packed_row_tiles;      // of the LHS, at a time
  int64_t kc;                    // the K block
  int levels;                    // of the cascade that adds the K blocks' sums; 0 for a single block
  int64_t run;                   // K blocks cover whole runs of this length, if it is less than k
  int epilogue_lanes;            // a task's columns are a multiple of this
  bool fetches_rhs;              // it is likely to come from memory
  bool streams_rhs;              // it is read from memory once, unpacked: in short K blocks, or with K lanes
  int64_t prefetching_row_tiles; // the first of a task, which share the prefetch of the next block; or 0
  bool packs_on_first_use;       // the first row of tiles reads the RHS in place, and stores the packed copy
  bool prefetches_lhs;
  double cycles; // on one core
} tv_blocking;

tv_blocking tv_choose_blocking(const tv_emitter *emitter, const tv_node *matmul);

#endif
