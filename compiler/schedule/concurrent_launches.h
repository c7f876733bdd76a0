// Finds nearby independent launches that can run concurrently, since none would keep all workers busy.
#ifndef TRIVET_COMPILER_SCHEDULE_CONCURRENT_LAUNCHES_H
#define TRIVET_COMPILER_SCHEDULE_CONCURRENT_LAUNCHES_H

#include "compiler/schedule/plan_builder.h"

// Makes them adjacent, sets `concurrent_count`, and keeps their slots from sharing memory.
void tv_find_concurrent_launches(const tv_plan_builder *builder, const tv_steps *steps);

#endif
