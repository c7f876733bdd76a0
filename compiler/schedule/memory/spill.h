// Decides which of a plan's arrays lie in the host's memory, and when.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_SPILL_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_SPILL_H

#include "compiler/schedule/plan_builder.h"

// Whether the program puts arrays on the host, or the target saves memory.
bool tv_needs_spilling(const tv_plan_builder *builder);

// Gives steps that fit the target's memory, or as nearly as they can, and gives the builder their slots. Call
// it after launch fusion, and before buffer assignment.
tv_steps tv_spill(tv_plan_builder *builder, const tv_steps *steps);

#endif
