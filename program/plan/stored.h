// Serializes a plan with its kernels and constants. Only the same build of the library reads it back.
#ifndef TRIVET_PROGRAM_PLAN_STORED_H
#define TRIVET_PROGRAM_PLAN_STORED_H

#include "base/protobuf.h"
#include "program/plan/plan.h"

// Runs under the text's tv_arena_run.
void tv_plan_store(tv_text *to, const tv_plan *plan);

// Uses the arenas as tv_compile does. The kernels and the constants' data also point into `stored`. It never
// reads past the end, but does not verify the plan.
TV_MUST_USE tv_status *tv_plan_restore(tv_bytes stored, tv_arena *plan_arena, tv_arena *kernel_arena,
                                       tv_plan **out_plan);

#endif
