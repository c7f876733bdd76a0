// Builds one kernel from several steps, loops and branches included. Unless they are a parallel loop, it has
// one task, which is a work-group on a target that has them.
#ifndef TRIVET_COMPILER_SCHEDULE_FUSED_KERNEL_H
#define TRIVET_COMPILER_SCHEDULE_FUSED_KERNEL_H

#include "compiler/schedule/plan_builder.h"

typedef struct {
  const tv_step *steps; // consecutive in a block
  int count;
  // If not 0, the one step is a loop with no trip count, and the kernel leaves it after so many iterations.
  // The loop's condition is then still true in its slot.
  int64_t max_iterations;
  bool is_parallel; // the one step is a loop with a `parallel_counter`, and each iteration becomes a task
} tv_launch_fusion_request;

typedef struct tv_fused_kernel tv_fused_kernel;

// NULL if the steps need more than one kernel can have.
tv_fused_kernel *tv_build_fused_kernel(tv_plan_builder *plan_builder, tv_launch_fusion_request request);
// Gives the launch that replaces them, and updates their slots' live intervals.
tv_step tv_commit_fused_kernel(tv_fused_kernel *fuser);

#endif
