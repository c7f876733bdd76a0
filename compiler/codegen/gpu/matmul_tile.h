// Chooses how a work-group shares a matrix product, and lays out its scratch.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_MATMUL_TILE_H
#define TRIVET_COMPILER_CODEGEN_GPU_MATMUL_TILE_H

#include "base/target.h"

enum { TV_MOST_ITEM_SIDE = 16 };

typedef struct {
  int64_t batch, m, k, n;
  int element_bytes;
} tv_matmul_shape;

typedef struct {
  tv_matmul_tile tile;
  int members;
  int lanes;      // of one access to scratch; rows there are padded by as much
  int buffers;    // copies of the operands' blocks: with two, one is filled while the other is read
  int round_rows; // how many of its rows of results each member hands over at a time
  int64_t buffer_elements, scratch_elements;
} tv_matmul_layout;

// False if no tile fits the target.
bool tv_choose_matmul_layout(const tv_target *target, const tv_matmul_shape *shape,
                             tv_matmul_layout *out_layout);

#endif
