// Lets the host launch several iterations of a loop with no trip count before it waits for the condition.
#ifndef TRIVET_COMPILER_SCHEDULE_PREDICATED_LOOPS_H
#define TRIVET_COMPILER_SCHEDULE_PREDICATED_LOOPS_H

#include "compiler/schedule/plan_builder.h"

// Runs after double buffering, since it must know which copies remain. False if no loop suits.
bool tv_predicate_loops(tv_plan_builder *builder, const tv_steps *steps);

#endif
