// Builds a tiled fusion's schedule node from its stages, and assigns its tile buffers.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_LAYOUT_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_LAYOUT_H

#include "compiler/codegen/tiled_fusion.h"
#include "compiler/fusion/row_tiles.h"

typedef struct {
  tv_schedule_nodes whole, tiled; // the tiled ones may since have been fused with each other
  tv_values live_outs;            // the outputs that are needed whole
  tv_row_tiler tiler;
  bool has_separate_launches;
} tv_tiled_stages;

// NULL if the target has no room for it.
tv_schedule_node *tv_build_tiled_fusion(tv_arena *arena, const tv_tiled_stages *parts,
                                        const tv_target *target);

// The target as one stage sees it, with its share of the scratch and workers.
tv_target tv_stage_target(const tv_target *target, const tv_schedule_nodes *stages,
                          bool has_separate_launches);

#endif
