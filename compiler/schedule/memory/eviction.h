// Keeps a plan's temporaries on the device within a budget, by moving them to the host's memory and back.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_EVICTION_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_EVICTION_H

#include "compiler/schedule/memory/slot_uses.h"

// Gives the same work as `steps`, with transfers between, on slots that it makes in `to`. Kernels and calls
// get only slots on the device, even where one step alone needs more than the budget. Fragmentation is not
// counted.
tv_steps tv_evict_within(int64_t budget, const tv_plan_builder *from, const tv_steps *steps,
                         const tv_uses *uses, tv_plan_builder *to);

#endif
