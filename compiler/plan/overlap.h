// Lets collectives between processes go on while steps run that do not depend on them.
#ifndef TRIVET_COMPILER_PLAN_OVERLAP_H
#define TRIVET_COMPILER_PLAN_OVERLAP_H

#include "compiler/plan/draft.h"

// Marks such collectives as overlapped and adds the waits for them. Calls keep their order.
void tv_overlap_collectives(const tv_draft *draft, tv_steps *steps);

#endif
