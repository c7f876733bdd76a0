// Finds nearby launches that need nothing of each other, and of which none would keep all workers busy.
#ifndef TRIVET_COMPILER_PLAN_SIDE_BY_SIDE_H
#define TRIVET_COMPILER_PLAN_SIDE_BY_SIDE_H

#include "compiler/plan/draft.h"

// Brings them together, sets their `companion_count`, and keeps their slots from sharing memory.
void tv_find_companions(const tv_draft *draft, const tv_steps *steps);

#endif
