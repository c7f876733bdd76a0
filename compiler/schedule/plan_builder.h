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
  tv_slots tables; // by cursor
  tv_kernels kernels;
  tv_map fusions;           // those that launches were lowered from, by program point
  tv_text shared_constants; // the constant pool: small constants are uploaded together
  int shared_constants_index;
} tv_plan_builder;

// NULL for no bytes.
tv_slot *tv_add_slot(tv_plan_builder *builder, int64_t bytes, tv_place place, const tv_block *owner);
tv_slot *tv_add_constant_slot(tv_plan_builder *builder, const tv_tensor *tensor);
// The bytes must outlive the plan.
tv_slot *tv_add_constant_bytes(tv_plan_builder *builder, const void *data, int64_t bytes);
// Gives the kernel's number.
int tv_add_kernel(tv_plan_builder *builder, tv_kernel *kernel);
// Brings the plan's list of constants up to date.
void tv_flush_shared_constants(tv_plan_builder *builder);
// The slot into which this one was coalesced, or else itself. Takes NULL too.
tv_slot *tv_current_slot(tv_slot *slot);
tv_slot *tv_step_slot(const tv_plan_builder *builder, const tv_step *step, int place);
bool tv_step_writes(const tv_plan_builder *builder, const tv_step *step, int place);
// Within its bodies too.
bool tv_step_uses(const tv_plan_builder *builder, const tv_step *step, const tv_slot *slot);
// Whether one writes a slot that the other uses. Their bodies are not looked at.
bool tv_steps_conflict(const tv_plan_builder *builder, const tv_step *a, const tv_step *b);

// Widens the live intervals of the step's own slots to include these program points.
void tv_keep_slots_live(const tv_plan_builder *builder, const tv_step *step, int first, int last);

// A new cursor. The slot is the first `bytes` of the entry that it points to.
tv_slot *tv_add_cursor(tv_plan_builder *builder, tv_slot *table, int64_t bytes);
// The same part of the entry that lies so many further on.
tv_slot *tv_add_entry_slot(tv_plan_builder *builder, const tv_slot *entry, int distance);

// A counted loop's tables have an entry for each iteration, for the one before the first, and for the one
// after the last.
enum { TV_CURRENT_ENTRY = 1 }; // its distance from the cursor

static inline int64_t tv_table_length(const tv_step *loop) {
  return loop->trip_count + 2;
}

// Gives the slot of the current iteration's entry: its low `bytes`.
tv_slot *tv_add_loop_table(tv_plan_builder *builder, tv_step *loop, const uint64_t *entries, int64_t bytes);

// Roughly the cycles on one core; INT64_MAX if only running it can tell.
int64_t tv_step_work(const tv_plan_builder *builder, const tv_step *step);
// About how often each of the step's bodies runs when the step does.
double tv_body_runs(const tv_step *step);
int64_t tv_work_of_steps(const tv_plan_builder *builder, const tv_step *steps, int count);

// Runs buffer assignment, and gives the plan these steps with their places and deduplicated kernels.
void tv_finish_plan(tv_plan_builder *builder, tv_steps steps);

#endif
