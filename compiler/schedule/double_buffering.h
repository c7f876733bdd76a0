// Loop state that cannot be updated in place is computed beside the old and then copied over it. Where the
// copy's source is no longer needed, the two slots can trade their memory instead.
#ifndef TRIVET_COMPILER_SCHEDULE_DOUBLE_BUFFERING_H
#define TRIVET_COMPILER_SCHEDULE_DOUBLE_BUFFERING_H

#include "compiler/schedule/plan_builder.h"

// Turns such copies into swaps, and adds the steps that bring results home. It comes last before the layout.
void tv_double_buffer_loop_state(tv_plan_builder *draft, tv_steps *steps);

#endif
