// A plan's parameters and results, and which of them share memory.
#ifndef TRIVET_COMPILER_SCHEDULE_SIGNATURE_H
#define TRIVET_COMPILER_SCHEDULE_SIGNATURE_H

#include "compiler/ir/graph.h"
#include "program/plan/plan.h"

tv_plan_array tv_describe_array(const tv_type *type);
void tv_describe_signature(tv_arena *arena, const tv_function *function, tv_plan *plan);

#endif
