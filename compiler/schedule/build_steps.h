// Lowers schedule nodes to steps on slots, and generates their kernels.
#ifndef TRIVET_COMPILER_SCHEDULE_BUILD_STEPS_H
#define TRIVET_COMPILER_SCHEDULE_BUILD_STEPS_H

#include "compiler/fusion/schedule_node.h"
#include "compiler/schedule/plan_builder.h"

// The builder's plan must have its signature.
tv_steps tv_build_steps(tv_plan_builder *builder, const tv_module *module, const tv_fused_block *fused);

#endif
