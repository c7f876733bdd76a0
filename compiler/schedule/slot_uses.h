// When each slot is used, as the steps themselves tell it.
#ifndef TRIVET_COMPILER_SCHEDULE_SLOT_USES_H
#define TRIVET_COMPILER_SCHEDULE_SLOT_USES_H

#include "compiler/schedule/plan_builder.h"

typedef struct {
  int moment;
  bool needs_device; // copies and transfers reach the host's memory too
} tv_use;

typedef TV_LIST(tv_use) tv_uses;

static inline bool tv_needs_device(const tv_step *step, int place) {
  return place > 1 || (step->kind != TV_STEP_COPY && step->kind != TV_STEP_TRANSFER);
}

// Numbers the steps afresh, and sets each slot's life from its uses: a slot that is used both within a loop
// or a branch and outside it lives through all of that. Gives the uses by slot id, each list in order.
const tv_uses *tv_find_uses(const tv_plan_builder *draft, const tv_steps *steps);

#endif
