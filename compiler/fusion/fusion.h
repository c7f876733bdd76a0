// Gathers the stored values of each block into groups, one for each kernel, in an order that can run.
#ifndef TRIVET_COMPILER_FUSION_FUSION_H
#define TRIVET_COMPILER_FUSION_FUSION_H

#include "compiler/fusion/materialization.h"
#include "compiler/fusion/schedule_node.h"

tv_fused_block tv_fuse(const tv_module *module, const tv_materialization *materialization,
                       const tv_target *target);

#endif
