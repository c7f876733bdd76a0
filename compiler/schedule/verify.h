// Checks a finished plan: its kernels, its steps' places, and that live slots never overlap.
#ifndef TRIVET_COMPILER_SCHEDULE_VERIFY_H
#define TRIVET_COMPILER_SCHEDULE_VERIFY_H

#include "program/plan/plan.h"

// Needs the steps' `slots`, of which it reads only the ids and sizes. Runs under tv_arena_run.
TV_MUST_USE tv_status *tv_verify_plan(tv_arena *arena, const tv_plan *plan);

#endif
