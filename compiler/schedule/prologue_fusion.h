// Makes a small launch the prologue of the next one, on a target with work-groups.
#ifndef TRIVET_COMPILER_SCHEDULE_PROLOGUE_FUSION_H
#define TRIVET_COMPILER_SCHEDULE_PROLOGUE_FUSION_H

#include "compiler/schedule/plan_builder.h"

// For the steps of one block, and not those of their bodies.
void tv_fuse_prologues(tv_plan_builder *builder, tv_steps *steps);

#endif
