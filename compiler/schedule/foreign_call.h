// What a plan keeps of a call through XLA's FFI.
#ifndef TRIVET_COMPILER_SCHEDULE_FOREIGN_CALL_H
#define TRIVET_COMPILER_SCHEDULE_FOREIGN_CALL_H

#include "compiler/ir/graph.h"
#include "program/plan/plan.h"

// NULL for any other host call.
tv_foreign_call *tv_describe_foreign_call(tv_arena *arena, const tv_node *host_call);

#endif
