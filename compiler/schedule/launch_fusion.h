// Where launching a step costs more than running it, steps are merged: a loop of small ones becomes one
// kernel, and so does a run of them on a device whose launches are slow.
#ifndef TRIVET_COMPILER_SCHEDULE_LAUNCH_FUSION_H
#define TRIVET_COMPILER_SCHEDULE_LAUNCH_FUSION_H

#include "compiler/schedule/plan_builder.h"

// Call once the slots' lives are known, and before they are laid out.
tv_steps tv_fuse_launches(tv_plan_builder *draft, const tv_steps *steps);

#endif
