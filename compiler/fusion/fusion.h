// Partitions the materialized values of each block into fusions, one for each kernel, in a topological order.
#ifndef TRIVET_COMPILER_FUSION_FUSION_H
#define TRIVET_COMPILER_FUSION_FUSION_H

#include "compiler/fusion/materialization.h"
#include "compiler/fusion/schedule_node.h"

tv_fused_block tv_fuse(const tv_module *module, const tv_materialization *materialization,
                       const tv_target *target);

#endif
