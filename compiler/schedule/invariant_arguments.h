// Finds the arguments whose memory a launch does not write, not even through another argument. A GPU's
// compiler may then reorder their loads with stores and barriers, and use its read-only cache.
#ifndef TRIVET_COMPILER_SCHEDULE_INVARIANT_ARGUMENTS_H
#define TRIVET_COMPILER_SCHEDULE_INVARIANT_ARGUMENTS_H

#include "program/plan/plan.h"

// Replaces the kernels of a finished plan by copies whose `is_invariant` holds for all of their launches.
void tv_mark_invariant_arguments(tv_arena *arena, tv_plan *plan);

#endif
