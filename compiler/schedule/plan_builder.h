// A plan while it is being built. Its steps' places hold the ids of slots, and their kernels are numbers in
// a list that may have equal kernels, and unused ones.
#ifndef TRIVET_COMPILER_SCHEDULE_PLAN_BUILDER_H
#define TRIVET_COMPILER_SCHEDULE_PLAN_BUILDER_H

#include "compiler/schedule/buffer_assignment.h"

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  tv_plan *plan;
  tv_slots slots;
  tv_kernels kernels;
  tv_text shared_constants; // small constants are uploaded together
  int shared_constants_index;
} tv_plan_builder;

// NULL for no bytes.
tv_slot *tv_add_slot(tv_plan_builder *draft, int64_t bytes, tv_place place, const tv_block *owner);
tv_slot *tv_add_constant_slot(tv_plan_builder *draft, const tv_tensor *tensor);
// Brings the plan's list of constants up to date.
void tv_flush_shared_constants(tv_plan_builder *draft);
// Follows merges. Takes NULL too.
tv_slot *tv_current_slot(tv_slot *slot);
tv_slot *tv_step_slot(const tv_plan_builder *draft, const tv_step *step, int place);
// Of a step with no bodies, other than a call.
bool tv_step_writes(const tv_plan_builder *draft, const tv_step *step, int place);

// Roughly the cycles on one core; INT64_MAX if only running it can tell.
int64_t tv_step_work(const tv_plan_builder *draft, const tv_step *step);
int64_t tv_work_of_steps(const tv_plan_builder *draft, const tv_step *steps, int count);

// Lays out the slots, and gives the plan these steps with their places and kernels.
void tv_finish_plan(tv_plan_builder *draft, tv_steps steps);

#endif
