// Finds nearby launches that need nothing of each other, and of which none would keep all workers busy.
#ifndef TRIVET_COMPILER_SCHEDULE_CONCURRENT_LAUNCHES_H
#define TRIVET_COMPILER_SCHEDULE_CONCURRENT_LAUNCHES_H

#include "compiler/schedule/plan_builder.h"

// Brings them together, sets their `companion_count`, and keeps their slots from sharing memory.
void tv_find_concurrent_launches(const tv_plan_builder *draft, const tv_steps *steps);

#endif
