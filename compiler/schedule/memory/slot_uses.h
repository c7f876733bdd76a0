// Liveness analysis of slots, from the steps alone.
#ifndef TRIVET_COMPILER_SCHEDULE_MEMORY_SLOT_USES_H
#define TRIVET_COMPILER_SCHEDULE_MEMORY_SLOT_USES_H

#include "compiler/schedule/plan_builder.h"

typedef struct {
  int point;
  bool needs_device; // copies and transfers reach the host's memory too
} tv_use;

typedef TV_LIST(tv_use) tv_uses;

static inline bool tv_needs_device(const tv_step *step, int place) {
  return place > 1 || (step->kind != TV_STEP_COPY && step->kind != TV_STEP_TRANSFER);
}

// Renumbers the steps, and sets each slot's live interval from its uses: a slot that is used both inside and
// outside a loop or a branch is live throughout it. Gives the uses by slot id, each list in order.
const tv_uses *tv_find_uses(const tv_plan_builder *builder, const tv_steps *steps);

#endif
