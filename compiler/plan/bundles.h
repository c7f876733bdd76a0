// Joins neighbouring groups that are independent, and too small to fill a GPU, into bundles
// (compiler/kernel/bundle.h).
#ifndef TRIVET_COMPILER_PLAN_BUNDLES_H
#define TRIVET_COMPILER_PLAN_BUNDLES_H

#include "compiler/plan/group.h"

tv_groups tv_bundle_groups(tv_arena *arena, const tv_groups *groups, const tv_target *target);

#endif
