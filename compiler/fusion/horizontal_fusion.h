// Joins neighbouring groups that are independent, and too small to fill a GPU, into bundles
// (compiler/codegen/horizontal_fusion.h).
#ifndef TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H
#define TRIVET_COMPILER_FUSION_HORIZONTAL_FUSION_H

#include "compiler/fusion/schedule_node.h"

tv_groups tv_bundle_groups(tv_arena *arena, const tv_groups *groups, const tv_target *target);

#endif
