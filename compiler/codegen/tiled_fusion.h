// A chain is several nests that run on one block of their rows before they go on to the next, so that what
// they hand each other needs memory for a block only. Each link is lowered as any nest is, and then copied
// in.
#ifndef TRIVET_COMPILER_CODEGEN_TILED_FUSION_H
#define TRIVET_COMPILER_CODEGEN_TILED_FUSION_H

#include "compiler/codegen/lower_fusion.h"

// Where the block that a link computes is kept.
typedef struct {
  const tv_value *tile;
  const tv_value *whole; // the chain's output that it is part of, or NULL
  int tile_buffer;       // otherwise: memory that other blocks may use before or after it
} tv_tile_place;

struct tv_tiled_fusion {
  // Links are kernels of their own, launched again for each block, and homes are workspaces. Otherwise the
  // chain is one kernel, with a block to a task at a time, and homes are scratch.
  bool has_separate_launches;
  int64_t tile_count;
  TV_LIST(const tv_fusion *) stages;
  tv_target stage_target;
  TV_LIST(tv_tile_place) places;
  tv_type_list tile_buffers;
};

tv_lowered_fusion tv_lower_tiled_fusion(tv_arena *arena, const tv_fusion *fusion, const tv_target *target);

#endif
