// Chooses the tile of a GPU matmul: the sizes for a work-group and a work-item, the K block, and the layout
// of local memory.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_MATMUL_TILE_H
#define TRIVET_COMPILER_CODEGEN_GPU_MATMUL_TILE_H

#include "base/target.h"

enum { TV_MOST_ITEM_SIDE = 16 };

typedef struct {
  int64_t batch, m, k, n;
  int element_bytes;
  int64_t cascaded_k; // the longest sum, if it is of floats; otherwise 0
  bool repeats_tile;  // in a loop within the work-group
} tv_matmul_shape;

typedef struct {
  tv_matmul_tile tile;
  int items;
  int lanes;      // of one access to local memory; rows there are padded by as much
  int buffers;    // copies of the operands' blocks; 2 is double buffering
  int round_rows; // how many rows of results each work-item passes to the epilogue at a time
  int64_t buffer_elements, scratch_elements;
} tv_matmul_layout;

// False if no tile fits the target.
bool tv_choose_matmul_layout(const tv_target *target, const tv_matmul_shape *shape,
                             tv_matmul_layout *out_layout);

#endif
