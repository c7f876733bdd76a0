// A plan under construction. Its steps' places hold slot ids, and their kernels index a list that may still
// have duplicates and unused entries.
#ifndef TRIVET_COMPILER_SCHEDULE_PLAN_BUILDER_H
#define TRIVET_COMPILER_SCHEDULE_PLAN_BUILDER_H

#include "compiler/schedule/memory/buffer_assignment.h"

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  tv_plan *plan;
  tv_slots slots;
  tv_kernels kernels;
  tv_text shared_constants; // the constant pool: small constants are uploaded together
  int shared_constants_index;
} tv_plan_builder;

// NULL for no bytes.
tv_slot *tv_add_slot(tv_plan_builder *builder, int64_t bytes, tv_place place, const tv_block *owner);
tv_slot *tv_add_constant_slot(tv_plan_builder *builder, const tv_tensor *tensor);
// Brings the plan's list of constants up to date.
void tv_flush_shared_constants(tv_plan_builder *builder);
// The slot into which this one was coalesced, or else itself. Takes NULL too.
tv_slot *tv_current_slot(tv_slot *slot);
tv_slot *tv_step_slot(const tv_plan_builder *builder, const tv_step *step, int place);
// Of a step with no bodies, other than a call.
bool tv_step_writes(const tv_plan_builder *builder, const tv_step *step, int place);

// Roughly the cycles on one core; INT64_MAX if only running it can tell.
int64_t tv_step_work(const tv_plan_builder *builder, const tv_step *step);
// About how often each of the step's bodies runs when the step does.
double tv_body_runs(const tv_step *step);
int64_t tv_work_of_steps(const tv_plan_builder *builder, const tv_step *steps, int count);

// Runs buffer assignment, and gives the plan these steps with their places and deduplicated kernels.
void tv_finish_plan(tv_plan_builder *builder, tv_steps steps);

#endif
