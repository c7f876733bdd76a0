// Takes the counters of a loop that the host runs off the device.
#ifndef TRIVET_COMPILER_SCHEDULE_LOOP_COUNTERS_H
#define TRIVET_COMPILER_SCHEDULE_LOOP_COUNTERS_H

#include "compiler/rewrite/trip_count.h"
#include "compiler/schedule/plan_builder.h"

// An induction variable of a counted loop, which nothing reads after the loop.
typedef struct tv_loop_counter {
  tv_induction values;
  tv_slot *slot, *next_slot; // of the state, and of the value that the body returns for it
  const struct tv_loop_counter *another;
} tv_loop_counter;

// Whether the step is a counted loop that may move cursors.
bool tv_can_have_tables(const tv_plan_builder *builder, const tv_step *loop);

// Makes the loop's steps read its `counters` from tables. `earlier` are the steps before it in its block.
void tv_tabulate_counters(tv_plan_builder *builder, tv_step *loop, tv_steps *earlier);

#endif
