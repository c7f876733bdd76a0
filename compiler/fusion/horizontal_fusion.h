// Joins neighbouring groups that are independent, and too small to fill a GPU, into bundles
// (compiler/codegen/horizontal_fusion.h).
#ifndef TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H
#define TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H

#include "compiler/fusion/schedule_node.h"

tv_schedule_nodes tv_form_horizontal_fusions(tv_arena *arena, const tv_schedule_nodes *groups,
                                             const tv_target *target);

#endif
