// Overlaps collectives between processes with the steps that do not depend on them.
#ifndef TRIVET_COMPILER_SCHEDULE_OVERLAP_COLLECTIVES_H
#define TRIVET_COMPILER_SCHEDULE_OVERLAP_COLLECTIVES_H

#include "compiler/schedule/plan_builder.h"

// Marks such collectives as overlapped and adds the waits for them. Calls keep their order.
void tv_overlap_collectives(const tv_plan_builder *builder, tv_steps *steps);

#endif
