// Loop state that cannot be updated in place is computed beside the old and then copied over it. Where the
// copy's source is no longer needed, the two slots can trade their memory instead.
#ifndef TRIVET_COMPILER_PLAN_SWAPS_H
#define TRIVET_COMPILER_PLAN_SWAPS_H

#include "compiler/plan/draft.h"

// Turns such copies into swaps, and adds the steps that bring results home. It comes last before the layout.
void tv_swap_loop_state(tv_draft *draft, tv_steps *steps);

#endif
