// Which tiled fusions pay, and with how many tiles. That depends on shapes and the kind of device, never on
// the number of threads, because a tile's shape can change the order of a sum.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_POLICY_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_POLICY_H

#include "compiler/cost/model.h"
#include "compiler/fusion/schedule_node.h"

typedef enum {
  TV_TILE_MATMULS,           // with matmuls, as one kernel or with a launch for each stage
  TV_TILE_MATMULS_IN_KERNEL, // with matmuls, as one kernel
  TV_TILE_ROWS_ONLY,         // without matmuls
} tv_tiling_level;

typedef struct {
  int64_t count; // of tiles; 0 if no count will do
  bool has_separate_launches;
} tv_tile_choice;

bool tv_can_be_stage(const tv_schedule_node *item, tv_tiling_level level, const tv_target *target);
// A cheap filter, which spares most programs the search.
bool tv_has_stages_for(const tv_schedule_nodes *nodes, tv_tiling_level level, const tv_target *target);
// Whether `value` is a reason to fuse the two.
bool tv_is_tileable_edge(const tv_schedule_node *producer, const tv_schedule_node *reader,
                         const tv_value *value);

// These leave `tiles` to the caller.
tv_tiled_size tv_size_of_stage(const tv_schedule_node *item);
tv_tiled_size tv_merge_tiled_sizes(tv_tiled_size a, tv_tiled_size b);
bool tv_is_worth_tiling(const tv_tiled_size *size, tv_tiling_level level, const tv_target *target);

// The largest tile that scratch can hold.
static inline int64_t tv_largest_tile_bytes(const tv_target *target) {
  return target->hardware.max_scratch_bytes / 4;
}

tv_tile_choice tv_choose_tile_count(const tv_tiled_size *size, tv_tiling_level level,
                                    const tv_target *target);
// `saved_bytes` is the size of the largest array that would never be materialized whole.
bool tv_saves_enough(const tv_tiled_size *size, int64_t saved_bytes, tv_tiling_level level);

#endif
