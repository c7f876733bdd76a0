// Tiled fusion, as Halide's compute_at: several fusions, the stages, all run on one tile of their rows before
// the next tile, so that intermediates need memory for one tile only.
//
//   parallel for tile:                    a task's share on a CPU; one work-group each on a GPU
//     buffer = stage0(inputs, tile)
//     output[tile] = stage1(buffer, inputs, tile)
//
// Each stage is lowered as an ordinary fusion, and its kernels are then inlined.
#ifndef TRIVET_COMPILER_CODEGEN_TILED_FUSION_H
#define TRIVET_COMPILER_CODEGEN_TILED_FUSION_H

#include "compiler/codegen/lower_fusion.h"

// Where the tile that a stage computes is stored.
typedef struct {
  const tv_value *tile;
  const tv_value *whole; // the output that it is part of, or NULL
  int tile_buffer;       // otherwise, its buffer, which tiles with disjoint lifetimes may share
} tv_tile_place;

struct tv_tiled_fusion {
  // If set, the stages' kernels are launched again for each tile, and tile buffers are workspaces. Otherwise
  // there is one kernel, a task takes one tile at a time, and tile buffers are scratch.
  bool has_separate_launches;
  int64_t tile_count;
  TV_LIST(const tv_fusion *) stages;
  tv_target stage_target;
  TV_LIST(tv_tile_place) places;
  tv_type_list tile_buffers;
};

tv_lowered_fusion tv_lower_tiled_fusion(tv_arena *arena, const tv_fusion *fusion, const tv_target *target);

#endif
