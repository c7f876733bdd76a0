// Makes one group of a run of groups: cuts each to a block, and finds room for the blocks that they hand on.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_LAYOUT_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_LAYOUT_H

#include "compiler/codegen/tiled_fusion.h"
#include "compiler/fusion/row_blocks.h"

typedef struct {
  tv_schedule_nodes whole, cut; // those that are cut may have been chained among themselves since
  tv_values needed;             // the outputs that something else needs
  tv_cutter cutter;
  bool is_staged;
} tv_cut_run;

// NULL if the target has no room for it.
tv_schedule_node *tv_lay_out_chain(tv_arena *arena, const tv_cut_run *run, const tv_target *target);

// What the links of a chain may take of the target.
tv_target tv_link_target(const tv_target *target, const tv_schedule_nodes *links, bool is_staged);

#endif
