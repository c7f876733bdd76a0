// Chooses the loops and sequences of small steps that become one kernel, which fused_kernel.h then builds.
#ifndef TRIVET_COMPILER_SCHEDULE_LAUNCH_FUSION_H
#define TRIVET_COMPILER_SCHEDULE_LAUNCH_FUSION_H

#include "compiler/schedule/plan_builder.h"

// Call once the live intervals are known, and before buffer assignment.
tv_steps tv_fuse_launches(tv_plan_builder *builder, const tv_steps *steps);

#endif
