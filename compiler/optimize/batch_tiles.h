// Chooses how to tile a loop along its batch axis.
#ifndef TRIVET_COMPILER_OPTIMIZE_BATCH_TILES_H
#define TRIVET_COMPILER_OPTIMIZE_BATCH_TILES_H

#include "base/target.h"
#include "compiler/optimize/batch_axis.h"

typedef struct {
  int64_t size;        // elements of the batch in a tile; 0 if tiling would not pay
  bool is_batch_minor; // within a tile the batch is the last axis, so that vectors run along it
  int64_t iterations;  // of the loop, or a guess
  int64_t spare_bytes; // of a tile's scratch, for transposed copies
} tv_batch_tiles;

tv_batch_tiles tv_choose_batch_tiles(const tv_batch *batch, const tv_node *loop, const tv_target *target);

#endif
