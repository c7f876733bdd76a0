// Replaces copies of loop state by swaps of two slots' memory, where the copy's source is dead afterwards.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_DOUBLE_BUFFERING_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_DOUBLE_BUFFERING_H

#include "compiler/schedule/plan_builder.h"

// Also adds the steps that restore results to their own memory. It runs last before buffer assignment.
void tv_double_buffer_loop_state(tv_plan_builder *builder, tv_steps *steps);

#endif
