// Makes one kernel of several steps, loops and branches included. It has one task, which is a work-group
// where the target has many threads.
#ifndef TRIVET_COMPILER_SCHEDULE_MERGED_KERNEL_H
#define TRIVET_COMPILER_SCHEDULE_MERGED_KERNEL_H

#include "compiler/schedule/plan_builder.h"

typedef struct {
  const tv_step *steps; // neighbours in a block
  int count;
  // If not 0, the one step is a loop with no trip count, and the kernel leaves it after so many trips. The
  // loop's condition is then still true in its slot.
  int64_t most_trips;
} tv_merge_request;

typedef struct tv_merger tv_merger;

// NULL if the steps need more than one kernel can have.
tv_merger *tv_merge_steps(tv_plan_builder *draft, tv_merge_request request);
// Gives the launch that takes their place, and changes their slots' lives to match.
tv_step tv_commit_merge(tv_merger *merge);

#endif
