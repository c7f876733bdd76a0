// Checks that schedule nodes are in a topological order.
#ifndef TRIVET_COMPILER_FUSION_VERIFY_H
#define TRIVET_COMPILER_FUSION_VERIFY_H

#include "compiler/fusion/schedule_node.h"

// Every array that a schedule node reads or a block returns must be a parameter, or be stored by an earlier
// node of that block or one around it. No array is stored twice. Runs under tv_arena_run.
TV_MUST_USE tv_status *tv_verify_fusions(const tv_module *module, const tv_fused_block *fused);

#endif
